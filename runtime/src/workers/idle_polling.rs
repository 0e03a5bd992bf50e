//! How an idle worker drives the pollers, and for how long.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::team::Team;
use crate::kernel::poller::{Poller, Progress};

/// While nothing happens, a worker spins for `SPIN`, and then gives way to other threads until
/// `LONGEST`. Those are about one round trip over TCP, and a mebibyte's way there.
const SPIN: Duration = Duration::from_micros(30);
const LONGEST: Duration = Duration::from_micros(500);
/// Reading the clock takes as long as a poll.
const POLLS_PER_CLOCK: u32 = 16;

/// One worker's polling, for as long as it searches.
pub(super) struct IdlePolling<'a> {
    team: &'a Team,
    quiet_polls: u32,
    quiet_since: Option<Instant>,
    advice: Advice,
}

/// What the worker should do before it looks for tasks again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Advice {
    Spin,
    Yield,
    /// Whatever it would with nothing to poll.
    AsUsual,
}

fn active_pollers(team: &Team) -> impl Iterator<Item = &dyn Poller> {
    team.pollers.iter().map(|poller| &**poller).filter(|poller| poller.is_active())
}

impl<'a> IdlePolling<'a> {
    /// `None` unless some poller is active.
    #[inline]
    pub(super) fn begin(team: &'a Team) -> Option<Self> {
        active_pollers(team).next()?;
        Some(Self { team, quiet_polls: 0, quiet_since: None, advice: Advice::Spin })
    }

    #[inline(never)]
    pub(super) fn poll(&mut self) -> Advice {
        match active_pollers(self.team).map(Poller::poll).max() {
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

    /// The worker is about to sleep.
    pub(super) fn end(self) {
        for poller in self.team.pollers.iter() {
            poller.hand_back();
        }
    }
}
