//! One spell of a worker's idleness: how long it has lasted, and whether the worker counts as a
//! searcher. `neardag_schedulers::internal::SEARCH_TIME` and its neighbours give the bounds.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use neardag_schedulers::Search;
use neardag_schedulers::internal::{SEARCH_TIME, UNCAPPED_TIME, most_searchers, search_after};

use crate::kernel::protocol::parker::Parker;
use crate::kernel::protocol::sleep::Sleep;

/// For the last part of its search a worker yields between looks, in case the thread that it waits
/// for needs its core.
const YIELD_TIME: Duration = Duration::from_micros(5);
/// A watcher asks for a place among the searchers once in so many looks, since each change of their
/// count costs it a cache miss.
const LOOKS_PER_REQUEST: u32 = 8;

/// What an idle worker is to the sleep protocol.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The worker searches, and has had no reason to count itself.
    Uncounted,
    Counted,
    /// The worker's zone has enough searchers, so it looks only at its nearest queues.
    Watching,
}

pub(super) struct IdleSpell<'a> {
    sleep: &'a Sleep,
    worker: usize,
    /// The most searchers in the worker's zone; `None` if the zone has no more workers than that.
    cap: Option<usize>,
    role: Role,
    has_slept: bool,
    /// When the second look since the start, or since waking, began. The first often succeeds, and
    /// is spared the clock.
    since: Option<Instant>,
    idle: Duration,
    looks: u32,
}

impl<'a> IdleSpell<'a> {
    #[inline]
    pub(super) fn begin(sleep: &'a Sleep, worker: usize) -> Self {
        sleep.set_idle(worker, true);
        let in_zone = sleep.group_size(worker);
        Self {
            sleep,
            worker,
            cap: Some(most_searchers(in_zone)).filter(|&cap| cap < in_zone),
            role: Role::Uncounted,
            has_slept: false,
            since: None,
            idle: Duration::ZERO,
            looks: 0,
        }
    }

    /// How many looks the worker has begun since the spell's start, or since it woke.
    pub(super) fn looks(&self) -> u32 {
        self.looks
    }

    pub(super) fn is_watching(&self) -> bool {
        self.role == Role::Watching
    }

    /// Whether the worker should yield, and not spin, before its next look.
    pub(super) fn is_nearly_over(&self) -> bool {
        self.idle >= const { SEARCH_TIME.saturating_sub(YIELD_TIME) }
    }

    /// Whether the worker has searched for as long as it should.
    pub(super) fn is_over(&self) -> bool {
        self.idle >= SEARCH_TIME
    }

    /// Begins a look, and returns how far it is to reach.
    #[inline]
    pub(super) fn next_search(&mut self) -> Search {
        self.looks = self.looks.saturating_add(1);
        match self.since {
            Some(since) => self.idle = since.elapsed(),
            None if self.looks > 1 => self.since = Some(Instant::now()),
            None => {}
        }
        self.role = self.next_role();
        if self.is_watching() { Search::FIRST } else { search_after(self.idle) }
    }

    #[inline]
    fn next_role(&self) -> Role {
        let Self { sleep, worker, role, .. } = *self;
        let Some(cap) = self.cap.filter(|_| self.idle >= UNCAPPED_TIME) else {
            if role == Role::Uncounted && sleep.asleep() > 0 {
                sleep.start_searching(worker);
                return Role::Counted;
            }
            return role;
        };
        let searches = match role {
            Role::Uncounted => sleep.start_searching_under(worker, cap),
            _ if !self.looks.is_multiple_of(LOOKS_PER_REQUEST) => return role,
            Role::Counted => !sleep.stop_searching_over(worker, cap),
            Role::Watching => sleep.start_searching_under(worker, cap),
        };
        if searches { Role::Counted } else { Role::Watching }
    }

    /// Sleeps as [`Sleep::sleep`] does. The search then starts again.
    pub(super) fn sleep<R>(&mut self, last_look: impl FnOnce(&Parker) -> R) -> R {
        if self.role != Role::Counted {
            self.sleep.start_searching(self.worker);
        }
        *self =
            Self { role: Role::Counted, has_slept: true, ..Self::begin(self.sleep, self.worker) };
        self.sleep.sleep(self.worker, last_look)
    }

    /// Ends the spell. A worker that `has_found` work as soon as it woke also wakes a neighbour.
    #[inline]
    pub(super) fn end(self, has_found: bool) {
        self.sleep.set_idle(self.worker, false);
        if self.role == Role::Counted {
            self.sleep.stop_searching(self.worker);
        }
        if has_found && self.has_slept && self.looks == 1 {
            self.sleep.wake_neighbour(self.worker);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_sleeper_is_still_idle_once_it_has_been_woken() {
        let sleep = Sleep::new(&[0], vec![vec![0]]);
        assert!(!sleep.is_anyone_idle());
        let mut spell = IdleSpell::begin(&sleep, 0);
        assert!(sleep.is_anyone_idle());
        spell.sleep(|_| {
            sleep.notify(0);
            assert!(sleep.asleep() == 0 && sleep.is_anyone_idle());
        });
        spell.end(true);
        assert!(!sleep.is_anyone_idle());
    }
}
