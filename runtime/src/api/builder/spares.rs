//! Decides whether a runtime lends and borrows cores, and how many spare workers it may have for that.
#![forbid(unsafe_code)]

use neardag_topology::Topology;
use neardag_topology::internal::siblings_cores;

/// A rank borrows up to this many cores for each of its own, so one that has a zone of four can use them all.
/// Each spare worker adds a possible copy to every reduction.
const SPARES_PER_WORKER: usize = 3;

/// How many spare workers a crew of `workers` may have, given the program's `wish` for lending. With none, it
/// lends nothing either.
pub(super) fn count(
    wish: Option<bool>,
    has_start_hook: bool,
    topology: &Topology,
    workers: usize,
    warnings: &mut Vec<String>,
) -> usize {
    let left_to_siblings = siblings_cores(topology);
    // A hook that was written for `workers` threads may not expect more.
    if !wish.unwrap_or(left_to_siblings > 0 && !has_start_hook) {
        return 0;
    }
    let cores = topology.cores().len();
    if !topology.is_this_machine() || workers != cores || topology.default_workers() < cores {
        if wish == Some(true) {
            warnings.push(
                "no cores are lent, since that takes this machine's topology, a worker for each core, and no smaller quota".into(),
            );
        }
        return 0;
    }
    let most = SPARES_PER_WORKER * workers;
    if left_to_siblings > 0 { most.min(left_to_siblings) } else { most }
}
