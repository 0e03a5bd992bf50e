//! One of a device's threads: it has a stream of its own, and does one chore at a time.

use std::hash::BuildHasher;
use std::time::Instant;

use neardag_device::admission::{DatumId, Fate, Need};
use neardag_schedulers::sides::Side;
use neardag_topology::WorkerId;
use rustc_hash::FxBuildHasher;

use super::job::{Datum, Freedom, Offloaded, datum_id};
use super::station::{Allocation, Chore, HostBytes, Replica, Station, task_id};
use super::{Error as Refusal, Handle, Queue, Stream};
use crate::arena::Stable;
use crate::core::Core;
use crate::error::{catch, never_unwind};
use crate::numa::site::Site;
use crate::ranks::errand;
use crate::scope::shared::Shared;
use crate::task::block::{TaskPtr, flag};
use crate::task::token::Token;
use crate::trace::Activity;
use crate::trace::pen::Pen;
use crate::worker::outside::{self, Ready, Spent};
use crate::worker::screen;
use crate::{Error, ErrorKind};

struct Lane<'a> {
    core: &'a Core,
    station: &'a Station,
    stream: Box<dyn Stream>,
    /// Where scratch data get their pages on the host.
    site: Site,
    /// Its row in a trace, after the workers'.
    row: u32,
    pen: Option<Pen>,
}

/// Serves as the `index`th lane until the runtime is dropped, after it has `started` well or not.
pub(crate) fn serve(core: Stable<Core>, index: usize, started: impl FnOnce(Result<(), Error>)) {
    let (station, topology, row) =
        (core.station(), core.crew.topology(), core.crew.workers().len() + index);
    if let Some(zone) = station.zone {
        let cores = topology.zones()[zone.0].cores.iter().map(|core| &topology.cores()[core.0]);
        // If the kernel refuses, it has refused the workers too, and they have said so.
        _ = topology
            .bind_this_thread(&cores.flat_map(|core| core.cpus.clone()).collect::<Vec<_>>());
    }
    let stream = match guarded(|| station.backend().open_stream()) {
        Ok(stream) => stream,
        Err(cause) => {
            return started(Err(Error::new(
                ErrorKind::Device,
                format!("cannot start the device: {cause}"),
            )));
        }
    };
    started(Ok(()));
    let site = Site::new(core, WorkerId(0), core.device_zone());
    let pen = core.tracer.as_ref().map(|tracer| Pen::new(tracer, WorkerId(row)));
    let lane = Lane { core: &core, station, stream, site, row: row as u32, pen };
    while let Some(chore) = station.next_chore() {
        // SAFETY: a chore owns its task.
        never_unwind(|| unsafe {
            match chore {
                Chore::Direct(task) => lane.direct(task),
                Chore::Run(task, loads) => lane.run(task, &loads),
                Chore::Save { datum, from, to, scope, spill } => {
                    lane.save(datum, (from, to), scope, spill)
                }
                Chore::Recalled(task) if task.has(flag::INTERNAL) => drop(lane.finish(task)),
                Chore::Recalled(task) => lane.send_to_cpu(task),
            }
        });
    }
}

/// A back end may be a user's, and so may panic.
fn guarded<R>(call: impl FnOnce() -> Result<R, Refusal>) -> Result<R, Refusal> {
    catch(call)
        .unwrap_or_else(|panic| Err(Refusal::Driver(format!("the back end panicked: {panic}"))))
}

