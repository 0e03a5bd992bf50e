//! The figures of a report. Times are in nanoseconds.

use std::collections::{BTreeMap, HashMap};

use neardag::internal::each_share;
use neardag::trace::{Activity, Trace};

use super::limit::{LimitedBy, Times};
use super::ranks::{self, RankLoad, RankTraffic};
use super::time::{self, Spent};
use crate::Error;
use crate::run::{CriticalPath, Piece, RunGraph};
use crate::workload::kind_of;

/// With more names than this, names that differ only in their numbers are taken together.
pub(super) const COLOURED_KINDS: usize = 9;

#[derive(Debug)]
pub(super) struct Analysis<'t> {
    pub(super) trace: &'t Trace,
    pub(super) graph: RunGraph<'t>,
    pub(super) length: f64,
    /// By worker, where its time went. A device's threads spend nothing.
    pub(super) spent: Vec<Spent>,
    /// Where the time of all workers with cores of their own went.
    times: Times,
    pub(super) loads: Vec<RankLoad>,
    pub(super) rank_traffic: Vec<RankTraffic>,
    pub(super) chain: CriticalPath,
    /// The kinds of task, with the kind that took most time first.
    pub(super) kinds: Vec<Kind>,
    /// By name, an index into `kinds`.
    pub(super) kind_of_name: Vec<usize>,
    /// By the zone of the task and then of the data, the bytes.
    pub(super) traffic: BTreeMap<(usize, usize), f64>,
    /// By worker, how many tasks it stole.
    pub(super) steals: Vec<u64>,
    /// By worker, how many tasks it ran.
    pub(super) tasks: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Kind {
    pub(super) name: String,
    pub(super) tasks: u64,
    pub(super) time: f64,
    pub(super) longest: f64,
    pub(super) critical_tasks: u64,
    pub(super) critical_time: f64,
}

impl<'t> Analysis<'t> {
    pub(super) fn new(trace: &'t Trace) -> Result<Self, Error> {
        let graph = RunGraph::new(trace)?;
        let extent = trace.extent_ns();
        let chain = graph.critical_path();

        let mut traffic = BTreeMap::new();
        let in_use = trace.zones_in_use();
        let mut steals = vec![0; trace.workers.len()];
        let mut tasks = vec![0; trace.workers.len()];
        for task in &trace.tasks {
            let own = trace.workers[task.worker as usize].zone;
            each_share(task, &in_use, |zone, bytes| {
                *traffic.entry((own, zone.0)).or_default() += bytes as f64
            });
            tasks[task.worker as usize] += 1;
        }
        for span in &trace.spans {
            if let Some(worker) = span.worker
                && matches!(span.activity, Activity::Steal(_))
            {
                steals[worker as usize] += 1;
            }
        }
        let account = time::account(&graph);
        let Kinds { kinds, kind_of_name } = kinds(&graph, &chain);
        let length = (extent.end - extent.start).max(1) as f64;
        let loads = ranks::loads(trace, &account, length);
        Ok(Self {
            trace,
            graph,
            length,
            times: all_times(&account.times, &loads),
            spent: account.spent,
            loads,
            rank_traffic: ranks::traffic(trace),
            chain,
            kinds,
            kind_of_name,
            traffic,
            steals,
            tasks,
        })
    }

    /// The share of all the workers' time that went to something.
    pub(super) fn share(&self, limit: LimitedBy) -> f64 {
        self.times[limit] / (self.length * self.trace.cpu_workers() as f64)
    }

    /// The share of the run that the critical path takes.
    pub(super) fn chain_share(&self) -> f64 {
        self.chain.length_ns as f64 / self.length
    }

    /// The share of the placed bytes for which `counts(task's zone, data's zone)` holds.
    pub(super) fn traffic_share(&self, counts: impl Fn(usize, usize) -> bool) -> Option<f64> {
        let all: f64 = self.traffic.values().sum();
        let counted = self.traffic.iter().filter(|&(&(task, data), _)| counts(task, data));
        (all > 0.0).then(|| counted.fold(0.0, |sum, (_, bytes)| sum + bytes) / all)
    }
}

/// The sum over the ranks. A core that was lent was not idle, whatever its owner waited for.
fn all_times(ranks: &[Times], loads: &[RankLoad]) -> Times {
    let mut all = Times::default();
    for &limit in LimitedBy::ALL {
        all[limit] = ranks.iter().map(|times| times[limit]).sum();
    }
    // One rank's own trace does not have the lenders.
    let mut lent = if ranks.len() > 1 {
        loads.iter().map(|load| load.borrowed_seconds * 1e9).sum()
    } else {
        0.0
    };
    for limit in [LimitedBy::Ranks, LimitedBy::Dependencies] {
        let moved = all[limit].min(lent);
        all[limit] -= moved;
        all[LimitedBy::Tasks] += moved;
        lent -= moved;
    }
    all
}

/// The two fields of an [`Analysis`] that have these names.
struct Kinds {
    kinds: Vec<Kind>,
    kind_of_name: Vec<usize>,
}

/// Groups the tasks into kinds by their names. A task's time leaves out the tasks that are nested in it.
fn kinds(graph: &RunGraph<'_>, chain: &CriticalPath) -> Kinds {
    let trace = graph.trace;
    let stem = |name| if trace.names.len() > COLOURED_KINDS { kind_of(name) } else { name };
    let mut kinds = Vec::new();
    let mut index = HashMap::new();
    let stems = trace.names.iter().map(|name| {
        *index.entry(stem(name)).or_insert_with_key(|&stem| {
            kinds.push(Kind { name: stem.to_owned(), ..Kind::default() });
            kinds.len() - 1
        })
    });
    let of_name: Vec<_> = stems.collect();
    let kind_of_task = |id: u32| of_name[trace.tasks[id as usize].name as usize];
    let mut own_times = vec![0.0; trace.tasks.len()];
    for node in &graph.nodes {
        if let Piece::Part { task: Some(id), .. } = node.piece {
            own_times[id as usize] += (node.end - node.start) as f64;
        }
    }
    for (time, id) in own_times.into_iter().zip(0..) {
        let kind = &mut kinds[kind_of_task(id)];
        kind.tasks += 1;
        kind.time += time;
        kind.longest = kind.longest.max(time);
    }
    for &id in &chain.tasks {
        kinds[kind_of_task(id)].critical_tasks += 1;
    }
    for node in chain.nodes.iter().map(|&node| graph.nodes[node as usize]) {
        if let Some(id) = node.piece.task() {
            kinds[kind_of_task(id)].critical_time += (node.end - node.start) as f64;
        }
    }
    let mut order: Vec<_> = (0..kinds.len()).collect();
    order.sort_unstable_by(|&a, &b| {
        kinds[b]
            .time
            .total_cmp(&kinds[a].time)
            .then(kinds[b].tasks.cmp(&kinds[a].tasks))
            .then(a.cmp(&b))
    });
    let mut place = vec![0; kinds.len()];
    for (position, &kind) in order.iter().enumerate() {
        place[kind] = position;
    }
    let sorted = order.into_iter().map(|kind| std::mem::take(&mut kinds[kind]));
    Kinds {
        kinds: sorted.filter(|kind| kind.tasks > 0).collect(),
        kind_of_name: of_name.into_iter().map(|kind| place[kind]).collect(),
    }
}
