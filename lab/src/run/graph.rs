//! The nodes and edges of a run's graph. Times are in nanoseconds.

use neardag::trace::{Crossing, Span, TaskRun, Trace};

use crate::lists::Lists;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub(crate) piece: Piece,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

/// What a node stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Piece {
    /// A stretch of a worker's time in a task, or in a join of a task that the trace lacks.
    Part { task: Option<u32>, worker: u32 },
    /// The time for which a deferred task held no worker.
    Deferral { task: u32 },
    /// The crossing of this number. A receive starts with its send, and an agreement takes no time.
    Crossing(u32),
    /// A moment at which many things have ended, or from which many can start.
    Gate,
}

impl Piece {
    pub(crate) fn task(self) -> Option<u32> {
        match self {
            Self::Part { task, .. } => task,
            Self::Deferral { task } => Some(task),
            Self::Crossing(_) | Self::Gate => None,
        }
    }
}

/// When a task had what it needed. None of these is after the task began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadyTimes {
    /// When it lacked nothing of its own rank's, but perhaps its submission.
    pub(crate) unblocked_here: u64,
    /// When it lacked nothing but its submission.
    pub(crate) unblocked: u64,
    pub(crate) submitted: u64,
}

impl ReadyTimes {
    pub(crate) fn ready(self) -> u64 {
        self.unblocked.max(self.submitted)
    }
}

/// How a task lies in the graph. Its first part is the node whose number is its id.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskNodes {
    /// The node that waits for the task's predecessors: its deferral, or else its first part.
    pub(crate) entry: u32,
    pub(crate) last: u32,
    /// The task that this one is nested in and that is not nested itself; or this very task. `None` if the trace
    /// does not say.
    pub(crate) outermost: Option<u32>,
    /// Since when the task's submitter had not had to wait for any task.
    pub(super) submitter_free: u64,
    pub(super) submitted: u64,
}

/// A datum's way from one rank to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// The crossing numbers of the transfer's two sides.
    pub(crate) send: u32,
    pub(crate) receive: u32,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) bytes: u64,
    /// What it would have taken with no wait for the receiver or the link, as far as the run shows.
    pub(crate) least_ns: u64,
}

#[derive(Debug)]
pub(crate) struct RunGraph<'t> {
    pub(crate) trace: &'t Trace,
    pub(crate) nodes: Vec<Node>,
    /// By node, those that it waited for. Some may have ended later, as commuting tasks can.
    pub(crate) after: Lists<u32>,
    /// By id.
    pub(crate) tasks: Vec<TaskNodes>,
    /// The crossings, in the order of their numbers.
    pub(crate) crossings: Vec<(&'t Span, &'t Crossing)>,
    /// The transfers that have both their sides in the trace, in the order of their receives.
    pub(crate) transfers: Vec<Transfer>,
}

/// A graph whose edges are still being collected.
pub(super) struct Draft<'t> {
    pub(super) graph: RunGraph<'t>,
    /// Each is a node, and one that it waited for.
    pub(super) edges: Vec<(u32, u32)>,
}

/// Something that a submitter submits.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    Task(u32),
    Crossing(u32),
}

pub(crate) fn rank_of(trace: &Trace, task: &TaskRun) -> usize {
    trace.workers[task.worker as usize].rank
}

/// All tasks and crossings, in submission order.
pub(crate) fn in_submission_order<'a>(graph: &'a RunGraph<'_>) -> impl Iterator<Item = Item> + 'a {
    let mut ids = (0..graph.tasks.len() as u32).peekable();
    let mut crossings = graph.crossings.iter().map(|&(_, crossing)| crossing).peekable();
    std::iter::from_fn(move || {
        let next_id = ids.peek().copied().unwrap_or(u32::MAX);
        match crossings.next_if(|crossing| crossing.after_tasks <= next_id) {
            Some(crossing) => Some(Item::Crossing(crossing.number)),
            None => ids.next().map(Item::Task),
        }
    })
}

