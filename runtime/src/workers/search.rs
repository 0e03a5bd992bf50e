//! How a worker finds its next piece of work, and when it gives up and sleeps.
#![forbid(unsafe_code)]

use neardag_schedulers::Search;

use super::idle_polling::{Advice, IdlePolling};
use super::idle_spell::IdleSpell;
use super::nested::Work;
use super::source_lists::Reach;
use super::worker::Worker;
use crate::kernel::observer::Interlude;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::token::Token;
use crate::support::arena::Stable;

/// After this many failed looks, a worker is idle enough to return its finished blocks.
const RETURN_AFTER: u32 = 3;
/// A reservation lasts for this many looks, which take a few microseconds. Tasks that take longer to
/// become ready hardly notice a trip through a queue.
const RESERVED_LOOKS: u32 = 8;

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

    /// Looks for work until there is some or `stop` holds, following `protocol::sleep`.
    #[inline(never)]
    fn search(&self, only: Option<Stable<ScopeState>>, stop: &dyn Fn() -> bool) -> Option<Work> {
        let within = only.as_ref().map(|scope| &scope.ancestry);
        let look = |search| match self.pop(search) {
            Some(token) => Some(Work::Task(token)),
            None if search == Search::LAST => self.team.nested.steal(self.id, within, Reach::All),
            None => self.team.nested.steal(self.id, within, Reach::Few),
        };
        let mut polling = IdlePolling::begin(&self.team);
        if polling.is_none()
            && let Some(work) = self.await_reserved(look, stop)
        {
            return Some(work);
        }
        let mut spell = IdleSpell::begin(&self.team.machine.sleep, self.id.0);
        let found = loop {
            let advice = polling.as_mut().map_or(Advice::AsUsual, IdlePolling::poll);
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
                        self.observers.during(Interlude::Sleep, || parker.park(None));
                    }
                    found
                });
                polling = IdlePolling::begin(&self.team);
                found
            } else {
                let search = spell.next_search();
                // A look at nested work takes locks, so a watcher leaves that to the searchers.
                if spell.is_watching() { self.pop(search).map(Work::Task) } else { look(search) }
            };
            if found.is_some() || stop() {
                break found;
            }
            match advice {
                _ if spell.looks() == RETURN_AFTER => self.return_batch(),
                Advice::Yield => std::thread::yield_now(),
                Advice::AsUsual if spell.is_nearly_over() => std::thread::yield_now(),
                _ => std::hint::spin_loop(),
            }
        };
        spell.end(found.is_some());
        found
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
