//! A clock that is cheap enough to read twice per task.
#![forbid(unsafe_code)]

use std::time::Instant;

use crate::support::platform;

pub(crate) struct Clock {
    /// Whether the processor's cycle counter keeps time, and so serves as the clock.
    counts_cycles: bool,
    origin: Instant,
    first_tick: u64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        let counts_cycles = platform::cycles_keep_time();
        let origin = Instant::now();
        Self {
            counts_cycles,
            origin,
            first_tick: if counts_cycles { platform::cycles() } else { 0 },
        }
    }

    /// The time, in ticks of no stated length.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        if self.counts_cycles { platform::cycles() } else { self.elapsed_ns() }
    }

    #[inline(never)]
    fn elapsed_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// The length of a tick, as measured over the clock's life so far.
    pub(crate) fn tick_ns(&self) -> f64 {
        if !self.counts_cycles {
            return 1.0;
        }
        self.elapsed_ns() as f64 / self.now().saturating_sub(self.first_tick).max(1) as f64
    }
}
