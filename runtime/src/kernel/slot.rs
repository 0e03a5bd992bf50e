//! The record of one datum.
//!
//! # Invariants
//! D1. Only the scope's submitter touches `dependencies`.
//! D2. `pointer` and `contents` are written by the submitter before any task names the slot, and
//!     afterwards only by a task that is ordered against all others that use the datum.
//! D3. A task that names a slot with a handle of type `T` finds a valid `*mut T` in `pointer`.
//! D4. An `AnyPointer` has the alignment of a pointer, and room for any that it is given.

use std::any::Any;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use neardag_schedulers::internal::{Place, Touch, TouchedDatum, Votes};
use neardag_schedulers::{SMALLEST_LOCATED_BYTES, ZoneId};

use super::failure::FailureId;
use super::history::{History, MemberPage};
use super::node::NodePtr;
use crate::support::arena::Stable;
use crate::support::error::Error;

pub(crate) type SlotPtr = Stable<Slot>;

/// A pointer to any type, sized or not.
#[derive(Clone, Copy)]
pub(crate) struct AnyPointer(MaybeUninit<[*mut u8; 2]>);

impl AnyPointer {
    pub(crate) const UNSET: Self = Self(MaybeUninit::zeroed());

    #[inline]
    pub(crate) fn new<T: ?Sized>(pointer: *mut T) -> Self {
        const { assert!(size_of::<*mut T>() <= size_of::<Self>()) };
        let mut any = Self::UNSET;
        // SAFETY: D4; the size has just been checked.
        unsafe { any.0.as_mut_ptr().cast::<*mut T>().write(pointer) };
        any
    }

    /// # Safety
    /// This must have been made from a `*mut T`.
    #[inline]
    pub(crate) unsafe fn get<T: ?Sized>(self) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ptr().cast::<*mut T>().read() }
    }
}

/// What a scope owns of a datum: its memory, made when first needed and measured after writes.
pub(crate) trait Contents: Send {
    /// Readies the datum for a writer on `zone`, and returns where the datum is.
    fn prepare(&mut self, zone: ZoneId) -> Result<AnyPointer, Error>;

    /// The largest run of the datum's memory, which stands for where the datum lies.
    fn extent(&self) -> Option<Range<usize>> {
        None
    }

    /// Where `prepare` put the datum, if the extent is all of it, and asking for that runs none of
    /// users' code.
    fn first_place(&self) -> Option<Place> {
        None
    }

    /// The datum's size now, if a write can change it. This may run users' code.
    fn measure(&self) -> Option<u64> {
        None
    }

    /// Makes the datum as it was when it was new, in place. This may run users' code.
    fn renew(&mut self) {}

    /// Frees the memory that `prepare` has allocated, so that it allocates anew.
    fn release(&mut self) {}
}

/// The submitter's two cache lines, then one that workers read and hardly anyone writes, then one
/// that workers write.
#[repr(C, align(128))]
pub(crate) struct Slot {
    pub(crate) dependencies: Dependencies,
    pointer: UnsafeCell<AnyPointer>,
    contents: UnsafeCell<Option<Box<dyn Contents>>>,
    bytes: AtomicU64,
    /// The failure that left this datum unfit to use, or zero.
    spoiled_by: AtomicU32,
    /// Relaxed, like the votes: a stale place only makes a poorer choice.
    place: AtomicU16,
    votes: AtomicU16,
    /// Kept only on a machine with several zones, or with a spill folder.
    address: AtomicUsize,
    /// What the datum holds of its scope's budget.
    pub(crate) charged_bytes: AtomicU64,
    pub(super) commute_lock: Mutex<CommuteLock>,
    /// In whose caches the datum may be. Relaxed: a stale touch only makes a poorer choice.
    touch: AtomicU64,
    /// How long the `TIMED` tasks that wrote the datum have taken.
    pub(crate) busy_nanoseconds: AtomicU64,
    /// Names the table that the slot belongs to for good.
    pub(crate) table: u32,
    /// How many of the datum's bytes lie elsewhere than at `address`.
    scattered_bytes: AtomicU32,
}

const _: () = assert!(size_of::<Slot>() == 256 || size_of::<usize>() != 8);

// SAFETY: D1, D2; contents are `Send`.
unsafe impl Send for Slot {}
// SAFETY: D1, D2.
unsafe impl Sync for Slot {}

// SAFETY: D1; pages are part of histories.
unsafe impl Sync for MemberPage {}

/// See `commute`.
#[derive(Default)]
pub(super) struct CommuteLock {
    pub(super) is_held: bool,
    /// Ready tasks, which the lock owns (T1).
    #[expect(clippy::box_collection, reason = "a slot has no room for the queue itself")]
    waiters: Option<Box<VecDeque<NodePtr>>>,
}

