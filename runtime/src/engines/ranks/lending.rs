//! Lends this rank's idle cores to its siblings, and runs spare workers on theirs.
//!
//! A core is lent while its worker is parked and a shared scope is open. Outside a scope, the program may
//! have threads of its own on that core.
//!
//! Each spare worker has a thread, which is started when it may be needed. One of those that have no core is
//! the *scout*, and the rest wait for their turn at that. The scout sleeps on the rank's bell, which a sibling
//! rings as it lends a core, and a worker of this rank if tasks wait and a core may be free. Nothing depends on
//! a ring: a spare worker only ever takes what the crew would otherwise run later.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use neardag_comm::CoreLocation;
use neardag_comm::siblings::{Borrowed, SiblingCore, Siblings};
use neardag_topology::{Topology, WorkerId, ZoneId};

use super::options::LendingOptions;
use crate::support::arena::Stable;
use crate::support::error::catch;
use crate::support::sync::lock;
use crate::workers::core_sharing::CoreSharing;
use crate::workers::spare::{self, SpareWorker};
use crate::workers::team::Team;
use crate::workers::thread;
use crate::workers::worker::Placing;

/// How often a scout that knows of a free core looks for tasks, while every worker is busy. Only tasks that
/// come during another, long one have nobody to ring for them. At 20 ms, the looks took 0.3% of a CPU.
const LOOK_PERIOD: Duration = Duration::from_millis(50);

/// What the scout waits for. Any lower value is the `Siblings::offers` at which it found no core.
const AWAITS_NOTHING: u64 = u64::MAX;
const AWAITS_TASKS: u64 = u64::MAX - 1;

/// What lending has come to; see [`Stats::lending`](crate::Stats::lending).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LendingStats {
    /// The tasks that this rank has run on other ranks' cores.
    pub borrowed_tasks: u64,
    /// For how long it has held such cores, summed over them.
    pub borrowed: Duration,
    /// For how long other ranks have held this one's cores, summed over them.
    pub lent: Duration,
}

impl LendingStats {
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self {
            borrowed_tasks: self.borrowed_tasks.saturating_sub(earlier.borrowed_tasks),
            borrowed: self.borrowed.saturating_sub(earlier.borrowed),
            lent: self.lent.saturating_sub(earlier.lent),
        }
    }
}

/// The cores that a rank offers. Its workers must have one each.
pub(super) fn own_cores(topology: &Topology) -> Vec<CoreLocation> {
    let site = |core: &neardag_topology::Core| CoreLocation {
        cpus: core.cpus.iter().map(|&cpu| cpu as u32).collect(),
        node: topology.zones()[core.zone.0].os_index as u32,
    };
    topology.cores().iter().map(site).collect()
}

/// Which of this rank's cores are lent.
struct OwnCores {
    open_scopes: usize,
    /// By worker.
    is_parked: Vec<bool>,
    parked: usize,
}

/// A sibling's core that this rank may use.
struct Candidate {
    core: SiblingCore,
    /// Set once the kernel has refused a thread that core, as it does outside the process's cpuset.
    is_refused: AtomicBool,
}

#[derive(Default)]
struct Threads {
    handles: Vec<JoinHandle<()>>,
    /// How many of them have no core.
    unplaced: usize,
}

pub(super) struct Lending {
    team: Stable<Team>,
    options: LendingOptions,
    siblings: Siblings,
    own: Mutex<OwnCores>,
    /// The cores that may be borrowed. Those on the zones nearest to this rank's come first.
    candidates: Vec<Candidate>,
    threads: Mutex<Threads>,
    /// Whoever holds this is the scout.
    scout: Mutex<()>,
    /// Relaxed, like the rest: these only say when a ring is of use, or go into statistics.
    scout_awaits: AtomicU64,
    borrowing: AtomicUsize,
    borrowed_nanoseconds: AtomicU64,
    /// The bell orders this before the scout's next look.
    is_shut: AtomicBool,
}

fn cpus_of(site: &CoreLocation) -> impl Iterator<Item = usize> {
    site.cpus.iter().map(|&cpu| cpu as usize)
}

