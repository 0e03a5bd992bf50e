//! The figures of a report. Times are in nanoseconds.

use std::collections::{BTreeMap, HashMap};

use neardag::internal::each_share;
use neardag::trace::{Activity, Trace};

use super::time::{self, Account, Losses, Spent};
use crate::workload::kind_of;
use crate::{Error, Workload};

/// With more names than this, names that differ only in their numbers are taken together.
pub(super) const COLOURED_KINDS: usize = 9;

#[derive(Debug)]
pub(super) struct Analysis {
    pub(super) length: f64,
    pub(super) workers: usize,
    /// By worker, where its time went. A device's threads spend nothing.
    pub(super) spent: Vec<Spent>,
    pub(super) losses: Losses,
    /// The ids of the critical path's tasks.
    pub(super) chain: Vec<u32>,
    /// The time in the critical path's tasks.
    pub(super) chain_length: f64,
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

impl Analysis {
    pub(super) fn new(trace: &Trace) -> Result<Self, Error> {
        let dag = Workload::from_trace(trace)?.0;
        let extent = trace.extent_ns();
        let ids = dag.recorded.as_ref().map_or(&[][..], |recorded| &recorded.ids);
        let longest = dag.longest_chain(|task| dag.tasks[task].work);
        let chain: Vec<_> = longest.tasks.iter().map(|&task| ids[task as usize]).collect();
        // The graph is about as large as the trace, so it is freed before more is allocated.
        drop(dag);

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
        let Account { spent, losses } = time::account(trace);
        let Kinds { kinds, kind_of_name } = kinds(trace, &chain);
        let length = (extent.end - extent.start).max(1) as f64;
        let chain_length = longest.length * 1e9;
        Ok(Self {
            length,
            workers: trace.cpu_workers(),
            spent,
            losses,
            chain,
            chain_length,
            kinds,
            kind_of_name,
            traffic,
            steals,
            tasks,
        })
    }

    /// The share of all the workers' time that `time` is.
    pub(super) fn share(&self, time: f64) -> f64 {
        time / (self.length * self.workers as f64)
    }

    pub(super) fn busy_share(&self) -> f64 {
        self.share(self.spent.iter().map(|spent| spent.in_tasks).sum())
    }

    /// The share of the placed bytes for which `counts(task's zone, data's zone)` holds.
    pub(super) fn traffic_share(&self, counts: impl Fn(usize, usize) -> bool) -> Option<f64> {
        let all: f64 = self.traffic.values().sum();
        let counted = self.traffic.iter().filter(|&(&(task, data), _)| counts(task, data));
        (all > 0.0).then(|| counted.fold(0.0, |sum, (_, bytes)| sum + bytes) / all)
    }
}

/// The two fields of an [`Analysis`] that have these names.
struct Kinds {
    kinds: Vec<Kind>,
    kind_of_name: Vec<usize>,
}

/// Groups the tasks into kinds by their names. `chain` is the critical path, in increasing order.
fn kinds(trace: &Trace, chain: &[u32]) -> Kinds {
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
    let mut chain = chain.iter().peekable();
    for (task, id) in trace.tasks.iter().zip(0..) {
        let kind = &mut kinds[of_name[task.name as usize]];
        let time = (task.end_ns - task.start_ns) as f64;
        kind.tasks += 1;
        kind.time += time;
        kind.longest = kind.longest.max(time);
        if chain.next_if_eq(&&id).is_some() {
            kind.critical_tasks += 1;
            kind.critical_time += time;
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
