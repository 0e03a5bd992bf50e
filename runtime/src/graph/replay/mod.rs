//! Record and replay: a graph is analysed once, and then runs many times.
//!
//! `recording` collects the tasks on a `tape`, which the scope keeps. `plan` works out every edge,
//! within an iteration and from one to the next. `stretch` makes one *recurring* task per body, and links
//! only the first and last iterations to the rest of the scope. Each such task rearms itself and releases
//! its fixed successors (`kernel::recurrence`), so the submitter has no further part.
//!
//! A tape whose edges are not the same in every iteration, or that an engine has a part in, is not
//! planned. `resubmit` gives its tasks to the scope anew in each iteration.

mod plan;
pub(crate) mod recording;
mod resubmit;
pub(crate) mod stretch;
pub(crate) mod tape;
