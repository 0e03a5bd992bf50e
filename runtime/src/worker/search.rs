//! How a worker finds its next piece of work, and when it gives up and sleeps.
#![forbid(unsafe_code)]

use std::time::Duration;

use neardag_schedulers::Search;

use super::Worker;
use super::nest::{Lineage, Work};
use crate::arena::Stable;
use crate::ranks::vigil::{Advice, Vigil};
use crate::scope::shared::Shared;
use crate::trace::record::Brief;

/// An idle worker looks this many times with a short pause, about 50 µs in all, which is what
/// sleeping and being woken would cost. It then looks a few more times, yielding in between, in
/// case the thread that it waits for needs this core.
const SPINS: u32 = Search::MOST_FAILURES - YIELDS;
const YIELDS: u32 = 16;
/// After this many, it is idle enough to return its finished blocks.
const RETURN_AFTER: u32 = 3;

/// No one wakes a waiting task for work that it could merely help with, so it naps, for twice as
/// long each time. The longest nap keeps an idle waiter near 0.1% of a CPU.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(10);

impl Worker {
    /// Works until `stop`, which is tested between tasks and on waking. With a scope, it runs
    /// nothing from any other, and returns if it meets such a task.
    #[inline]
    pub(crate) fn serve(&self, only: Option<Stable<Shared>>, stop: impl Fn() -> bool) {
        self.as_current(|| {
            while !stop() {
                match self.pop(Search::FIRST).or_else(|| self.search(only, &stop)) {
                    Some(Work::Task(token)) => {
                        let scope = token.task().scope;
                        if scope.is_nested() {
                            // Its lineage may lead into a frame that ends with it (N1).
                            self.aside(None, || self.run_chain(token, &stop));
                            continue;
                        }
                        if only.is_some_and(|only| only != scope) {
                            self.core.announce(self.enqueue(token));
                            break;
                        }
                        self.run_chain(token, &stop);
                    }
                    Some(Work::Fork(fork)) => self.run_fork(fork),
                    None => {}
                }
            }
            self.return_batch();
        });
    }

    #[inline]
    fn pop(&self, search: Search) -> Option<Work> {
        if let Some(token) = self.core.bound.pop(self.site.zone) {
            return Some(Work::Task(token));
        }
        let pick = self.queue.borrow_mut().pop(search)?;
        if let Some(level) = pick.stolen_within {
            self.site.counters.count_steal(level);
            self.pen.as_ref().map(|pen| pen.begin(Brief::Steal(level)));
        }
        if pick.moved_others {
            self.core.sleep.notify(self.id.0);
        }
        Some(Work::Task(pick.task))
    }

    /// Looks for work until it finds some or `stop` holds, following `protocol::sleep`.
    #[inline(never)]
    fn search(&self, only: Option<Stable<Shared>>, stop: &dyn Fn() -> bool) -> Option<Work> {
        let (sleep, id) = (&*self.core.sleep, self.id.0);
        let within = only.as_ref().map(|scope| &scope.lineage);
        let look = |search| self.pop(search).or_else(|| self.core.nests.steal(self.id, within));
        let (mut counted, mut slept) = (false, false);
        let (mut failures, mut vigil) = (0, Vigil::begin(&self.core));
        let found = loop {
            let advice = vigil.as_mut().map_or(Advice::AsUsual, Vigil::look);
            failures += u32::from(failures < SPINS + YIELDS || advice == Advice::AsUsual);
            let tired = failures > SPINS + YIELDS;
            if !counted && (tired || sleep.asleep() > 0) {
                sleep.start_searching(id);
                counted = true;
            }
            let found = if tired {
                (failures, slept) = (0, true);
                vigil.take().into_iter().for_each(Vigil::end);
                let found = sleep.sleep(id, |parker| {
                    let found = look(Search::LAST);
                    if found.is_none() && !stop() {
                        self.during(Brief::Sleep, || parker.park(None));
                    }
                    found
                });
                vigil = Vigil::begin(&self.core);
                found
            } else {
                look(Search::after(failures))
            };
            if found.is_some() || stop() {
                break found;
            }
            match advice {
                Advice::Yield => std::thread::yield_now(),
                Advice::Spin if failures > SPINS => {}
                _ => self.pause(failures),
            }
        };
        if counted {
            sleep.stop_searching(id);
        }
        if slept && failures == 1 && found.is_some() {
            sleep.wake_neighbour(id);
        }
        found
    }

    fn pause(&self, failures: u32) {
        match failures {
            RETURN_AFTER => self.return_batch(),
            ..=SPINS => std::hint::spin_loop(),
            _ => std::thread::yield_now(),
        }
    }

    /// Waits, inside a task, until `done`. It helps only with work that descends from `lineage`:
    /// anything else might want a lock that the task holds. Whoever makes `done` hold must unpark
    /// this worker.
    pub(crate) fn help_within(&self, lineage: &Lineage, done: &dyn Fn() -> bool) {
        self.aside(None, || {
            let (mut failures, mut nap) = (0, FIRST_NAP);
            while !done() {
                let Some(work) = self.core.nests.steal(self.id, Some(lineage)) else {
                    failures += 1;
                    if failures <= SPINS + YIELDS {
                        self.pause(failures);
                    } else {
                        self.core.sleep.parker(self.id.0).park(Some(nap));
                        nap = LONGEST_NAP.min(nap * 2);
                    }
                    continue;
                };
                (failures, nap) = (0, FIRST_NAP);
                match work {
                    Work::Task(token) => self.run_chain(token, &done),
                    Work::Fork(fork) => self.run_fork(fork),
                }
            }
        });
    }
}