impl CommuteLock {
    pub(super) fn has_waiters(&self) -> bool {
        self.waiters.as_ref().is_some_and(|waiters| !waiters.is_empty())
    }

    pub(super) fn add_waiter(&mut self, task: NodePtr) {
        self.waiters.get_or_insert_default().push_back(task);
    }

    pub(super) fn take_waiter(&mut self) -> Option<NodePtr> {
        self.waiters.as_mut()?.pop_front()
    }
}

/// The dependency state of a datum, which only the submitter knows.
///
/// An access is *direct* if all that it needs is an entry in this history. Upper layers say when that
/// is so, and keep their reasons in `traits` and `extension`.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Dependencies {
    /// The generation while reads are direct, and otherwise `NO_GENERATION`. So one comparison finds
    /// both that a handle is current and that its access is direct.
    read_key: Cell<u32>,
    /// As `read_key`, for every other kind of access.
    write_key: Cell<u32>,
    /// The stamp of the last task that named this slot, plus one if the task writes it.
    stamp: Cell<u64>,
    pub(crate) history: History,
    generation: Cell<u32>,
    pub(crate) traits: Cell<u32>,
    pub(crate) extension: RefCell<Option<Box<dyn Any + Send>>>,
}

/// No handle has this generation, since a slot that reaches it is not used again.
const NO_GENERATION: u32 = u32::MAX;

/// Marks the slots that one task names. Each is even, and higher than the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp(u64);

impl Stamp {
    #[inline]
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 2)
    }
}

/// How the task that is being checked has named a slot before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Named {
    Never,
    ToRead,
    ToWrite,
}

impl Dependencies {
    #[inline]
    pub(crate) fn generation(&self) -> u32 {
        self.generation.get()
    }

    /// Whether a handle of `generation` is current, and its access is direct.
    #[inline(always)]
    pub(crate) fn is_direct(&self, generation: u32, writes: bool) -> bool {
        let key = if writes { &self.write_key } else { &self.read_key };
        key.get() == generation
    }

    #[inline]
    pub(crate) fn set_direct(&self, reads: bool, writes: bool) {
        let key = |is_direct| if is_direct { self.generation() } else { NO_GENERATION };
        self.read_key.set(key(reads));
        self.write_key.set(key(writes));
    }

    /// Notes that the task with `stamp` names the slot. Returns false if the task has named it
    /// before, and writes it; the stamp is then of no further use.
    #[inline(always)]
    pub(crate) fn name_once(&self, Stamp(stamp): Stamp, writes: bool) -> bool {
        if writes {
            self.stamp.replace(stamp + 1) < stamp
        } else {
            self.stamp.replace(stamp) != stamp + 1
        }
    }

    /// Notes that the task with `stamp` names the slot, and returns how it had done so before.
    #[inline]
    pub(crate) fn name(&self, Stamp(stamp): Stamp, writes: bool) -> Named {
        let before = self.stamp.get();
        self.stamp.set(before.max(stamp + u64::from(writes)));
        match before.checked_sub(stamp) {
            None => Named::Never,
            Some(0) => Named::ToRead,
            Some(_) => Named::ToWrite,
        }
    }

    /// Makes every handle to this slot stale.
    pub(crate) fn retire(&self) {
        debug_assert!(self.generation() != NO_GENERATION);
        self.generation.update(|generation| generation + 1);
        self.set_direct(true, true);
        self.traits.set(0);
        self.extension.take();
    }

    /// Makes the handles of `generation` the current ones, and leaves all else about the datum as it is.
    pub(crate) fn set_generation(&self, generation: u32) {
        let current = self.generation.replace(generation);
        self.set_direct(self.read_key.get() == current, self.write_key.get() == current);
    }

    /// Whether the slot must not serve again, lest its generation wrap round to an old handle's.
    pub(crate) fn is_worn_out(&self) -> bool {
        // A datum that a recording hides takes two generations, and the scope's end a third. The one
        // below `NO_GENERATION` is for handles that must always be stale.
        self.generation() >= NO_GENERATION - 8
    }
}

impl Slot {
    pub(crate) fn new(table: u32) -> Self {
        Self {
            table,
            scattered_bytes: AtomicU32::new(0),
            touch: AtomicU64::new(Touch::default().0),
            busy_nanoseconds: AtomicU64::new(0),
            dependencies: Dependencies::default(),
            pointer: UnsafeCell::new(AnyPointer::UNSET),
            contents: UnsafeCell::new(None),
            bytes: AtomicU64::new(0),
            charged_bytes: AtomicU64::new(0),
            spoiled_by: AtomicU32::new(0),
            place: AtomicU16::new(Place::UNKNOWN.0),
            votes: AtomicU16::new(0),
            address: AtomicUsize::new(0),
            commute_lock: Mutex::default(),
        }
    }