/// Every unsafe method wants its caller to own the task (T1), which must be ready, and still have its
/// `Offloaded` job unless the method says otherwise.
impl Lane<'_> {
    /// Decides where a task runs, if it does.
    unsafe fn direct(&self, task: TaskPtr) {
        // SAFETY: the caller's promise.
        let job = unsafe { &mut *task.job::<Offloaded<'_>>() };
        for (need, used) in job.claim.needs.iter_mut().zip(task.rare().uses.borrow().iter()) {
            need.bytes = used.slot.bytes();
        }
        let objection = self.objection(job);
        if job.freedom != Freedom::OnlyDevice
            && (objection.is_some() || self.choose(task, job) == Side::Cpu)
        {
            let fate =
                |need: &Need| (need.datum, if need.writes { Fate::Free } else { Fate::Keep });
            return self.station.change(|books| {
                let id = books.deposit(task);
                books.stats.cpu_tasks += 1;
                books.admission.handle_withdrawn(&job.claim);
                books.admission.handle_recall(id, job.claim.needs.iter().map(fate).collect());
            });
        }
        // SAFETY: the caller's promise.
        let runs = screen::before(&unsafe { Token::new(task) }, &self.site);
        // SAFETY: likewise; the token is gone.
        let claim = unsafe { &(*task.job::<Offloaded<'_>>()).claim }.clone();
        match objection.filter(|_| runs) {
            Some(objection) => {
                screen::report(task, Error::of_task(ErrorKind::Device, task.origin(), objection))
            }
            None if runs => {
                return self.station.change(|books| {
                    let id = books.deposit(task);
                    books.admission.handle_ready(id, claim);
                });
            }
            None => {}
        }
        self.station.change(|books| books.admission.handle_withdrawn(&claim));
        // A long chain is skipped by way of the station, and not by recursion.
        // SAFETY: the caller's promise; we find each of the others ready.
        unsafe {
            discard(task);
            self.release(task, |next| self.station.hand_over(next));
        }
    }

    /// Why a task can never fit, if it cannot.
    fn objection(&self, job: &Offloaded<'_>) -> Option<String> {
        let (Station { capacity_bytes, largest_bytes, .. }, claim) = (self.station, &job.claim);
        let (all, largest) = (
            claim.bytes(),
            claim.needs.iter().map(|need| need.bytes).fold(claim.scratch_bytes, u64::max),
        );
        if all > *capacity_bytes {
            return Some(format!(
                "needs {all} bytes on the device, where {capacity_bytes} are available"
            ));
        }
        (largest > *largest_bytes).then(|| format!("needs {largest} bytes in one piece on the device, where {largest_bytes} are available"))
    }

    fn choose(&self, task: TaskPtr, job: &mut Offloaded<'_>) -> Side {
        if job.freedom != Freedom::Either {
            return Side::Device;
        }
        // Tasks are alike if they come from one line, with one name and sizes within a factor of two.
        let key = FxBuildHasher.hash_one((
            task.location(),
            task.name(),
            job.claim.bytes().checked_ilog2(),
        ));
        let outlook = self.station.change(|books| {
            books.forecasts.outlook(task.name(), key, books.admission.transfers(&job.claim))
        });
        let side = self.core.inlet.choose(&outlook);
        job.timing.booking = Some(self.station.change(|books| books.forecasts.book(key, side)));
        side
    }

    unsafe fn send_to_cpu(&self, task: TaskPtr) {
        task.remove_flags(flag::BODILESS | flag::DEVICE);
        // SAFETY: the caller's promise.
        self.enqueue(unsafe { Token::new(task) });
    }

    fn enqueue(&self, token: Token) {
        let scope = token.task().scope;
        let (nested, near) = (scope.is_nested(), self.core.crew.workers_of(self.site.zone).next());
        self.core.announce(outside::enqueue(token, near));
        nested.then(|| scope.wake());
    }

    /// Makes a copy of one of a task's data.
    unsafe fn load(
        &self,
        Datum { slot, locate, fresh }: Datum,
        scope: Stable<Shared>,
    ) -> Result<Replica, Refusal> {
        // SAFETY: the task names the slot, and `screen::before` has allocated it.
        let (host, since) = (unsafe { locate.in_slot(slot) }, self.station.now());
        if fresh || host.is_empty() {
            return Ok(Replica {
                allocation: self.zeroed(host.len())?,
                host: HostBytes(host),
                scope,
            });
        }
        let (allocation, bytes) = (self.station.allocate(host.len())?, host.len() as u64);
        // SAFETY: the allocation is new, and of that size; nothing writes the host's datum, as the
        // task names it and there is no copy to save.
        unsafe { self.stream.upload(&*host, allocation.memory.0) }?;
        let took = self.station.note(Activity::Upload(bytes), Some(self.row), since);
        self.station.change(|books| {
            books.forecasts.transferred(bytes, took);
            (books.stats.uploads, books.stats.upload_bytes) =
                (books.stats.uploads + 1, books.stats.upload_bytes + bytes);
        });
        Ok(Replica { allocation, host: HostBytes(host), scope })
    }

    /// Clearing it also makes a driver commit the memory now, when a refusal can still be mended.
    fn zeroed(&self, bytes: usize) -> Result<Allocation, Refusal> {
        let allocation = self.station.allocate(bytes)?;
        // SAFETY: the allocation is new, and of that size.
        unsafe { self.stream.zero(allocation.memory.0, bytes.max(1)) }.map(|()| allocation)
    }

    /// Runs a task that has been admitted.
    unsafe fn run(&self, task: TaskPtr, loads: &[DatumId]) {
        // SAFETY: the caller's promise.
        let (job, id) = (unsafe { &*task.job::<Offloaded<'_>>() }, task_id(task));
        let load = |&id: &DatumId| {
            let datum = job
                .data
                .iter()
                .find(|datum| datum_id(datum.slot) == id)
                .expect("the task names what it loads");
            // SAFETY: the caller's promise.
            Ok((id, unsafe { self.load(*datum, task.scope) }?))
        };
        let scratch = || {
            (job.claim.scratch_bytes > 0)
                .then(|| self.zeroed(job.claim.scratch_bytes as usize))
                .transpose()
        };
        let loaded = (!task.scope.failures.has_failed()).then(|| {
            guarded(|| Ok((loads.iter().map(load).collect::<Result<Vec<_>, _>>()?, scratch()?)))
        });
        match loaded.transpose() {
            // SAFETY: the caller's promise.
            Ok(Some((replicas, scratch))) => unsafe { self.run_body(task, replicas, scratch) },
            unloaded => {
                let (refusal, bytes) = (unloaded.err(), job.claim.bytes());
                let retries = self.station.change(|books| {
                    let again =
                        books.admission.handle_unloaded(id, refusal == Some(Refusal::OutOfMemory));
                    books.stats.retries += u64::from(again);
                    again.then(|| books.deposit(task)).is_some()
                });
                if retries {
                    return;
                }
                if let Some(refusal) = refusal {
                    let alone = if refusal == Refusal::OutOfMemory {
                        ", even with all else spilled"
                    } else {
                        ""
                    };
                    let fault = format_args!(
                        "cannot put its {bytes} bytes on the device{alone}: {refusal}"
                    );
                    screen::report(task, Error::of_task(ErrorKind::Device, task.origin(), fault));
                }
                // SAFETY: the caller's promise.
                unsafe { discard(task) };
            }
        }
        // SAFETY: the job is gone.
        let _spent = unsafe { self.finish(task) };
        self.station.change(|books| books.admission.handle_left(id));
    }

    unsafe fn run_body(
        &self,
        task: TaskPtr,
        replicas: Vec<(DatumId, Replica)>,
        scratch: Option<Allocation>,
    ) {
        task.scope.float_mode().apply();
        let pen = self.pen.as_ref().filter(|pen| pen.wants_task());
        // SAFETY: the caller's promise.
        pen.inspect(|pen| pen.begin_task(&unsafe { Token::new(task) }, true));
        // SAFETY: likewise; the job is gone from here on.
        let Offloaded { bodies, data, mut timing, .. } =
            unsafe { task.job::<Offloaded<'_>>().read() };
        let memories: Vec<_> = self.station.change(|books| {
            books.replicas.extend(replicas);
            books.admission.handle_loaded(task_id(task));
            data.iter()
                .map(|datum| books.replicas[&datum_id(datum.slot)].allocation.memory)
                .collect()
        });
        let queue = Queue {
            stream: &*self.stream,
            scratch: scratch.as_ref().map(|scratch| scratch.memory),
        };
        let (mut memories, started) = (memories.into_iter(), Instant::now());
        let launched = catch(|| {
            bodies.run_on_device(&queue, &mut || memories.next().expect("each access has a datum"))
        });
        // Kernels that were launched before a failure still use the data.
        let finished = guarded(|| self.stream.finish());
        pen.inspect(|pen| pen.end());
        match launched.map(|launched| launched.and(finished.map_err(Into::into))) {
            Ok(Ok(())) => timing.took = Some(started.elapsed()),
            Ok(Err(error)) => screen::failed(task, error),
            Err(panic) => screen::panicked(task, &panic),
        }
        drop((scratch, timing));
        self.station.change(|books| {
            books.stats.tasks += 1;
            books.admission.handle_ran(task_id(task));
        });
    }

    /// The admission must have asked for this save.
    unsafe fn save(
        &self,
        datum: DatumId,
        (from, to): (Handle, HostBytes),
        scope: Stable<Shared>,
        spill: bool,
    ) {
        let (since, bytes) = (self.station.now(), to.0.len() as u64);
        // SAFETY: M2; the device has the newer version, so every use on the host waits for this, and
        // the admission starts no writer of a copy that is saving.
        if let Err(cause) = guarded(|| unsafe { self.stream.download(from, &mut *to.0) }) {
            let what = if spill { "spill" } else { "download" };
            scope.failures.fail(Error::new(
                ErrorKind::Device,
                format!("cannot {what} a datum of {bytes} bytes from the device: {cause}"),
            ));
        }
        let took = self.station.note(Activity::Download(bytes), Some(self.row), since);
        self.station.change(|books| {
            books.forecasts.transferred(bytes, took);
            (books.stats.downloads, books.stats.download_bytes) =
                (books.stats.downloads + 1, books.stats.download_bytes + bytes);
            books.admission.handle_saved(datum);
        });
    }

    /// Finishes a task whose job is gone. It directs the device's next tasks itself, so that they are
    /// waiting by the time that a stage would give its permit up.
    unsafe fn finish(&self, task: TaskPtr) -> Spent {
        // SAFETY: the caller's promise; we find each of the others ready.
        unsafe {
            self.release(task, |next| {
                if next.has(flag::INTERNAL) {
                    self.station.hand_over(next)
                } else {
                    self.direct(next)
                }
            })
        }
    }

    /// Releases the successors of a task whose job is gone, and gives those for the device to `pass`.
    unsafe fn release(&self, task: TaskPtr, mut pass: impl FnMut(TaskPtr)) -> Spent {
        let ready = |ready| match ready {
            Ready::Task(token) => self.enqueue(token),
            Ready::Device(next) => pass(next),
            Ready::Errand(next) => {
                // SAFETY: we were given it.
                unsafe { errand::hand_over(next) };
                self.core.mailbox.get().inspect(|mailbox| mailbox.rouse(true));
            }
        };
        // SAFETY: the caller's promise.
        unsafe { outside::finish(task, ready) }
    }
}

/// # Safety
/// The caller must own the task (T1), whose job must still be there.
unsafe fn discard(task: TaskPtr) {
    // SAFETY: the caller's promise.
    catch(|| unsafe { task.discard() }).unwrap_or_else(|panic| screen::panicked(task, &panic));
}
