//! What admission tells its driver to do.

use super::requirements::{DatumId, Holder, TaskId};

/// What becomes of a copy when the host asks for its datum to be written back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterWriteBack {
    /// The host will read the datum: the copy is saved, and stays.
    Keep,
    /// The host will write the datum: the copy is saved, and freed.
    Free,
    /// Nobody will look at the datum again: the copy is only freed.
    Forget,
}

/// What the driver of an [`Admission`](super::Admission) must do. It must begin the actions in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Allocate and fill `loads`, and the scratch. Then call `handle_loaded`, or else
    /// `handle_unloaded`.
    Start {
        /// The task to start.
        task: TaskId,
        /// Whose permit the task runs under.
        holder: Holder,
        /// The task's data that have no copy.
        loads: Vec<DatumId>,
    },
    /// Download a copy, and call `handle_saved`.
    Save {
        /// The datum whose copy is downloaded.
        datum: DatumId,
        /// Whether the copy is saved in order to make room.
        spill: bool,
    },
    /// Free a copy.
    Free {
        /// The datum whose copy is freed.
        datum: DatumId,
        /// Whether the copy is freed in order to make room.
        spill: bool,
    },
    /// A permit has been released. There is nothing to do but to record it.
    Released(Holder),
    /// Let the host go on: every datum of this write-back has arrived.
    WrittenBack(TaskId),
}
