//! What watches a runtime: the trace, placement's learner, ThreadSanitizer, and the stall report.

pub(crate) mod placement;
pub(crate) mod sanitizer;
pub(crate) mod stall;
pub mod trace;
