//! Times what the device does, for both the statistics and the trace.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::observers::trace::Activity;
use crate::observers::trace::tracer::Tracer;

pub(super) struct Stopwatch(pub(super) Option<Arc<Tracer>>);

#[derive(Clone, Copy)]
pub(super) struct Moment {
    instant: Instant,
    /// By the trace's clock; zero if there is no trace.
    tick: u64,
}

impl Stopwatch {
    pub(super) fn is_tracing(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn now(&self) -> Moment {
        Moment { instant: Instant::now(), tick: self.0.as_ref().map_or(0, |tracer| tracer.now()) }
    }

    /// Traces an activity that ends now, on a device thread's row or on none. Returns its duration.
    pub(super) fn stop(&self, activity: Activity, row: Option<u32>, began: Moment) -> Duration {
        if let Some(tracer) = &self.0 {
            tracer.span(activity, row, began.tick);
        }
        began.instant.elapsed()
    }
}
