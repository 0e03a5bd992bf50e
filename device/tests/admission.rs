//! Runs seeded graphs against the admission logic, on a pretend device whose commands end in any
//! order.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use neardag_device::admission::{
    Action, Admission, AfterWriteBack, DataRequirement, DatumId, Holder, Requirements, StageId,
    TaskId,
};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unsubmitted,
    Submitted,
    Waiting,
    Underway,
    Done,
}

struct Task {
    requirements: Requirements,
    on_host: bool,
    after: Vec<usize>,
    phase: Phase,
    arrival: usize,
    refused: bool,
}

enum Event {
    Submit(u64),
    Load(usize, Vec<DatumId>),
    Run(usize),
    Leave(usize),
    Save(DatumId),
    RunOnHost(usize),
}

/// What the cases have met, so that none of the checks is idle.
#[derive(Debug, Default)]
struct Seen {
    spills: usize,
    retries: usize,
    kept_permits: usize,
    overlaps: usize,
}

struct World<'a> {
    rng: Rng,
    admission: Admission,
    capacity: u64,
    permits: usize,
    sizes: Vec<u64>,
    tasks: Vec<Task>,
    events: Vec<Event>,
    /// By datum, the version that the next task must see.
    latest: Vec<u64>,
    /// By datum, the version that the host has.
    host: Vec<u64>,
    /// The version of each copy on the device.
    device: BTreeMap<DatumId, u64>,
    running: BTreeSet<usize>,
    holders: Vec<Holder>,
    served: BTreeSet<StageId>,
    arrivals: usize,
    cancelled: Option<u64>,
    seen: &'a mut Seen,
}

const DATA_PER_SCOPE: u64 = 6;

fn scope_of(task: &Task) -> u64 {
    task.requirements.needs[0].datum.0 / DATA_PER_SCOPE
}

/// Adds the random tasks of one scope to `tasks`.
fn graph(rng: &mut Rng, sizes: &[u64], scope: u64, tasks: &mut Vec<Task>) {
    let first = tasks.len();
    let mut stage = None;
    for number in 0..rng.u64(1..30) {
        if rng.u8(..4) == 0 {
            stage = rng.bool().then_some(StageId { scope, number });
        }
        let data: BTreeSet<_> =
            (0..rng.u8(1..4)).map(|_| scope * DATA_PER_SCOPE + rng.u64(..DATA_PER_SCOPE)).collect();
        let need = |datum: u64| DataRequirement {
            datum: DatumId(datum),
            bytes: sizes[datum as usize],
            writes: rng.u8(..3) == 0,
        };
        let requirements = Requirements {
            needs: data.into_iter().map(need).collect(),
            scratch_bytes: rng.u64(..3) * 20,
            stage,
        };
        let conflicts = |earlier: &Task| {
            earlier.requirements.needs.iter().any(|a| {
                requirements.needs.iter().any(|b| a.datum == b.datum && (a.writes || b.writes))
            })
        };
        let after = (first..tasks.len()).filter(|&earlier| conflicts(&tasks[earlier])).collect();
        tasks.push(Task {
            requirements,
            on_host: rng.u8(..4) == 0,
            after,
            phase: Phase::Unsubmitted,
            arrival: 0,
            refused: false,
        });
    }
}

