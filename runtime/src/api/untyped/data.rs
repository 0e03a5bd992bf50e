//! Gives a scope untyped data, local or shared, and splits them.

use std::marker::PhantomData;

use neardag_comm::protocol;

use super::access::{Access, Datum, IS_VALUE, Value};
use crate::api::any::data::{AnyData, LocalOrShared, Target};
use crate::api::any::scope::AnyScope;
use crate::engines::ranks::calls;
use crate::engines::ranks::codec::Sealed;
use crate::engines::ranks::lifetime::Stay;
use crate::engines::ranks::operand::Intent;
use crate::engines::ranks::shared_use::SharedDatum;
use crate::graph::data;
use crate::graph::relations::Cut;
use crate::graph::state::Graph;
use crate::graph::strided::{self, Lent};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::Strided;
use crate::support::layout::Shape;

/// The tag of a local array, whose shape is in its descriptor.
const DESCRIBED: u32 = 1;

fn local(slot: SlotPtr) -> Target {
    Target::Local(Use::of(slot, Mode::Write))
}

fn own_new<V: Value>(graph: &Graph, kind: usize) -> SlotPtr {
    // SAFETY: T3; the value borrows nothing.
    unsafe { data::own(graph, V::create(kind), 0) }
}

/// Shared data whose owners and sizes the binding knows.
#[derive(Debug)]
pub struct Collection<V> {
    scope: u64,
    number: u32,
    bits: u64,
    value: PhantomData<fn() -> V>,
}

impl<V: Value> Collection<V> {
    /// The datum of a key, whose `owner` must be a rank of the scope. For bytes, `size` is their number; and an
    /// array needs a `tag` other than zero. For a value, `size` is its kind.
    #[inline]
    pub fn get(&self, key: u64, owner: u32, size: usize, tag: u32) -> Datum<V> {
        let datum = protocol::Datum { collection: self.number, key };
        let target = Target::Shared(SharedDatum {
            datum,
            home: owner,
            len: size,
            part: None,
            scope: self.scope,
        });
        Datum::new(target, Datum::<V>::of_bytes(target, tag).bits | self.bits)
    }
}

#[doc(hidden)]
impl AnyScope<'_, 'static> {
    /// Makes lent memory a datum. `guard` is dropped once no task can use the memory any more.
    ///
    /// # Safety
    /// The memory must be left to the scope's tasks until then.
    pub unsafe fn lend_untyped<V: Value>(self, lent: Lent, guard: impl Send + 'static) -> Datum<V> {
        // SAFETY: the caller's promise.
        let slot = unsafe { strided::lend(self.graph(), lent, guard) };
        Datum::of_bytes(local(slot), if matches!(lent, Lent::Array(_)) { DESCRIBED } else { 0 })
    }

    /// As [`lend_untyped`](Self::lend_untyped), for the master copy of a whole shared datum.
    ///
    /// # Safety
    /// As for `lend_untyped`; and only a datum with a tag may be lent an array.
    pub unsafe fn lend_shared_untyped<V: Value>(
        self,
        datum: Datum<V>,
        lent: Lent,
        guard: impl Send + 'static,
    ) {
        let (Target::Shared(target), Some(shared)) = (datum.target, self.route.shared) else {
            return;
        };
        assert!(
            target.part.is_none() && datum.bits & IS_VALUE == 0,
            "only whole bytes can be lent memory"
        );
        let bytes = match lent {
            Lent::Bytes(bytes) => bytes.len(),
            Lent::Array(descriptor) => descriptor.layout.shape.bytes(),
        };
        if calls::may_lend(self.graph(), &shared, target, bytes) {
            // SAFETY: the caller's promise.
            calls::set_master(&shared, target, unsafe { strided::lend(self.graph(), lent, guard) });
        }
    }

    /// Zeroed bytes at a multiple of `alignment`, which must be a power of two.
    #[inline]
    pub fn scratch_bytes<V: Value>(self, bytes: usize, alignment: usize) -> Datum<V> {
        Datum::of_bytes(local(strided::aligned_scratch(self.graph(), bytes, alignment, None)), 0)
    }

    /// A packed array of zeros.
    pub fn scratch_array<V: Value>(self, shape: Shape) -> Datum<V> {
        Datum::of_bytes(
            local(strided::aligned_scratch(self.graph(), shape.bytes(), 1, Some(shape))),
            DESCRIBED,
        )
    }

    /// As [`Submit::scratch_on`](crate::Submit::scratch_on).
    pub fn scratch_bytes_on<V: Value>(self, rank: usize, bytes: usize) -> Datum<V> {
        Datum::of_bytes(self.temporary_on::<Strided>(rank, strided::scratch, bytes), 0)
    }

