//! A worker's means of writing to the trace.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::sync::Arc;

use neardag_topology::WorkerId;

use super::record::{self, Brief};
use super::tracer::Tracer;
use crate::protocol::page::{Page, Room};
use crate::task::token::Token;

pub(crate) struct Pen {
    tracer: Arc<Tracer>,
    worker: WorkerId,
    page: RefCell<Arc<Page>>,
}

impl Pen {
    pub(crate) fn new(tracer: &Arc<Tracer>, worker: WorkerId) -> Self {
        Self { tracer: Arc::clone(tracer), worker, page: RefCell::new(Arc::new(Page::new(0))) }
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
        self.page.replace(self.tracer.new_page(self.worker, words));
    }

    #[inline(always)]
    pub(crate) fn is_recording(&self) -> bool {
        self.tracer.is_recording()
    }

    /// Whether the task that is about to run is to be in the trace. If not, it counts as dropped.
    pub(crate) fn wants_task(&self) -> bool {
        let wanted = self.is_recording();
        if !wanted {
            self.tracer.count_dropped(self.worker);
        }
        wanted
    }

    /// Notes that a task starts. `careful` is whether it may be off the common path.
    #[inline(always)]
    pub(crate) fn begin_task(&self, token: &Token, careful: bool) {
        self.append(
            #[inline(always)]
            move |room| record::put_task(room, token, careful, || self.tracer.now()),
        );
    }

    /// Notes that something else starts, and returns whether that is in the trace.
    #[inline(never)]
    pub(crate) fn begin(&self, what: Brief) -> bool {
        self.is_recording().then(|| self.brief(what)).is_some()
    }

    /// Ends what was begun last.
    #[inline(always)]
    pub(crate) fn end(&self) {
        self.brief(Brief::End);
    }

    #[inline(always)]
    fn brief(&self, what: Brief) {
        let tick = self.tracer.now();
        self.append(move |room| record::put_brief(room, what, tick));
    }
}
