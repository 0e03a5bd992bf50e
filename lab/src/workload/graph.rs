//! A graph of tasks with their work and data, ready to be simulated.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::lists::Lists;
use crate::{Error, Graph};

/// The most tasks that a workload may have.
pub(crate) const MOST_TASKS: usize = 1 << 24;
/// The most dependencies and accesses together.
const MOST_LINKS: usize = 1 << 27;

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
}

impl TaskSpec {
    /// A task of the program, which the scope's submitter submits and whose name is its kind.
    pub(super) fn new(name: u32, work: f64, priority: i64) -> Self {
        Self { name, kind: name, work, priority, role: Role::Program, parent: None }
    }
}

/// Whether a task is the program's, or one that the runtime adds for an expanding task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Program,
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

/// A chain of dependent tasks.
pub(crate) struct Chain {
    pub(crate) length: f64,
    /// The chain's tasks, from first to last.
    pub(crate) tasks: Vec<u32>,
}

/// Refuses a graph with too many tasks, or too many `links`: dependencies and accesses together.
pub(super) fn check_size(tasks: u128, links: u128) -> Result<(), Error> {
    let (size, most) = if tasks > MOST_TASKS as u128 {
        (format!("{tasks} tasks"), MOST_TASKS)
    } else if links > MOST_LINKS as u128 {
        (format!("{links} dependencies and accesses"), MOST_LINKS)
    } else {
        return Ok(());
    };
    Err(Error::Input(format!("the graph has {size}, and the most is {most}")))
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

    pub(crate) fn sync_points(&self) -> &[SyncPoint] {
        self.recorded.as_ref().map_or(&[], |recorded| &recorded.sync_points)
    }

    /// The longest chain, when each task takes `time`. A chain also leads from a task that the
    /// submitter waits for to the tasks that it then submits.
    pub(crate) fn longest_chain(&self, time: impl Fn(usize) -> f64) -> Chain {
        // By task, the length of the longest chain that ends with it, and its predecessor there.
        let mut ends: Vec<(f64, Option<u32>)> = Vec::with_capacity(self.tasks.len());
        let mut sync_points = self.sync_points().iter().peekable();
        // Of the tasks that the submitter has waited for, the one that ends last.
        let mut floor = None;
        // Of all the tasks so far, the one that ends last.
        let mut latest = None;
        for task in 0..self.tasks.len() {
            let end = |task: Option<u32>| task.map_or(-1.0, |task| ends[task as usize].0);
            let later = |a, b| if end(b) > end(a) { b } else { a };
            while let Some(sync_point) =
                sync_points.next_if(|sync_point| sync_point.before as usize == task)
            {
                floor = match sync_point.awaits {
                    Awaited::Nothing => floor,
                    Awaited::Task(awaited) => later(floor, Some(awaited)),
                    Awaited::All => latest,
                };
            }
            let previous = self.after[task].iter().copied().map(Some).fold(floor, later);
            let own = end(previous).max(0.0) + time(task);
            if own > end(latest) {
                latest = Some(task as u32);
            }
            ends.push((own, previous));
        }
        let mut chain: Vec<_> = std::iter::successors(latest, |&t| ends[t as usize].1).collect();
        chain.reverse();
        Chain { length: latest.map_or(0.0, |task| ends[task as usize].0), tasks: chain }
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
#[derive(Debug)]
pub(crate) struct Recorded {
    pub(crate) workers: usize,
    pub(crate) seconds: f64,
    pub(crate) simulated: bool,
    pub(crate) dropped: u64,
    /// Whether the graph lacks the tasks that expanding tasks submitted.
    pub(crate) lacks_inner_tasks: bool,
    pub(crate) ranks: usize,
    /// The window, unless it was the default for that many workers.
    pub(crate) window: Option<u64>,
    /// Whether the submitter had the caller's slot, and so counted as the first worker.
    pub(crate) uses_caller_slot: bool,
    /// By task, the submitter's time.
    pub(crate) submit: Vec<f64>,
    /// By task, its id in the trace.
    pub(crate) ids: Vec<u32>,
    /// A worker's mean time from one task to the next, where the next was ready.
    pub(crate) dispatch: f64,
    pub(crate) sync_points: Vec<SyncPoint>,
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
