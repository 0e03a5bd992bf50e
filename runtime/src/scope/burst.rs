//! Tells a trace when the submitter was at work, which costs nothing per task.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use super::graph::Graph;
use super::wait::Until;
use crate::trace::tracer::{Deed, Mark};

/// Submission since the last wait.
#[derive(Clone, Copy, Default)]
pub(super) struct Burst {
    start: u64,
    first_serial: u64,
    /// Whether the scope's closure has returned.
    last: bool,
}

impl Graph {
    #[inline]
    pub(super) fn begin_burst(&self) {
        if let Some(tracer) = &self.shared.core.tracer {
            let first_serial = self.pool.serial() + 1;
            self.burst.set(Burst { start: tracer.now(), first_serial, last: false });
        }
    }

    /// Makes the next wait count as the end of the scope.
    pub(super) fn mark_last_burst(&self) {
        self.burst.update(|burst| Burst { last: true, ..burst });
    }

    /// A nested scope's submitter is a task, and so is in the trace already.
    #[inline]
    pub(super) fn end_burst(&self, until: Until) {
        let core = &self.shared.core;
        let Some(tracer) = core.tracer.as_ref().filter(|_| !self.shared.is_nested()) else {
            return;
        };
        let Burst { start, first_serial, last } = self.burst.get();
        let awaits = if let Until::Finished(task) = until { Some(task.serial()) } else { None };
        let seat = self.home.get().filter(|&home| core.seat.is_lent(home));
        tracer.mark(Mark {
            scope: self.shared.number.load(Relaxed),
            serials: first_serial..self.pool.serial() + 1,
            start,
            deed: Deed::Submit { end: tracer.now(), awaits, last, seat },
        });
    }

    /// Notes that the next `tasks` tasks repeat together.
    #[inline]
    pub(crate) fn mark_launch(&self, tasks: usize) {
        if let Some(tracer) = &self.shared.core.tracer {
            let (scope, first) = (self.shared.number.load(Relaxed), self.pool.serial() + 1);
            let serials = first..first + tasks as u64;
            tracer.mark(Mark { scope, serials, start: tracer.now(), deed: Deed::Launch });
        }
    }
}
