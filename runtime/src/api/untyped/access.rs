//! One datum, and one access to it, with what they are kept in a word.

use std::fmt;
use std::marker::PhantomData;

use neardag_comm::protocol::Region;
use neardag_topology::WorkerId;

use crate::api::any::data::{AnyData, LocalOrShared, Target};
use crate::api::any::reduction::AnyReduction;
use crate::engines::ranks::operand::{Intent, Operand};
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::reduction::{self, Lanes};
use crate::graph::state::Graph;
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::slot::SlotPtr;
use crate::memory::payload::Payload;
use crate::memory::strided::Strided;

// A word has the generation in its lower half; then the mode, these flags and the tag. An access
// with no flag and no tag is *plain*: its view is its slot's pointer, to bytes with no descriptor.
const MODE_SHIFT: u32 = 32;
const MODE_MASK: u64 = 7 << MODE_SHIFT;
pub(super) const IS_VALUE: u64 = 1 << 35;
/// The access is to a reduction's private copy. Its tag is then its lane, if the reduction has lanes.
const IS_COPY: u64 = 1 << 36;
/// The access has yet to be given its lane.
pub(super) const IS_UNBOUND: u64 = 1 << 37;
/// The body is to see only a range of the datum.
pub(super) const IS_NARROWED: u64 = 1 << 38;
/// The access stands for a neighbour beyond a grid's edge.
pub(super) const IS_ABSENT: u64 = 1 << 39;
const TAG_SHIFT: u32 = 40;
pub(super) const UNUSUAL: u64 = !0 << 35;

/// The largest tag that a datum can have.
pub const LARGEST_TAG: u32 = (1 << (64 - TAG_SHIFT)) - 1;

/// A binding's type for the data that are not bytes.
pub trait Value: Payload + Sync + 'static {
    /// A new value of one of the binding's kinds.
    fn create(kind: usize) -> Self;
}

/// How a task uses a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    /// As [`Data::read`](crate::Data::read).
    Read,
    /// As [`Data::write`](crate::Data::write).
    Write,
    /// As [`Data::commute`](crate::Data::commute).
    Commute,
}

#[inline(always)]
pub(super) const fn mode_bits(mode: Mode) -> u64 {
    (mode as u64) << MODE_SHIFT
}

/// A local or a shared datum.
pub struct Datum<V> {
    pub(super) target: Target,
    /// The flags and the tag of its accesses.
    pub(super) bits: u64,
    value: PhantomData<fn() -> V>,
}

/// A [`Datum`] with its type.
#[derive(Debug)]
pub enum Typed<V> {
    /// A datum of bytes.
    Bytes(AnyData<'static, Strided>),
    /// A datum that is one of the binding's values.
    Value(AnyData<'static, V>),
}

impl<V: Value> Datum<V> {
    /// A `Strided` with a tag, which its accesses carry for the binding. One that may have a descriptor needs a
    /// tag other than zero.
    #[inline]
    pub(super) fn of_bytes(target: Target, tag: u32) -> Self {
        debug_assert!(tag <= LARGEST_TAG);
        Self::new(target, u64::from(tag) << TAG_SHIFT)
    }

    #[inline]
    pub(super) fn new(target: Target, bits: u64) -> Self {
        Self { target, bits, value: PhantomData }
    }

    /// The handle, for the calls that any scope has.
    #[inline]
    pub fn typed(self) -> Typed<V> {
        if self.bits & IS_VALUE == 0 {
            Typed::Bytes(AnyData::of(self.target))
        } else {
            Typed::Value(AnyData::of(self.target))
        }
    }

    /// Whether every rank can name the datum.
    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self.target, Target::Shared(_))
    }

    /// An access to all of the datum.
    #[inline(always)]
    pub fn access(&self, mode: AccessMode) -> Access<V> {
        let (mode, intent) = match mode {
            AccessMode::Read => (Mode::Read, Intent::Read(None)),
            AccessMode::Write => (Mode::Write, Intent::Write),
            AccessMode::Commute => (Mode::Commute, Intent::Write),
        };
        Access::new(self.target, intent, self.bits | mode_bits(mode))
    }

