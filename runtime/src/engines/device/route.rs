//! Decides whether a ready task runs on the device, runs on the CPU, or is skipped.

use std::hash::BuildHasher;

use neardag_device::admission::{AfterWriteBack, DataRequirement, Requirements};
use neardag_schedulers::sides::Side;
use rustc_hash::FxBuildHasher;

use super::job::{DeviceJob, Freedom};
use super::thread::DeviceThread;
use crate::kernel::dispatch::{self, Finished};
use crate::kernel::task::{Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::workers::prologue;

impl DeviceThread<'_> {
    /// Sends one of the program's ready tasks on its way.
    pub(super) fn route(&self, mut token: Token) {
        let task = token.task();
        let job = self.job(&mut token);
        for (need, leaf) in job.requirements.needs.iter_mut().zip(task.rare().uses.borrow().iter())
        {
            need.bytes = leaf.slot.bytes();
        }
        let misfit = self.misfit(&job.requirements);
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
            self.manager.update(|state| state.request_admission(token, requirements));
        }
    }

    /// Why a task can never fit on the device, if it cannot.
    fn misfit(&self, requirements: &Requirements) -> Option<String> {
        let capacity = self.manager.capacity_bytes;
        let all = requirements.bytes();
        if all > capacity {
            return Some(format!(
                "needs {all} bytes on the device, where {capacity} are available"
            ));
        }
        let limit = self.manager.largest_bytes;
        let largest = requirements
            .needs
            .iter()
            .map(|need| need.bytes)
            .fold(requirements.scratch_bytes, u64::max);
        if largest > limit {
            return Some(format!(
                "needs {largest} bytes in one piece on the device, where {limit} are available"
            ));
        }
        None
    }

    /// Asks the policy where a task with two bodies should run, and books the task there.
    fn choose_side(&self, task: TaskPtr, job: &mut DeviceJob<'_>) -> Side {
        // Tasks are alike if they come from one line, with one name and sizes within a factor of two.
        let size_class = job.requirements.bytes().checked_ilog2();
        let key = FxBuildHasher.hash_one((task.location(), task.name(), size_class));
        let outlook = self.manager.update(|state| {
            state.forecasts.outlook(task.name(), key, state.admission.transfers(&job.requirements))
        });
        // The policy may be a user's, so it is not called under the lock.
        let side = self.team.dispatcher.inlet.choose(&outlook);
        job.timing.booking = Some(self.manager.update(|state| state.forecasts.book(key, side)));
        side
    }

    /// Brings a task's data to the host, after which [`written_back`](Self::written_back) gets the task.
    fn write_back_for_cpu(&self, token: Token, requirements: &Requirements) {
        let fate = |need: &DataRequirement| {
            (need.datum, if need.writes { AfterWriteBack::Free } else { AfterWriteBack::Keep })
        };
        let data = requirements.needs.iter().map(fate).collect();
        self.manager.update(|state| {
            state.stats.cpu_tasks += 1;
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

    /// Finishes a task, and routes the device's next tasks on this thread. They are therefore waiting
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
