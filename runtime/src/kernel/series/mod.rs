//! Runs launches, so that neither the submitter nor any one worker visits every point.
//!
//! A *series* is a sequence of launches over one shape. Each point has a *column*: one block, which runs
//! that point of launch after launch, and a milestone that counts them. A launch says what its points
//! wait for as a few *needs*, each of the form "the column at this shift has run so many launches". A column
//! whose need is not met waits on that neighbour's milestone, and whoever raises it looks at the column again.
//!
//! A launch *opens* once the tasks that it follows have ended. It is *complete* once every column has run it,
//! and then releases its gate, which stands for it in the scope's graph.
//!
//! `turns` has the workers' side, and `schedule` opens and completes launches.
//!
//! # Invariants
//! SE1. A task with the flag `POINT` has a `ColumnJob` for its job. Like any block (T1) it has one owner: the
//!     list that it is in, whoever took it out, or the holder of its token.
//! SE2. A launch stays where it is, and keeps its series and its scope, until it is complete. It is not
//!     complete while a column has yet to be counted for it, so that is the last thing done to either.
//! SE3. A series owns its columns as a `Box` would. It has one for each point, at the point's index, and each starts
//!      with its task.

mod column;
pub(crate) mod geometry;
pub(crate) mod launch;
mod schedule;
pub(crate) mod turns;
