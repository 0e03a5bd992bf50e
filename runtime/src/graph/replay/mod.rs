//! Record and replay: a graph is analysed once, and then runs many times.
//!
//! `recording` collects the tasks on a `tape`, which the scope keeps. `plan` works out every edge,
//! within an iteration and from one to the next. `stretch` makes one *recurring* task per body, and links
//! only the first and last iterations to the rest of the scope. Each such task rearms itself and releases
//! its fixed successors (`kernel::recurrence`), so the submitter has no further part.
//!
//! A tape that an engine has a part in is first resolved to one that has none; see `resolver`. One whose edges
//! are not the same in every iteration is not planned: `resubmit` gives its tasks to the scope anew in each.
//! `run` chooses between these ways.

mod plan;
pub(crate) mod recording;
pub(crate) mod resolver;
mod resubmit;
pub(crate) mod run;
mod stretch;
pub(crate) mod tape;
