//! What a task wants of a device, and the names by which admission knows it.

/// A device's place among those of the admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub usize);

/// What may be used of one device.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How much of its memory.
    pub capacity_bytes: u64,
    /// By how many tasks at a time.
    pub permits: usize,
    /// Devices of one family can copy from each other.
    pub family: Option<&'static str>,
}

/// Names a datum for as long as it has a copy, or an expected task uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatumId(pub u64);

/// Names a task, or a write-back, until it has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u64);

/// Names a chain of tasks that share a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId {
    /// The stages of one scope get their first permits in the order of their numbers.
    pub scope: u64,
    /// The stage's number, which rises with submission.
    pub number: u64,
}

/// Who has a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A task outside any stage.
    Task(TaskId),
    /// A stage.
    Stage(StageId),
}

/// One datum of a task.
#[derive(Clone, Copy, Debug)]
pub struct DataRequirement {
    /// The datum.
    pub datum: DatumId,
    /// The datum's size.
    pub bytes: u64,
    /// Whether the task may change the datum.
    pub writes: bool,
}

/// All that a task wants of a device.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    /// The task's data, each once.
    pub needs: Vec<DataRequirement>,
    /// Memory for the task alone.
    pub scratch_bytes: u64,
    /// The task's stage, if it is in one.
    pub stage: Option<StageId>,
    /// Of the tasks that wait for one device, those with the highest priority go first.
    pub priority: i64,
}

impl Requirements {
    /// The size of the task's data and scratch.
    pub fn bytes(&self) -> u64 {
        self.needs.iter().map(|need| need.bytes).fold(self.scratch_bytes, u64::saturating_add)
    }

    /// Whose permit the task runs under.
    pub(super) fn holder(&self, task: TaskId) -> Holder {
        self.stage.map_or(Holder::Task(task), Holder::Stage)
    }
}
