//! Lays a number of workers over a topology.

use std::ops::Range;
use std::sync::Arc;

use crate::{CoreId, Topology, VpId, ZoneId};

/// A worker's index in its [`Crew`]. Neighbours in the machine have neighbouring ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub usize);

/// Workers, each with a core of a topology.
#[derive(Clone, Debug)]
pub struct Crew {
    topology: Arc<Topology>,
    /// In increasing order, so that the workers of a virtual process are a range.
    cores: Vec<CoreId>,
}

impl Crew {
    /// Spreads `workers` evenly over the cores, so that a small crew still has every zone's
    /// bandwidth. It leaves slower kinds of core out where it can, and shares cores if it must.
    ///
    /// # Panics
    /// If `workers` is zero.
    pub fn new(topology: Arc<Topology>, workers: usize) -> Self {
        assert!(workers > 0, "a crew needs at least one worker");
        let all = topology.cores();
        let at_least =
            |kind| -> Vec<_> { (0..all.len()).filter(|&c| all[c].kind >= kind).collect() };
        // Kinds are numbered slowest first, so this leaves out as many slow kinds as it can.
        let usable = (0..topology.core_kinds().len())
            .rev()
            .map(at_least)
            .find(|cores| cores.len() >= workers)
            .unwrap_or_else(|| at_least(0));
        let cores = (0..workers).map(|w| CoreId(usable[w * usable.len() / workers])).collect();
        Self { topology, cores }
    }

    /// The machine.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Every worker; there is at least one.
    pub fn workers(&self) -> impl ExactSizeIterator<Item = WorkerId> + use<> {
        (0..self.cores.len()).map(WorkerId)
    }

    /// A worker's core.
    pub fn core(&self, worker: WorkerId) -> CoreId {
        self.cores[worker.0]
    }

    /// The virtual process of a worker's core.
    pub fn vp(&self, worker: WorkerId) -> VpId {
        self.topology.cores()[self.core(worker).0].vp
    }

    /// A worker's nearest memory.
    pub fn zone(&self, worker: WorkerId) -> ZoneId {
        self.topology.cores()[self.core(worker).0].zone
    }

    /// The ids of the workers inside a virtual process.
    pub fn workers_in(&self, vp: VpId) -> Range<usize> {
        let cores = &self.topology.vp(vp).cores;
        let before = |core| self.cores.partition_point(|c| c.0 < core);
        before(cores.start)..before(cores.end)
    }

    /// The workers whose nearest memory is `zone`.
    pub fn workers_of(&self, zone: ZoneId) -> impl Iterator<Item = WorkerId> {
        self.workers().filter(move |&worker| self.zone(worker) == zone)
    }

    /// The zones that have workers, neighbours together. Only these get data by default.
    pub fn zones(&self) -> Vec<ZoneId> {
        let mut zones: Vec<_> = self.workers().map(|worker| self.zone(worker)).collect();
        zones.sort_unstable();
        zones.dedup();
        zones
    }

    /// The smallest virtual process that holds both workers.
    pub fn common_vp(&self, a: WorkerId, b: WorkerId) -> VpId {
        let holds_b = |&vp: &VpId| self.topology.vp(vp).cores.contains(&self.core(b).0);
        self.topology.ancestors(self.vp(a)).find(holds_b).unwrap_or(Topology::MACHINE)
    }

    /// The CPUs to bind a worker to: its core's, if the crew fills the machine.
    ///
    /// A smaller crew probably shares the machine with programs that would choose the same
    /// cores. Its workers are bound to their zone's cores of their kind, and the kernel chooses.
    pub fn cpus(&self, worker: WorkerId) -> Vec<usize> {
        let all = self.topology.cores();
        let own = &all[self.core(worker).0];
        if self.cores.len() >= all.len() {
            return own.cpus.clone();
        }
        let neighbours = self.topology.zones()[own.zone.0].cores.iter().map(|core| &all[core.0]);
        let as_fast = neighbours.filter(|core| core.kind >= own.kind);
        let mut cpus: Vec<_> = as_fast.flat_map(|core| &core.cpus).copied().collect();
        cpus.sort_unstable();
        cpus
    }
}

/// By worker, the place of its zone in [`Crew::zones`].
pub fn zone_indices(crew: &Crew) -> Vec<usize> {
    let zones = crew.zones();
    crew.workers().map(|worker| zones.partition_point(|&z| z < crew.zone(worker))).collect()
}

/// For each place in [`Crew::zones`], all the places in order of distance from it,
/// starting with its own.
pub fn zones_outward(crew: &Crew) -> Vec<Vec<usize>> {
    let zones = crew.zones();
    let outward = |own: usize| {
        let mut all: Vec<_> = (0..zones.len()).collect();
        all.sort_by_key(|&to| (to != own, crew.topology.distance(zones[own], zones[to])));
        all
    };
    (0..zones.len()).map(outward).collect()
}
