//! Checks that a policy keeps the rules that the runtime relies on.
//!
//! One thread plays every worker through seeded sequences of pushes and searches, so a failure
//! repeats. Races inside a policy are not its subject.
//!
//! ```
//! use neardag_schedulers::{conformance, policies::Fifo};
//!
//! conformance::check(&Fifo)?;
//! # Ok::<(), conformance::Violation>(())
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use neardag_topology::Topology;

use crate::{
    Completion, Costs, Crew, DataUse, Level, Placed, Policy, Queue, Scheduler, Search, Task,
    Warmth, WorkerId, ZoneId,
};

/// The machines to check on, each with its number of workers: flat and deep, with spare zones, an L3
/// over two zones, and more workers than cores.
const MACHINES: [(&str, usize); 6] = [
    ("core:1 pu:1", 1),
    ("core:4 pu:1", 4),
    ("pack:2 group:2 [numa] l3:2 core:2 pu:1", 16),
    ("pack:2 group:2 [numa] l3:2 core:2 pu:1", 3),
    ("pack:2 l3:1 group:2 [numa] [numa] core:2 pu:2", 8),
    ("pack:2 [numa] core:2 pu:1", 9),
];
const ROUNDS: u64 = 12;

/// A rule that a policy broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

/// A task with no body, for trying a policy out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probe {
    /// Any number, to recognise the task by.
    pub id: usize,
    /// What [`Task::priority`] gives.
    pub priority: i64,
    /// What [`Task::kind`] gives.
    pub kind: &'static str,
    /// What [`Task::for_each_datum`] visits.
    pub data: Vec<DataUse>,
    /// What [`Task::best_zone`] gives.
    pub best_zone: Option<ZoneId>,
    /// What [`Task::home`] gives.
    pub home: Option<WorkerId>,
    /// What [`Task::warmth`] gives.
    pub warmth: Option<Warmth>,
}

impl Probe {
    /// A task with no name and no data.
    pub fn new(id: usize, priority: i64) -> Self {
        Self { id, priority, ..Self::default() }
    }

    /// Adds an access to the task, and works out the best zone for all its accesses.
    #[must_use]
    pub fn using(mut self, datum: DataUse, costs: &Costs) -> Self {
        self.data.push(datum);
        let located =
            |datum: &DataUse| Some((datum.zone?, Costs::weight(datum.bytes, datum.writes)));
        self.best_zone = costs.best(&self.data.iter().filter_map(located).collect::<Vec<_>>());
        self
    }
}

impl crate::operation::Sealed for Probe {}

impl Task for Probe {
    fn priority(&self) -> i64 {
        self.priority
    }

    fn kind(&self) -> &str {
        self.kind
    }

    fn cost(&self) -> Option<f64> {
        None
    }

    fn successors(&self) -> usize {
        0
    }

    fn best_zone(&self) -> Option<ZoneId> {
        self.best_zone
    }

    fn home(&self) -> Option<WorkerId> {
        self.home
    }

    fn warmth(&self) -> Option<Warmth> {
        self.warmth
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        for &datum in &self.data {
            visit(datum);
        }
    }
}

/// Checks `policy` on machines of several shapes.
///
/// # Errors
/// As [`check_on`].
pub fn check(policy: &impl Policy) -> Result<(), Violation> {
    for (machine, workers) in MACHINES {
        let topology =
            Topology::synthetic(machine).map_err(|error| Violation(error.to_string()))?;
        let crew = Crew::new(topology.into(), workers);
        if let Err(broken) = check_on(&crew, |crew| policy.start(crew)) {
            return Err(Violation(format!("policy {:?}, on {machine:?}: {broken}", policy.name())));
        }
    }
    Ok(())
}

/// Checks the scheduler that `start` makes for `crew`.
///
/// # Errors
/// The first rule that is broken: each task comes out once; the worker that a push names exists;
/// and a worker's last search finds any task that is not confined to another zone, with no help
/// from other workers or from maintenance.
pub fn check_on(
    crew: &Crew,
    start: impl FnOnce(&Crew) -> Scheduler<Probe>,
) -> Result<(), Violation> {
    let scheduler = start(crew);
    let queues = crew.workers().map(&*scheduler.make_queue).collect();
    let mut trial = Trial {
        crew,
        costs: Costs::new(crew),
        scheduler,
        queues,
        waiting: BTreeMap::new(),
        made: 0,
    };
    for seed in 0..ROUNDS {
        trial.round(&mut fastrand::Rng::with_seed(seed)).map_err(Violation)?;
    }
    Ok(())
}

