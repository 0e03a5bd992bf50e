//! What a task's body may ask of the worker that runs it.

use neardag_schedulers::placement::Placement;
use neardag_topology::{WorkerId, ZoneId};

use crate::memory::buffer::Buffer;
use crate::support::error::Error;
use crate::support::plain::Plain;
use crate::workers::worker::Worker;

/// The worker that runs a body; see [`worker`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// From zero to below [`Runtime::workers`](crate::Runtime::workers). The numbers of the
    /// [spare workers](crate::Runtime::spare_workers), if there are any, follow.
    pub number: usize,
    /// The zone of the worker's core; or, for a spare worker, of the worker that it helps.
    pub zone: ZoneId,
}

/// The worker that the calling code runs on. It is `None` outside any task, and in a body that runs on a
/// device's thread, a blocking thread or the submitter's.
///
/// A worker runs one body at a time, except that it runs the nested work which that body waits for.
///
/// ```
/// let rt = neardag::Runtime::new()?;
/// assert_eq!(neardag::worker(), None);
/// let all_workers = rt.workers() + rt.spare_workers();
/// rt.scope(|s| s.submit((), |()| assert!(neardag::worker().unwrap().number < all_workers)))?;
/// # Ok::<(), neardag::Error>(())
/// ```
pub fn worker() -> Option<WorkerInfo> {
    Worker::with_any(|worker| {
        worker.map(|worker| WorkerInfo { number: worker.id.0, zone: worker.context.zone })
    })
}

/// Lends `work` a slice of `len` values that belongs to the calling worker. They lie on its zone, are
/// aligned to 128 bytes, and hold whatever an earlier call left.
///
/// A worker keeps the largest that it has lent until the runtime is dropped, outside any budget; so in
/// steady state this allocates nothing. Calls may be nested. Off a worker, each call allocates.
///
/// ```
/// let rt = neardag::Runtime::new()?;
/// let mut x = [3, 1, 2];
/// rt.scope(|s| {
///     s.try_submit(s.lend(&mut x).write(), |x| {
///         neardag::with_worker_scratch(x.len(), |sorted| {
///             sorted.copy_from_slice(x);
///             sorted.sort();
///             x[0] = sorted[0];
///         })
///     });
/// })?;
/// assert_eq!(x, [1, 1, 2]);
/// # Ok::<(), neardag::Error>(())
/// ```
///
/// # Errors
/// If the system refuses the memory.
pub fn with_worker_scratch<T: Plain, R>(
    len: usize,
    work: impl FnOnce(&mut [T]) -> R,
) -> Result<R, Error> {
    const { assert!(align_of::<T>() <= 128, "a worker's scratch is aligned to 128 bytes") };
    // One byte at least, so that even an empty slice is aligned.
    let buffer = take_scratch(len.saturating_mul(size_of::<T>()).max(1))?;
    // SAFETY: B1; the buffer is large enough and aligned, and any bytes are valid `Plain` values.
    let result = work(unsafe { std::slice::from_raw_parts_mut(buffer.as_raw().cast(), len) });
    Worker::with_any(|worker| worker.map(|worker| worker.scratch.borrow_mut().push(buffer)));
    Ok(result)
}

fn take_scratch(bytes: usize) -> Result<Buffer<u8>, Error> {
    let kept = Worker::with_any(|worker| worker?.scratch.borrow_mut().pop());
    let kept_bytes = kept.as_ref().map_or(0, |kept| kept.len());
    match kept.filter(|_| kept_bytes >= bytes) {
        Some(kept) => Ok(kept),
        // Growing by half at least keeps a slowly rising need from allocating each time.
        None => on_own_zone(bytes.max(kept_bytes + kept_bytes / 2))
            .unwrap_or_else(|| Buffer::unplaced(bytes)),
    }
}

/// A buffer on the calling worker's zone; or `None` off a worker.
pub(super) fn on_own_zone<T: Plain>(len: usize) -> Option<Result<Buffer<T>, Error>> {
    Worker::with_any(|worker| {
        let worker = worker?;
        Some(Buffer::zeroed(
            &worker.team.zones,
            len,
            Some(Placement::Zone(worker.context.zone)),
            None,
        ))
    })
}

/// The calling worker's share of its L2 cache, as hwloc gives it; or `None` off a worker, or if it is unknown.
pub fn worker_cache_bytes() -> Option<u64> {
    let bytes = |worker: &Worker| {
        let crew = &worker.team.machine.crew;
        // A spare worker has no core of its own.
        let own = WorkerId(worker.id.0 % crew.workers().len());
        crew.topology().cores()[crew.core(own).0].cache_bytes
    };
    Worker::with_any(|worker| worker.map(bytes)).filter(|&bytes| bytes > 0)
}
