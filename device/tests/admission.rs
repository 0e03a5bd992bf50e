//! Runs seeded graphs against the admission logic, on a pretend device whose commands end in any order.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use neardag_device::admission::{
    Action, Admission, Claim, DatumId, Fate, Holder, Need, StageId, TaskId,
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
    claim: Claim,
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
    /// Versions: the true ones, the host's and the device's.
    latest: Vec<u64>,
    host: Vec<u64>,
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
    task.claim.needs[0].datum.0 / DATA_PER_SCOPE
}

fn graph(rng: &mut Rng, sizes: &[u64], scope: u64, tasks: &mut Vec<Task>) {
    let (first, mut stage) = (tasks.len(), None);
    for number in 0..rng.u64(1..30) {
        if rng.u8(..4) == 0 {
            stage = rng.bool().then_some(StageId { scope, number });
        }
        let data: BTreeSet<_> =
            (0..rng.u8(1..4)).map(|_| scope * DATA_PER_SCOPE + rng.u64(..DATA_PER_SCOPE)).collect();
        let need = |datum: u64| Need {
            datum: DatumId(datum),
            bytes: sizes[datum as usize],
            writes: rng.u8(..3) == 0,
        };
        let claim = Claim {
            needs: data.into_iter().map(need).collect(),
            scratch_bytes: rng.u64(..3) * 20,
            stage,
        };
        let conflicts =
            |earlier: &Task| {
                earlier.claim.needs.iter().any(|a| {
                    claim.needs.iter().any(|b| a.datum == b.datum && (a.writes || b.writes))
                })
            };
        let after = (first..tasks.len()).filter(|&earlier| conflicts(&tasks[earlier])).collect();
        tasks.push(Task {
            claim,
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
            let (claim, skipped) = (task.claim.clone(), self.cancelled == Some(scope_of(task)));
            if skipped {
                self.admission.handle_withdrawn(&claim);
                self.tasks[id].phase = Phase::Done;
            } else if task.on_host || claim.bytes() > self.capacity {
                let fate =
                    |need: &Need| (need.datum, if need.writes { Fate::Free } else { Fate::Keep });
                self.admission.handle_withdrawn(&claim);
                self.admission
                    .handle_recall(TaskId(id as u64), claim.needs.iter().map(fate).collect());
                self.tasks[id].phase = Phase::Underway;
            } else {
                self.admission.handle_ready(TaskId(id as u64), claim);
                self.arrivals += 1;
                (self.tasks[id].phase, self.tasks[id].arrival) = (Phase::Waiting, self.arrivals);
            }
        }
    }

    fn check_turn(&mut self, id: usize, holder: Holder) {
        let kept = self.holders.contains(&holder);
        if !kept || self.holders.len() < self.permits {
            let passed = |task: &Task| {
                task.phase == Phase::Waiting
                    && task.claim.stage.is_none()
                    && task.arrival < self.tasks[id].arrival
            };
            assert!(!self.tasks.iter().any(passed), "a task was passed over");
        }
        if let Holder::Stage(stage) = holder {
            let unserved = |task: &Task| {
                let earlier =
                    task.claim.stage.filter(|other| other.scope == stage.scope && *other < stage);
                matches!(task.phase, Phase::Submitted | Phase::Waiting)
                    && earlier.is_some_and(|other| !self.served.contains(&other))
            };
            assert!(!self.tasks.iter().any(unserved), "a stage went before an earlier one");
            assert!(self.running.iter().all(|&other| self.tasks[other].claim.stage != Some(stage)));
            self.served.insert(stage);
        }
        self.holders.extend((!kept).then_some(holder));
        self.seen.kept_permits += usize::from(kept);
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.admission.poll() {
            match action {
                Action::Start { task, holder, loads } => {
                    let id = task.0 as usize;
                    self.check_turn(id, holder);
                    assert!(
                        loads.iter().all(|&datum| self.device.insert(datum, u64::MAX).is_none()),
                        "loaded twice"
                    );
                    if self.tasks[id].refused {
                        let own = self.tasks[id].claim.needs.len();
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
                        self.tasks[id].claim.needs.iter().any(|need| need.datum == datum)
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
                Action::Recalled(task) => self.events.push(Event::RunOnHost(task.0 as usize)),
            }
            let scratch = self.running.iter().map(|&id| self.tasks[id].claim.scratch_bytes);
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

    fn load(&mut self, id: usize, loads: Vec<DatumId>) {
        let (task, fault) = (TaskId(id as u64), self.rng.u8(..16));
        if fault > 2 {
            self.device.extend(loads.into_iter().map(|datum| (datum, self.host[datum.0 as usize])));
            self.admission.handle_loaded(task);
            return self.events.push(Event::Run(id));
        }
        loads.iter().for_each(|datum| _ = self.device.remove(datum));
        if self.admission.handle_unloaded(task, fault > 0) {
            assert!(!std::mem::replace(&mut self.tasks[id].refused, true), "it has had its retry");
            self.running.remove(&id);
            (self.tasks[id].phase, self.seen.retries) = (Phase::Waiting, self.seen.retries + 1);
        } else {
            self.cancelled =
                self.cancelled.or((self.rng.u8(..4) == 0).then(|| scope_of(&self.tasks[id])));
            self.finish(id);
        }
    }

    fn run(&mut self, id: usize, on_host: bool) {
        for need in self.tasks.get(id).iter().flat_map(|task| &task.claim.needs) {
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
                    self.admission.handle_expected(&task.claim);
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
                self.tasks.get_mut(id).into_iter().for_each(|task| task.phase = Phase::Done);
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
    let (scopes, capacity, permits) = (rng.u64(1..4), rng.u64(60..500), rng.usize(1..5));
    let sizes: Vec<_> = (0..scopes * DATA_PER_SCOPE).map(|_| rng.u64(1..80)).collect();
    let mut tasks = Vec::new();
    (0..scopes).for_each(|scope| graph(&mut rng, &sizes, scope, &mut tasks));
    let (device, running, holders, served, arrivals, cancelled) = Default::default();
    let (admission, events) =
        (Admission::new(capacity, permits), (0..scopes).map(Event::Submit).collect());
    let (latest, host) = (vec![0; sizes.len()], vec![0; sizes.len()]);
    let mut world = World {
        rng,
        admission,
        capacity,
        permits,
        sizes,
        tasks,
        events,
        latest,
        host,
        device,
        running,
        holders,
        served,
        arrivals,
        cancelled,
        seen,
    };
    world.settle();
    assert!(world.tasks.iter().all(|task| task.phase == Phase::Done), "deadlock");
    let all = (0..world.sizes.len() as u64).map(|datum| (DatumId(datum), Fate::Free));
    world.admission.handle_recall(TaskId(u64::MAX), all.collect());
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
    let claim = |datum, writes| Claim {
        needs: vec![Need { datum: DatumId(datum), bytes: 1, writes }],
        ..Claim::default()
    };
    let (mut admission, mut spilled) = (Admission::new(4, 1), Vec::new());
    // 0 is wanted again, 1 is dirty, and 2 has lain longer than 3.
    admission.handle_expected(&claim(0, false));
    let whole = Claim { scratch_bytes: 4, ..Claim::default() };
    for claim in [claim(0, false), claim(1, true), claim(2, false), claim(3, false)]
        .into_iter()
        .chain((1..=4).map(|bytes| Claim { scratch_bytes: bytes, ..whole.clone() }))
    {
        admission.handle_expected(&claim);
        admission.handle_ready(TaskId(0), claim);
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
