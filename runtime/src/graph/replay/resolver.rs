//! The seam through which an engine turns its recorded tasks into ones that can be planned.
//!
//! Some tasks name data that have no slot of their own: an engine finds their slots as each is submitted,
//! and submits further tasks to fill those. Once an iteration has been submitted so, the next ones all cause
//! the same tasks. The engine can then *resolve* the tape: it goes through the entries once more, and
//! records those tasks on a second tape, over slots that it keeps for the purpose.
#![forbid(unsafe_code)]

use std::any::Any;
use std::ops::Range;

use crate::support::error::Error;

/// Why an entry that an engine has a part in is being gone through.
#[derive(Clone, Copy)]
pub(crate) enum Pass {
    /// To submit it, for the iteration of this number.
    Iteration(u64),
    /// To record what it causes, in the innermost open recording.
    Resolving,
}

/// An engine's side of one tape. Only the scope's submitter calls it.
pub(crate) trait Resolver: Any + Send {
    /// Calls `submit`, which submits an iteration anew, and returns whether the tape could be resolved now.
    fn watch_iteration(&self, submit: &mut dyn FnMut()) -> bool;

    /// Calls `go_through`, which gives each entry [`Pass::Resolving`], and returns whether the result is fit
    /// to be replayed.
    fn resolve(&self, go_through: &mut dyn FnMut()) -> bool;

    /// Whether the next iteration would cause just what was last resolved.
    fn holds(&self) -> bool;

    /// Notes that `iterations` of the resolved tape are about to be submitted.
    fn begin_stretch(&self, iterations: Range<u64>) -> Result<(), Error>;

    /// The resolved tape, if there is one, will not be replayed again.
    fn forget(&self);
}