fn candidates(siblings: &Siblings, team: &Team) -> Vec<Candidate> {
    let topology = team.machine.crew.topology();
    let own_cpus = topology.cpus();
    let own_zones = team.machine.crew.zones();
    let distance = |core: &SiblingCore| {
        let zone =
            topology.zones().iter().position(|zone| zone.os_index as u32 == core.location.node)?;
        own_zones.iter().map(|&own| topology.distance(ZoneId(zone), own)).min()
    };
    // With more ranks than cores, a sibling's core may be this rank's too.
    let is_foreign = |core: &&SiblingCore| {
        cpus_of(&core.location).all(|cpu| own_cpus.binary_search(&cpu).is_err())
    };
    let mut cores: Vec<_> = siblings.others_cores().iter().filter(is_foreign).cloned().collect();
    cores.sort_by_cached_key(|core| distance(core).unwrap_or(u64::MAX));
    cores.into_iter().map(|core| Candidate { core, is_refused: AtomicBool::new(false) }).collect()
}

impl Lending {
    pub(super) fn start(
        team: Stable<Team>,
        options: LendingOptions,
        siblings: Siblings,
    ) -> Arc<Self> {
        let own = OwnCores { open_scopes: 0, is_parked: vec![false; team.size()], parked: 0 };
        let lending = Arc::new(Self {
            team,
            options,
            candidates: candidates(&siblings, &team),
            siblings,
            own: Mutex::new(own),
            threads: Mutex::default(),
            scout: Mutex::default(),
            scout_awaits: AtomicU64::new(AWAITS_NOTHING),
            borrowing: AtomicUsize::new(0),
            borrowed_nanoseconds: AtomicU64::new(0),
            is_shut: AtomicBool::new(false),
        });
        team.core_sharing.get_or_init(|| Arc::clone(&lending) as _);
        // A worker that is parked already tells of it only when it parks again.
        for worker in 0..team.size() {
            team.machine.sleep.parker(worker).unpark();
        }
        lending.ensure_scout(&mut lock(&lending.threads));
        lending
    }

    /// A shared scope opens, or else closes.
    pub(super) fn count_scope(&self, opens: bool) {
        let mut own = lock(&self.own);
        own.open_scopes = if opens { own.open_scopes + 1 } else { own.open_scopes - 1 };
        if own.parked == 0 || own.open_scopes != usize::from(opens) {
            return;
        }
        for core in (0..own.is_parked.len()).filter(|&core| own.is_parked[core]) {
            if opens {
                self.siblings.lend(core);
            } else {
                self.siblings.reclaim(core);
            }
        }
    }

    fn set_parked(&self, WorkerId(core): WorkerId, is_parked: bool) {
        let mut own = lock(&self.own);
        if std::mem::replace(&mut own.is_parked[core], is_parked) == is_parked {
            return;
        }
        own.parked = if is_parked { own.parked + 1 } else { own.parked - 1 };
        self.siblings.set_parked_workers(own.parked);
        if !is_parked {
            self.siblings.reclaim(core);
        } else if own.open_scopes > 0 {
            self.siblings.lend(core);
        }
    }

    pub(super) fn stats(&self) -> LendingStats {
        let spares = &self.team.counters[self.team.size()..];
        LendingStats {
            borrowed_tasks: spares.iter().map(|counters| counters.tasks()).sum(),
            borrowed: Duration::from_nanos(self.borrowed_nanoseconds.load(Relaxed)),
            lent: self.siblings.time_lent(),
        }
    }

    /// Tells the spare workers to end, and gives their threads.
    pub(super) fn shut(&self) -> Vec<JoinHandle<()>> {
        let mut threads = lock(&self.threads);
        self.is_shut.store(true, Relaxed);
        self.siblings.ring_own();
        std::mem::take(&mut threads.handles)
    }

    /// Starts another spare worker, if none is without a core and there may be more.
    fn ensure_scout(self: &Arc<Self>, threads: &mut Threads) {
        let index = threads.handles.len();
        let most = self.team.machine.spare_workers.min(self.candidates.len());
        if threads.unplaced > 0 || index >= most || self.is_shut.load(Relaxed) {
            return;
        }
        let lending = Arc::clone(self);
        match thread::spawn(self.team, format!("neardag-spare-{index}"), move || {
            lending.serve(index)
        }) {
            Ok(handle) => {
                threads.handles.push(handle);
                threads.unplaced += 1;
            }
            Err(error) => self.team.warnings.add(format!("no more cores are borrowed: {error}")),
        }
    }

