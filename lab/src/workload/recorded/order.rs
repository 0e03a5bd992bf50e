//! Lists the nodes of a run as each rank's tasks, in the order in which the simulator submits them.
//!
//! A task is followed by all that is nested in it. An expanding task is followed by the tasks inside it, and only
//! then by its exits and its end.

use std::ops::Range;

use neardag::trace::{TaskRun, Usage};
use rustc_hash::FxHashMap;

use super::crossings;
use crate::lists::Lists;
use crate::quantity::in_seconds;
use crate::run::{Item, Node, Piece, RunGraph, in_submission_order, rank_of};
use crate::workload::graph::{
    Crossing, DatumAccess, Expansion, Passage, Role, TaskGraph, TaskSpec,
};

/// Each rank's graph, and where the run's nodes went.
pub(super) struct Graphs {
    pub(super) dags: Vec<TaskGraph>,
    /// By node: its rank and its number in that rank's graph.
    places: Vec<Option<(u32, u32)>>,
}

struct Lister<'a> {
    graph: &'a RunGraph<'a>,
    graphs: Graphs,
    /// By task, the nodes of what is nested in it, and its own but for its entry.
    pieces: Lists<u32>,
    /// By expanding task, those that it submitted.
    inner: Lists<u32>,
    /// By task, its index among the points of a launch that is one submission, and their count.
    points: FxHashMap<u32, (u32, u32)>,
    /// In a job, by rank and the trace's number, each datum's number on that rank.
    data: Vec<FxHashMap<u32, u32>>,
}

/// A submitter whose tasks are being listed.
struct Submitter<'a> {
    /// The submitter's expansion and its own id, unless it is a scope's submitter.
    expansion: Option<(u32, u32)>,
    left: &'a [u32],
    /// The exits and the end of its next expansion, which the runtime submits ahead of the expanding task.
    held_back: Vec<u32>,
}

impl Graphs {
    pub(super) fn new(graph: &RunGraph<'_>) -> Self {
        let mut lister = Lister::new(graph);
        let crossings = crossings::of(graph);
        let mut held_back = Vec::new();
        for item in in_submission_order(graph) {
            match item {
                Item::Task(id) if graph.trace.tasks[id as usize].nested => {}
                Item::Task(id) => held_back = lister.list_with_expansions(id, held_back),
                Item::Crossing(number) => {
                    if let Some(crossing) = crossings[number as usize] {
                        lister.list_crossing(number, crossing);
                    }
                }
            }
        }
        lister.graphs
    }

    /// A node's number in the graph of `rank`, if it is there.
    pub(super) fn place(&self, rank: usize, node: u32) -> Option<u32> {
        self.places[node as usize].filter(|&(own, _)| own as usize == rank).map(|(_, task)| task)
    }
}

impl<'a> Lister<'a> {
    fn new(graph: &'a RunGraph<'a>) -> Self {
        let trace = graph.trace;
        let pieces = graph.nodes.iter().zip(0..).filter_map(|(node, index)| {
            let outermost = graph.tasks[node.piece.task()? as usize].outermost?;
            (graph.tasks[outermost as usize].entry != index).then_some((outermost, index))
        });
        let inner = trace.tasks.iter().zip(0..).filter_map(|(task, id)| Some((task.parent?, id)));
        let mut launches = FxHashMap::<_, Vec<u32>>::default();
        for (task, id) in
            trace.tasks.iter().zip(0..).filter(|(task, _)| task.launched_whole && !task.nested)
        {
            launches.entry(task.launch).or_default().push(id);
        }
        let points = launches.values().flat_map(|ids| {
            ids.iter().zip(0..).map(|(&id, index)| (id, (index, ids.len() as u32)))
        });
        let ranks = trace.merged_ranks();
        let dags =
            (0..ranks).map(|_| TaskGraph { names: trace.names.clone(), ..TaskGraph::default() });
        Self {
            graph,
            graphs: Graphs { dags: dags.collect(), places: vec![None; graph.nodes.len()] },
            pieces: Lists::from_pairs(trace.tasks.len(), pieces.collect()),
            inner: Lists::from_pairs(trace.tasks.len(), inner.collect()),
            points: points.collect(),
            data: vec![FxHashMap::default(); if ranks > 1 { ranks } else { 0 }],
        }
    }