impl RunGraph<'_> {
    /// The crossings' nodes follow the tasks' first parts.
    pub(crate) fn node_of_crossing(&self, number: u32) -> u32 {
        self.tasks.len() as u32 + number
    }

    pub(crate) fn ready_times(&self, id: usize) -> ReadyTimes {
        let TaskNodes { entry, submitter_free, submitted, .. } = self.tasks[id];
        let began = self.nodes[entry as usize].start;
        let mut here = submitter_free;
        let mut all = submitter_free;
        for earlier in self.after[entry as usize].iter().map(|&node| self.nodes[node as usize]) {
            match earlier.piece {
                // An expanding task's inner tasks start while it runs.
                piece if piece.task().is_some() && piece.task() == self.trace.tasks[id].parent => {}
                Piece::Gate => {}
                Piece::Crossing(_) => all = all.max(earlier.end),
                Piece::Part { .. } | Piece::Deferral { .. } => here = here.max(earlier.end),
            }
        }
        ReadyTimes {
            unblocked_here: here.min(began),
            unblocked: here.max(all).min(began),
            submitted: submitted.min(began),
        }
    }
}

impl<'t> Draft<'t> {
    /// A node for each task and each crossing, and no edges.
    pub(super) fn new(trace: &'t Trace) -> Self {
        let mut crossings: Vec<_> = trace.crossings().collect();
        crossings.sort_by_cached_key(|(_, crossing)| u64::from(crossing.number));
        let mut nodes = Vec::with_capacity(trace.tasks.len() + crossings.len());
        let mut tasks = Vec::with_capacity(trace.tasks.len());
        for (task, id) in trace.tasks.iter().zip(0..) {
            let piece = Piece::Part { task: Some(id), worker: task.worker };
            nodes.push(Node { piece, start: task.start_ns, end: task.end_ns });
            let began = task.deferred_ns.unwrap_or(task.start_ns);
            let outermost = (!task.nested || task.parent.is_some()).then_some(id);
            tasks.push(TaskNodes {
                entry: id,
                last: id,
                outermost,
                submitter_free: began,
                submitted: began,
            });
        }
        nodes.extend(crossings.iter().map(|(span, crossing)| Node {
            piece: Piece::Crossing(crossing.number),
            start: span.start_ns,
            end: span.end_ns,
        }));
        let graph = RunGraph {
            trace,
            nodes,
            after: Lists::default(),
            tasks,
            crossings,
            transfers: Vec::new(),
        };
        let mut draft = Self { graph, edges: Vec::new() };
        for (task, id) in trace.tasks.iter().zip(0..) {
            if let Some(began) = task.deferred_ns {
                let deferral = draft.add(Piece::Deferral { task: id }, began, task.start_ns);
                draft.graph.tasks[id as usize].entry = deferral;
                draft.edges.push((id, deferral));
            }
        }
        draft
    }

    pub(super) fn add(&mut self, piece: Piece, start: u64, end: u64) -> u32 {
        self.graph.nodes.push(Node { piece, start, end: end.max(start) });
        self.graph.nodes.len() as u32 - 1
    }

    /// Makes `node` wait for the ends of some tasks.
    pub(super) fn wait_for_tasks(&mut self, node: u32, ids: impl IntoIterator<Item = u32>) {
        self.edges.extend(ids.into_iter().map(|id| (node, self.graph.tasks[id as usize].last)));
    }

    /// Adds the edges between tasks. Each must have been cut into its parts.
    pub(super) fn link_tasks(&mut self) {
        let tasks = &self.graph.trace.tasks;
        // By expanding task, the task that ends its expansion.
        let mut ends = rustc_hash::FxHashMap::default();
        for (task, id) in tasks.iter().zip(0..) {
            let entry = self.graph.tasks[id as usize].entry;
            self.wait_for_tasks(entry, task.after.iter().copied().chain(task.held_by));
            if let Some(holder) =
                task.held_by.filter(|&own| tasks[own as usize].parent == task.parent)
            {
                ends.insert(holder, id);
            }
            if let Some(parent) = task.parent {
                self.edges.push((entry, parent));
                if let Some(&end) = ends.get(&parent) {
                    self.wait_for_tasks(end, [id]);
                }
            }
        }
    }

    pub(super) fn finish(self) -> RunGraph<'t> {
        RunGraph { after: Lists::from_pairs(self.graph.nodes.len(), self.edges), ..self.graph }
    }
}
