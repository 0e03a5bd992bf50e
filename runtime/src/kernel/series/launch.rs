//! One launch, as its series keeps it.

use std::sync::{Arc, OnceLock};

use super::geometry::{Bounds, Position, Shift};
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::hold::Hold;
use crate::support::error::BoxError;

/// The most launches of a series that are open at once.
pub(crate) const MOST_OPEN: usize = 64;

/// A body that runs once for each point, with its accesses. Dropping it may run users' code.
pub(crate) trait Points: Send + Sync {
    /// # Safety
    /// The point's dependencies must be met, it must run only once, and `context` must be where it runs.
    unsafe fn run(&self, context: &ExecutionContext, point: &Position) -> Result<(), BoxError>;

    fn each_use(&self, point: &Position, visit: &mut dyn FnMut(Use));
}

/// A point may run once the column at `shift` from it, if there is one, has run so many `launches`.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) launches: u32,
    pub(crate) shift: Shift,
}

pub(crate) struct Launch {
    pub(crate) points: Box<dyn Points>,
    /// The launch's own series (SE2), which is of a type that this module does not know.
    pub(crate) _series: Arc<dyn Send + Sync>,
    pub(crate) needs: Vec<Need>,
    /// The greatest reach of the needs' shifts.
    pub(crate) reach: usize,
    /// The points that run, unless all do. The other columns only meet their needs.
    pub(crate) bounds: Option<Box<Bounds>>,
    /// The gate has the points' name, priority, zone and section.
    pub(crate) gate: Hold,
    /// The launch opens only when fewer than this many before it are incomplete; at most `MOST_OPEN`.
    pub(crate) lead: usize,
    /// The accesses that every point has.
    pub(crate) wholes: Vec<Use>,
    /// The undivided data that those cover: the reductions' copies, and lists of those that are read.
    pub(crate) reduced: Vec<Use>,
    pub(crate) read: Vec<Arc<[Use]>>,
    /// One of those that are read and spoiled, once a point has looked. None changes while the launch is open.
    pub(crate) spoiled: OnceLock<Option<Use>>,
}

impl Launch {
    /// The undivided data through which a point can meet a failure, or pass one on.
    pub(super) fn leaves(&self, point: &Position) -> Vec<Use> {
        let mut read = self.read.iter().flat_map(|list| list.iter().copied());
        let mut leaves = self.reduced.clone();
        leaves.extend(
            self.spoiled.get_or_init(|| read.find(|leaf| leaf.slot.spoiled_by().is_some())),
        );
        self.points.each_use(point, &mut |used| {
            if !self.wholes.iter().any(|whole| whole.slot == used.slot) {
                leaves.push(used);
            }
        });
        leaves
    }
}
