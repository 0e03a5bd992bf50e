//! One thread's means of writing to the trace.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use neardag_topology::{Level, WorkerId};

use super::record::{self, Brief};
use super::tracer::Tracer;
use crate::kernel::observer::{Interlude, ThreadObserver};
use crate::kernel::protocol::page::{Page, Room};
use crate::kernel::token::Token;

pub(super) struct TraceWriter {
    tracer: Arc<Tracer>,
    worker: WorkerId,
    page: RefCell<Arc<Page>>,
    /// The first page, until the thread writes. It is made early, since a thread that has started
    /// must not map memory; see `api::threads`.
    first_page: Cell<Option<Page>>,
}

impl TraceWriter {
    pub(super) fn new(tracer: Arc<Tracer>, worker: WorkerId) -> Self {
        let first_page = Cell::new(Some(tracer.new_page(0)));
        Self { tracer, worker, page: RefCell::new(Arc::new(Page::new(0))), first_page }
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
}
