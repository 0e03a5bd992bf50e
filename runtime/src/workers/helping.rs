//! How a worker runs nested work, and helps with it while a task waits.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::nested::Work;
use super::source_lists::Reach;
use super::worker::Worker;
use crate::kernel::ancestry::Ancestry;
use crate::kernel::dispatch::steal_nested;
use crate::kernel::protocol::nap::NapFlag;

/// A task that waits looks for work with a short pause for this long, which is what a nap would cost. It
/// then looks a few more times, yielding in between, in case the thread that it waits for needs this core.
const SPIN: Duration = Duration::from_micros(50);
const YIELDS: u32 = 16;
/// Reading the clock takes as long as a look.
const LOOKS_PER_CLOCK: u32 = 16;

/// No one wakes a waiting task for work that it could merely help with, so it naps, for twice as
/// long each time. A nap costs up to 80 µs in a virtual machine, so the longest keeps an idle waiter
/// under 0.1% of a CPU.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(100);

impl Worker {
    /// Waits, inside a task, until `done`. The worker helps only with work that descends from `ancestry`:
    /// anything else might want a lock that the task holds. Whoever makes `done` hold must unpark
    /// this worker. `flag` is that of the scope that is waited for, if one is.
    pub(crate) fn help_within(
        &self,
        ancestry: &Ancestry,
        flag: Option<&NapFlag>,
        done: &dyn Fn() -> bool,
    ) {
        self.aside(None, || {
            while !done() {
                let near = self.team.nested.steal(self.id, Some(ancestry), Reach::Few);
                let Some(work) = near.or_else(|| self.await_work(ancestry, flag, done)) else {
                    return;
                };
                self.run_nested(work, done);
                // The blocks that the worker holds may be all that it waits for.
                self.return_batch();
            }
        });
    }

    /// Looks for work that descends from `ancestry`, ever less eagerly, until there is some or `done`.
    #[inline(never)]
    fn await_work(
        &self,
        ancestry: &Ancestry,
        flag: Option<&NapFlag>,
        done: &dyn Fn() -> bool,
    ) -> Option<Work> {
        let started = Instant::now();
        let mut looks = 0_u32;
        let mut yields = 0;
        let mut nap = FIRST_NAP;
        while !done() {
            if yields == YIELDS {
                if let Some(work) = self.look_or_nap(ancestry, flag, nap) {
                    return Some(work);
                }
                nap = LONGEST_NAP.min(nap * 2);
                continue;
            }
            if let Some(work) = self.team.nested.steal(self.id, Some(ancestry), Reach::Few) {
                return Some(work);
            }
            looks += 1;
            if yields > 0 || looks.is_multiple_of(LOOKS_PER_CLOCK) && started.elapsed() > SPIN {
                yields += 1;
                std::thread::yield_now();
            } else {
                std::hint::spin_loop();
            }
        }
        None
    }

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
    fn look_or_nap(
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
