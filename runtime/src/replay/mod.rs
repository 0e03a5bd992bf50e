//! Record and replay: a graph is analysed once, and then runs many times.
//!
//! `record` keeps the bodies. `plan` works out every edge, within an iteration and from one to
//! the next. `launch` makes one *recurring* task per body and links only the first and last
//! iterations to the rest of the scope. `recurrence` is what workers run: each recurring task
//! rearms itself and releases its fixed successors, so the submitter has no further part.

mod launch;
mod plan;
pub(crate) mod record;
pub(crate) mod recurrence;
