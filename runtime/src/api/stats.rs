//! What a runtime has done, read from its workers' counters and from its engines.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use neardag_comm::PeerStats;
use neardag_topology::Level;

use crate::engines::device::stats::DeviceStats;
use crate::engines::ranks::lending::LendingStats;
use crate::kernel::counters::Counters;
use crate::memory::spill::stats::DiskStats;
use crate::workers::team::Team;

/// What a runtime has done since it started; see [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The program's tasks that workers have run. Skipped tasks and halves of joins do not count.
    pub tasks: u64,
    /// The count in `tasks`, by worker. A spare worker's tasks count for the worker that it helps.
    pub tasks_per_worker: Vec<u64>,
    /// Steals, by the smallest part of the machine that holds both thief and victim.
    pub steals: Vec<(Level, u64)>,
    /// The bytes of tasks' data that lay on the zone where the task ran.
    pub local_bytes: u64,
    /// The bytes that lay on another.
    pub remote_bytes: u64,
    /// With several zones, the bytes that were neither: data under a page, or not known to be anywhere.
    pub unplaced_bytes: u64,
    /// What those three rest on.
    pub locality_source: LocalitySource,
    /// The bytes of tasks' data that could still be in the cache of the core where the task ran.
    ///
    /// This and the next two are estimated from the caches' sizes and the accesses that tasks have
    /// declared, and are not read from the hardware. Data under a page are left out.
    pub core_cache_bytes: u64,
    /// The bytes that could be only in that core's L3.
    pub l3_bytes: u64,
    /// The bytes that could be in neither.
    pub cold_bytes: u64,
    /// The tasks that ran on the worker that had written more than half of their input. A task's
    /// input is the data of a page or more, written by earlier tasks, that it only reads; or, if
    /// there are none, those that it writes.
    pub tasks_on_writer: u64,
    /// The other tasks that had such an input.
    pub tasks_off_writer: u64,
    /// How many data have moved because they kept being written from another zone.
    pub migrations: u64,
    /// By zone, the tasks that messages from other ranks made ready; none in a single process.
    pub activations_per_zone: Vec<u64>,
    /// The other ranks that this one has been connected to, as of when a shared scope last ended
    /// or gave a result.
    pub peers: Vec<PeerStats>,
    /// What this rank has lent and borrowed, if it shares cores with others on its host.
    pub lending: Option<LendingStats>,
    /// All the devices together, under the name of the first, if there are any.
    pub device: Option<DeviceStats>,
    /// Each device.
    pub devices: Vec<DeviceStats>,
    /// The spill folder, if there is one.
    pub disk: Option<DiskStats>,
}

/// What a runtime's knowledge of where data lie rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocalitySource {
    /// The kernel placed the pages as it was asked, or said where they are.
    Kernel,
    /// The topology is imposed, or the kernel refuses to place pages or to say.
    Assumed,
}

impl LocalitySource {
    /// `kernel` or `assumed`.
    pub fn name(self) -> &'static str {
        if self == Self::Kernel { "kernel" } else { "assumed" }
    }
}

impl Stats {
    /// What the workers have counted, with nothing from the engines.
    pub(super) fn of_workers(team: &Team) -> Self {
        let total = |counter: &dyn Fn(&Counters) -> u64| {
            team.counters.iter().map(|own| counter(own)).fold(0, u64::wrapping_add)
        };
        let steals = |level| (level, total(&|counters| counters.steals(level)));
        let mut tasks_per_worker = vec![0; team.size()];
        for (worker, counters) in team.counters.iter().enumerate() {
            tasks_per_worker[worker % team.size()] += counters.tasks();
        }
        let is_exact = team.zones.steering.is_exact();
        Self {
            tasks: tasks_per_worker.iter().sum(),
            tasks_per_worker,
            steals: Level::ALL.iter().copied().map(steals).collect(),
            local_bytes: total(&Counters::local_bytes),
            remote_bytes: total(&Counters::remote_bytes),
            unplaced_bytes: total(&Counters::unplaced_bytes),
            locality_source: if is_exact {
                LocalitySource::Kernel
            } else {
                LocalitySource::Assumed
            },
            core_cache_bytes: total(&Counters::core_cache_bytes),
            l3_bytes: total(&Counters::l3_bytes),
            cold_bytes: total(&Counters::cold_bytes),
            tasks_on_writer: total(&Counters::tasks_on_writer),
            tasks_off_writer: total(&Counters::tasks_off_writer),
            migrations: team.zones.migrations.load(Relaxed),
            activations_per_zone: vec![0; team.machine.crew.topology().zones().len()],
            peers: Vec::new(),
            lending: None,
            device: None,
            devices: Vec::new(),
            disk: None,
        }
    }

    /// What has happened since `earlier`, a reading from the same runtime.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let tasks = self.tasks_per_worker.iter().zip(&earlier.tasks_per_worker);
        let steals = self.steals.iter().zip(&earlier.steals);
        let activations = self.activations_per_zone.iter().zip(&earlier.activations_per_zone);
        let devices = self.devices.iter().zip(&earlier.devices);
        let then = |rank| earlier.peers.iter().find(|peer| peer.rank == rank);
        Self {
            tasks: self.tasks.saturating_sub(earlier.tasks),
            tasks_per_worker: tasks.map(|(now, then)| now.saturating_sub(*then)).collect(),
            steals: steals.map(|(now, then)| (now.0, now.1.saturating_sub(then.1))).collect(),
            local_bytes: self.local_bytes.wrapping_sub(earlier.local_bytes),
            remote_bytes: self.remote_bytes.wrapping_sub(earlier.remote_bytes),
            unplaced_bytes: self.unplaced_bytes.wrapping_sub(earlier.unplaced_bytes),
            core_cache_bytes: self.core_cache_bytes.wrapping_sub(earlier.core_cache_bytes),
            l3_bytes: self.l3_bytes.wrapping_sub(earlier.l3_bytes),
            cold_bytes: self.cold_bytes.wrapping_sub(earlier.cold_bytes),
            tasks_on_writer: self.tasks_on_writer.saturating_sub(earlier.tasks_on_writer),
            tasks_off_writer: self.tasks_off_writer.saturating_sub(earlier.tasks_off_writer),
            migrations: self.migrations.saturating_sub(earlier.migrations),
            activations_per_zone: activations
                .map(|(now, then)| now.saturating_sub(*then))
                .collect(),
            peers: self
                .peers
                .iter()
                .map(|peer| then(peer.rank).map_or(peer.clone(), |then| peer.since(then)))
                .collect(),
            lending: self.lending.map(|now| now.since(&earlier.lending.unwrap_or_default())),
            device: self
                .device
                .as_ref()
                .zip(earlier.device.as_ref())
                .map(|(now, then)| now.since(then)),
            disk: self.disk.map(|now| now.since(earlier.disk.unwrap_or_default())),
            devices: devices.map(|(now, then)| now.since(then)).collect(),
            ..self.clone()
        }
    }

    /// Of the tasks whose input an earlier task wrote, the share that ran on the same worker, from
    /// zero to one, if there were any.
    pub fn writer_share(&self) -> Option<f64> {
        let on_writer = self.tasks_on_writer as f64;
        let counted = on_writer + self.tasks_off_writer as f64;
        (counted > 0.0).then(|| on_writer / counted)
    }

    /// The local share of the bytes that were counted, from zero to one, if any were.
    pub fn local_share(&self) -> Option<f64> {
        let local = self.local_bytes as f64;
        let remote = self.remote_bytes as f64;
        (local + remote > 0.0).then(|| local / (local + remote))
    }
}
