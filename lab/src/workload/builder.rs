//! Builds a graph as a program would submit it, with dependencies that follow from accesses.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use neardag::internal::{Precedence, leaves_per_gatherer};
use neardag::trace::Usage;

use super::graph::{Crossing, DatumAccess, Expansion, Role, TaskGraph, TaskSpec, Workload};

/// A graph whose dependencies follow from its accesses, as the runtime's do.
///
/// Data are numbered from zero, without large gaps. Work is in seconds.
///
/// ```
/// use neardag_lab::internal::{DatumAccess, GraphBuilder, NamedDatum};
///
/// let write = |datum| [DatumAccess { datum, writes: true, bytes: 8 }];
/// let mut graph = GraphBuilder::default();
/// let [front, tile] = ["front", "tile"].map(|name| graph.name(name));
/// let both = [0, 1].map(|datum| NamedDatum::one(datum, true));
/// graph.expand(front, 0, &both, |graph| {
///     graph.submit(tile, 1.0, 0, &write(0));
///     graph.submit(tile, 5.0, 0, &write(1));
/// });
/// // This task follows the exit of datum 0 alone, and so need not wait for the long task.
/// graph.submit(tile, 2.0, 0, &write(0));
/// let workload = graph.finish();
/// assert_eq!((workload.tasks(), workload.critical_path()), (3, 5.0));
/// ```
#[derive(Debug, Default)]
pub struct GraphBuilder {
    pub(super) dag: TaskGraph,
    /// Orders the accesses to each history. A datum has one history for the submitter that made it,
    /// and another in each expansion that names it.
    precedence: Precedence,
    history_count: u32,
    /// By datum, the history that its first user gave it.
    first_histories: Vec<Option<FirstHistory>>,
    /// The first parts of the data that are scratch and have not been written.
    unallocated: HashSet<u32>,
    /// The expansions that are being built, outermost first.
    open: Vec<OpenExpansion>,
}

#[derive(Clone, Copy, Debug)]
struct FirstHistory {
    history: u32,
    /// The expansion that made the datum, or `None` for the scope's submitter.
    owner: Option<u32>,
}

#[derive(Debug)]
struct OpenExpansion {
    index: u32,
    /// By named datum, its history inside the expansion.
    histories: HashMap<u32, u32>,
}

/// A datum that an expanding task names. It has one entry and one exit, however many parts it has.
#[derive(Clone, Debug)]
pub struct NamedDatum {
    /// The datum's parts, which the inner tasks access.
    pub parts: Range<u32>,
    /// Whether an inner task may change the datum.
    pub writes: bool,
}

impl NamedDatum {
    /// A datum that is not split.
    pub fn one(datum: u32, writes: bool) -> Self {
        Self { parts: datum..datum + 1, writes }
    }
}

fn usage(writes: bool) -> Usage {
    if writes { Usage::Write } else { Usage::Read }
}

