//! The instructions that the runtime spends, as callgrind counts them in a user's release build.
//!
//! A submitter's costs are scaled so that an [`ACCESS`] takes `submit_ns`, and a worker's so that a
//! [`DISPATCH`] takes `dispatch_ns`. `docs/simulator.md` says how to count them again.

/// The submitter's, for each access of an ordinary task, and once more for the task.
pub(super) const ACCESS: f64 = 90.0;
/// The submitter's, for a launch.
pub(super) const LAUNCH: f64 = 5200.0;
/// The submitter's, for each point of the first launch, which attaches two buffers and makes a column.
pub(super) const FIRST_LAUNCH_POINT: f64 = 1200.0;
/// The outer submitter's, for an expanding task, beside its data.
pub(super) const EXPANDING_TASK: f64 = 2100.0;
/// The expander's, for opening and closing an expansion's scope.
pub(super) const EXPANSION_SCOPE: f64 = 3500.0;
/// A submitter's, for an entry, an arrival, a departure or an exit.
pub(super) const GATE_SUBMISSION: f64 = 650.0;
/// What a task of a shared scope adds. This and the next three are estimated from profiles of two ranks.
pub(super) const SHARED_TASK: f64 = 630.0;
/// The submitter's, for a send or a receive with its entry in the audit.
pub(super) const TRANSFER: f64 = 2600.0;
/// The submitter's, for a replica that goes out of date.
pub(super) const EXPIRY: f64 = 700.0;
/// The submitter's, for each point of all ranks, as it finds which points of a new launch concern its own.
pub(super) const SURVEYED_POINT: f64 = 1500.0;

/// A worker's, from one ordinary task to the next.
pub(super) const DISPATCH: f64 = 280.0;
/// A worker's, for a point of a launch.
pub(super) const POINT: f64 = 360.0;
/// A worker's, for each of the tasks that the runtime adds for an expanding task.
pub(super) const GATE_RUN: f64 = 450.0;
/// For sending a relay, and for each column that a relay examines. This one is assumed.
pub(super) const RELAY: f64 = 140.0;