impl World<'_> {
    fn release_ready(&mut self) {
        for id in 0..self.tasks.len() {
            let task = &self.tasks[id];
            if task.phase != Phase::Submitted
                || task.after.iter().any(|&earlier| self.tasks[earlier].phase != Phase::Done)
            {
                continue;
            }
            let requirements = task.requirements.clone();
            let skipped = self.cancelled == Some(scope_of(task));
            if skipped {
                self.admission.handle_withdrawn(&requirements);
                self.tasks[id].phase = Phase::Done;
            } else if task.on_host || requirements.bytes() > self.capacity {
                let after = |need: &DataRequirement| {
                    (
                        need.datum,
                        if need.writes { AfterWriteBack::Free } else { AfterWriteBack::Keep },
                    )
                };
                self.admission.handle_withdrawn(&requirements);
                self.admission.handle_write_back(
                    TaskId(id as u64),
                    requirements.needs.iter().map(after).collect(),
                );
                self.tasks[id].phase = Phase::Underway;
            } else {
                self.admission.handle_ready(TaskId(id as u64), requirements);
                self.arrivals += 1;
                self.tasks[id].phase = Phase::Waiting;
                self.tasks[id].arrival = self.arrivals;
            }
        }
    }

    /// Checks that task `id` may start now under the permit of `holder`.
    fn check_order(&mut self, id: usize, holder: Holder) {
        let kept = self.holders.contains(&holder);
        if !kept || self.holders.len() < self.permits {
            let passed = |task: &Task| {
                task.phase == Phase::Waiting
                    && task.requirements.stage.is_none()
                    && task.arrival < self.tasks[id].arrival
            };
            assert!(!self.tasks.iter().any(passed), "a task was passed over");
        }
        if let Holder::Stage(stage) = holder {
            let unserved = |task: &Task| {
                let earlier = task
                    .requirements
                    .stage
                    .filter(|other| other.scope == stage.scope && *other < stage);
                matches!(task.phase, Phase::Submitted | Phase::Waiting)
                    && earlier.is_some_and(|other| !self.served.contains(&other))
            };
            assert!(!self.tasks.iter().any(unserved), "a stage went before an earlier one");
            assert!(
                self.running
                    .iter()
                    .all(|&other| self.tasks[other].requirements.stage != Some(stage))
            );
            self.served.insert(stage);
        }
        if kept {
            self.seen.kept_permits += 1;
        } else {
            self.holders.push(holder);
        }
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.admission.poll() {
            match action {
                Action::Start { task, holder, loads } => {
                    let id = task.0 as usize;
                    self.check_order(id, holder);
                    for &datum in &loads {
                        assert!(self.device.insert(datum, u64::MAX).is_none(), "loaded twice");
                    }
                    if self.tasks[id].refused {
                        let own = self.tasks[id].requirements.needs.len();
                        assert!(
                            self.running.is_empty() && self.device.len() == own,
                            "a retry has the whole device"
                        );
                    }
                    assert!(
                        self.running.iter().all(|&other| !self.tasks[other].refused),
                        "a retry has company"
                    );
                    self.seen.overlaps += self.running.len();
                    self.running.insert(id);
                    self.tasks[id].phase = Phase::Underway;
                    self.events.push(Event::Load(id, loads));
                }
                Action::Save { datum, .. } => self.events.push(Event::Save(datum)),
                Action::Free { datum, spill } => {
                    let uses = |&id: &usize| {
                        self.tasks[id].requirements.needs.iter().any(|need| need.datum == datum)
                    };
                    assert!(!self.running.iter().any(uses), "a reserved copy was freed");
                    assert_eq!(
                        self.device.remove(&datum),
                        Some(self.host[datum.0 as usize]),
                        "a version was lost"
                    );
                    self.seen.spills += usize::from(spill);
                }
                Action::Released(holder) => {
                    let place = self.holders.iter().position(|&held| held == holder);
                    self.holders.swap_remove(place.expect("released twice"));
                }
                Action::WrittenBack(task) => self.events.push(Event::RunOnHost(task.0 as usize)),
            }
            let scratch = self.running.iter().map(|&id| self.tasks[id].requirements.scratch_bytes);
            let used: u64 =
                self.device.keys().map(|datum| self.sizes[datum.0 as usize]).chain(scratch).sum();
            assert!(
                used <= self.capacity
                    && self.running.len() <= self.holders.len()
                    && self.holders.len() <= self.permits
            );
        }
    }

    fn finish(&mut self, id: usize) {
        self.running.remove(&id);
        self.tasks[id].phase = Phase::Done;
        self.events.push(Event::Leave(id));
    }

    /// Ends a task's loads. Two in sixteen fail for want of memory, and one for another reason.
    fn load(&mut self, id: usize, loads: Vec<DatumId>) {
        let task = TaskId(id as u64);
        let fault = self.rng.u8(..16);
        if fault > 2 {
            self.device.extend(loads.into_iter().map(|datum| (datum, self.host[datum.0 as usize])));
            self.admission.handle_loaded(task);
            return self.events.push(Event::Run(id));
        }
        for datum in &loads {
            self.device.remove(datum);
        }
        if self.admission.handle_unloaded(task, fault > 0) {
            assert!(!std::mem::replace(&mut self.tasks[id].refused, true), "it has had its retry");
            self.running.remove(&id);
            self.tasks[id].phase = Phase::Waiting;
            self.seen.retries += 1;
        } else {
            if self.rng.u8(..4) == 0 && self.cancelled.is_none() {
                self.cancelled = Some(scope_of(&self.tasks[id]));
            }
            self.finish(id);
        }
    }

    fn run(&mut self, id: usize, on_host: bool) {
        for need in self.tasks.get(id).iter().flat_map(|task| &task.requirements.needs) {
            let at = need.datum.0 as usize;
            let version = if on_host {
                &mut self.host[at]
            } else {
                self.device.get_mut(&need.datum).unwrap()
            };
            assert_eq!(*version, self.latest[at], "a stale version was used");
            *version += u64::from(need.writes);
            self.latest[at] = *version;
        }
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Submit(scope) => {
                if let Some(task) = self
                    .tasks
                    .iter_mut()
                    .find(|t| t.phase == Phase::Unsubmitted && scope_of(t) == scope)
                {
                    task.phase = Phase::Submitted;
                    self.admission.handle_expected(&task.requirements);
                    self.events.push(Event::Submit(scope));
                }
            }
            Event::Load(id, loads) => self.load(id, loads),
            Event::Run(id) => {
                self.run(id, false);
                self.admission.handle_ran(TaskId(id as u64));
                self.finish(id);
            }
            Event::Leave(id) => self.admission.handle_left(TaskId(id as u64)),
            Event::Save(datum) => {
                self.host[datum.0 as usize] = self.device[&datum];
                self.admission.handle_saved(datum);
            }
            Event::RunOnHost(id) => {
                self.run(id, true);
                // The last write-back, of all data, belongs to no task.
                if let Some(task) = self.tasks.get_mut(id) {
                    task.phase = Phase::Done;
                }
            }
        }
    }

    fn settle(&mut self) {
        self.take_actions();
        while !self.events.is_empty() {
            let event = self.events.swap_remove(self.rng.usize(..self.events.len()));
            self.happen(event);
            self.take_actions();
            self.release_ready();
            self.take_actions();
        }
    }
}

