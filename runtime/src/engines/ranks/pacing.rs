//! Fits the progress engine to the hand-over protocol, and makes the choices that need a clock.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use neardag_comm::PreparedWait;

use super::command::ScopeCommand;
use super::handover::{Driver, Engine, Rest, RoundOutcome, Wakeup};
use super::progress::ProgressEngine;
use crate::support::error::never_unwind;

/// The communication thread stays awake for this long after a busy round. An answer often comes by
/// then, and sleeping and waking would cost about as much.
const SPIN: Duration = Duration::from_micros(30);

/// Data that are finished within this time of a worker's last send wait, and leave together. It is what
/// two sends over TCP take.
const MERGE_GAP: Duration = Duration::from_micros(20);

pub(super) struct PacedEngine {
    engine: ProgressEngine,
    /// When a round of the communication thread was last busy.
    thread_was_busy_at: Instant,
    /// When a round of a worker last sent data.
    worker_sent_at: Instant,
}

impl PacedEngine {
    pub(super) fn new(engine: ProgressEngine) -> Self {
        let now = Instant::now();
        Self { engine, thread_was_busy_at: now, worker_sent_at: now }
    }
}

impl Engine for PacedEngine {
    type Command = ScopeCommand;
    type Sleep = PreparedWait;

    fn round(&mut self, commands: &mut Vec<ScopeCommand>, driver: Driver) -> RoundOutcome {
        let sent_before = self.engine.data_sends();
        // Unwinding would drop transfer tasks whose memory the network still uses.
        let round = never_unwind(|| self.engine.round(commands));
        if driver == Driver::Worker && self.engine.data_sends() != sent_before {
            self.worker_sent_at = Instant::now();
        }
        round
    }

    fn wants_to_merge(&self) -> bool {
        self.engine.merges_messages() && self.worker_sent_at.elapsed() < MERGE_GAP
    }

    fn plan_rest(&mut self, round: RoundOutcome) -> Rest<PreparedWait> {
        let next_check = self.engine.check_timers();
        if round == RoundOutcome::Busy {
            self.thread_was_busy_at = Instant::now();
            Rest::None
        } else if self.thread_was_busy_at.elapsed() < SPIN {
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
