//! The record of one datum.
//!
//! # Invariants
//! D1. Only the scope's submitter touches `ledger`.
//! D2. `pointer` and `contents` are written by the submitter before any task names the slot, and
//!     afterwards only by a task that is ordered against all others that use the datum.
//! D3. A task that names a slot with a handle of type `T` finds a valid `*mut T` in `pointer`.

use std::cell::{Cell, OnceCell, RefCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::placement::{Place, Votes};

use super::contents::Contents;
use super::family::{Mark, Partition};
use super::history::History;
use super::reduction::ReductionPtr;
use super::turn::Turn;
use crate::arena::Stable;
use crate::numa::zones::Zones;
use crate::scope::failure::FailureId;

pub(crate) type SlotPtr = Stable<Slot>;

/// How a task uses a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Read,
    /// Adds to a reduction's copy for the running worker. It is ordered as a read.
    Share,
    /// Adds to a deterministic reduction's copy. It is ordered as a write.
    Lane,
    Commute,
    Write,
}

impl Mode {
    pub(crate) fn writes(self) -> bool {
        self != Self::Read
    }

    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::Share | Self::Lane)
    }
}

/// One access, without its type. It is public only to be named by a sealed trait.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Use {
    pub(crate) slot: SlotPtr,
    pub(crate) generation: u32,
    pub(crate) mode: Mode,
}

impl Use {
    /// A use of the datum that is now in `slot`. Only the submitter may ask (D1).
    pub(crate) fn of(slot: SlotPtr, mode: Mode) -> Self {
        Self { slot, generation: slot.ledger.generation(), mode }
    }

    pub(crate) fn is_stale(self) -> bool {
        self.generation != self.slot.ledger.generation()
    }
}

/// A pointer to any type, sized or not.
#[derive(Clone, Copy)]
pub(crate) struct AnyPointer(MaybeUninit<[*mut u8; 2]>);

impl AnyPointer {
    pub(crate) const UNSET: Self = Self(MaybeUninit::zeroed());

    #[inline]
    pub(crate) fn new<T: ?Sized>(pointer: *mut T) -> Self {
        const { assert!(size_of::<*mut T>() <= size_of::<Self>()) };
        let mut any = Self::UNSET;
        // SAFETY: there is room, and the alignment is a pointer's.
        unsafe { any.0.as_mut_ptr().cast::<*mut T>().write(pointer) };
        any
    }
}

/// The submitter's cache lines, then one that workers read and hardly anyone writes, then a cold one.
#[repr(C, align(128))]
pub(crate) struct Slot {
    pub(crate) ledger: Ledger,
    pointer: UnsafeCell<AnyPointer>,
    contents: UnsafeCell<Option<Box<dyn Contents>>>,
    bytes: AtomicU64,
    /// The failure that left this datum unfit to use, or zero.
    spoiled_by: AtomicU32,
    /// Relaxed, like the votes: a stale place only makes a poorer choice.
    place: AtomicU16,
    votes: AtomicU16,
    /// Made by the submitter before the first commuting access.
    pub(crate) turn: OnceCell<Box<Turn>>,
    /// Kept only on a machine with several zones, for the data that can move.
    address: AtomicUsize,
    /// What the datum holds of its scope's budget.
    pub(crate) charged_bytes: AtomicU64,
}

const _: () = assert!(size_of::<Slot>() == 256 || size_of::<usize>() != 8);

// SAFETY: D1, D2; contents are `Send`.
unsafe impl Send for Slot {}
// SAFETY: D1, D2.
unsafe impl Sync for Slot {}

// SAFETY: D1; pages are part of ledgers.
unsafe impl Sync for super::history::Page {}

/// What only the submitter knows of a datum.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Ledger {
    /// The generation, with `UNUSUAL` if need be, so that one comparison checks both.
    key: Cell<u64>,
    /// The last check of a task that came across this slot.
    pub(crate) stamp: Cell<u64>,
    pub(crate) history: History,
    pub(crate) mark: Cell<Mark>,
    unusual: RefCell<Option<Box<Unusual>>>,
}

const UNUSUAL: u64 = 1 << 32;

/// State that keeps a datum off the common path for as long as any of it is set.
#[derive(Default)]
pub(crate) struct Unusual {
    /// The datum that this is a part of, and the index of its partition there.
    pub(crate) parent: Option<(SlotPtr, usize)>,
    pub(crate) partitions: Vec<Partition>,
    /// The partition whose parts now keep this datum's history.
    pub(crate) active: Option<usize>,
    /// The reduction whose copies must be merged in before any other use.
    pub(crate) reducing: Option<ReductionPtr>,
    /// The reduction whose copies this slot stands for.
    pub(crate) lane_of: Option<ReductionPtr>,
    /// The readers in the history are really commuting writers.
    pub(crate) commuting: bool,
    /// It is ours, and no writer has been submitted yet.
    pub(crate) unwritten: bool,
    /// It is ours, and each write can change its size.
    pub(crate) measured: bool,
    /// It is ours, so nobody can see it once it is discarded. This alone does not make it unusual.
    pub(crate) owned: bool,
    /// The device may have a copy.
    pub(crate) on_device: bool,
    pub(crate) refusal: Option<Refusal>,
}