    /// As [`Shared::read_runs`](crate::ranks::Shared::read_runs), in bytes; or `None` unless the datum is shared bytes
    /// that have all those runs apart.
    pub fn read_runs(
        &self,
        start: usize,
        len: usize,
        runs: usize,
        stride: usize,
    ) -> Option<Access<V>> {
        let Target::Shared(shared) = self.target else { return None };
        let end =
            runs.saturating_sub(1).checked_mul(stride)?.checked_add(start)?.checked_add(len)?;
        if self.bits & IS_VALUE != 0 || end > shared.len || runs > 1 && stride < len {
            return None;
        }
        let intent = Intent::Read(Some(Region { start, len, runs, stride }));
        Some(Access::new(self.target, intent, mode_bits(Mode::Read)))
    }
}

/// An access to a local or a shared datum.
pub struct Access<V>(pub(super) LocalOrShared<LocalAccess<V>, (Operand, u64)>);

impl<V: Value> Access<V> {
    /// `bits` are all of a word but the generation.
    #[inline(always)]
    pub(super) fn new(target: Target, intent: Intent, bits: u64) -> Self {
        Self(match target {
            Target::Local(used) => LocalOrShared::Local(LocalAccess::new(used, bits)),
            Target::Shared(target) => LocalOrShared::Shared((Operand { target, intent }, bits)),
        })
    }

    /// A contribution to a reduction into bytes. Each private copy must have a descriptor.
    pub fn reducing_bytes(reduction: AnyReduction<'static, Strided>) -> Self {
        Self::reducing(reduction, 0)
    }

    /// A contribution to a reduction into a value.
    pub fn reducing_value(reduction: AnyReduction<'static, V>) -> Self {
        Self::reducing(reduction, IS_VALUE)
    }

    fn reducing<T: ?Sized>(AnyReduction(reduction): AnyReduction<'static, T>, bits: u64) -> Self {
        let bits = |lanes| match lanes {
            Lanes::PER_WORKER => bits | IS_COPY | mode_bits(Mode::Reduce),
            _ => bits | IS_COPY | IS_UNBOUND | mode_bits(Mode::ReduceInOrder),
        };
        match reduction {
            LocalOrShared::Local(local) => {
                Self::new(Target::Local(local.used()), Intent::Write, bits(local.lanes))
            }
            LocalOrShared::Shared(shared) => Self::new(
                Target::Shared(shared.target.target),
                Intent::Reduce(shared.number),
                bits(shared.lanes),
            ),
        }
    }

    /// The access, if it is to a local datum.
    #[inline]
    pub fn local(&self) -> Option<LocalAccess<V>> {
        if let LocalOrShared::Local(local) = self.0 { Some(local) } else { None }
    }

    #[inline(always)]
    pub(super) fn localise(&self, slots: &mut ResolvedSlots<'_>) -> LocalAccess<V> {
        match self.0 {
            LocalOrShared::Local(local) => local,
            LocalOrShared::Shared((_, bits)) => {
                LocalAccess::new(Use::of(slots.take_next(), Mode::Read), bits)
            }
        }
    }
}

impl<V: Value> From<LocalAccess<V>> for Access<V> {
    #[inline(always)]
    fn from(local: LocalAccess<V>) -> Self {
        Self(LocalOrShared::Local(local))
    }
}

impl<V: Value> AccessList for Access<V> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        match &self.0 {
            LocalOrShared::Local(local) if local.word & IS_ABSENT != 0 => {}
            LocalOrShared::Local(local) => visitor.visit(local.used()),
            LocalOrShared::Shared((operand, _)) => visitor.visit_unresolved(operand),
        }
    }
}

/// An access to a datum of this rank's. With no padding, it is cheap to move.
pub struct LocalAccess<V> {
    /// Only an absent access has none.
    slot: Option<SlotPtr>,
    pub(super) word: u64,
    value: PhantomData<fn() -> V>,
}

