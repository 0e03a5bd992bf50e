//! A graph of tasks with their work and data, ready to be simulated.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::recipe::Recipe;
use crate::Graph;
use crate::lists::Lists;

/// A graph of tasks with their work and data. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Workload(pub(crate) Arc<TaskGraph>);

/// What a workload's work is measured in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Seconds.
    #[default]
    Seconds,
    /// A unit that the file does not name. On a topology, it is taken for a second.
    Unnamed,
    /// Floating-point operations.
    Flops,
}

impl Unit {
    /// `seconds`, `units` or `flops`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Unnamed => "units",
            Self::Flops => "flops",
        }
    }
}

/// What a [`Workload`] holds. Tasks are numbered in submission order, so each comes after the tasks
/// that it depends on.
#[derive(Debug, Default)]
pub(crate) struct TaskGraph {
    pub(crate) names: Vec<String>,
    pub(crate) tasks: Vec<TaskSpec>,
    /// By task, its predecessors.
    pub(crate) after: Lists<u32>,
    /// By task, its successors, in increasing order.
    pub(crate) before: Lists<u32>,
    pub(crate) accesses: Lists<DatumAccess>,
    /// How many data there are.
    pub(crate) data: usize,
    pub(crate) unit: Unit,
    /// Whether the workload is a bare graph, with no program that submits it.
    pub(crate) from_file: bool,
    pub(crate) recorded: Option<Recorded>,
    /// The expanding tasks, in the order of their expanders.
    pub(crate) expansions: Vec<Expansion>,
    /// Whether each datum comes to lie where it is first written, and is not a buffer with a placement.
    pub(crate) has_scratch: bool,
    /// By entry of an expanding task, the scratch that the entry allocates.
    pub(crate) allocations: HashMap<u32, Range<u32>>,
    /// The pattern whose steps the tasks are, if any.
    pub(crate) steps: Option<Graph>,
    /// The submitter's waits, in order.
    pub(crate) sync_points: Vec<SyncPoint>,
    /// What the tasks with the role [`Role::Crossing`] do.
    pub(crate) crossings: Vec<Crossing>,
    /// By datum, its bytes if it is freed after its last use, and otherwise zero. It may end early.
    pub(crate) temporary_bytes: Vec<u64>,
    /// For a job of several ranks, their graphs. This one then has no tasks.
    pub(crate) ranks: Vec<Workload>,
    /// How to make a built-in graph again, for another machine.
    pub(crate) recipe: Option<Recipe>,
    /// What was assumed because a file did not say.
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskSpec {
    /// The task's name, as an index into the graph's names.
    pub(crate) name: u32,
    /// The name that the task shares with others of its kind, as an index into the graph's names.
    pub(crate) kind: u32,
    pub(crate) work: f64,
    pub(crate) priority: i64,
    pub(crate) role: Role,
    /// The expansion that submits the task, or `None` if the scope's submitter does.
    pub(crate) parent: Option<u32>,
    /// Whether the task is submitted with the one before it, at no cost.
    pub(crate) is_implied: bool,
    /// Of the tasks that are submitted together, the last alone has a place in the window.
    pub(crate) holds_window: bool,
}

impl TaskSpec {
    /// A task of the program, which the scope's submitter submits and whose name is its kind.
    pub(super) fn new(name: u32, work: f64, priority: i64) -> Self {
        Self {
            name,
            kind: name,
            work,
            priority,
            role: Role::Program,
            parent: None,
            is_implied: false,
            holds_window: true,
        }
    }

    /// Whether a worker runs the task. If not, its work is only a delay.
    pub(crate) fn needs_worker(&self) -> bool {
        !matches!(self.role, Role::Deferral | Role::Crossing(_))
    }
}

/// Whether a task is the program's, a piece of one, or one that the runtime adds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Program,
    /// The point of this index among so many, in a launch that is one submission.
    Point(u32, u32),
    /// A later part of a task, or a half of one of its joins.
    Continuation,
    /// The time for which a deferred task holds no worker.
    Deferral,
    /// This one of the graph's crossings.
    Crossing(u32),
    /// Outside this expansion, follows the earlier accesses to one of its data.
    Entry(u32),
    /// Inside an expansion, follows an entry and stands before the inner accesses to its datum.
    Arrival,
    /// Inside an expansion, follows the inner accesses to one datum.
    Departure,
    /// Outside an expansion, follows a departure and stands before the later accesses to its datum.
    Exit,
    /// Follows all the tasks of this expansion.
    End(u32),
    /// The task that submits the inner tasks of this expansion.
    Expander(u32),
}

/// Something that concerns another rank, and that no worker runs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Crossing {
    Send(Passage),
    Receive(Passage),
    /// Only the audit hears of it: a replica has gone out of date.
    Expiry {
        peer: u32,
    },
    /// Ends when every rank has come to it.
    Agreement,
}

/// One side of a transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Passage {
    pub(crate) peer: u32,
    /// How many transfers in this direction the two ranks have had before.
    pub(crate) count: u32,
    /// The datum on this rank.
    pub(crate) datum: u32,
    /// Equal on both sides, and for sends of the same region of one datum.
    pub(crate) tag: u32,
    pub(crate) bytes: u64,
}