fn case(seed: u64, seen: &mut Seen) {
    let mut rng = Rng::with_seed(seed);
    let scopes = rng.u64(1..4);
    let capacity = rng.u64(60..500);
    let permits = rng.usize(1..5);
    let sizes: Vec<_> = (0..scopes * DATA_PER_SCOPE).map(|_| rng.u64(1..80)).collect();
    let mut tasks = Vec::new();
    for scope in 0..scopes {
        graph(&mut rng, &sizes, scope, &mut tasks);
    }
    let mut world = World {
        rng,
        admission: Admission::new(capacity, permits),
        capacity,
        permits,
        tasks,
        events: (0..scopes).map(Event::Submit).collect(),
        latest: vec![0; sizes.len()],
        host: vec![0; sizes.len()],
        sizes,
        device: BTreeMap::new(),
        running: BTreeSet::new(),
        holders: Vec::new(),
        served: BTreeSet::new(),
        arrivals: 0,
        cancelled: None,
        seen,
    };
    world.settle();
    assert!(world.tasks.iter().all(|task| task.phase == Phase::Done), "deadlock");
    let all = (0..world.sizes.len() as u64).map(|datum| (DatumId(datum), AfterWriteBack::Free));
    world.admission.handle_write_back(TaskId(u64::MAX), all.collect());
    world.settle();
    assert_eq!(world.host, world.latest);
    assert!(
        world.holders.is_empty() && world.device.is_empty() && world.admission.is_empty(),
        "a leak"
    );
    assert!(world.admission.used_bytes() == 0 && world.admission.peak_bytes() <= capacity);
}

#[test]
fn ten_thousand_graphs_with_failures_never_overshoot_deadlock_starve_or_leak() {
    let mut seen = Seen::default();
    for seed in 0..10_000 {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(seed, &mut seen)));
        assert!(outcome.is_ok(), "with seed {seed}");
    }
    let Seen { spills, retries, kept_permits, overlaps } = seen;
    assert!(
        [spills, retries, kept_permits, overlaps].iter().all(|&count| count > 10_000),
        "{seen:?}"
    );
}

#[test]
fn what_nobody_wants_spills_first_and_clean_copies_before_dirty_ones() {
    let requirements = |datum, writes| Requirements {
        needs: vec![DataRequirement { datum: DatumId(datum), bytes: 1, writes }],
        ..Requirements::default()
    };
    let mut admission = Admission::new(4, 1);
    let mut spilled = Vec::new();
    // 0 is wanted again, 1 is dirty, and 2 has lain longer than 3.
    admission.handle_expected(&requirements(0, false));
    let whole = Requirements { scratch_bytes: 4, ..Requirements::default() };
    for requirements in [
        requirements(0, false),
        requirements(1, true),
        requirements(2, false),
        requirements(3, false),
    ]
    .into_iter()
    .chain((1..=4).map(|bytes| Requirements { scratch_bytes: bytes, ..whole.clone() }))
    {
        admission.handle_expected(&requirements);
        admission.handle_ready(TaskId(0), requirements);
        while let Some(action) = admission.poll() {
            match action {
                Action::Start { task, .. } => {
                    admission.handle_loaded(task);
                    admission.handle_ran(task);
                    admission.handle_left(task);
                }
                Action::Save { datum, .. } => admission.handle_saved(datum),
                Action::Free { datum, .. } => spilled.push(datum.0),
                _ => {}
            }
        }
    }
    assert_eq!(spilled, [2, 3, 1, 0]);
}
