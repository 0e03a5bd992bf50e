//! Each rank's load, and the traffic between ranks.

use std::collections::BTreeMap;

use neardag::trace::{Activity, CrossingKind, Trace};

use super::limit::LimitedBy;
use super::time::Account;
use crate::run::rank_of;

/// What one rank did in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RankLoad {
    /// The rank's number in its job.
    pub rank: usize,
    /// How many of its workers had cores of their own.
    pub workers: usize,
    /// How many tasks it ran.
    pub tasks: u64,
    /// The time in its tasks over that of its workers. Borrowed cores can bring that above one.
    pub load: f64,
    /// The share of its workers' time that went to waiting for other ranks.
    pub waiting_share: f64,
    /// The time in its tasks on cores that other ranks had lent.
    pub borrowed_seconds: f64,
}

/// The data that went from one rank to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankTraffic {
    /// The sender.
    pub from: usize,
    /// The receiver.
    pub to: usize,
    /// How many data there were.
    pub transfers: u64,
    /// The size of all those data together.
    pub bytes: u64,
}

/// `length` is the run's, in nanoseconds.
pub(super) fn loads(trace: &Trace, account: &Account, length: f64) -> Vec<RankLoad> {
    let ranks = 0..trace.merged_ranks();
    let mut loads: Vec<_> =
        ranks.map(|rank| RankLoad { rank: in_job(trace, rank), ..RankLoad::default() }).collect();
    for (site, spent) in trace.workers.iter().zip(&account.spent) {
        if site.borrowed {
            loads[site.rank].borrowed_seconds += spent.in_tasks / 1e9;
        } else if !site.device {
            loads[site.rank].workers += 1;
        }
    }
    for task in &trace.tasks {
        loads[rank_of(trace, task)].tasks += 1;
    }
    for (load, times) in loads.iter_mut().zip(&account.times) {
        let all = length * load.workers.max(1) as f64;
        load.load = (times[LimitedBy::Tasks] + load.borrowed_seconds * 1e9) / all;
        load.waiting_share = times[LimitedBy::Ranks] / all;
    }
    loads
}

/// The job's number for one of the trace's ranks.
pub(super) fn in_job(trace: &Trace, rank: usize) -> usize {
    trace.rank.saturating_add(rank)
}

/// In order of sender and then receiver.
pub(super) fn traffic(trace: &Trace) -> Vec<RankTraffic> {
    let is_merged = trace.merged_ranks() > 1;
    let mut all = BTreeMap::new();
    for (span, crossing) in trace.crossings() {
        let own = in_job(trace, span.rank);
        let (from, to) = match crossing.kind {
            CrossingKind::Receive => (crossing.peer, own),
            // In a merged trace, the receiver has it too.
            CrossingKind::Send if !is_merged => (own, crossing.peer),
            _ => continue,
        };
        let traffic =
            all.entry((from, to)).or_insert(RankTraffic { from, to, transfers: 0, bytes: 0 });
        traffic.transfers += 1;
        if let Activity::Transfer(bytes) = span.activity {
            traffic.bytes = traffic.bytes.saturating_add(bytes);
        }
    }
    all.into_values().collect()
}