impl GraphBuilder {
    /// The number by which [`submit`](Self::submit) and [`expand`](Self::expand) know a name.
    pub fn name(&mut self, name: &str) -> u32 {
        let names = &mut self.dag.names;
        let index = names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        });
        index as u32
    }

    /// Says that the datum with these `parts` is scratch. The runtime allocates all of it on the zone
    /// of its first writer, or deals it if that is an expanding task. In a graph that has scratch,
    /// any other datum is taken to be memory that no one has touched, and lies with its first writer too.
    pub fn scratch(&mut self, parts: Range<u32>) {
        self.dag.has_scratch = true;
        self.unallocated.insert(parts.start);
    }

    /// Adds a task, which the innermost open expansion submits, or else the scope's submitter.
    ///
    /// # Panics
    /// If the task accesses another submitter's datum that its own expansion does not name.
    pub fn submit(&mut self, name: u32, work: f64, priority: i64, accesses: &[DatumAccess]) {
        let used: smallvec::SmallVec<[_; 8]> =
            accesses.iter().map(|a| (self.history(a.datum), usage(a.writes))).collect();
        let after = self.precedence.add(used);
        let spec = TaskSpec { parent: self.parent(), ..TaskSpec::new(name, work, priority) };
        self.dag.push(spec, after, accesses);
    }

    /// Adds a crossing of the scope's submitter. A send reads its datum, and a receive writes it.
    pub(super) fn cross(&mut self, crossing: Crossing) {
        let used = match crossing {
            Crossing::Send(passage) => Some((self.history(passage.datum), Usage::Read)),
            Crossing::Receive(passage) => Some((self.history(passage.datum), Usage::Write)),
            Crossing::Expiry { .. } | Crossing::Agreement => None,
        };
        let after = self.precedence.add(used);
        let spec = self.dag.crossing_task(crossing);
        self.dag.push(spec, after, &[]);
    }

    /// Adds an expanding task, whose inner tasks are those that `body` adds. Expansions may nest.
    ///
    /// The inner tasks may access the `named` data, and data that nothing has accessed before,
    /// which are then the expansion's own. The outer submitter pays for an entry and an exit for each
    /// named datum, the expander and an end. The expander, on a worker, pays for the inner tasks, and
    /// for an arrival and a departure for each named datum. All of these small tasks have
    /// `priority`, and [`Workload::tasks`] counts none of them.
    ///
    /// # Panics
    /// As [`submit`](Self::submit).
    pub fn expand(
        &mut self,
        name: u32,
        priority: i64,
        named: &[NamedDatum],
        body: impl FnOnce(&mut Self),
    ) {
        let index = self.dag.expansions.len() as u32;
        let own = |name, role| TaskSpec { role, ..TaskSpec::new(name, 0.0, priority) };
        let gate = self.name("expand");
        let entry = own(gate, Role::Entry(index));
        let entries: Vec<_> = named
            .iter()
            .map(|datum| self.add_own(entry, datum.parts.clone(), datum.writes, &[]))
            .collect();
        for (datum, &entry) in named.iter().zip(&entries) {
            if datum.writes && self.unallocated.remove(&datum.parts.start) {
                self.dag.allocations.insert(entry, datum.parts.clone());
            }
        }
        let expander = self.add_own(own(name, Role::Expander(index)), 0..0, false, &[]);
        self.dag.expansions.push(Expansion { expander, named: named.len() as u32, inner: 0..0 });

        let parts = named.iter().flat_map(|datum| datum.parts.clone());
        let histories = parts.map(|part| (part, self.new_history())).collect();
        self.open.push(OpenExpansion { index, histories });
        // Arrivals and departures write, so that every inner access to their datum lies between them.
        for (datum, entry) in named.iter().zip(entries) {
            self.add_own(own(gate, Role::Arrival), datum.parts.clone(), true, &[entry]);
        }
        body(self);
        for datum in named {
            let Some(run) = leaves_per_gatherer(datum.parts.len()) else { continue };
            for first in datum.parts.clone().step_by(run) {
                let parts = first..datum.parts.end.min(first + run as u32);
                self.add_own(own(gate, Role::Departure), parts, true, &[]);
            }
        }
        let departures: Vec<_> = named
            .iter()
            .map(|datum| self.add_own(own(gate, Role::Departure), datum.parts.clone(), true, &[]))
            .collect();
        self.open.pop();
        let end = self.dag.tasks.len() as u32;
        self.dag.expansions[index as usize].inner = expander + 1..end;

        for (datum, departure) in named.iter().zip(departures) {
            self.add_own(own(gate, Role::Exit), datum.parts.clone(), datum.writes, &[departure]);
        }
        let last = self.last_among(expander..end);
        self.add_own(own(gate, Role::End(index)), 0..0, false, &last);
    }

    /// The members of `tasks` that no other member follows.
    fn last_among(&self, tasks: Range<u32>) -> Vec<u32> {
        let mut is_last = vec![true; tasks.len()];
        for &earlier in tasks.clone().flat_map(|task| &self.dag.after[task as usize]) {
            if let Some(place) = earlier.checked_sub(tasks.start) {
                is_last[place as usize] = false;
            }
        }
        tasks.zip(is_last).filter(|&(_, is_last)| is_last).map(|(task, _)| task).collect()
    }

    /// The workload of the tasks that have been added.
    pub fn finish(self) -> Workload {
        self.dag.finish()
    }

    /// Adds one of the runtime's own tasks, which takes a place in the histories of `parts` and moves
    /// no bytes. It also follows `others`. Returns the task's number.
    fn add_own(&mut self, spec: TaskSpec, parts: Range<u32>, writes: bool, others: &[u32]) -> u32 {
        let used: Vec<_> = parts.map(|part| (self.history(part), usage(writes))).collect();
        let mut after = self.precedence.add(used);
        after.extend(others);
        after.sort_unstable();
        after.dedup();
        self.dag.push(TaskSpec { parent: self.parent(), ..spec }, after, &[]);
        self.dag.tasks.len() as u32 - 1
    }

    /// The expansion that submits the next task.
    fn parent(&self) -> Option<u32> {
        self.open.last().map(|expansion| expansion.index)
    }

    fn new_history(&mut self) -> u32 {
        self.history_count += 1;
        self.history_count - 1
    }

    /// The history of `datum` that the present submitter keeps.
    fn history(&mut self, datum: u32) -> u32 {
        if let Some(&history) = self.open.last().and_then(|open| open.histories.get(&datum)) {
            return history;
        }
        let owner = self.parent();
        let index = datum as usize;
        self.first_histories.resize(self.first_histories.len().max(index + 1), None);
        let first = self.first_histories[index]
            .unwrap_or_else(|| FirstHistory { history: self.new_history(), owner });
        self.first_histories[index] = Some(first);
        assert!(first.owner == owner, "an expansion uses datum {datum}, and does not name it");
        first.history
    }
}
