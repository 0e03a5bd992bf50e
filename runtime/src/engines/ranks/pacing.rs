//! Fits the progress engine to the hand-over protocol, and makes the choices that need a clock.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use neardag_comm::PreparedWait;

use super::command::ScopeCommand;
use super::handover::{Driver, Engine, Rest, RoundOutcome, Wakeup};
use super::progress::ProgressEngine;
use crate::support::error::never_unwind;
use crate::workers::team::Team;

/// The communication thread stays awake for this long after a busy round, if it has a core to itself. An
/// answer often comes by then, and sleeping and waking would cost about as much.
const SPIN: Duration = Duration::from_micros(30);

/// While others drive the engine, naps double from `FIRST_NAP` to `LONGEST_NAP`. The end of each nap
/// takes a core from a worker for some microseconds.
const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Once so many flushes in a row have each come within `MERGE_GAP` of a send over TCP, data wait for the gap to
/// end, and leave together. A send takes half of it, so the tasks are then shorter than their sends.
const FLUSHES_BEFORE_MERGING: u32 = 8;
const MERGE_GAP: Duration = Duration::from_micros(20);

/// Whether the communication thread could run without holding a worker up.
#[inline]
pub(super) fn has_free_core(team: &Team) -> bool {
    team.machine.sleep.asleep() > 0
}

/// The length of the communication thread's next nap. Naps stay long while every core is busy, unless data
/// `are_waiting` that move only while someone drives the engine.
pub(super) fn next_nap(
    team: &Team,
    last: Duration,
    has_driven: bool,
    are_waiting: bool,
) -> Duration {
    if are_waiting || has_driven && has_free_core(team) {
        FIRST_NAP
    } else {
        (2 * last).clamp(FIRST_NAP, LONGEST_NAP)
    }
}

pub(super) struct PacedEngine {
    engine: ProgressEngine,
    /// What `Network::is_streaming` gave after the last round. Relaxed: it only sets the length of a nap.
    is_streaming: Arc<AtomicBool>,
    /// When a round of the communication thread was last busy.
    thread_was_busy_at: Instant,
    /// When a round of another thread last sent data over TCP, unless that is known to be long ago.
    sent_slowly_at: Option<Instant>,
    /// How many flushes in a row have come soon after such a round.
    hasty_flushes: u32,
}

impl PacedEngine {
    pub(super) fn new(engine: ProgressEngine, is_streaming: Arc<AtomicBool>) -> Self {
        let thread_was_busy_at = Instant::now();
        Self { engine, is_streaming, thread_was_busy_at, sent_slowly_at: None, hasty_flushes: 0 }
    }
}

impl Engine for PacedEngine {
    type Command = ScopeCommand;
    type Sleep = PreparedWait;

    fn round(&mut self, commands: &mut Vec<ScopeCommand>, driver: Driver) -> RoundOutcome {
        let sent_before = self.engine.resources().slow_sends;
        // Unwinding would drop transfer tasks whose memory the network still uses.
        let round = never_unwind(|| self.engine.round(commands));
        if driver == Driver::Other && self.engine.resources().slow_sends != sent_before {
            self.sent_slowly_at = Some(Instant::now());
        }
        if round == RoundOutcome::Busy {
            self.is_streaming.store(self.engine.network().is_streaming(), Relaxed);
        }
        round
    }

    fn wants_to_merge(&mut self) -> bool {
        self.sent_slowly_at = self.sent_slowly_at.filter(|sent_at| sent_at.elapsed() < MERGE_GAP);
        let is_hasty = self.sent_slowly_at.is_some();
        self.hasty_flushes = if is_hasty { self.hasty_flushes.saturating_add(1) } else { 0 };
        self.hasty_flushes >= FLUSHES_BEFORE_MERGING && self.engine.merges_messages()
    }

    fn plan_rest(&mut self, round: RoundOutcome) -> Rest<PreparedWait> {
        let next_check = self.engine.check_timers();
        let resources = self.engine.resources();
        if round == RoundOutcome::Busy {
            self.thread_was_busy_at = Instant::now();
            Rest::None
        } else if resources.copies.len() > 0
            || has_free_core(&resources.services.team) && self.thread_was_busy_at.elapsed() < SPIN
        {
            Rest::Yield
        } else {
            self.engine.network().prepare_sleep(next_check).map_or(Rest::None, Rest::Sleep)
        }
    }

    fn sleep(sleep: PreparedWait) -> Wakeup {
        if sleep.wait() { Wakeup::PeerEnded } else { Wakeup::Other }
    }

    fn check_peers(&mut self) {
        self.engine.network().check_processes();
    }

    fn say_goodbye(&mut self) -> bool {
        self.engine.say_goodbye()
    }

    fn close(self) {
        self.engine.close();
    }
}
