//! What a task does, with its type erased.

use neardag_schedulers::internal::Place;
use neardag_schedulers::{Costs, ZoneId};
use smallvec::SmallVec;

use super::access::Use;
use super::context::ExecutionContext;
use super::protocol::page::Room;
use crate::support::error::BoxError;

/// A body and its accesses.
///
/// The body goes first, by `run` or `drop_body`. The accesses stay until the job is dropped, so that
/// a failure can be traced to the data that it spoils. Dropping the job must run none of users' code.
pub(crate) trait Job: Send {
    /// # Safety
    /// The body must still be there, the task's dependencies must be met, and `context` must be
    /// where the task runs.
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError>;

    /// # Safety
    /// The body must still be there.
    unsafe fn drop_body(&mut self) {}

    fn each_use(&self, _visit: &mut impl FnMut(Use)) {}
}

impl Job for () {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        Ok(())
    }
}

/// The room for a job inside a task's block.
pub(super) const INLINE_BYTES: usize = 128;
pub(super) const INLINE_ALIGNMENT: usize = 32;

pub(crate) const fn fits_inline<J>() -> bool {
    size_of::<J>() <= INLINE_BYTES && align_of::<J>() <= INLINE_ALIGNMENT
}

/// # Safety
/// `room` must hold a `J` or, if that does not fit, a pointer to one.
#[inline(always)]
pub(super) unsafe fn locate<J>(room: *mut u8) -> *mut J {
    // SAFETY: the caller's promise.
    if fits_inline::<J>() { room.cast() } else { unsafe { room.cast::<*mut J>().read() } }
}

/// Which part of a job is to be dropped.
#[derive(Clone, Copy)]
pub(super) enum JobPart {
    Body,
    Accesses,
}

/// A job's methods, on a pointer to its room. Each needs the room to hold such a job (T2).
pub(super) struct JobMethods {
    /// Also drops the job, unless its body fails.
    pub(super) run: unsafe fn(*mut u8, &ExecutionContext) -> Result<(), BoxError>,
    pub(super) drop: unsafe fn(*mut u8, JobPart),
    pub(super) each_use: unsafe fn(*mut u8, &mut dyn FnMut(Use)),
    pub(super) best_zone: unsafe fn(*mut u8, &Costs) -> Option<ZoneId>,
    pub(super) put_snapshots: unsafe fn(*mut u8, Room<'_>, usize) -> usize,
}

impl JobMethods {
    pub(super) const fn of<J: Job>() -> Self {
        Self {
            // SAFETY: T2; the caller has met the job's dependencies, and gives its body up.
            run: |room, context| unsafe {
                let job = locate::<J>(room);
                (*job).run(context)?;
                job.drop_in_place();
                Ok(())
            },
            // SAFETY: T2; the caller gives that part up.
            drop: |room, remains| unsafe {
                match remains {
                    JobPart::Body => (*locate::<J>(room)).drop_body(),
                    JobPart::Accesses => locate::<J>(room).drop_in_place(),
                }
            },
            // SAFETY: T2.
            each_use: |room, mut visit| unsafe { (*locate::<J>(room)).each_use(&mut visit) },
            // SAFETY: T2.
            best_zone: |room, costs| best_zone(unsafe { &*locate::<J>(room) }, costs),
            put_snapshots: |room, page, mut offset| {
                // SAFETY: T2.
                let job = unsafe { &*locate::<J>(room) };
                job.each_use(&mut |used| used.put_snapshot(page, &mut offset));
                offset
            },
        }
    }
}

/// The zone from which the job's data cost least.
#[inline]
fn best_zone(job: &impl Job, costs: &Costs) -> Option<ZoneId> {
    // Most tasks have all their data placed alike, and need no weighing.
    let mut common_bits = u16::MAX;
    let mut any_bits = 0;
    job.each_use(&mut |used| {
        let Place(bits) = used.slot.place();
        common_bits &= bits;
        any_bits |= bits;
    });
    if common_bits == any_bits {
        Place(common_bits).zone().map(|zone| costs.nearest(zone))
    } else {
        weigh(job, costs)
    }
}

#[inline(never)]
fn weigh(job: &impl Job, costs: &Costs) -> Option<ZoneId> {
    let mut located = SmallVec::<[_; 8]>::new();
    job.each_use(&mut |Use { slot, mode, .. }| {
        if let Some(zone) = slot.place().zone() {
            located.push((zone, Costs::weight(slot.bytes(), mode.writes())));
        }
    });
    costs.best(&located)
}
