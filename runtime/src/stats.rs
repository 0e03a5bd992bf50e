//! What a runtime counts. Each worker has counters of its own, on a cache line of their own.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use neardag_topology::Level;

use crate::core::Core;
use crate::device::DeviceStats;
use crate::ranks::PeerStats;
use crate::task::block::Task;

/// What a runtime has done since it started; see [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The program's tasks that workers have run. Skipped tasks and halves of joins do not count.
    pub tasks: u64,
    /// The same, by worker.
    pub tasks_per_worker: Vec<u64>,
    /// Steals, by the smallest part of the machine that holds both thief and victim.
    pub steals: Vec<(Level, u64)>,
    /// The bytes of tasks' data that lay on the zone where the task ran. With several zones, data
    /// under a page, or not known to be anywhere, count as neither local nor remote.
    pub local_bytes: u64,
    /// The bytes that lay on another.
    pub remote_bytes: u64,
    /// What those two rest on.
    pub locality_source: LocalitySource,
    /// How many data have moved because they kept being written from another zone.
    pub migrations: u64,
    /// By zone, the tasks that messages from other ranks made ready; none in a single process.
    pub activations_per_zone: Vec<u64>,
    /// The other ranks that this one has been connected to, as of when a shared scope last ended
    /// or gave a result.
    pub peers: Vec<PeerStats>,
    /// The device, if there is one.
    pub device: Option<DeviceStats>,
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
    pub(crate) fn read(core: &Core, peers: Vec<PeerStats>) -> Self {
        let workers = core.counters.iter();
        let total = |counter: fn(&Counters) -> &AtomicU64| {
            workers.clone().map(|c| counter(c).load(Relaxed)).fold(0, u64::wrapping_add)
        };
        let exact = core.zones.steering.is_exact();
        let tasks_per_worker: Vec<_> = workers.clone().map(|c| c.tasks.load(Relaxed)).collect();
        let steals = |level| workers.clone().map(|c| c.steals[level as usize].load(Relaxed)).sum();
        Self {
            tasks: tasks_per_worker.iter().sum(),
            tasks_per_worker,
            steals: Level::ALL.iter().map(|&level| (level, steals(level))).collect(),
            local_bytes: total(|counters| &counters.local_bytes),
            remote_bytes: total(|counters| &counters.remote_bytes),
            locality_source: if exact { LocalitySource::Kernel } else { LocalitySource::Assumed },
            migrations: core.zones.migrations.load(Relaxed),
            activations_per_zone: core
                .activations
                .iter()
                .map(|count| count.load(Relaxed))
                .collect(),
            peers,
            device: core
                .device
                .as_ref()
                .filter(|_| core.check_process().is_ok())
                .map(|device| device.stats()),
        }
    }

    /// What has happened since `earlier`, a reading from the same runtime.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let tasks = self.tasks_per_worker.iter().zip(&earlier.tasks_per_worker);
        let steals = self.steals.iter().zip(&earlier.steals);
        let activations = self.activations_per_zone.iter().zip(&earlier.activations_per_zone);
        let then = |rank| earlier.peers.iter().find(|peer| peer.rank == rank);
        Self {
            tasks: self.tasks.saturating_sub(earlier.tasks),
            tasks_per_worker: tasks.map(|(now, then)| now.saturating_sub(*then)).collect(),
            steals: steals.map(|(now, then)| (now.0, now.1.saturating_sub(then.1))).collect(),
            local_bytes: self.local_bytes.wrapping_sub(earlier.local_bytes),
            remote_bytes: self.remote_bytes.wrapping_sub(earlier.remote_bytes),
            migrations: self.migrations.saturating_sub(earlier.migrations),
            activations_per_zone: activations
                .map(|(now, then)| now.saturating_sub(*then))
                .collect(),
            peers: self
                .peers
                .iter()
                .map(|peer| then(peer.rank).map_or(peer.clone(), |then| peer.since(then)))
                .collect(),
            device: self
                .device
                .as_ref()
                .zip(earlier.device.as_ref())
                .map(|(now, then)| now.since(then)),
            ..self.clone()
        }
    }

    /// The local share of the bytes that were counted, from zero to one, if any were.
    pub fn local_share(&self) -> Option<f64> {
        let (local, remote) = (self.local_bytes as f64, self.remote_bytes as f64);
        (local + remote > 0.0).then(|| local / (local + remote))
    }
}

/// Written by one worker only, so counting needs no atomic addition.
#[derive(Default)]
pub(crate) struct Counters {
    tasks: AtomicU64,
    /// The task whose body the worker is in, or null.
    running: AtomicPtr<Task>,
    local_bytes: AtomicU64,
    remote_bytes: AtomicU64,
    steals: [AtomicU64; Level::ALL.len()],
}

#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl Counters {
    pub(crate) fn tasks(&self) -> u64 {
        self.tasks.load(Relaxed)
    }

    pub(crate) fn running(&self) -> *mut Task {
        // Acquire: pairs with `set_running`, so that the task's name can be read.
        self.running.load(Acquire)
    }

    #[inline]
    pub(crate) fn set_running(&self, task: *mut Task) {
        // Release: pairs with `running`.
        self.running.store(task, Release);
    }

    #[inline]
    pub(crate) fn count_task(&self) {
        add(&self.tasks, 1);
    }

    #[inline]
    pub(crate) fn count_local(&self, bytes: u64) {
        add(&self.local_bytes, bytes);
    }

    pub(crate) fn count_remote(&self, bytes: u64) {
        add(&self.remote_bytes, bytes);
    }

    pub(crate) fn count_steal(&self, level: Level) {
        add(&self.steals[level as usize], 1);
    }
}
