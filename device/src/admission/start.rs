//! Starts the first task of a device's queue: finds a source for each of its data, and makes room.

use super::copies::State;
use super::{
    Action, Admission, DataRequirement, DatumId, DeviceId, Load, ReadyTask, Reason, TaskId,
};

impl Admission {
    /// Starts a device's next task, or else takes whatever step brings its start nearer.
    pub(super) fn try_to_start(&mut self, device: DeviceId) {
        let Some(task) = self.permits.next(device) else { return };
        let mut entry = self.tasks.remove(&task).expect("the queue has only waiting tasks");
        if self.make_available(&entry) && self.make_room(&entry) {
            self.start(task, &mut entry);
        }
        self.tasks.insert(task, entry);
    }

    fn are_linked(&self, one: DeviceId, other: DeviceId) -> bool {
        let family = self.devices[one.0].limits.family;
        family.is_some() && family == self.devices[other.0].limits.family
    }

    /// Saves those of a task's data that can reach its device only by way of the host. Returns whether
    /// all of them can be used or loaded now.
    fn make_available(&mut self, ReadyTask { requirements, device, .. }: &ReadyTask) -> bool {
        let mut are_available = true;
        for need in &requirements.needs {
            let own = self.copy(*device, need.datum).state;
            // Another task is filling the copy, and may yet fail to.
            are_available &= own != State::Loading;
            let Some(owner) = self.owner(need.datum) else { continue };
            let goes_by_host = own == State::Absent && !self.are_linked(owner, *device);
            if goes_by_host && self.copy(owner, need.datum).state == State::Dirty {
                self.save(owner, need.datum, Reason::Coherence);
            }
            // A write would tear the version that is on its way to the host.
            let must_wait = goes_by_host || need.writes;
            are_available &= !(must_wait && self.copy(owner, need.datum).state == State::Saving);
        }
        are_available
    }

    /// Spills copies to make room for a task, and returns whether the task can start now.
    fn make_room(&mut self, ReadyTask { requirements, device: id, alone, .. }: &ReadyTask) -> bool {
        let device = &self.devices[id.0];
        let mut wanted = requirements.scratch_bytes;
        let mut spillable = device.copies.idle_bytes;
        for need in &requirements.needs {
            let copy = device.copies.get(need.datum);
            if copy.state == State::Absent {
                wanted += need.bytes;
            } else if copy.is_idle() {
                // The task's own copies must not spill.
                spillable -= copy.bytes;
            }
        }
        let excess = if *alone {
            spillable
        } else {
            (device.used_bytes() + wanted).saturating_sub(device.limits.capacity_bytes)
        };
        // Nothing spills for a task that must wait for another anyway.
        let is_in_use =
            device.running > 0 || device.copies.idle_bytes < device.copies.resident_bytes;
        if excess > spillable || *alone && is_in_use {
            return false;
        }
        self.spill(*id, excess, &requirements.needs)
    }

    /// Takes idle copies of `bytes` in all, none of them `spared`, one step nearer to being freed.
    /// Returns whether they have been.
    pub(super) fn spill(
        &mut self,
        device: DeviceId,
        mut bytes: u64,
        spared: &[DataRequirement],
    ) -> bool {
        let copies = &self.devices[device.0].copies;
        let mut victims = Vec::new();
        for datum in copies.in_spilling_order() {
            if bytes == 0 {
                break;
            }
            if spared.iter().all(|need| need.datum != datum) {
                let copy = copies.get(datum);
                bytes = bytes.saturating_sub(copy.bytes);
                victims.push((datum, copy.state));
            }
        }
        // No victim is freed until all can be, since another task might use one meanwhile.
        let are_clean = victims.iter().all(|&(_, state)| state == State::Clean);
        for (datum, state) in victims {
            if are_clean {
                self.free(device, datum, Reason::Spill);
            } else if state == State::Dirty {
                self.save(device, datum, Reason::Spill);
            }
        }
        are_clean
    }

    /// The linked device to copy a datum from, if any has it. A writer takes the owner's copy, which
    /// has to stay until then anyway; readers spread over all copies.
    fn choose_source(&self, device: DeviceId, need: &DataRequirement) -> Option<DeviceId> {
        let has_it = |&other: &DeviceId| {
            self.are_linked(other, device) && self.copy(other, need.datum).is_valid()
        };
        let owner = self.owner(need.datum).filter(|_| need.writes);
        owner.or_else(|| {
            self.devices().filter(has_it).min_by_key(|&other| self.copy(other, need.datum).pins)
        })
    }

    /// Frees the copies that a writer on `device` is about to outdate, except for its `source`.
    fn invalidate(&mut self, device: DeviceId, datum: DatumId, source: Option<DeviceId>) {
        for other in self.devices().filter(|&other| other != device && Some(other) != source) {
            let copy = self.copy(other, datum);
            // The writer's copy has the same version, which must be saved even if the writer never runs.
            if copy.is_newer() {
                self.change(device, datum, |own| own.state = State::Dirty);
            }
            if copy.is_valid() {
                self.free(other, datum, Reason::Coherence);
            }
        }
    }

    /// Gives a task its permit and all its bytes, for which there must be room.
    fn start(&mut self, task: TaskId, entry: &mut ReadyTask) {
        let ReadyTask { requirements, device, position, alone, sources } = entry;
        let device = *device;
        let mut loads = Vec::new();
        for need in &requirements.needs {
            let is_absent = self.copy(device, need.datum).state == State::Absent;
            let source = if is_absent { self.choose_source(device, need) } else { None };
            if let Some(source) = source {
                self.change(source, need.datum, |copy| copy.pins += 1);
                sources.push((source, *need));
            }
            if is_absent {
                loads.push(Load { datum: need.datum, source });
            }
            self.change(device, need.datum, |copy| {
                copy.waiting -= 1;
                copy.running += 1;
                if is_absent {
                    copy.state = State::Loading;
                    copy.bytes = need.bytes;
                }
            });
            if need.writes {
                self.invalidate(device, need.datum, source);
            }
        }
        let holder = requirements.holder(task);
        self.permits.take(device, *position, holder);
        let own = &mut self.devices[device.0];
        own.exclusive = *alone;
        own.running += 1;
        own.scratch_bytes += requirements.scratch_bytes;
        own.note_peak();
        self.actions.push_back(Action::Start { task, device, holder, loads });
    }
}
