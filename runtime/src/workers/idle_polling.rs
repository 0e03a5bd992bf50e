//! How an idle worker drives the pollers, and for how long.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use neardag_topology::ZoneId;

use super::polling_turn::{PollingTurn, Turn};
use super::team::Team;
use crate::kernel::poller::{Poller, Progress};
use crate::support::registry::Registry;

/// While nothing happens, a worker spins for `SPIN`, and then gives way to other threads until
/// `LONGEST`. Those are about one round trip over TCP, and a mebibyte's way there.
const SPIN: Duration = Duration::from_micros(30);
const LONGEST: Duration = Duration::from_micros(500);
/// Reading the clock takes as long as a poll.
const POLLS_PER_CLOCK: u32 = 16;

type Pollers = Registry<Arc<dyn Poller>>;

/// One worker's polling, for as long as it searches.
pub(super) struct IdlePolling<'a> {
    pollers: &'a Pollers,
    zone: ZoneId,
    shared_turn: &'a PollingTurn,
    /// Once the worker has the turn, it keeps that until its search ends.
    turn: Option<Turn<'a>>,
    quiet_polls: u32,
    quiet_since: Option<Instant>,
    advice: Advice,
}

/// What the worker should do before it looks for tasks again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Advice {
    Spin,
    Yield,
    /// End its search, and [help](IdlePolling::help).
    Help,
    /// Whatever it would with nothing to poll.
    AsUsual,
}

fn active(pollers: &Pollers) -> impl Iterator<Item = &dyn Poller> {
    pollers.iter().map(|poller| &**poller).filter(|poller| poller.is_active())
}

impl<'a> IdlePolling<'a> {
    /// `None` unless some poller is active.
    #[inline]
    pub(super) fn begin(team: &'a Team, zone: ZoneId) -> Option<Self> {
        Self::of(&team.pollers, zone, &team.polling_turn)
    }

    #[inline]
    fn of(pollers: &'a Pollers, zone: ZoneId, shared_turn: &'a PollingTurn) -> Option<Self> {
        active(pollers).next()?;
        let advice = Advice::Spin;
        Some(Self {
            pollers,
            zone,
            shared_turn,
            turn: None,
            quiet_polls: 0,
            quiet_since: None,
            advice,
        })
    }

    /// Returns whether this worker has the turn now.
    fn try_take_turn(&mut self) -> bool {
        if self.turn.is_none() {
            self.turn = self.shared_turn.try_take();
        }
        self.turn.is_some()
    }

    #[inline(never)]
    pub(super) fn poll(&mut self) -> Advice {
        let advice = self.poll_in_turn();
        let needs_help = self.pollers.iter().any(|poller| poller.needs_help(self.zone));
        if needs_help { Advice::Help } else { advice }
    }

    /// Leaves the turn to others, and does what the pollers need done.
    pub(super) fn help(mut self) {
        self.turn = None;
        for poller in self.pollers.iter() {
            poller.help(self.zone);
        }
    }

    #[inline]
    fn poll_in_turn(&mut self) -> Advice {
        if !self.try_take_turn() {
            return Advice::AsUsual;
        }
        match active(self.pollers).map(Poller::poll).max() {
            None | Some(Progress::Taken) => return Advice::AsUsual,
            Some(Progress::Nothing) => {}
            Some(Progress::Something) => {
                self.quiet_polls = 0;
                self.quiet_since = None;
                self.advice = Advice::Spin;
            }
        }
        self.quiet_polls += 1;
        if self.advice != Advice::Spin || self.quiet_polls.is_multiple_of(POLLS_PER_CLOCK) {
            self.advice = match self.quiet_since.get_or_insert_with(Instant::now).elapsed() {
                quiet if quiet < SPIN => Advice::Spin,
                quiet if quiet < LONGEST => Advice::Yield,
                _ => Advice::AsUsual,
            };
        }
        self.advice
    }

    /// The worker is about to sleep. If another has the turn, that one goes on polling.
    pub(super) fn end(mut self) {
        if self.try_take_turn() {
            for poller in self.pollers.iter() {
                poller.hand_back();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[derive(Default)]
    struct Counting {
        polls: AtomicUsize,
        hand_backs: AtomicUsize,
    }

    impl Poller for Counting {
        fn is_active(&self) -> bool {
            true
        }

        fn poll(&self) -> Progress {
            self.polls.fetch_add(1, Relaxed);
            Progress::Nothing
        }

        fn hand_back(&self) {
            self.hand_backs.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn one_searcher_drives_the_pollers_until_it_leaves_and_then_another_does() {
        let poller = Arc::new(Counting::default());
        let pollers = Pollers::default();
        pollers.add(|_| Arc::clone(&poller) as _);
        let turn = PollingTurn::new();
        let counts = || (poller.polls.load(Relaxed), poller.hand_backs.load(Relaxed));
        let mut searchers = [(); 3].map(|()| IdlePolling::of(&pollers, ZoneId(0), &turn).unwrap());
        for _ in 0..10 {
            searchers.iter_mut().for_each(|searcher| _ = searcher.poll());
        }
        assert_eq!(counts(), (10, 0));

        let [finds_work, tires, mut stays] = searchers;
        tires.end();
        assert_eq!(counts(), (10, 0));
        drop(finds_work);
        stays.poll();
        stays.end();
        assert_eq!(counts(), (11, 1));
    }
}