    /// As [`Scope::own_expecting`](crate::Scope::own_expecting).
    pub fn own_value<V: Value>(self, value: V, expected_bytes: u64) -> Datum<V> {
        // SAFETY: T3; the value borrows nothing.
        Datum::new(local(unsafe { data::own(self.graph(), value, expected_bytes) }), IS_VALUE)
    }

    /// As [`Submit::own_default_on`](crate::Submit::own_default_on), for a new value of a kind.
    pub fn own_value_on<V: Value>(self, rank: usize, kind: usize) -> Datum<V> {
        Datum::new(self.temporary_on::<V>(rank, own_new::<V>, kind), IS_VALUE)
    }

    /// A collection of values or else of bytes; or `None` if the scope has no shared side.
    pub fn collection<V: Value>(self, name: &str, has_values: bool) -> Option<Collection<V>> {
        let shared = self.route.shared?;
        let (number, bits) = if has_values {
            (shared.add_collection(name, V::CODEC, own_new::<V>), IS_VALUE)
        } else {
            (shared.add_collection(name, Strided::CODEC, strided::scratch), 0)
        };
        Some(Collection { scope: shared.id, number, bits, value: PhantomData })
    }

    /// What messages call a shared datum of this scope, such as `x[3]`.
    pub fn name_of_shared<V: Value>(self, datum: Datum<V>) -> String {
        match (datum.target, self.route.shared) {
            (Target::Shared(target), Some(shared)) => shared.name_of(target.datum),
            _ => unreachable!("the datum is shared"),
        }
    }

    /// Splits bytes into parts of `len`, which must not be zero.
    ///
    /// # Safety
    /// The datum must be bytes that are adjacent on every rank.
    pub unsafe fn split_every<V: Value>(self, whole: Datum<V>, len: usize) -> Vec<Datum<V>> {
        // SAFETY: the caller's promise.
        unsafe { self.split_untyped(whole, Cut::Every(len), std::iter::repeat(0)) }
    }

    /// Splits bytes in two, before the byte at `mid`.
    ///
    /// # Safety
    /// As for [`split_every`](Self::split_every).
    pub unsafe fn split_in_two<V: Value>(self, whole: Datum<V>, mid: usize) -> Vec<Datum<V>> {
        // SAFETY: the caller's promise.
        unsafe { self.split_untyped(whole, Cut::At(mid), std::iter::repeat(0)) }
    }

    /// Splits an array as [`Shape::tiles`] does. Each tile of a shared one gets the next of `tags`.
    ///
    /// # Safety
    /// The datum must be an array of that shape, and no tag may be zero.
    pub unsafe fn split_tiles<V: Value>(
        self,
        whole: Datum<V>,
        shape: Shape,
        tile: [usize; 3],
        tags: &[u32],
    ) -> Vec<Datum<V>> {
        let tags = tags.iter().copied().chain(std::iter::repeat(DESCRIBED));
        // SAFETY: the caller's promise.
        unsafe { self.split_untyped(whole, Cut::Tiles { shape, tile }, tags) }
    }

    unsafe fn split_untyped<V: Value>(
        self,
        whole: Datum<V>,
        cut: Cut,
        tags: impl Iterator<Item = u32>,
    ) -> Vec<Datum<V>> {
        let parts = match (whole.target, self.route.shared) {
            (Target::Local(used), _) => {
                // SAFETY: UT1 and UT2, as each public split's caller promises.
                unsafe { strided::split(self.graph(), used, cut) }.into_iter().map(local).collect()
            }
            (Target::Shared(target), Some(shared)) => {
                calls::split(self.graph(), &shared, target, cut)
                    .into_iter()
                    .map(Target::Shared)
                    .collect()
            }
            (Target::Shared(_), None) => Vec::new(),
        };
        parts.into_iter().zip(tags).map(|(part, tag)| Datum::of_bytes(part, tag)).collect()
    }

    /// As [`SharedScope::move_to`](crate::ranks::SharedScope::move_to), or else as `move_for_good`.
    pub fn move_untyped<V: Value>(self, datum: Datum<V>, rank: usize, is_for_good: bool) {
        self.move_target(
            datum.target,
            rank,
            if is_for_good { Stay::ForGood } else { Stay::UntilTheEnd },
        );
    }

    /// Sends what a read needs to one rank, or else to all. It does nothing for local data.
    pub fn send_ahead<V: Value>(self, read: Access<V>, rank: Option<usize>) {
        let LocalOrShared::Shared((operand, _)) = read.0 else { return };
        assert!(matches!(operand.intent, Intent::Read(_)), "only a read can be sent ahead");
        match rank {
            Some(rank) => self.copy_operand_to(operand, rank),
            None => self.broadcast_operand(operand),
        }
    }
}

#[doc(hidden)]
impl<'s> AnyScope<'_, 's> {
    /// The number of bytes in a datum.
    pub fn bytes_in(self, datum: AnyData<'s, Strided>) -> usize {
        Self::len_of::<u8>(datum.target())
    }
}
