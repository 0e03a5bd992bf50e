//! The length of a workload's longest chain. It also leads from a task that a submitter waits for to the tasks that
//! it then submits, and from each send to its receive.

use rustc_hash::FxHashMap;

use super::graph::{Awaited, Crossing, TaskGraph};

/// A transfer's sender, receiver and number.
type TransferKey = (u32, u32, u32);

/// One rank's graph, as far as it has been gone through.
#[derive(Default)]
struct Walk {
    /// By task, the length of the longest chain that ends with it.
    ends: Vec<f64>,
    sync_point: usize,
    /// The longest chain that ends with a task that the submitter has waited for.
    floor: f64,
    longest: f64,
}

#[derive(Default)]
struct Transfers {
    /// The chains that end with the sends so far.
    sent: FxHashMap<TransferKey, f64>,
    /// The ranks that can go on.
    unblocked: Vec<u32>,
    /// By rank, the receive that it has stopped at.
    blocked: FxHashMap<u32, TransferKey>,
}

/// `time` gives the length of a rank's task. Transfers take none.
pub(crate) fn longest(ranks: &[&TaskGraph], time: impl Fn(usize, usize) -> f64) -> f64 {
    let mut walks: Vec<_> = ranks.iter().map(|_| Walk::default()).collect();
    let mut transfers =
        Transfers { unblocked: (0..ranks.len() as u32).collect(), ..Transfers::default() };
    while let Some(rank) = transfers.unblocked.pop() {
        let index = rank as usize;
        walks[index].advance(ranks[index], rank, &mut transfers, |task| time(index, task));
    }
    walks.iter().map(|walk| walk.longest).fold(0.0, f64::max)
}

impl Walk {
    /// Goes on to the graph's end, or to a receive whose send has not been reached.
    fn advance(
        &mut self,
        dag: &TaskGraph,
        rank: u32,
        transfers: &mut Transfers,
        time: impl Fn(usize) -> f64,
    ) {
        for task in self.ends.len()..dag.tasks.len() {
            while let Some(sync_point) =
                dag.sync_points.get(self.sync_point).filter(|own| own.before as usize == task)
            {
                self.sync_point += 1;
                self.floor = match sync_point.awaits {
                    Awaited::Nothing | Awaited::Freed(_) => self.floor,
                    Awaited::Task(awaited) => self.floor.max(self.ends[awaited as usize]),
                    Awaited::All => self.longest,
                };
            }
            let earlier = dag.after[task].iter().map(|&earlier| self.ends[earlier as usize]);
            let mut end = earlier.fold(self.floor, f64::max) + time(task);
            match dag.crossing_of(task) {
                Some(Crossing::Send(passage)) => {
                    let key = (rank, passage.peer, passage.count);
                    transfers.sent.insert(key, end);
                    if transfers.blocked.get(&passage.peer) == Some(&key) {
                        transfers.unblocked.push(passage.peer);
                    }
                }
                Some(Crossing::Receive(passage)) => {
                    let key = (passage.peer, rank, passage.count);
                    let Some(sent) = transfers.sent.remove(&key) else {
                        transfers.blocked.insert(rank, key);
                        return;
                    };
                    end = end.max(sent);
                }
                _ => {}
            }
            self.longest = self.longest.max(end);
            self.ends.push(end);
        }
    }
}
