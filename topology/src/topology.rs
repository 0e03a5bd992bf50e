//! The immutable description of one machine, and the questions that it answers.

use std::path::Path;

use crate::{Core, CoreKind, Device, Error, Level, Quota, Vp, VpId, Zone, ZoneId, affinity};

/// A machine as a tree of virtual processes.
#[derive(Clone, Debug)]
pub struct Topology {
    pub(crate) vps: Vec<Vp>,
    pub(crate) zones: Vec<Zone>,
    pub(crate) cores: Vec<Core>,
    pub(crate) core_kinds: Vec<CoreKind>,
    pub(crate) devices: Vec<Device>,
    /// The firmware's table, row by row, if it gave one that can be true.
    pub(crate) distances: Option<Vec<u64>>,
    pub(crate) quota: Option<Quota>,
    /// False for an imposed topology, by which no thread is bound.
    pub(crate) is_this_machine: bool,
    /// How many cores of the process's mask were left to the other ranks that have that mask.
    pub(crate) siblings_cores: usize,
    pub(crate) warnings: Vec<String>,
}

impl Topology {
    /// The root of the tree.
    pub const MACHINE: VpId = VpId(0);

    /// Every virtual process, each before its children.
    pub fn vps(&self) -> &[Vp] {
        &self.vps
    }

    /// One virtual process.
    pub fn vp(&self, id: VpId) -> &Vp {
        &self.vps[id.0]
    }

    /// `vp`, its parent, and so on up to the machine.
    pub fn ancestors(&self, vp: VpId) -> impl Iterator<Item = VpId> + '_ {
        std::iter::successors(Some(vp), |&id| self.vp(id).parent)
    }

    /// How many virtual processes a level has.
    pub fn count(&self, level: Level) -> usize {
        self.vps.iter().filter(|vp| vp.level == level).count()
    }

    /// The zones; there is at least one.
    pub fn zones(&self) -> &[Zone] {
        &self.zones
    }

    /// The usable cores, neighbours together; there is at least one.
    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// The kernel's numbers for every usable hardware thread, in increasing order.
    pub fn cpus(&self) -> Vec<usize> {
        let mut cpus: Vec<_> = self.cores.iter().flat_map(|core| &core.cpus).copied().collect();
        cpus.sort_unstable();
        cpus
    }

    /// The kinds of core, slowest first; most machines have one.
    pub fn core_kinds(&self) -> &[CoreKind] {
        &self.core_kinds
    }

    /// The network cards and GPUs.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The relative cost of reaching memory on `to` from `from`, where local memory costs 10.
    ///
    /// Without a plausible table from the firmware, the cost is 12 inside a socket and 21 between
    /// sockets, which is what most firmware reports.
    pub fn distance(&self, from: ZoneId, to: ZoneId) -> u64 {
        if let Some(table) = &self.distances {
            return table[from.0 * self.zones.len() + to.0];
        }
        let socket = |zone: ZoneId| {
            self.ancestors(self.zones[zone.0].vp).find(|&vp| self.vp(vp).level == Level::Socket)
        };
        if from == to {
            10
        } else if socket(from) == socket(to) {
            12
        } else {
            21
        }
    }

    /// The memory that is free on a zone now; `None` on an imposed topology.
    pub fn free_bytes(&self, zone: ZoneId) -> Option<u64> {
        if !self.is_this_machine {
            return None;
        }
        let file = format!("/sys/devices/system/node/node{}/meminfo", self.zones[zone.0].os_index);
        let text = std::fs::read_to_string(file).ok()?;
        let kib =
            text.lines().find_map(|line| line.split_once("MemFree:")?.1.strip_suffix("kB"))?;
        Some(kib.trim().parse::<u64>().ok()? << 10)
    }

    /// Whether [`distance`](Self::distance) comes from the firmware.
    pub fn has_distance_table(&self) -> bool {
        self.distances.is_some()
    }

    /// Whether this describes the machine that we run on, so that threads can be bound.
    pub fn is_this_machine(&self) -> bool {
        self.is_this_machine
    }

    /// What was inherited or read that could not be trusted, and what was done instead. A runtime
    /// has these among its own warnings.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The cgroup's limit on CPU time, if there is one.
    pub fn quota(&self) -> Option<&Quota> {
        self.quota.as_ref()
    }

    /// One worker per usable core, but no more than the quota can keep running.
    pub fn default_workers(&self) -> usize {
        let allowed = self.quota.as_ref().map_or(usize::MAX, Quota::whole_cpus);
        self.cores.len().min(allowed)
    }

    /// Confines the calling thread to `cpus`. On an imposed topology the call does nothing.
    ///
    /// # Errors
    /// If the kernel refuses.
    pub fn bind_this_thread(&self, cpus: &[usize]) -> Result<(), Error> {
        if !self.is_this_machine {
            return Ok(());
        }
        affinity::set(cpus)
            .map_err(|cause| Error::Binding { cpus: cpu_list(cpus), cause: cause.to_string() })
    }
}

/// Writes CPU numbers as `taskset -c` reads them.
///
/// ```
/// assert_eq!(neardag_topology::cpu_list(&[0, 1, 2, 8]), "0-2,8");
/// ```
pub fn cpu_list(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// `topology` with the quota that the `proc` and `sys` trees under `root` set, so that a test can
/// impose one.
#[must_use]
pub fn with_quota_under(topology: Topology, root: &Path) -> Topology {
    Topology { quota: Quota::read(root), ..topology }
}

/// How many cores of the process's mask `topology` has left to other ranks. Unless ranks have divided a
/// mask, that is none.
pub fn siblings_cores(topology: &Topology) -> usize {
    topology.siblings_cores
}
