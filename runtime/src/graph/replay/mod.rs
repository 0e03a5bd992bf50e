//! Record and replay: a graph is analysed once, and then runs many times.
//!
//! `recording` keeps the bodies. `plan` works out every edge, within an iteration and from one to
//! the next. `launch` makes one *recurring* task per body, and links only the first and last
//! iterations to the rest of the scope. Each such task rearms itself and releases its fixed
//! successors (`kernel::recurrence`), so the submitter has no further part.

pub(crate) mod launch;
mod plan;
pub(crate) mod recording;
