//! Decides whether a ready task runs on a device, and on which; runs on the CPU, or is skipped.

use std::hash::BuildHasher;

use neardag_device::admission::{AfterWriteBack, DataRequirement, DeviceId, Requirements};
use neardag_schedulers::sides::Side;
use rustc_hash::FxBuildHasher;

use super::job::{DeviceJob, Freedom};
use super::manager::Device;
use super::state::DeviceState;
use super::thread::DeviceThread;
use crate::kernel::dispatch::{self, Finished};
use crate::kernel::task::{Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::workers::prologue;

/// Tasks are alike if they come from one line, with one name and sizes within a factor of two.
fn kind_key(task: TaskPtr, requirements: &Requirements) -> u64 {
    FxBuildHasher.hash_one((task.location(), task.name(), requirements.bytes().checked_ilog2()))
}

/// Why a task can never fit on a device, if it cannot.
fn misfit(device: &Device, requirements: &Requirements) -> Option<String> {
    let capacity = device.capacity_bytes;
    let all = requirements.bytes();
    if all > capacity {
        return Some(format!("needs {all} bytes on the device, where {capacity} are available"));
    }
    let limit = device.description.largest_bytes;
    let sizes = requirements.needs.iter().map(|need| need.bytes);
    let largest = sizes.fold(requirements.scratch_bytes, u64::max);
    if largest > limit {
        return Some(format!(
            "needs {largest} bytes in one piece on the device, where {limit} are available"
        ));
    }
    None
}

impl DeviceThread<'_> {
    /// Sends one of the program's ready tasks on its way.
    pub(super) fn route(&self, mut token: Token) {
        let task = token.task();
        let job = self.job(&mut token);
        for (need, leaf) in job.requirements.needs.iter_mut().zip(task.rare().uses.borrow().iter())
        {
            need.bytes = leaf.slot.bytes();
        }
        let misfit = self.misfit(job);
        let side = match job.freedom {
            Freedom::OnlyDevice => Side::Device,
            _ if misfit.is_some() => Side::Cpu,
            Freedom::DeviceIfItFits => Side::Device,
            Freedom::Either => self.choose_side(task, job),
        };
        let requirements = job.requirements.clone();
        if side == Side::Cpu {
            self.write_back_for_cpu(token, &requirements);
        } else if !prologue::may_run(&token, &self.team.zones, self.zone) {
            self.skip(token, &requirements);
        } else if let Some(misfit) = misfit {
            self.fail(&token, &misfit);
            self.skip(token, &requirements);
        } else {
            self.update_last(|state| {
                let device = self.choose_device(state, task, self.job(&mut token));
                state.request_admission(token, device, requirements);
            });
        }
    }

    /// Why a task can never run on a device, if it cannot.
    fn misfit(&self, job: &DeviceJob<'_>) -> Option<String> {
        let devices = &self.manager.devices;
        let misfit_on = |device| misfit(device, &job.requirements);
        match job.named_device {
            // The task has to follow its stage, wherever that goes.
            _ if job.requirements.stage.is_some() => devices.iter().find_map(misfit_on),
            Some(named) => misfit_on(&devices[named.0]),
            None if devices.iter().any(|device| misfit_on(device).is_none()) => None,
            None => devices.iter().max_by_key(|device| device.capacity_bytes).and_then(misfit_on),
        }
    }

    /// Asks the policy where a task with two bodies should run, and books the task there.
    fn choose_side(&self, task: TaskPtr, job: &mut DeviceJob<'_>) -> Side {
        let key = kind_key(task, &job.requirements);
        let outlook = self.manager.update(|DeviceState { admission, forecasts, .. }| {
            let needs = || job.requirements.needs.iter();
            let lacked_by = |device| {
                needs()
                    .filter(|need| admission.lacks(device, need.datum))
                    .map(|need| need.bytes)
                    .sum()
            };
            let upload = admission.devices().map(lacked_by).min().unwrap_or(0);
            let newer = needs().filter(|need| admission.owner(need.datum).is_some());
            forecasts.outlook(task.name(), key, [upload, newer.map(|need| need.bytes).sum()])
        });
        // The policy may be a user's, so it is not called under the lock.
        let side = self.team.dispatcher.inlet.choose(&outlook);
        job.bookings.side = Some(self.manager.update(|state| state.forecasts.book(key, side)));
        side
    }

    /// Books a task, which fits some device, on the one where it should end first.
    fn choose_device(
        &self,
        state: &mut DeviceState,
        task: TaskPtr,
        job: &mut DeviceJob<'_>,
    ) -> DeviceId {
        let devices = &self.manager.devices;
        if devices.len() == 1 {
            return DeviceId(0);
        }
        let DeviceState { admission, forecasts, balance, .. } = state;
        let requirements = &job.requirements;
        let key = kind_key(task, requirements);
        let candidate = |device: DeviceId| {
            let lacked =
                requirements.needs.iter().filter(|need| admission.lacks(device, need.datum));
            // A datum that has to leave one device for another is read there and then written here; and
            // if the task writes it, its other users have to follow.
            let cost = |need: &DataRequirement| match admission.owner(need.datum) {
                Some(_) if need.writes => 3 * need.bytes,
                Some(_) => 2 * need.bytes,
                None => need.bytes,
            };
            (device.0, forecasts.transfer_seconds(lacked.map(cost).sum()))
        };
        let fitting =
            admission.devices().filter(|id| misfit(&devices[id.0], requirements).is_none());
        let device =
            admission.device_of_stage(requirements).or(job.named_device).unwrap_or_else(|| {
                DeviceId(
                    balance.choose(key, fitting.map(candidate)).expect("the task fits some device"),
                )
            });
        job.bookings.device = Some(balance.book(key, device.0));
        device
    }

    /// Brings a task's data to the host, after which [`written_back`](Self::written_back) gets the task.
    fn write_back_for_cpu(&self, token: Token, requirements: &Requirements) {
        let fate = |need: &DataRequirement| {
            (need.datum, if need.writes { AfterWriteBack::Free } else { AfterWriteBack::Keep })
        };
        let data = requirements.needs.iter().map(fate).collect();
        self.update_last(|state| {
            state.devices[0].stats.cpu_tasks += 1;
            state.admission.handle_withdrawn(requirements);
            state.request_write_back(token, data);
        });
    }

    /// Goes on with a task whose data the host now has.
    pub(super) fn written_back(&self, token: Token) {
        let task = token.task();
        if task.has(Flags::INTERNAL) {
            // SAFETY: T1; the token is spent. By M1 the job is a `WriteBack`, which needs no dropping.
            drop(unsafe { self.finish_and_route(task) });
        } else {
            task.set_executor(None);
            self.dispatch(token);
        }
    }

    fn skip(&self, token: Token, requirements: &Requirements) {
        let task = token.task();
        self.manager.update(|state| state.admission.handle_withdrawn(requirements));
        self.drop_job(token);
        // The successors go by way of the manager, lest a long chain be skipped by recursion.
        // SAFETY: T1; the token is spent, and the job is gone.
        drop(unsafe { self.finish_and_dispatch(task) });
    }

    /// Finishes a task, and routes the devices' next tasks on this thread. They are therefore waiting
    /// for admission by the time that the task's stage would give its permit up.
    ///
    /// # Safety
    /// The caller must own the task (T1), whose job must be gone.
    pub(super) unsafe fn finish_and_route(&self, task: TaskPtr) -> Finished {
        let send_on = |token: Token| {
            let successor = token.task();
            if successor.executor() == Some(self.manager.id) && !successor.has(Flags::INTERNAL) {
                self.route(token);
            } else {
                self.dispatch(token);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { dispatch::finish(task, send_on) }
    }
}
