//! Runs seeded graphs against the admission logic, on pretend devices whose commands end in any
//! order.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use neardag_device::admission::{
    Action, Admission, AfterWriteBack, DataRequirement, DatumId, DeviceId, Holder, Limits, Load,
    Requirements, StageId, TaskId,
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
    device: DeviceId,
    arrival: usize,
    refused: bool,
}

enum Event {
    Submit(u64),
    Load(usize, Vec<Load>),
    Run(usize),
    Leave(usize),
    Save(DeviceId, DatumId),
    RunOnHost(usize),
    /// The network has read a copy for a task that only reads one datum, or filled one for a task that only writes it.
    Transferred(usize, DeviceId),
    Unpin(DeviceId, DatumId),
}

/// What the cases have met, so that none of the checks is idle.
#[derive(Debug, Default)]
struct Seen {
    spills: usize,
    retries: usize,
    kept_permits: usize,
    overlaps: usize,
    peer_copies: usize,
    network_transfers: usize,
}

struct Device {
    limits: Limits,
    /// The version of each copy.
    copies: BTreeMap<DatumId, u64>,
    holders: Vec<Holder>,
}

struct World<'a> {
    rng: Rng,
    admission: Admission,
    devices: Vec<Device>,
    sizes: Vec<u64>,
    tasks: Vec<Task>,
    events: Vec<Event>,
    /// By datum, the version that the next task must see.
    latest: Vec<u64>,
    /// By datum, the version that the host has.
    host: Vec<u64>,
    running: BTreeSet<usize>,
    /// The copies that transfers are reading or filling, once for each.
    pinned: Vec<(DeviceId, DatumId)>,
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
            priority: rng.i64(0..2),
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
            device: DeviceId(0),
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
            let any_device = DeviceId(self.rng.usize(..self.devices.len()));
            let device = self.admission.device_of_stage(&requirements).unwrap_or(any_device);
            if self.cancelled == Some(scope_of(task)) {
                self.admission.handle_withdrawn(&requirements);
                self.tasks[id].phase = Phase::Done;
            } else if task.on_host
                || requirements.bytes() > self.devices[device.0].limits.capacity_bytes
            {
                self.admission.handle_withdrawn(&requirements);
                self.tasks[id].phase = Phase::Underway;
                self.leave_the_devices(id);
            } else {
                self.admission.handle_ready(TaskId(id as u64), device, requirements);
                self.arrivals += 1;
                self.tasks[id].phase = Phase::Waiting;
                self.tasks[id].device = device;
                self.tasks[id].arrival = self.arrivals;
            }
        }
    }

    /// Gives a task to the network if that can take it, and otherwise to the host.
    fn leave_the_devices(&mut self, id: usize) {
        let needs = self.tasks[id].requirements.needs.clone();
        let has_copy = |datum| self.devices.iter().any(|device| device.copies.contains_key(&datum));
        let pinned = match needs[..] {
            [DataRequirement { datum, writes: false, .. }] => self.admission.pin_for_send(datum),
            // Only a datum that has no copy is received, and it is never written again.
            [DataRequirement { datum, bytes, .. }]
                if !has_copy(datum) && self.is_last_writer(id) =>
            {
                let device = self.admission.pin_for_receive(datum, bytes);
                self.take_actions();
                if let Some(device) = &device {
                    self.devices[device.0].copies.insert(datum, u64::MAX);
                }
                device
            }
            _ => None,
        };
        if let Some(device) = pinned {
            self.pinned.push((device, needs[0].datum));
            self.seen.network_transfers += 1;
            return self.events.push(Event::Transferred(id, device));
        }
        let after = |need: &DataRequirement| {
            (need.datum, if need.writes { AfterWriteBack::Free } else { AfterWriteBack::Keep })
        };
        self.admission.handle_write_back(TaskId(id as u64), needs.iter().map(after).collect());
    }

    fn is_last_writer(&self, id: usize) -> bool {
        let datum = self.tasks[id].requirements.needs[0].datum;
        let mut later = self.tasks[id + 1..].iter().flat_map(|task| &task.requirements.needs);
        !later.any(|need| need.datum == datum && need.writes)
    }

    fn running_on(&self, device: DeviceId) -> impl Iterator<Item = &Task> {
        self.running.iter().map(|&id| &self.tasks[id]).filter(move |task| task.device == device)
    }

    /// Checks that task `id` may start now under the permit of `holder`.
    fn check_order(&mut self, id: usize, holder: Holder) {
        let own = &self.tasks[id];
        let device = &mut self.devices[own.device.0];
        let kept = device.holders.contains(&holder);
        if !kept || device.holders.len() < device.limits.permits {
            let place = |task: &Task| (-task.requirements.priority, task.arrival);
            let passed = |task: &Task| {
                task.phase == Phase::Waiting
                    && task.device == own.device
                    && task.requirements.stage.is_none()
                    && place(task) < place(own)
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
            device.holders.push(holder);
        }
    }

    fn start(&mut self, id: usize, device: DeviceId, holder: Holder, loads: Vec<Load>) {
        assert_eq!(self.tasks[id].device, device);
        self.check_order(id, holder);
        for &Load { datum, source } in &loads {
            assert!(
                self.devices[device.0].copies.insert(datum, u64::MAX).is_none(),
                "loaded twice"
            );
            if let Some(source) = source {
                let families = [source, device].map(|id| self.devices[id.0].limits.family);
                assert!(
                    families[0].is_some() && families[0] == families[1],
                    "these devices have no link"
                );
                self.pinned.push((source, datum));
                self.seen.peer_copies += 1;
            }
        }
        let others = self.running_on(device).count();
        if self.tasks[id].refused {
            let own = self.tasks[id].requirements.needs.len();
            assert!(
                others == 0 && self.devices[device.0].copies.len() == own,
                "a retry has the whole device"
            );
        }
        assert!(self.running_on(device).all(|other| !other.refused), "a retry has company");
        self.seen.overlaps += others;
        self.running.insert(id);
        self.tasks[id].phase = Phase::Underway;
        self.events.push(Event::Load(id, loads));
    }

    fn free(&mut self, device: DeviceId, datum: DatumId) {
        let uses = |task: &Task| task.requirements.needs.iter().any(|need| need.datum == datum);
        let is_reserved =
            self.running_on(device).any(uses) || self.pinned.contains(&(device, datum));
        assert!(!is_reserved, "a reserved copy was freed");
        self.devices[device.0].copies.remove(&datum).expect("a copy is freed once");
        let at = datum.0 as usize;
        let mut versions = self
            .devices
            .iter()
            .filter_map(|other| other.copies.get(&datum))
            .chain([&self.host[at]]);
        assert!(versions.any(|&version| version == self.latest[at]), "a version was lost");
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.admission.poll() {
            match action {
                Action::Start { task, device, holder, loads } => {
                    self.start(task.0 as usize, device, holder, loads)
                }
                Action::Save { device, datum, .. } => self.events.push(Event::Save(device, datum)),
                Action::Free { device, datum, spill } => {
                    self.free(device, datum);
                    self.seen.spills += usize::from(spill);
                }
                Action::Released(device, holder) => {
                    let holders = &mut self.devices[device.0].holders;
                    holders.swap_remove(
                        holders.iter().position(|&held| held == holder).expect("released twice"),
                    );
                }
                Action::WrittenBack(task) => self.events.push(Event::RunOnHost(task.0 as usize)),
            }
            for (id, Device { limits, copies, holders }) in
                self.admission.devices().zip(&self.devices)
            {
                let scratch = self.running_on(id).map(|task| task.requirements.scratch_bytes);
                let used: u64 =
                    copies.keys().map(|datum| self.sizes[datum.0 as usize]).chain(scratch).sum();
                assert!(used <= limits.capacity_bytes, "an overshoot");
                assert!(
                    self.running_on(id).count() <= holders.len() && holders.len() <= limits.permits
                );
            }
        }
    }

    fn finish(&mut self, id: usize) {
        self.running.remove(&id);
        self.tasks[id].phase = Phase::Done;
        self.events.push(Event::Leave(id));
    }

    fn forget_pin(&mut self, pin: (DeviceId, DatumId)) {
        self.pinned.swap_remove(self.pinned.iter().position(|&own| own == pin).unwrap());
    }

    /// Ends a task's loads. Two in sixteen fail for want of memory, and one for another reason.
    fn load(&mut self, id: usize, loads: Vec<Load>) {
        let task = TaskId(id as u64);
        let device = self.tasks[id].device;
        let fault = self.rng.u8(..16);
        for Load { datum, source } in loads {
            let version = source.map_or(self.host[datum.0 as usize], |source| {
                self.devices[source.0].copies[&datum]
            });
            if let Some(source) = source {
                self.forget_pin((source, datum));
            }
            let copies = &mut self.devices[device.0].copies;
            if fault > 2 {
                copies.insert(datum, version)
            } else {
                copies.remove(&datum)
            };
        }
        if fault > 2 {
            self.admission.handle_loaded(task);
            self.events.push(Event::Run(id));
        } else if self.admission.handle_unloaded(task, fault > 0) {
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

    /// Uses a task's data on a device, or with `None` on the host.
    fn run(&mut self, id: usize, device: Option<DeviceId>) {
        for need in self.tasks.get(id).iter().flat_map(|task| &task.requirements.needs) {
            let at = need.datum.0 as usize;
            let version = match device {
                None => &mut self.host[at],
                Some(device) => self.devices[device.0].copies.get_mut(&need.datum).unwrap(),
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
                self.run(id, Some(self.tasks[id].device));
                self.admission.handle_ran(TaskId(id as u64));
                self.finish(id);
            }
            Event::Leave(id) => self.admission.handle_left(TaskId(id as u64)),
            Event::Save(device, datum) => {
                self.host[datum.0 as usize] = self.devices[device.0].copies[&datum];
                self.admission.handle_saved(device, datum);
            }
            Event::RunOnHost(id) => {
                self.run(id, None);
                // The last write-back, of all data, belongs to no task.
                if let Some(task) = self.tasks.get_mut(id) {
                    task.phase = Phase::Done;
                }
            }
            Event::Transferred(id, device) => {
                let DataRequirement { datum, writes, .. } = self.tasks[id].requirements.needs[0];
                if writes {
                    self.devices[device.0].copies.insert(datum, self.latest[datum.0 as usize]);
                    self.admission.handle_received(device, datum);
                    // The datum goes on to further ranks after its task has ended.
                    self.events.push(Event::Unpin(device, datum));
                }
                self.run(id, Some(device));
                if !writes {
                    self.happen(Event::Unpin(device, datum));
                }
                self.tasks[id].phase = Phase::Done;
            }
            Event::Unpin(device, datum) => {
                self.forget_pin((device, datum));
                self.admission.handle_unpinned(device, datum);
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

fn case(seed: u64, devices: usize, seen: &mut Seen) {
    let mut rng = Rng::with_seed(seed);
    let scopes = rng.u64(1..4);
    let limits = |_| Limits {
        capacity_bytes: rng.u64(60..500),
        permits: rng.usize(1..5),
        family: [None, Some("one"), Some("one"), Some("other")][rng.usize(..4)],
    };
    let limits: Vec<_> = (0..devices).map(limits).collect();
    let sizes: Vec<_> = (0..scopes * DATA_PER_SCOPE).map(|_| rng.u64(1..80)).collect();
    let mut tasks = Vec::new();
    for scope in 0..scopes {
        graph(&mut rng, &sizes, scope, &mut tasks);
    }
    let device = |&limits| Device { limits, copies: BTreeMap::new(), holders: Vec::new() };
    let mut world = World {
        rng,
        admission: Admission::new(&limits),
        devices: limits.iter().map(device).collect(),
        tasks,
        events: (0..scopes).map(Event::Submit).collect(),
        latest: vec![0; sizes.len()],
        host: vec![0; sizes.len()],
        sizes,
        running: BTreeSet::new(),
        pinned: Vec::new(),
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
    let admission = &world.admission;
    assert!(admission.is_empty(), "a leak");
    for (id, device) in admission.devices().zip(&world.devices) {
        assert!(
            device.holders.is_empty() && device.copies.is_empty() && admission.used_bytes(id) == 0,
            "a leak"
        );
        assert!(admission.peak_bytes(id) <= device.limits.capacity_bytes);
    }
}

#[test]
fn ten_thousand_graphs_with_failures_never_overshoot_deadlock_starve_or_leak() {
    for devices in [1, 2, 4] {
        let mut seen = Seen::default();
        for seed in 0..10_000 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                case(seed, devices, &mut seen)
            }));
            assert!(outcome.is_ok(), "with seed {seed}, on {devices} devices");
        }
        let Seen { spills, retries, kept_permits, overlaps, peer_copies, network_transfers } = seen;
        let counts = [spills, retries, kept_permits, overlaps, network_transfers];
        assert!(
            counts.iter().all(|&count| count > 5_000) && (peer_copies > 5_000) == (devices > 1),
            "{seen:?}"
        );
    }
}

#[test]
fn what_nobody_wants_spills_first_and_clean_copies_before_dirty_ones() {
    let requirements = |datum, writes| Requirements {
        needs: vec![DataRequirement { datum: DatumId(datum), bytes: 1, writes }],
        ..Requirements::default()
    };
    let mut admission = Admission::new(&[Limits { capacity_bytes: 4, permits: 1, family: None }]);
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
        admission.handle_ready(TaskId(0), DeviceId(0), requirements);
        while let Some(action) = admission.poll() {
            match action {
                Action::Start { task, .. } => {
                    admission.handle_loaded(task);
                    admission.handle_ran(task);
                    admission.handle_left(task);
                }
                Action::Save { device, datum, .. } => admission.handle_saved(device, datum),
                Action::Free { datum, .. } => spilled.push(datum.0),
                _ => {}
            }
        }
    }
    assert_eq!(spilled, [2, 3, 1, 0]);
}