    /// Makes the slot as good as new but for its `generation`, once its scope has no task left and has cleared its history
    /// and its contents.
    #[inline]
    pub(crate) fn renew(&self, generation: u32) {
        let dependencies = &self.dependencies;
        dependencies.generation.set(generation);
        dependencies.stamp.set(0);
        dependencies.set_direct(true, true);
        dependencies.traits.set(0);
        dependencies.extension.take();
        dependencies.history.forget_serial();
        self.set_bytes(0);
        self.charged_bytes.store(0, Relaxed);
        self.set_spoiled_by(None);
        self.forget_location();
    }

    #[inline]
    pub(crate) fn forget_location(&self) {
        self.set_place(Place::UNKNOWN);
        self.set_address(0);
        self.set_scattered_bytes(0);
        self.set_votes(Votes::default());
        self.set_touch(Touch::default());
    }

    /// # Safety
    /// The caller must be ordered after the datum's last writer, and `T` must be its type (D3).
    #[inline]
    pub(crate) unsafe fn pointer<T: ?Sized>(&self) -> *mut T {
        // SAFETY: D2, D3.
        unsafe { self.pointer.get().cast::<*mut T>().read() }
    }

    /// As [`pointer`](Self::pointer), without the type.
    ///
    /// # Safety
    /// The caller must be ordered after the datum's last writer.
    pub(crate) unsafe fn any_pointer(&self) -> AnyPointer {
        // SAFETY: D2.
        unsafe { self.pointer.get().read() }
    }

    /// # Safety
    /// D2 must allow the write, and `pointer` must keep D3.
    #[inline]
    pub(crate) unsafe fn point_to(&self, pointer: AnyPointer) {
        // SAFETY: D2.
        unsafe { self.pointer.get().write(pointer) }
    }

    /// What the scope owns of this datum.
    ///
    /// # Safety
    /// D2 must allow a write, for as long as the result is used.
    #[expect(clippy::mut_from_ref, reason = "the task graph gives the exclusion")]
    pub(crate) unsafe fn contents(&self) -> &mut Option<Box<dyn Contents>> {
        // SAFETY: D2.
        unsafe { &mut *self.contents.get() }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn set_bytes(&self, bytes: u64) {
        self.bytes.store(bytes, Relaxed);
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        Place(self.place.load(Relaxed))
    }

    pub(crate) fn set_place(&self, place: Place) {
        self.place.store(place.0, Relaxed);
    }

    #[inline]
    pub(crate) fn votes(&self) -> Votes {
        let [lead, leader] = self.votes.load(Relaxed).to_le_bytes();
        Votes { leader, lead }
    }

    pub(crate) fn set_votes(&self, votes: Votes) {
        self.votes.store(u16::from_le_bytes([votes.lead, votes.leader]), Relaxed);
    }

    /// The datum as the model of caches sees an access to it; `None` if it is too small to follow.
    #[inline]
    pub(crate) fn touched(&self, writes: bool) -> Option<TouchedDatum> {
        let bytes = self.bytes();
        if bytes < SMALLEST_LOCATED_BYTES {
            return None;
        }
        Some(TouchedDatum { touch: Touch(self.touch.load(Relaxed)), bytes, writes })
    }

    #[inline]
    pub(crate) fn set_touch(&self, touch: Touch) {
        self.touch.store(touch.0, Relaxed);
    }

    /// The addresses of a contiguous datum, or of most of one that is not.
    pub(crate) fn extent(&self) -> Range<usize> {
        let start = self.address.load(Relaxed);
        start
            ..start
                + self.bytes().saturating_sub(self.scattered_bytes.load(Relaxed).into()) as usize
    }

    pub(crate) fn set_address(&self, address: usize) {
        self.address.store(address, Relaxed);
    }

    pub(crate) fn set_scattered_bytes(&self, bytes: u32) {
        self.scattered_bytes.store(bytes, Relaxed);
    }

    /// Relaxed, like the setter: the edges between tasks order the two.
    pub(crate) fn spoiled_by(&self) -> Option<FailureId> {
        FailureId::new(self.spoiled_by.load(Relaxed))
    }

    pub(crate) fn set_spoiled_by(&self, failure: Option<FailureId>) {
        self.spoiled_by.store(failure.map_or(0, FailureId::get), Relaxed);
    }
}
