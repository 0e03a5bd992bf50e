//! How a worker finds its next piece of work, and when it gives up and sleeps.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::Search;

use super::idle_polling::{Advice, IdlePolling};
use super::idle_spell::IdleSpell;
use super::nested::Work;
use super::source_lists::Reach;
use super::worker::Worker;
use crate::kernel::observer::Interlude;
use crate::kernel::protocol::parker::Parker;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::token::Token;
use crate::support::arena::Stable;

/// After this many failed looks, a worker is idle enough to return its finished blocks.
const RETURN_AFTER: u32 = 3;
/// A reservation lasts for this many looks, which take a few microseconds. Tasks that take longer to
/// become ready hardly notice a trip through a queue.
const RESERVED_LOOKS: u32 = 8;
/// A polling opener is starved after this many looks, which take longer than a hop. With one look, its bursts
/// of submission were so short that a hop took a fifth longer.
const STARVED_LOOKS: u32 = 48;

impl Worker {
    /// How many finished blocks the worker has yet to return.
    #[inline(always)]
    pub(super) fn held_back(&self) -> u64 {
        self.batch.count.get().into()
    }

    /// Works until `stop`, which is tested between tasks and on waking. Given `only` one scope, the
    /// worker runs nothing from any other, and returns if it meets such a task.
    #[inline]
    pub(crate) fn serve(&self, only: Option<Stable<ScopeState>>, stop: impl Fn() -> bool) {
        self.as_current(|| {
            if let Some(sharing) = self.team.core_sharing.get() {
                sharing.works();
            }
            while !stop() {
                let token = match self.pop(Search::FIRST) {
                    Some(token) => token,
                    None => match self.search(only, &stop) {
                        Some(Work::Task(token)) if !token.task().scope.is_nested() => token,
                        Some(nested) => {
                            // The work's ancestry may lead into a frame that ends with it (N1).
                            self.aside(None, || self.run_nested(nested, &stop));
                            continue;
                        }
                        None => continue,
                    },
                };
                if only.is_some_and(|only| only != token.task().scope.root()) {
                    self.team.dispatcher.announce(self.enqueue(token));
                    break;
                }
                self.run_chain(token, &stop);
            }
            // An opener is its scope's submitter, and need not wake itself.
            if let Some(waiting) = self.return_batch_quietly().filter(|&scope| Some(scope) != only)
            {
                waiting.wake();
            }
        });
    }

    /// Takes a task that is bound to this worker or its zone, or else one from the policy.
    #[inline(always)]
    fn pop(&self, search: Search) -> Option<Token> {
        if let Some(token) = self.team.dispatcher.bound.pop(&self.context) {
            return Some(token);
        }
        let pick = self.queue.borrow_mut().pop(search)?;
        if let Some(level) = pick.stolen_within {
            self.context.counters.count_steal(level);
            self.observers.stole(level);
        }
        if pick.moved_others {
            self.team.machine.sleep.notify(self.id.0);
        }
        Some(pick.task)
    }

    /// Looks for work until there is some or `stop` holds, following `protocol::sleep`. It also gives
    /// `None` after it has helped a poller.
    #[inline(never)]
    fn search(&self, only: Option<Stable<ScopeState>>, stop: &dyn Fn() -> bool) -> Option<Work> {
        let within = only.as_ref().map(|scope| &scope.ancestry);
        let look = |search| match self.pop(search) {
            Some(token) => Some(Work::Task(token)),
            None if search == Search::LAST => self.team.nested.steal(self.id, within, Reach::All),
            None => self.team.nested.steal(self.id, within, Reach::Few),
        };
        let mut polling = IdlePolling::begin(&self.team, self.context.zone);
        if polling.is_none()
            && let Some(work) = self.await_reserved(look, stop)
        {
            return Some(work);
        }
        let mut spell = IdleSpell::begin(&self.team.machine.sleep, self.id.0);
        let mut advice;
        let found = loop {
            advice = polling.as_mut().map_or(Advice::AsUsual, IdlePolling::poll);
            match advice {
                Advice::Help => break None,
                Advice::Yield if self.is_core_wanted() => advice = Advice::AsUsual,
                _ => {}
            }
            // A worker that is asked to go on polling stays awake, and so does one that has yet to
            // return its blocks.
            let is_tired =
                spell.is_over() && advice == Advice::AsUsual && spell.looks() >= RETURN_AFTER;
            let found = if is_tired {
                if let Some(polling) = polling.take() {
                    polling.end();
                }
                let found = spell.sleep(|parker| {
                    let found = look(Search::LAST);
                    if found.is_none() && !stop() {
                        self.park(parker);
                    }
                    found
                });
                polling = IdlePolling::begin(&self.team, self.context.zone);
                found
            } else {
                let search = spell.next_search();
                // A look at nested work takes locks, so a watcher leaves that to the searchers.
                if spell.is_watching() { self.pop(search).map(Work::Task) } else { look(search) }
            };
            if found.is_some() {
                break found;
            }
            if let Some(scope) =
                only.filter(|_| polling.is_some() && spell.looks() == STARVED_LOOKS)
            {
                scope.is_starved.store(true, Relaxed);
            }
            if stop() {
                break None;
            }
            match advice {
                _ if spell.looks() == RETURN_AFTER => self.return_batch(),
                Advice::Yield => std::thread::yield_now(),
                Advice::AsUsual if spell.is_nearly_over() => std::thread::yield_now(),
                _ => std::hint::spin_loop(),
            }
        };
        spell.end(found.is_some());
        if let Some(polling) = polling {
            self.end_polling(polling, advice);
        }
        found
    }

    fn is_core_wanted(&self) -> bool {
        self.team.core_sharing.get().is_some_and(|sharing| sharing.is_core_wanted())
    }

    fn park(&self, parker: &Parker) {
        let sharing = self.team.core_sharing.get();
        if let Some(sharing) = sharing {
            sharing.parks(self.id);
        }
        self.observers.during(Interlude::Sleep, || parker.park(None));
        if let Some(sharing) = sharing {
            sharing.resumes(self.id);
        }
    }

    /// Ends the polling of a search that is over. The worker no longer counts as a searcher, so it may
    /// now take a while to help a poller.
    fn end_polling(&self, polling: IdlePolling<'_>, last_advice: Advice) {
        self.looks.restart();
        if last_advice == Advice::Help {
            self.return_batch();
            polling.help();
        } else if let Some(sharing) = self.team.core_sharing.get() {
            sharing.works();
        }
    }

    /// Waits a short while for a reserved task, or for any other work that `look` finds.
    #[inline]
    fn await_reserved(
        &self,
        look: impl Fn(Search) -> Option<Work>,
        stop: &dyn Fn() -> bool,
    ) -> Option<Work> {
        let reservation = self.reserve_successor()?;
        let mut other = None;
        for failures in 1..=RESERVED_LOOKS {
            if reservation.poll() || stop() {
                break;
            }
            other = look(Search::after(failures));
            if other.is_some() {
                break;
            }
        }
        let reserved = self.end_reservation(reservation, other.is_none() && !stop());
        other.or(reserved.map(Work::Task))
    }
}
