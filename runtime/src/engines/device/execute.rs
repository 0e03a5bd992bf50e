//! Runs a task that has been admitted to a device: loads what is missing, runs the body, and
//! gives the permit up.

use std::time::Instant;

use neardag_device::admission::DatumId;
use neardag_device::{AllocationUse, Error as DriverError, Fence};
use smallvec::SmallVec;

use super::bookings::Bookings;
use super::in_flight::Launched;
use super::job::Operand;
use super::queue::{Memory, Queue};
use super::replica::{Allocation, Replica, call_backend, datum_id};
use super::state::{Missing, task_id};
use super::thread::DeviceThread;
use crate::kernel::task::Flags;
use crate::kernel::token::Token;
use crate::support::error::catch;
use crate::workers::prologue;

/// The device memory that has been allocated and filled for one task.
struct Inputs {
    replicas: Vec<(DatumId, Replica)>,
    scratch: Option<Allocation>,
}

/// What becomes of an admitted task whose body has not run.
enum Retry {
    /// The task waits for admission again, to have the device to itself.
    Pending,
    Refused(Token),
}

impl DeviceThread<'_> {
    /// # Safety
    /// The admission must have started the task on this thread's device, with these data `missing`.
    pub(super) unsafe fn execute(&self, mut token: Token, missing: &[Missing]) {
        let task = token.task();
        // The error is `None` if the scope has failed while the task waited for admission.
        let inputs = if task.scope.failures.has_failed() {
            Err(None)
        } else {
            // SAFETY: the caller's promise.
            call_backend(|| unsafe { self.make_inputs(&mut token, missing) }).map_err(Some)
        };
        let unfinished = match inputs {
            Ok(inputs) => self.run_body(token, inputs),
            Err(refusal) => match self.ask_to_retry(token, refusal.as_ref()) {
                Retry::Pending => return,
                Retry::Refused(token) => {
                    self.give_up(token, refusal);
                    None
                }
            },
        };
        // SAFETY: T1; the token is spent, and the job is gone.
        let finished = unsafe { self.finish_and_route(task) };
        self.update_last(|state| state.admission.handle_left(task_id(task)));
        // The block goes back last: the admission knows the task by its address, and a scope that has
        // ended must hold no permit.
        if let Some((fence, bookings)) = unfinished {
            let at = Instant::now();
            self.in_flight.add(Launched {
                task,
                fence,
                at,
                _bookings: bookings,
                _finished: finished,
            });
        }
    }

    /// # Safety
    /// As for [`execute`](Self::execute).
    unsafe fn make_inputs(
        &self,
        token: &mut Token,
        missing: &[Missing],
    ) -> Result<Inputs, DriverError> {
        let scope = token.task().scope;
        let job = self.job(token);
        let mut replicas = Vec::with_capacity(missing.len());
        for &Missing { datum, source } in missing {
            let operand = job.operands.iter().find(|operand| datum_id(operand.used.slot) == datum);
            let operand = *operand.expect("a task names each datum that it misses");
            // SAFETY: the caller's promise; `route` asks for admission only after the prologue.
            replicas.push((datum, unsafe { self.make_replica(operand, source, scope) }?));
        }
        let scratch = match job.requirements.scratch_bytes {
            0 => None,
            bytes => Some(self.allocate_zeroed(bytes as usize)?),
        };
        Ok(Inputs { replicas, scratch })
    }

    /// Tells the admission that the task has not run. A task that was refused memory may try once more.
    fn ask_to_retry(&self, token: Token, refusal: Option<&DriverError>) -> Retry {
        let lacked_memory = refusal == Some(&DriverError::OutOfMemory);
        self.manager.update(|state| {
            if !state.admission.handle_unloaded(task_id(token.task()), lacked_memory) {
                return Retry::Refused(token);
            }
            state.devices[self.device.0].stats.retries += 1;
            state.add_pending(token);
            Retry::Pending
        })
    }

    /// Drops the job of a task that will not run, and reports the driver's refusal if that is why.
    fn give_up(&self, mut token: Token, refusal: Option<DriverError>) {
        if let Some(refusal) = refusal {
            let bytes = self.job(&mut token).requirements.bytes();
            let tried_alone = refusal == DriverError::OutOfMemory;
            let alone = if tried_alone { ", even with all else spilled" } else { "" };
            let fault = format!("cannot put its {bytes} bytes on the device{alone}: {refusal}");
            self.fail(&token, &fault);
        }
        self.drop_job(token);
    }

    /// Runs the device body, and drops the job. If its kernels have not been waited for, the result is
    /// the fence after them, and the bookings that last until then.
    fn run_body(
        &self,
        mut token: Token,
        Inputs { replicas, scratch }: Inputs,
    ) -> Option<(Fence, Bookings)> {
        let task = token.task();
        task.scope.float_mode().apply();
        let job = self.job(&mut token);
        let memories: SmallVec<[Memory; 4]> = self.manager.update(|state| {
            let known = &mut state.devices[self.device.0].replicas;
            known.extend(replicas);
            state.admission.handle_loaded(task_id(task));
            let memory = |operand: &Operand| known[&datum_id(operand.used.slot)].allocation.memory;
            job.operands.iter().map(memory).collect()
        });
        let scratch_memory = scratch.as_ref().map(|scratch| scratch.memory);
        let writes = job.operands.iter().map(|operand| operand.used.mode.writes()).chain([true]);
        let uses = memories.iter().chain(&scratch_memory).zip(writes);
        let uses: SmallVec<[_; 4]> =
            uses.map(|(memory, writes)| AllocationUse::new(memory.handle, writes)).collect();
        let mut bookings = job.bookings.take();
        // A section's failure must be known before its successors run, and a time before it is told.
        let is_awaited = !self.is_pipelined
            || task.has(Flags::IN_SECTION)
            || bookings.want_time()
            || self.manager.stopwatch.is_tracing();

        self.in_flight.wait_for_room(&*self.stream);
        let ordered = call_backend(|| {
            self.stream.begin(&uses)?;
            // The time of the work before this task is not its own.
            if is_awaited && self.is_pipelined { self.stream.finish() } else { Ok(()) }
        });
        let begun = self.observers.task_begins(&token, true);
        let bodies = self.job(&mut token).take_bodies();
        let queue = Queue { stream: &*self.stream, data: &memories, scratch: scratch_memory };
        let mut memories = memories.iter().copied();
        let mut next_memory = || memories.next().expect("each access has an operand");
        let started = is_awaited.then(Instant::now);
        let launched = catch(|| {
            ordered?;
            bodies.run_on_device(&queue, &mut next_memory)
        });
        // Kernels that were launched before a failure still use the data.
        let ended = call_backend(|| self.stream.end(&uses));
        let is_awaited = is_awaited || ended.is_err();
        let drained = if is_awaited { call_backend(|| self.stream.finish()) } else { Ok(()) };
        self.observers.end(begun);

        let fence = ended.as_ref().ok().copied().filter(|_| !is_awaited);
        match launched.map(|launched| launched.and(ended.and(drained).map_err(Into::into))) {
            Ok(Ok(())) => bookings.took = started.map(|started| started.elapsed()),
            // SAFETY: T1; a device task is `LISTED`.
            Ok(Err(error)) => unsafe { prologue::report_error(task, error) },
            // SAFETY: T1; a device task is `LISTED`.
            Err(panic) => unsafe { prologue::report_panic(task, &panic) },
        }
        drop(scratch);
        // SAFETY: T1 and T2; the token is spent, and the bodies are gone.
        unsafe { task.drop_accesses() };
        self.manager.update(|state| {
            state.devices[self.device.0].stats.tasks += 1;
            state.admission.handle_ran(task_id(task));
        });
        Some((fence?, bookings))
    }
}