    fn task(&self, id: u32) -> &'a TaskRun {
        &self.graph.trace.tasks[id as usize]
    }

    fn rank_of(&self, id: u32) -> usize {
        rank_of(self.graph.trace, self.task(id))
    }

    /// Lists a task of a scope's submitter, or holds it back. Returns those that are held back then.
    fn list_with_expansions(&mut self, id: u32, held_back: Vec<u32>) -> Vec<u32> {
        let inner = std::mem::take(&mut self.inner);
        let rank = self.rank_of(id);
        let first = [id];
        let mut open = vec![Submitter { expansion: None, left: &first, held_back }];
        let held_back = loop {
            let submitter = open.last_mut().expect("the scope's submitter stays");
            let parent = submitter.expansion.map(|(expansion, _)| expansion);
            match submitter.left.split_off_first() {
                Some(&id) if self.rank_of(id) != rank => {}
                Some(&id) if self.task(id).held_by.is_some_and(|holder| holder > id) => {
                    submitter.held_back.push(id)
                }
                Some(&id) if inner[id as usize].is_empty() && submitter.held_back.is_empty() => {
                    let role = self.role_of(id, parent);
                    self.list_task(id, role, parent);
                }
                // The runtime may submit tasks of its own among the exits.
                Some(&id) if self.task(id).internal => submitter.held_back.push(id),
                Some(&id) => {
                    let expansion = self.begin_expansion(id, parent);
                    let left = &inner[id as usize];
                    open.push(Submitter {
                        expansion: Some((expansion, id)),
                        left,
                        held_back: Vec::new(),
                    });
                }
                None => {
                    let done = open.pop().expect("the submitter is there");
                    let Some((expansion, outer)) = done.expansion.zip(open.last_mut()) else {
                        break done.held_back;
                    };
                    let parent = outer.expansion.map(|(expansion, _)| expansion);
                    self.end_expansion(expansion, std::mem::take(&mut outer.held_back), parent);
                }
            }
        };
        drop(open);
        self.inner = inner;
        held_back
    }

    /// The role of a task that is no part of an expansion's outside.
    fn role_of(&self, id: u32, parent: Option<u32>) -> Role {
        let task = self.task(id);
        match self.points.get(&id) {
            Some(&(index, count)) => Role::Point(index, count),
            None if task.held_by.is_some() && parent.is_some() => Role::Arrival,
            None if task.internal && self.graph.trace.name(task) == "expand" => Role::Departure,
            None => Role::Program,
        }
    }

    fn begin_expansion(&mut self, id: u32, parent: Option<u32>) -> u32 {
        let rank = self.rank_of(id);
        let dag = &self.graphs.dags[rank];
        let [expansion, expander] =
            [dag.expansions.len(), dag.tasks.len()].map(|count| count as u32);
        // The expander's time goes to submitting the tasks inside, which the simulator spends for each.
        let spec =
            TaskSpec { role: Role::Expander(expansion), work: 0.0, parent, ..self.spec_of(id) };
        self.list_node(rank, id, spec, Some(id));
        let inner: Range<u32> = expander + 1..expander + 1;
        self.graphs.dags[rank].expansions.push(Expansion { expander, named: 0, inner });
        expansion
    }

    fn end_expansion(
        &mut self,
        (expansion, id): (u32, u32),
        held_back: Vec<u32>,
        parent: Option<u32>,
    ) {
        let rank = self.rank_of(id);
        let dag = &mut self.graphs.dags[rank];
        dag.expansions[expansion as usize].inner.end = dag.tasks.len() as u32;
        let expander = dag.expansions[expansion as usize].expander;
        // The entries are the gates right before the expanding task.
        let siblings = dag.tasks[..expander as usize].iter_mut().rev();
        for spec in
            siblings.take_while(|spec| spec.role == Role::Departure && spec.parent == parent)
        {
            spec.role = Role::Entry(expansion);
        }
        let (ends, exits): (Vec<_>, Vec<_>) =
            held_back.into_iter().partition(|&own| self.task(own).held_by == Some(id));
        for exit in exits {
            self.list_task(exit, Role::Exit, parent);
        }
        self.list_pieces(rank, id, parent);
        // The simulator needs an end, even where the trace has lost it.
        let spec = TaskSpec { role: Role::End(expansion), work: 0.0, parent, ..self.spec_of(id) };
        let dag = &mut self.graphs.dags[rank];
        let place = dag.tasks.len() as u32;
        let own =
            |&task: &u32| task == expander || dag.tasks[task as usize].parent == Some(expansion);
        let after: Vec<_> = (expander..place).filter(own).collect();
        dag.push(spec, after, &[]);
        for end in ends {
            self.graphs.places[end as usize] = Some((rank as u32, place));
        }
    }

    /// A task of the program, as long as one node of the trace.
    fn spec_of(&self, node: u32) -> TaskSpec {
        let Node { piece, start, end } = self.graph.nodes[node as usize];
        let task = self.task(piece.task().expect("the node is a task's"));
        TaskSpec::new(task.name, in_seconds(end - start), task.priority)
    }

    /// Lists a task that is not nested, with all its pieces.
    fn list_task(&mut self, id: u32, role: Role, parent: Option<u32>) {
        let rank = self.rank_of(id);
        let entry = self.graph.tasks[id as usize].entry;
        let is_deferred = entry != id;
        let (is_implied, holds_window) = match role {
            Role::Point(index, count) => (index > 0, index + 1 == count),
            _ => (false, true),
        };
        let role = if is_deferred { Role::Deferral } else { role };
        let spec =
            TaskSpec { role, parent, is_implied, holds_window: false, ..self.spec_of(entry) };
        self.list_node(rank, entry, spec, Some(id).filter(|_| !is_deferred));
        self.list_pieces(rank, id, parent);
        let last = self.graphs.place(rank, self.graph.tasks[id as usize].last);
        if let Some(last) = last.or(self.graphs.place(rank, entry)) {
            self.graphs.dags[rank].tasks[last as usize].holds_window = holds_window;
        }
    }

    /// In order of time, each piece comes after those that it waited for.
    fn list_pieces(&mut self, rank: usize, id: u32, parent: Option<u32>) {
        let nodes = &self.graph.nodes;
        let mut pieces = self.pieces[id as usize].to_vec();
        pieces.sort_by_key(|&node| (nodes[node as usize].start, nodes[node as usize].end));
        for node in pieces {
            let first_of = Some(node).filter(|&node| (node as usize) < self.graph.tasks.len());
            let role = match nodes[node as usize].piece {
                Piece::Deferral { .. } => Role::Deferral,
                _ if first_of.is_some() => Role::Program,
                _ => Role::Continuation,
            };
            let spec = TaskSpec {
                role,
                parent,
                is_implied: true,
                holds_window: false,
                ..self.spec_of(node)
            };
            self.list_node(rank, node, spec, first_of);
        }
    }

    fn list_crossing(&mut self, number: u32, crossing: Crossing) {
        let rank = self.graph.crossings[number as usize].0.rank;
        let mut on_rank =
            |passage: Passage| Passage { datum: self.datum_on(rank, passage.datum), ..passage };
        let crossing = match crossing {
            Crossing::Send(passage) => Crossing::Send(on_rank(passage)),
            Crossing::Receive(passage) => Crossing::Receive(on_rank(passage)),
            other => other,
        };
        let spec = self.graphs.dags[rank].crossing_task(crossing);
        self.list_node(rank, self.graph.node_of_crossing(number), spec, None);
    }

    fn datum_on(&mut self, rank: usize, datum: u32) -> u32 {
        let Some(numbers) = self.data.get_mut(rank) else { return datum };
        let count = numbers.len() as u32;
        *numbers.entry(datum).or_insert(count)
    }

    /// Adds a node to its rank's graph, with the accesses of a task or with none.
    fn list_node(&mut self, rank: usize, node: u32, spec: TaskSpec, accesses_of: Option<u32>) {
        let touches = accesses_of.map_or(&[][..], |id| &self.task(id).data);
        let access = |touch: &neardag::trace::Touch| DatumAccess {
            datum: self.datum_on(rank, touch.datum),
            writes: touch.usage != Usage::Read,
            bytes: touch.bytes,
        };
        let accesses: Vec<_> = touches.iter().map(access).collect();
        // An inner task can start as soon as it has been submitted, while its expanding task goes on.
        let expander = accesses_of.and_then(|id| self.task(id).parent);
        let earlier =
            self.graph.after[node as usize].iter().filter(|&&earlier| Some(earlier) != expander);
        let mut after: Vec<_> =
            earlier.filter_map(|&earlier| self.graphs.place(rank, earlier)).collect();
        // Only its admission starts an expander, whatever predecessors a damaged trace gives it.
        if let Role::Expander(_) = spec.role {
            after.clear();
        }
        after.sort_unstable();
        after.dedup();
        let dag = &mut self.graphs.dags[rank];
        self.graphs.places[node as usize] = Some((rank as u32, dag.tasks.len() as u32));
        dag.push(spec, after, &accesses);
    }
}