/// An expanding task.
#[derive(Clone, Debug)]
pub(crate) struct Expansion {
    pub(crate) expander: u32,
    /// How many data the task names.
    pub(crate) named: u32,
    /// The tasks that the expander submits, with those of the expansions among them.
    pub(crate) inner: Range<u32>,
}

/// One access of a task.
#[derive(Clone, Copy, Debug)]
pub struct DatumAccess {
    /// The datum's number.
    pub datum: u32,
    /// Whether the task may change the datum.
    pub writes: bool,
    /// The datum's size.
    pub bytes: u64,
}

impl TaskGraph {
    pub(super) fn push(
        &mut self,
        spec: TaskSpec,
        after: impl IntoIterator<Item = u32>,
        accesses: &[DatumAccess],
    ) {
        self.tasks.push(spec);
        self.after.push(after);
        self.accesses.push(accesses.iter().copied());
        self.data = accesses.iter().map(|a| a.datum as usize + 1).fold(self.data, usize::max);
    }

    pub(super) fn finish(self) -> Workload {
        Workload(Arc::new(Self { before: self.after.inverse(), ..self }))
    }

    /// Adds a crossing, and gives the task that stands for it.
    pub(super) fn crossing_task(&mut self, crossing: Crossing) -> TaskSpec {
        if let Crossing::Send(passage) | Crossing::Receive(passage) = crossing {
            self.data = self.data.max(passage.datum as usize + 1);
        }
        self.crossings.push(crossing);
        TaskSpec {
            role: Role::Crossing(self.crossings.len() as u32 - 1),
            ..TaskSpec::new(0, 0.0, 0)
        }
    }

    pub(crate) fn crossing_of(&self, task: usize) -> Option<Crossing> {
        let Role::Crossing(index) = self.tasks[task].role else { return None };
        Some(self.crossings[index as usize])
    }

    pub(crate) fn is_temporary(&self, datum: usize) -> bool {
        self.temporary_bytes.get(datum).is_some_and(|&bytes| bytes > 0)
    }

    /// The data that a task uses, which may be a crossing.
    pub(crate) fn data_of(&self, task: usize) -> impl Iterator<Item = u32> {
        let passed = match self.crossing_of(task) {
            Some(Crossing::Send(passage) | Crossing::Receive(passage)) => Some(passage.datum),
            _ => None,
        };
        self.accesses[task].iter().map(|access| access.datum).chain(passed)
    }

    /// For each task, the length of the longest chain that starts with it.
    pub(crate) fn lengths_ahead(&self, time: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut ahead = vec![0.0_f64; self.tasks.len()];
        for task in (0..self.tasks.len()).rev() {
            ahead[task] += time(task);
            for &earlier in &self.after[task] {
                ahead[earlier as usize] = ahead[earlier as usize].max(ahead[task]);
            }
        }
        ahead
    }
}

/// What a trace says of its program, beyond the graph. Times are in seconds.
#[derive(Clone, Debug)]
pub(crate) struct Recorded {
    pub(crate) run: RecordedRun,
    /// Whether the graph lacks the tasks that expanding tasks submitted.
    pub(crate) lacks_inner_tasks: bool,
    /// The window, unless it was the default for that many workers.
    pub(crate) window: Option<u64>,
    /// Whether the submitter had the caller's slot, and so counted as the first worker.
    pub(crate) uses_caller_slot: bool,
    /// By task, the submitter's time.
    pub(crate) submit: Vec<f64>,
    /// A worker's mean time from one task to the next, where the next was ready.
    pub(crate) dispatch: f64,
}

/// The run that a workload's trace came from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedRun {
    /// The number of workers in the trace, on all its ranks.
    pub workers: usize,
    /// The most that one rank had.
    pub workers_per_rank: usize,
    /// The number of ranks in the run's job. The workload may have them all, or just one; see [`Workload::ranks`].
    pub ranks: usize,
    /// The time that the recorded tasks took.
    pub seconds: f64,
    /// Whether the run was itself simulated.
    pub simulated: bool,
    /// How many later tasks did not fit the trace's budget.
    pub dropped: u64,
}

/// A point at which the submitter waits, and then pauses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SyncPoint {
    /// The task that the submitter submits next.
    pub(crate) before: u32,
    pub(crate) awaits: Awaited,
    pub(crate) pause: f64,
}

/// What the submitter waits for at a [`SyncPoint`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaited {
    Nothing,
    Task(u32),
    /// Temporary data of so many bytes in all have had their last use.
    Freed(u64),
    All,
}

/// What is left of a name without the numbers at its end: `gemm` of `gemm(3, 4)`.
pub(crate) fn kind_of(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || " _-,.#()[]".contains(c));
    match stem.strip_suffix("_ID").unwrap_or(stem) {
        "" => "task",
        // The name is a file and a line, and the line tells one kind from another.
        stem if stem.ends_with(':') => name,
        stem => stem,
    }
}
