//! The figures of a report. Times are in nanoseconds.

use std::collections::{BTreeMap, HashMap};

use neardag::trace::{Activity, Trace};

use super::time::{self, Losses, Spent};
use crate::workload::kind_of;
use crate::{Error, Workload};

/// With more names than this, those that differ only in their numbers are taken together.
pub(super) const COLOURED_KINDS: usize = 9;

#[derive(Debug)]
pub(super) struct Analysis {
    pub(super) length: f64,
    pub(super) workers: usize,
    /// By worker. A device's threads spend nothing.
    pub(super) spent: Vec<Spent>,
    pub(super) losses: Losses,
    /// The critical path, and the time in its tasks.
    pub(super) chain: Vec<u32>,
    pub(super) chain_length: f64,
    /// By the time in them, longest first.
    pub(super) kinds: Vec<Kind>,
    /// By name, an index into `kinds`.
    pub(super) kind_of_name: Vec<usize>,
    /// By the zone of the task and then of the data, the bytes.
    pub(super) traffic: BTreeMap<(usize, usize), f64>,
    /// By worker.
    pub(super) steals: Vec<u64>,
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
        let (parts, extent) = (Workload::from_trace(trace)?.0, trace.extent_ns());
        let ids = parts.recorded.as_ref().map_or(&[][..], |recorded| &recorded.ids);
        let (seconds, chain) = parts.longest_chain(|task| parts.jobs[task].work);
        let chain: Vec<_> = chain.into_iter().map(|task| ids[task as usize]).collect();
        drop(parts);

        let (mut traffic, in_use) = (BTreeMap::new(), trace.zones_in_use());
        let (mut steals, mut tasks) = (vec![0; trace.workers.len()], vec![0; trace.workers.len()]);
        for task in &trace.tasks {
            let own = trace.workers[task.worker as usize].zone;
            task.each_share(&in_use, |zone, bytes| {
                *traffic.entry((own, zone.0)).or_default() += bytes as f64
            });
            tasks[task.worker as usize] += 1;
        }
        let thefts = trace.spans.iter().filter(|span| matches!(span.activity, Activity::Steal(_)));
        thefts.filter_map(|span| span.worker).for_each(|worker| steals[worker as usize] += 1);
        let ((spent, losses), (kinds, kind_of_name)) = (time::account(trace), kinds(trace, &chain));
        let (length, chain_length) = ((extent.end - extent.start).max(1) as f64, seconds * 1e9);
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

    /// The share of the placed bytes for which `counts` holds, given the task's zone and theirs.
    pub(super) fn traffic_share(&self, counts: impl Fn(usize, usize) -> bool) -> Option<f64> {
        let all: f64 = self.traffic.values().sum();
        let counted = self.traffic.iter().filter(|&(&(task, data), _)| counts(task, data));
        (all > 0.0).then(|| counted.fold(0.0, |sum, (_, bytes)| sum + bytes) / all)
    }
}

fn kinds(trace: &Trace, chain: &[u32]) -> (Vec<Kind>, Vec<usize>) {
    let stem = |name| if trace.names.len() > COLOURED_KINDS { kind_of(name) } else { name };
    let (mut kinds, mut index) = (Vec::new(), HashMap::new());
    let stems = trace.names.iter().map(|name| {
        *index.entry(stem(name)).or_insert_with_key(|&stem| {
            kinds.push(Kind { name: stem.to_owned(), ..Kind::default() });
            kinds.len() - 1
        })
    });
    let of_name: Vec<_> = stems.collect();
    let mut chain = chain.iter().peekable();
    for (task, id) in trace.tasks.iter().zip(0..) {
        let (kind, time) =
            (&mut kinds[of_name[task.name as usize]], (task.end_ns - task.start_ns) as f64);
        (kind.tasks, kind.time, kind.longest) =
            (kind.tasks + 1, kind.time + time, kind.longest.max(time));
        if chain.next_if_eq(&&id).is_some() {
            (kind.critical_tasks, kind.critical_time) =
                (kind.critical_tasks + 1, kind.critical_time + time);
        }
    }
    let (mut order, mut place): (Vec<_>, _) = ((0..kinds.len()).collect(), vec![0; kinds.len()]);
    order.sort_unstable_by(|&a, &b| {
        kinds[b]
            .time
            .total_cmp(&kinds[a].time)
            .then(kinds[b].tasks.cmp(&kinds[a].tasks))
            .then(a.cmp(&b))
    });
    order.iter().enumerate().for_each(|(rank, &kind)| place[kind] = rank);
    let sorted = order.into_iter().map(|kind| std::mem::take(&mut kinds[kind]));
    (
        sorted.filter(|kind| kind.tasks > 0).collect(),
        of_name.into_iter().map(|kind| place[kind]).collect(),
    )
}