/// Why no task, and no read by the submitter, may use a datum any more.
#[derive(Clone)]
pub(crate) struct Refusal {
    /// Continues a sentence whose subject is the task.
    pub(crate) fault: std::sync::Arc<str>,
    /// If the cause lies only in parts of this partition, its other parts can still be used.
    pub(crate) within: Option<usize>,
}

impl Unusual {
    fn is_empty(&self) -> bool {
        let related = self.parent.is_some() || !self.partitions.is_empty();
        let reduces = self.reducing.is_some() || self.lane_of.is_some();
        let is_ours = self.unwritten || self.measured;
        !(related
            || reduces
            || is_ours
            || self.commuting
            || self.on_device
            || self.refusal.is_some())
    }
}

impl Ledger {
    pub(crate) fn generation(&self) -> u32 {
        self.key.get() as u32
    }

    /// Whether a handle of `generation` is current, and the datum needs no special care.
    #[inline]
    pub(crate) fn is_usual(&self, generation: u32) -> bool {
        self.key.get() == u64::from(generation)
    }

    /// Reads from the unusual state; a datum that has none gives the default.
    pub(crate) fn get<R: Default>(&self, read: impl FnOnce(&Unusual) -> R) -> R {
        self.unusual.borrow().as_deref().map(read).unwrap_or_default()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Unusual) -> R) -> R {
        let mut unusual = self.unusual.borrow_mut();
        let unusual = unusual.get_or_insert_default();
        let result = change(unusual);
        self.key.set(u64::from(self.generation()) | if unusual.is_empty() { 0 } else { UNUSUAL });
        result
    }

    /// Whether the slot must not serve again, lest its generation wrap round to an old handle's.
    pub(crate) fn is_last_generation(&self) -> bool {
        self.generation() == u32::MAX - 1
    }

    /// Makes every handle to this slot stale.
    pub(crate) fn retire(&self) {
        self.key.set(u64::from(self.generation() + 1));
        self.unusual.borrow_mut().as_deref_mut().map(std::mem::take);
    }
}

impl Slot {
    pub(crate) fn new() -> Self {
        Self {
            ledger: Ledger::default(),
            pointer: UnsafeCell::new(AnyPointer::UNSET),
            contents: UnsafeCell::new(None),
            bytes: AtomicU64::new(0),
            charged_bytes: AtomicU64::new(0),
            spoiled_by: AtomicU32::new(0),
            place: AtomicU16::new(Place::UNKNOWN.0),
            votes: AtomicU16::new(0),
            address: AtomicUsize::new(0),
            turn: OnceCell::new(),
        }
    }

    /// # Safety
    /// The caller must be ordered after the datum's last writer, and `T` must be its type (D3).
    #[inline]
    pub(crate) unsafe fn pointer<T: ?Sized>(&self) -> *mut T {
        // SAFETY: D2, D3.
        unsafe { self.pointer.get().cast::<*mut T>().read() }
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

    /// The addresses of a contiguous datum.
    pub(crate) fn extent(&self) -> std::ops::Range<usize> {
        let start = self.address.load(Relaxed);
        start..start + self.bytes() as usize
    }

    /// Enters the datum as lying in `span`, of which it has all if it is `contiguous`.
    pub(crate) fn take_up(&self, zones: &Zones, span: std::ops::Range<usize>, contiguous: bool) {
        self.set_address(span.start);
        if self.bytes() >= SMALLEST_LOCATED_BYTES {
            self.set_votes(zones.take_votes(span.start));
        }
        let place = zones.take_up(span, contiguous);
        self.set_place(if self.bytes() >= SMALLEST_LOCATED_BYTES { place } else { Place::UNKNOWN });
    }

    pub(crate) fn set_address(&self, address: usize) {
        self.address.store(address, Relaxed);
    }

    /// Relaxed here and below: the edges between tasks order these.
    pub(crate) fn spoiled_by(&self) -> Option<FailureId> {
        FailureId::new(self.spoiled_by.load(Relaxed))
    }

    pub(crate) fn set_spoiled_by(&self, failure: Option<FailureId>) {
        self.spoiled_by.store(failure.map_or(0, FailureId::get), Relaxed);
    }
}