/// What a body gets for an access.
#[derive(Debug)]
pub enum View<V> {
    /// Bytes, with the tag of their datum; a reduction's copy has zero.
    Bytes(*mut Strided, u32),
    /// One of the binding's values.
    Value(*mut V),
    /// Nothing, for a neighbour beyond a grid's edge.
    Absent,
}

impl<V: Value> LocalAccess<V> {
    /// Stands for no datum. Only a launch's lists may have it.
    pub const ABSENT: Self = Self { slot: None, word: IS_ABSENT, value: PhantomData };

    /// The mode is that of `bits`, and not of `used`.
    #[inline(always)]
    pub(super) fn new(used: Use, bits: u64) -> Self {
        Self { slot: Some(used.slot), word: bits | u64::from(used.generation), value: PhantomData }
    }

    /// The access must not be absent.
    #[inline(always)]
    pub(super) fn used(self) -> Use {
        debug_assert!(self.word & IS_ABSENT == 0);
        // SAFETY: UT3; every list that can have an absent access tests for it first.
        unsafe {
            let mode =
                std::mem::transmute::<u8, Mode>(((self.word & MODE_MASK) >> MODE_SHIFT) as u8);
            Use { slot: self.slot.unwrap_unchecked(), generation: self.word as u32, mode }
        }
    }

    /// The datum that an expansion has for this access, in the slot `alias`.
    pub(super) fn aliased(self, alias: SlotPtr) -> Datum<V> {
        assert!(self.word & IS_COPY == 0, "an expanding task cannot contribute to a reduction");
        Datum::new(Target::Local(Use::of(alias, Mode::Write)), self.word & UNUSUAL)
    }

    /// Whether the access is a read or a write of bytes, as a device's must be.
    pub fn suits_a_device(self) -> bool {
        self.word & (IS_VALUE | IS_ABSENT) == 0
            && matches!(self.used().mode, Mode::Read | Mode::Write)
    }

    /// Whether the body is to see only its projection's range of the view.
    #[inline]
    pub fn is_narrowed(self) -> bool {
        self.word & IS_NARROWED != 0
    }

    pub(super) fn bind_to_lane(&mut self, graph: &Graph) {
        if self.word & IS_UNBOUND != 0
            && let Some((slot, lane)) = reduction::next_lane(graph, self.used())
        {
            let bits = self.word & (MODE_MASK | IS_VALUE | IS_COPY) | u64::from(lane) << TAG_SHIFT;
            *self = Self::new(Use::of(slot, Mode::Write), bits);
        }
    }

    /// # Safety
    /// V1, and the access must be plain.
    #[inline(always)]
    pub(super) unsafe fn plain_view(self) -> *mut [u8] {
        // SAFETY: D3 and UT2.
        Strided::undescribed(unsafe { self.used().slot.pointer() })
    }

    /// # Safety
    /// V1, with `worker` the one that runs the task.
    #[inline]
    pub(super) unsafe fn view(self, worker: WorkerId) -> View<V> {
        let Some(slot) = self.slot else { return View::Absent };
        let tag = (self.word >> TAG_SHIFT) as u32;
        let copy = if self.used().mode == Mode::Reduce { worker.0 } else { tag as usize };
        // SAFETY: D3 and UT2; for a copy, R3 with R1 or R2.
        unsafe {
            match (self.word & IS_VALUE != 0, self.word & IS_COPY != 0) {
                (false, false) => View::Bytes(slot.pointer(), tag),
                (false, true) => View::Bytes(reduction::private_copy(slot, copy), 0),
                (true, false) => View::Value(slot.pointer()),
                (true, true) => View::Value(reduction::private_copy(slot, copy)),
            }
        }
    }
}

/// Makes each type `Clone`, `Copy` and `Debug` whatever its `V` is, which deriving would not.
macro_rules! plain_value {
    ($($name:ident)*) => {$(
        impl<V> Clone for $name<V> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<V> Copy for $name<V> {}

        impl<V> fmt::Debug for $name<V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
plain_value!(Datum Access LocalAccess);
