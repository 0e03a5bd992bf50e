//! A graph as a file gives it: its tasks in any order, and with no priorities.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::graph::{DatumAccess, TaskGraph, TaskSpec, Unit, Workload, kind_of};
use crate::error::{Error, excerpt};
use crate::limits::check_size;
use crate::lists::Lists;

/// No sum of this much work can overflow.
pub(crate) const MOST_WORK: f64 = 1e30;
/// An error names this many of a cycle's tasks.
const NAMED_IN_CYCLE: usize = 20;

#[derive(Default)]
pub(crate) struct Unordered {
    pub(crate) tasks: Vec<DeclaredTask>,
    pub(crate) unit: Unit,
    /// What was assumed because the file did not say.
    pub(crate) notes: Vec<String>,
    /// How many dependencies and accesses there are.
    links: usize,
}

#[derive(Default)]
pub(crate) struct DeclaredTask {
    /// What the file calls the task.
    pub(crate) id: String,
    /// The name to show, if it differs from the id.
    pub(crate) label: Option<String>,
    pub(crate) work: f64,
    after: Vec<u32>,
    accesses: Vec<DatumAccess>,
}

impl Unordered {
    pub(crate) fn new(unit: Unit) -> Self {
        Self { unit, ..Self::default() }
    }

    /// Adds a task with no work, and returns its index.
    pub(crate) fn declare(&mut self, id: &str) -> Result<u32, Error> {
        check_size(self.tasks.len() as u128 + 1, 0)?;
        self.tasks.push(DeclaredTask { id: id.to_owned(), ..DeclaredTask::default() });
        Ok(self.tasks.len() as u32 - 1)
    }

    /// Makes sure that there is room for more dependencies and accesses.
    pub(crate) fn check_room(&self, links: u128) -> Result<(), Error> {
        check_size(0, self.links as u128 + links)
    }

    pub(crate) fn link(&mut self, earlier: u32, later: u32) -> Result<(), Error> {
        self.links += 1;
        self.tasks[later as usize].after.push(earlier);
        self.check_room(0)
    }

    /// Adds an access to a task. Data must be numbered from zero, without gaps.
    pub(crate) fn access(&mut self, task: u32, access: DatumAccess) -> Result<(), Error> {
        self.links += 1;
        self.tasks[task as usize].accesses.push(access);
        self.check_room(0)
    }

    /// Puts the tasks in an order in which they can be submitted, as near to the file's as can be,
    /// and gives each a priority by the length of the longest chain that starts with it.
    pub(crate) fn into_workload(mut self) -> Result<Workload, Error> {
        if self.tasks.is_empty() {
            return Err(Error::Input("the graph has no tasks".into()));
        }
        for task in &mut self.tasks {
            task.after.sort_unstable();
            task.after.dedup();
        }
        let order = self.order()?;
        let mut place = vec![0; self.tasks.len()];
        for (&task, index) in order.iter().zip(0..) {
            place[task] = index;
        }
        let mut dag = TaskGraph {
            unit: self.unit,
            from_file: true,
            notes: self.notes.clone(),
            ..TaskGraph::default()
        };
        let mut names = HashMap::new();
        for task in order.into_iter().map(|task| &self.tasks[task]) {
            let shown = task.label.as_ref().unwrap_or(&task.id);
            let [name, kind] = [shown, kind_of(shown)].map(|name| {
                *names.entry(name).or_insert_with(|| {
                    dag.names.push(name.to_owned());
                    dag.names.len() as u32 - 1
                })
            });
            let mut after: Vec<_> =
                task.after.iter().map(|&earlier| place[earlier as usize]).collect();
            after.sort_unstable();
            dag.push(TaskSpec { kind, ..TaskSpec::new(name, task.work, 0) }, after, &task.accesses);
        }
        let ahead = dag.lengths_ahead(|task| dag.tasks[task].work);
        let mut lengths = ahead.clone();
        lengths.sort_unstable_by(f64::total_cmp);
        lengths.dedup();
        for (spec, ahead) in dag.tasks.iter_mut().zip(ahead) {
            spec.priority = lengths.partition_point(|&length| length <= ahead) as i64;
        }
        Ok(dag.finish())
    }

    /// The topological order in which the first task of the file that is ready always comes next.
    fn order(&self) -> Result<Vec<usize>, Error> {
        let mut after = Lists::default();
        for task in &self.tasks {
            after.push(task.after.iter().copied());
        }
        let before = after.inverse();
        let mut waits: Vec<_> = self.tasks.iter().map(|task| task.after.len()).collect();
        let mut ready: BinaryHeap<_> =
            (0..waits.len()).filter(|&t| waits[t] == 0).map(Reverse).collect();
        let mut order = Vec::with_capacity(waits.len());
        while let Some(Reverse(task)) = ready.pop() {
            order.push(task);
            for later in before[task].iter().map(|&later| later as usize) {
                waits[later] -= 1;
                if waits[later] == 0 {
                    ready.push(Reverse(later));
                }
            }
        }
        match waits.iter().position(|&waits| waits > 0) {
            None => Ok(order),
            Some(stuck) => Err(self.cycle(stuck, &waits)),
        }
    }

    /// The error that names a cycle. Walks back from a task that can never start until the walk
    /// meets itself.
    fn cycle(&self, mut task: usize, waits: &[usize]) -> Error {
        let mut walk = Vec::new();
        let mut seen_at = HashMap::new();
        while !seen_at.contains_key(&task) {
            seen_at.insert(task, walk.len());
            walk.push(task);
            let mut earlier = self.tasks[task].after.iter().map(|&earlier| earlier as usize);
            task = earlier
                .find(|&earlier| waits[earlier] > 0)
                .expect("a stuck task waits for another");
        }
        let cycle = &mut walk[seen_at[&task]..];
        cycle.reverse();
        let first = (0..cycle.len()).min_by_key(|&place| cycle[place]).unwrap_or(0);
        cycle.rotate_left(first);
        let name = |&task: &usize| excerpt(&self.tasks[task].id);
        let mut names: Vec<_> = cycle.iter().take(NAMED_IN_CYCLE).map(name).collect();
        let unnamed = cycle.len() - names.len();
        if unnamed > 0 {
            names.push(format!("{unnamed} more"));
        }
        Error::Input(format!("the graph has a cycle: {} -> {}", names.join(" -> "), names[0]))
    }
}
