//! A grid without its type: its members, and the one history that they share.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::kernel::access::Use;
use crate::kernel::node::TaskRef;
use crate::kernel::series::geometry::{Shape, Shift};
use crate::kernel::series::turns::Series;
use crate::kernel::slot::SlotPtr;

pub(crate) struct GridState {
    pub(crate) shape: Shape,
    /// A read of each member, from the first launch that finds them all to be its scope's. `None` if a datum is
    /// a member twice.
    pub(crate) members: OnceLock<Option<Arc<[Use]>>>,
    pub(super) history: RefCell<GridHistory>,
}

// SAFETY: D1; only the submitter of the members' scope touches the history.
unsafe impl Sync for GridState {}

/// A launch of the grid's series.
#[derive(Clone, Copy)]
pub(super) struct Past {
    pub(super) number: u64,
    pub(super) gate: TaskRef,
}

#[derive(Default)]
pub(super) struct GridHistory {
    pub(super) series: Option<Arc<Series>>,
    /// The datum whose parts the members are, in one split.
    pub(super) whole: Option<SlotPtr>,
    /// The members that keep their own histories, by index.
    pub(super) detached: Vec<u32>,
    pub(super) writer: Option<Past>,
    /// Since the writer, the newest launch that has read at each shift.
    pub(super) readers: SmallVec<[(Shift, Past); 4]>,
    /// Since the writer, the newest launch that a writer must wait for as a whole.
    pub(super) reader_of_all: Option<TaskRef>,
    /// The gate of the newest launch that has written a member, or attached one.
    pub(super) last_change: Option<TaskRef>,
    /// The gate of the newest launch.
    pub(super) last: Option<TaskRef>,
}

impl GridState {
    pub(crate) fn new(shape: Shape) -> Self {
        Self { shape, members: OnceLock::new(), history: RefCell::default() }
    }

    /// The members of a grid whose launch is going to a series.
    pub(crate) fn members(&self) -> &Arc<[Use]> {
        self.members.get().and_then(Option::as_ref).expect("the members have been found")
    }
}

/// An attached datum's place in its grid.
pub(crate) struct Attachment {
    pub(super) grid: Arc<GridState>,
    pub(super) index: u32,
}

impl Attachment {
    /// Gives the datum its own history back.
    pub(crate) fn detach(self, slot: SlotPtr) {
        let mut history = self.grid.history.borrow_mut();
        history.detached.push(self.index);
        let (writer, last) =
            history.last_change.zip(history.last).expect("a launch has attached it");
        slot.dependencies.history.resume(writer, last);
    }
}

/// How the points of a launch use a grid.
#[derive(Clone, Copy)]
pub(crate) enum Touches<'a> {
    /// Each writes its own member.
    Write,
    Read(&'a Shift),
    /// Each reads the whole that the members are the parts of.
    ReadAll,
}

#[derive(Clone, Copy)]
pub(crate) struct GridUse<'a> {
    pub(crate) grid: &'a Arc<GridState>,
    pub(crate) touches: Touches<'a>,
}
