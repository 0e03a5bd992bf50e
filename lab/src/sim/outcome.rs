//! The result of a simulation.

use neardag::Placement;
use neardag::policy::Level;
use neardag::trace::Trace;

use crate::Unit;

/// What a simulation came to. Times are in its [`unit`](Self::unit).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The policy's name.
    pub scheduler: String,
    /// The placement.
    pub placement: Placement,
    /// The number of workers, on each rank.
    pub workers: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// Whether the workload has grown with the ranks; see [`Simulator::weak_scaling`](crate::Simulator::weak_scaling).
    pub weak_scaling: bool,
    /// How many tasks ran. A built-in factorisation has other tasks on each machine.
    pub tasks: usize,
    /// How many dependencies there were within ranks.
    pub edges: usize,
    /// How many messages went between ranks.
    pub messages: u64,
    /// The bytes of the data that went between ranks.
    pub network_bytes: u64,
    /// The unit of time: the workload's own without a topology, and otherwise seconds.
    pub unit: Unit,
    /// The work of all the tasks on the fastest kind of core, before noise and memory.
    pub work: f64,
    /// The work of the longest chain, on the fastest kind of core, before noise and memory.
    pub critical_path: f64,
    /// What no policy or placement can beat, given the chain, the cores and the zones' bandwidth.
    pub lower_bound: f64,
    /// When the last task ended.
    pub makespan: f64,
    /// The share of placed bytes that lay on the zone where their task ran; one if there were none.
    pub local_share: f64,
    /// The bytes of tasks' data that were still in the cache of the core where the task ran, by the
    /// runtime's own estimate. Data under a page are left out.
    pub core_cache_bytes: u64,
    /// The bytes that were only in that core's L3.
    pub l3_bytes: u64,
    /// The bytes that were in neither.
    pub cold_bytes: u64,
    /// Steals, by the smallest part of the machine that holds both thief and victim.
    pub steals: Vec<(Level, u64)>,
    /// How many data moved because they kept being written from another zone.
    pub migrations: u64,
    /// The share of the workers' time that went to submitting, or to waiting for a task that
    /// lacked nothing but its submission.
    pub submission_share: f64,
    /// The run's trace, if [`Simulator::tracing`](crate::Simulator::tracing) asked for it.
    pub trace: Option<Trace>,
}

impl Outcome {
    /// The share of the workers' time that the work would fill, from zero to one.
    pub fn efficiency(&self) -> f64 {
        if self.makespan > 0.0 {
            self.work / (self.all_workers() as f64 * self.makespan)
        } else {
            1.0
        }
    }

    /// The number of workers on all ranks.
    pub fn all_workers(&self) -> usize {
        self.workers * self.ranks
    }

    /// Whether submission took a tenth of the workers' time or more.
    pub fn is_limited_by_submission(&self) -> bool {
        self.submission_share >= crate::NOTABLE_SHARE
    }
}
