//! One thread's means of writing to the trace.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use neardag_topology::{Level, WorkerId};

use super::record::{self, Brief, ForkRecord};
use super::tracer::Tracer;
use crate::kernel::observer::{Interlude, JoinEvent, ThreadObserver};
use crate::kernel::protocol::page::{Page, Room};
use crate::kernel::token::Token;

/// A join of fewer ticks, which are 2 to 8 µs, is not recorded unless its second half is stolen. A recursion has
/// very many of those, and they have too little work to share.
const SHORTEST_JOIN_TICKS: u64 = 1 << 13;

pub(super) struct TraceWriter {
    tracer: Arc<Tracer>,
    worker: WorkerId,
    page: RefCell<Arc<Page>>,
    /// The first page, until the thread writes. It is made early, since a thread that has started
    /// must not map memory; see `api::threads`.
    first_page: Cell<Option<Page>>,
    /// The thread's joins that are under way, outermost first.
    joins: RefCell<Vec<ForkRecord>>,
}

impl TraceWriter {
    pub(super) fn new(tracer: Arc<Tracer>, worker: WorkerId) -> Self {
        let first_page = Cell::new(Some(tracer.new_page(0)));
        let page = RefCell::new(Arc::new(Page::new(0)));
        Self { tracer, worker, page, first_page, joins: RefCell::default() }
    }

    #[inline(always)]
    #[expect(clippy::redundant_closure, reason = "`&write` is not inlined: 30 instructions a task")]
    fn append(&self, write: impl Fn(Room<'_>) -> usize) {
        while let Err(words) = {
            self.page.borrow_mut().append(
                #[inline(always)]
                |room| write(room),
            )
        } {
            self.turn_page(words);
        }
    }

    #[cold]
    #[inline(never)]
    fn turn_page(&self, words: usize) {
        let page = self.first_page.take().unwrap_or_else(|| self.tracer.new_page(words));
        self.page.replace(self.tracer.add_page(self.worker, page));
    }

    #[inline(always)]
    fn brief(&self, what: Brief) {
        let tick = self.tracer.now();
        self.append(move |room| record::put_brief(room, what, tick));
    }
}

const HAS_BEGUN: &str = "a thread's joins nest";

impl ThreadObserver for TraceWriter {
    fn task_begins(&self, token: &Token, runs: bool) -> bool {
        if !runs {
            return false;
        }
        if !self.tracer.is_recording() {
            self.tracer.count_dropped(self.worker);
            return false;
        }
        self.append(
            #[inline(always)]
            move |room| record::put_task(room, token, || self.tracer.now()),
        );
        true
    }

    fn interlude_begins(&self, interlude: Interlude) -> bool {
        let is_recording = self.tracer.is_recording();
        if is_recording {
            self.brief(match interlude {
                Interlude::Sleep => Brief::Sleep,
                Interlude::Join => Brief::Join,
                Interlude::Poll => Brief::Poll,
            });
        }
        is_recording
    }

    fn ends(&self) {
        self.brief(Brief::End);
    }

    fn stole(&self, within: Level) {
        if self.tracer.is_recording() {
            self.brief(Brief::Steal(within));
        }
    }

    fn joins(&self, event: JoinEvent) {
        let now = self.tracer.now();
        let mut open = self.joins.borrow_mut();
        match event {
            JoinEvent::Begins => {
                open.push(ForkRecord { start: now, first_end: now, end: now, stolen_id: 0 });
            }
            JoinEvent::FirstHalfEnds => open.last_mut().expect(HAS_BEGUN).first_end = now,
            JoinEvent::Stolen { id } if self.tracer.is_recording() => {
                self.append(|room| record::put_theft(room, id as u64));
            }
            JoinEvent::Stolen { .. } => {}
            JoinEvent::Ends { id, was_stolen } => {
                let stolen_id = if was_stolen { id as u64 } else { 0 };
                let fork = ForkRecord { end: now, stolen_id, ..open.pop().expect(HAS_BEGUN) };
                let is_long = now.saturating_sub(fork.start) >= SHORTEST_JOIN_TICKS;
                if (was_stolen || is_long) && self.tracer.is_recording() {
                    self.append(|room| record::put_fork(room, fork));
                }
            }
        }
    }

    fn defers(&self, token: &Token) {
        if self.tracer.is_recording() {
            self.append(|room| record::put_deferral(room, token, self.tracer.now()));
        }
    }
}