/// One scheduler under test.
struct Trial<'a> {
    crew: &'a Crew,
    costs: Costs,
    scheduler: Scheduler<Probe>,
    queues: Vec<Box<dyn Queue<Probe>>>,
    /// By id, where the policy said it put each task that has not come out yet.
    waiting: BTreeMap<usize, Placed>,
    /// How many tasks have been made, which numbers them.
    made: usize,
}

impl Trial<'_> {
    /// Mixes pushes and searches at random, and then checks that last searches find all that is left.
    fn round(&mut self, random: &mut fastrand::Rng) -> Result<(), String> {
        let workers = self.queues.len();
        // Sometimes one worker releases a flood, as the end of a much-read task does.
        let busy = if random.bool() { workers } else { 1 };
        for _ in 0..random.usize(1..600) {
            let worker = WorkerId(random.usize(..busy));
            match random.u32(..20) {
                0 if self.scheduler.maintenance.is_some() => _ = self.scheduler.inlet.maintain(),
                0..6 => {
                    let thief = WorkerId(random.usize(..workers));
                    self.pop(thief, Search::after(random.u32(..400)))?;
                }
                _ => self.push(worker, random)?,
            }
        }
        while let Some(placed) = self.waiting.values().next() {
            let worker =
                if placed.confined { placed.near } else { WorkerId(random.usize(..workers)) };
            while self.pop(worker, Search::LAST)? {}
            let may_take = |placed: &Placed| {
                !placed.confined || self.crew.zone(placed.near) == self.crew.zone(worker)
            };
            if let Some((id, _)) = self.waiting.iter().find(|(_, placed)| may_take(placed)) {
                return Err(format!(
                    "worker {}'s last search failed, but task {id} has not come out",
                    worker.0
                ));
            }
        }
        Ok(())
    }

    fn push(&mut self, worker: WorkerId, random: &mut fastrand::Rng) -> Result<(), String> {
        let priority = [0, 0, 0, 1, -1, 7, i64::MAX, i64::MIN][random.usize(..8)];
        let mut task =
            Probe { kind: ["", "gemm"][random.usize(..2)], ..Probe::new(self.made, priority) };
        for _ in 0..random.usize(..4) {
            let id = random.usize(..12);
            let zone = (id >= 4).then(|| ZoneId(id % self.crew.topology().zones().len()));
            task = task.using(DataUse::new(id, 1 << (3 * id), random.bool(), zone), &self.costs);
        }
        let other = WorkerId(random.usize(..self.queues.len()));
        match random.u32(..8) {
            0 => task.home = Some(other),
            1 => task.home = Some(worker),
            2 => task.warmth = Some(Warmth::new(other, Level::Core)),
            3 => task.warmth = Some(Warmth::new(other, Level::L3)),
            _ => {}
        }
        self.queues[worker.0].may_run_next(&task);
        let placed = match random.u32(..4) {
            0 => self.scheduler.inlet.push(task, random.bool().then_some(worker)),
            _ => self.queues[worker.0].push(task),
        };
        self.waiting.insert(self.made, placed);
        self.made += 1;
        if placed.near.0 >= self.queues.len() {
            return Err(format!(
                "a task was placed near worker {}, which does not exist",
                placed.near.0
            ));
        }
        Ok(())
    }

    /// Has `worker` search, and returns whether it found a task.
    fn pop(&mut self, worker: WorkerId, search: Search) -> Result<bool, String> {
        let Some(pick) = self.queues[worker.0].pop(search) else { return Ok(false) };
        let Probe { id, kind, .. } = pick.task;
        let placed = self.waiting.remove(&id).ok_or(format!("task {id} came out twice"))?;
        if placed.confined && self.crew.zone(placed.near) != self.crew.zone(worker) {
            return Err(format!("task {id} left the zone that it was confined to"));
        }
        if self.scheduler.wants_completions {
            let took = Duration::from_micros(id as u64 % 50);
            self.queues[worker.0].completed(&Completion::new(kind, pick.task.bytes(), took));
        }
        Ok(true)
    }
}