    /// The life of the spare worker of this index.
    fn serve(self: &Arc<Self>, index: usize) {
        let id = WorkerId(self.team.size() + index);
        let near = WorkerId(index % self.team.size());
        let worker = SpareWorker::new(
            self.team,
            Placing { id, near, row: WorkerId(self.options.first_row + index) },
        );
        if let Some(hook) = &self.options.on_worker_start
            && let Err(panic) = catch(|| hook(id))
        {
            let warning = format!(
                "no more cores are borrowed: the start hook of worker {} panicked: {panic}",
                id.0
            );
            return self.team.warnings.add(warning);
        }
        while let Some(core) = worker.rest(|| self.await_core(index)) {
            let mut threads = lock(&self.threads);
            threads.unplaced -= 1;
            self.ensure_scout(&mut threads);
            drop(threads);

            worker.serve(|| core.is_over() || self.is_shut.load(Relaxed));
            self.borrowed_nanoseconds.fetch_add(core.elapsed().as_nanos() as u64, Relaxed);
            drop(core);
            self.borrowing.fetch_sub(1, Relaxed);
            lock(&self.threads).unplaced += 1;
        }
    }

    /// Waits, as the scout, until there are tasks and a core for them, and moves the thread there. The result
    /// is `None` once the runtime ends.
    fn await_core(&self, index: usize) -> Option<Borrowed<'_>> {
        let topology = self.team.machine.crew.topology();
        // A scout that woke on one of this rank's cores would hold up the worker that it is to help.
        let others: Vec<_> =
            self.candidates.iter().flat_map(|own| cpus_of(&own.core.location)).collect();
        _ = topology.bind_this_thread(&others);
        let _scout = lock(&self.scout);
        loop {
            let rings = self.siblings.rings();
            if self.is_shut.load(Relaxed) {
                return None;
            }
            let offers = self.siblings.offers();
            let mut usable = self.candidates.iter().filter(|own| !own.is_refused.load(Relaxed));
            let Some(free) = usable.find(|own| self.siblings.is_lent(&own.core)) else {
                self.sleep(rings, offers.into(), None);
                continue;
            };
            if !spare::is_wanted(&self.team) {
                let is_busy = self.team.machine.sleep.asleep() == 0;
                self.sleep(rings, AWAITS_TASKS, is_busy.then_some(LOOK_PERIOD));
                continue;
            }
            let Some(core) = self.siblings.try_borrow(&free.core, index as u32) else { continue };
            match topology.bind_this_thread(&cpus_of(core.location()).collect::<Vec<_>>()) {
                Ok(()) => {
                    self.borrowing.fetch_add(1, Relaxed);
                    return Some(core);
                }
                Err(cause) => {
                    free.is_refused.store(true, Relaxed);
                    self.team
                        .warnings
                        .add(format!("another rank's core cannot be borrowed: {cause}"));
                }
            }
        }
    }

    fn sleep(&self, rings: u32, awaits: u64, longest: Option<Duration>) {
        self.scout_awaits.store(awaits, Relaxed);
        self.siblings.wait_for_bell(rings, longest);
        self.scout_awaits.store(AWAITS_NOTHING, Relaxed);
    }

    /// Whether the scout sleeps, though a core may be free.
    #[inline]
    fn may_scout_find_core(&self) -> bool {
        let awaits = self.scout_awaits.load(Relaxed);
        awaits != AWAITS_NOTHING && awaits != self.siblings.offers().into()
    }

    fn wake_scout(&self) {
        if self.scout_awaits.swap(AWAITS_NOTHING, Relaxed) != AWAITS_NOTHING {
            self.siblings.ring_own();
        }
    }
}

impl CoreSharing for Lending {
    fn parks(&self, worker: WorkerId) {
        self.siblings.set_wants_cores(false);
        self.set_parked(worker, true);
    }

    fn resumes(&self, worker: WorkerId) {
        self.set_parked(worker, false);
        // The scout must keep its time, from when the last sleeper is up.
        if self.team.machine.sleep.asleep() <= 1 && self.may_scout_find_core() {
            self.wake_scout();
        }
    }

    fn works(&self) {
        let has_waiting_tasks = spare::is_wanted(&self.team);
        self.siblings.set_wants_cores(has_waiting_tasks);
        if has_waiting_tasks && self.may_scout_find_core() {
            self.wake_scout();
        }
    }

    fn is_core_wanted(&self) -> bool {
        self.siblings.others_want_cores()
    }

    fn is_borrowing(&self) -> bool {
        self.borrowing.load(Relaxed) > 0
    }
}
