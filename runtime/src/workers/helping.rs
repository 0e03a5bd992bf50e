//! How a worker runs nested work, and helps with it while a task waits.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::nested::Work;
use super::source_lists::Reach;
use super::worker::Worker;
use crate::kernel::ancestry::Ancestry;
use crate::kernel::dispatch::steal_nested;
use crate::kernel::protocol::nap::NapFlag;

impl Worker {
    /// Runs `work` and then, until `stop`, whatever else its scope has ready.
    #[inline(never)]
    pub(super) fn run_nested(&self, work: Work, stop: &dyn Fn() -> bool) {
        let mut token = match work {
            Work::Task(token) => token,
            Work::Fork(fork) => return self.run_fork(fork),
        };
        loop {
            let scope = token.task().scope;
            self.run_chain(token, &stop);
            // The scope cannot end while this worker holds one of its blocks, so its queue can be
            // reached without the lock of a list of sources (N2).
            if !self.holds_blocks_of(scope) || stop() {
                return;
            }
            let Some(next) = steal_nested(&scope.root()) else { return };
            token = next;
        }
    }

    /// Looks everywhere for work that descends from `ancestry`, and naps for up to `longest` if there is
    /// none. `flag` is that of the scope that the worker waits for, if it waits for one.
    pub(super) fn look_or_nap(
        &self,
        ancestry: &Ancestry,
        flag: Option<&NapFlag>,
        longest: Duration,
    ) -> Option<Work> {
        let last_look = || {
            let work = self.team.nested.steal(self.id, Some(ancestry), Reach::All);
            if work.is_none() {
                self.team.machine.sleep.parker(self.id.0).park(Some(longest));
            }
            work
        };
        match flag {
            Some(flag) => flag.nap(last_look),
            None => last_look(),
        }
    }
}
