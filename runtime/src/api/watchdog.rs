//! The thread that keeps a runtime's timers. It runs no task, and sleeps while the runtime is idle.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::graph::services::Services;
use crate::observers::stall::{Patience, StallWatch};
use crate::support::sync::lock;
use crate::workers::caller_slot::{Pace, Signs};

/// A look takes about 10 µs of some core, so these cost 0.1% and 1% of one.
const SLOW_PERIOD: Duration = Duration::from_millis(10);
const FAST_PERIOD: Duration = Duration::from_millis(1);

/// Keeps watch until the runtime is dropped.
pub(super) fn serve(services: &Services, patience: Patience) {
    let mut stalls = StallWatch::new(services, patience);
    let mut last_stall_look = Instant::now();
    let mut openers =
        OpenerWatch { last_look: last_stall_look, submitted: 0, has_active_owner: false };
    while !services.caller_slot.is_shut() {
        let now = Instant::now();
        if now - last_stall_look >= stalls.period() {
            last_stall_look = now;
            stalls.look(services);
        }
        services.team.outside.wake_cancelled();
        let pauses = [
            services.team.outside.look(now).map(|next| next - now),
            openers.look_if_due(services, now),
        ];
        let until_stall_look = stalls.period().saturating_sub(now - last_stall_look);
        let pause = pauses.into_iter().flatten().fold(until_stall_look, Duration::min);
        services.team.machine.sleep.watchdog.park(Some(pause));
    }
}

/// Takes back what scopes hold while their submitters are elsewhere: the caller's slot, and the BLAS.
struct OpenerWatch {
    last_look: Instant,
    /// The tasks of all scopes, at the last look.
    submitted: u64,
    has_active_owner: bool,
}

impl OpenerWatch {
    /// Returns the time until the next look, if one is needed.
    fn look_if_due(&mut self, services: &Services, now: Instant) -> Option<Duration> {
        let period = match services.caller_slot.pace() {
            Pace::Fast => FAST_PERIOD,
            Pace::Resting if !self.has_active_owner => return None,
            Pace::Resting | Pace::Slow => SLOW_PERIOD,
        };
        if let Some(left) = period.checked_sub(now - self.last_look) {
            return Some(left);
        }
        self.last_look = now;
        self.has_active_owner = false;
        for activity in lock(&services.activities).iter() {
            self.has_active_owner |= activity.rest_if_idle(&services.caller_slot);
        }
        let scopes = lock(&services.scope_states);
        let submitted = scopes.iter().map(|scope| scope.submitted.load(Relaxed)).sum();
        let has_tasks = scopes.iter().any(|scope| scope.has_tasks());
        drop(scopes);
        let has_submitted = std::mem::replace(&mut self.submitted, submitted) != submitted;
        services.caller_slot.look(Signs { has_submitted, has_tasks });
        Some(period)
    }
}
