//! What a trace says of the threads that start work and wait for it: submitters, and the callers of joins.
#![forbid(unsafe_code)]

/// The tasks that a scope's opener submitted between two waits.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Submission {
    /// The tasks' ids.
    pub tasks: std::ops::Range<u32>,
    /// How many more tasks were submitted that are not in the trace, for want of budget.
    pub missing: u64,
    /// The task that the opener then waited for, if it waited for a particular one.
    pub awaits: Option<u32>,
    /// The numbers of the crossings that were submitted among the tasks.
    pub crossings: std::ops::Range<u32>,
    /// The number of the crossing that the opener then waited for, if it waited for one.
    pub awaits_crossing: Option<u32>,
    /// Whether the opener then waited for the scope to end.
    pub last: bool,
}

/// A join, from the side of the worker that called it. Its span covers both halves.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Fork {
    /// When the first half ended. The worker then ran the second, or waited for the thief.
    pub first_end_ns: u64,
    /// The second half, if another worker ran it.
    pub stolen: Option<StolenHalf>,
}

/// Where and when the second half of a join ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StolenHalf {
    /// The thief.
    pub worker: u32,
    /// When the half started.
    pub start_ns: u64,
    /// When the half ended.
    pub end_ns: u64,
}

/// A wait for the tasks of a nested scope. The worker may run some of them meanwhile.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NestedWait {
    /// What was submitted since the scope's last wait, and what this one is for.
    pub submission: Submission,
    /// When that submission began.
    pub since_ns: u64,
    /// The id of the scope's first task.
    pub scope_start: u32,
}
