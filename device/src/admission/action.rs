//! What admission tells its driver to do.

use super::requirements::{DatumId, DeviceId, Holder, TaskId};

/// What becomes of a datum's copies when the host asks for the datum to be written back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterWriteBack {
    /// The host will read the datum: it is saved, and its copies stay.
    Keep,
    /// The host will write the datum: it is saved, and its copies are freed.
    Free,
    /// Nobody will look at the datum again: its copies are only freed.
    Forget,
}

/// A copy that a task needs and its device lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// The datum.
    pub datum: DatumId,
    /// The device whose copy is to be read; or `None` for the host's.
    pub source: Option<DeviceId>,
}

/// What the driver of an [`Admission`](super::Admission) must do. It must begin the actions in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Allocate and fill `loads`, and the scratch. Then call `handle_loaded`, or else
    /// `handle_unloaded`.
    Start {
        /// The task to start.
        task: TaskId,
        /// Where the task runs.
        device: DeviceId,
        /// Whose permit the task runs under.
        holder: Holder,
        /// The task's data that have no copy there.
        loads: Vec<Load>,
    },
    /// Download a copy, and call `handle_saved`.
    Save {
        /// The device that has the copy.
        device: DeviceId,
        /// The datum whose copy is downloaded.
        datum: DatumId,
        /// Whether the copy is saved in order to make room.
        spill: bool,
    },
    /// Free a copy.
    Free {
        /// The device that has the copy.
        device: DeviceId,
        /// The datum whose copy is freed.
        datum: DatumId,
        /// Whether the copy is freed in order to make room.
        spill: bool,
    },
    /// A permit has been released. There is nothing to do but to record it.
    Released(DeviceId, Holder),
    /// Let the host go on: every datum of this write-back has arrived.
    WrittenBack(TaskId),
}
