//! Gives a scope its data, lent or owned, and discards them.

use std::sync::atomic::Ordering::Relaxed;

use super::family::{self, Slots};
use super::relations::{self, Traits};
use super::replay::tape::{Discard, Renewal};
use super::space::HostUse;
use super::state::Graph;
use super::{internal, merge, prepare, tidy, wait};
use crate::kernel::access::{Mode, Use};
use crate::kernel::observer::ScopeEvent;
use crate::kernel::scope_state::{Refund, ScopeState};
use crate::kernel::slot::{AnyPointer, Contents, SlotPtr};
use crate::kernel::spec::Spec;
use crate::memory::contents::{self, Adopted, OwnedValue, Scratch, payload_bytes};
use crate::memory::locality;
use crate::memory::payload::{Extent, Payload};
use crate::support::arena::Stable;
use crate::support::boxed::Boxed;
use crate::support::plain::Plain;
use crate::support::sync::lock;
use std::sync::Arc;

/// A slot for `value`, whose values are the `extent`.
///
/// # Safety
/// The value must be left to the scope's tasks until the scope ends (D3).
#[inline]
pub(crate) unsafe fn lend<T: ?Sized>(graph: &Graph, value: *mut T, extent: Extent) -> SlotPtr {
    let Extent { address, bytes } = extent;
    let slot = graph.new_slot(bytes as u64);
    // SAFETY: D2, as no task names the slot; D3 is the caller's promise.
    unsafe { slot.point_to(AnyPointer::new(value)) };
    if graph.submitter.services.team.zones.tracks_addresses() {
        locate(graph, slot, address);
    }
    graph.recordings.note_made(slot, Renewal::Needless);
    slot
}

/// Finds out where a new datum lies.
fn locate(graph: &Graph, slot: SlotPtr, address: usize) {
    let span = address..address + slot.bytes() as usize;
    locality::enter(&graph.submitter.services.team.zones, &slot, span, true);
    graph.submitter.notify(|| ScopeEvent::DatumAdded(slot));
}

/// A slot for a zeroed `[T]`, which is allocated when its first writer starts.
pub(crate) fn scratch<T: Plain>(graph: &Graph, len: usize) -> SlotPtr {
    let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
    unallocated(graph, bytes, Box::new(scratch_memory::<T>(graph, len)))
}

/// The contents of a zeroed `[T]`, for a slot of this graph.
pub(super) fn scratch_memory<T: Plain>(graph: &Graph, len: usize) -> Scratch<T> {
    // SAFETY: A1; a slot's contents are dropped before their scope ends.
    let zones = unsafe { Stable::new(&graph.submitter.services.team.zones) };
    Scratch { zones, len, buffer: None }
}

/// A slot for a datum of zeros, which `contents` allocates.
#[inline]
pub(super) fn unallocated(graph: &Graph, bytes: u64, contents: Box<dyn Contents>) -> SlotPtr {
    let slot = graph.new_slot(bytes);
    relations::add_traits(slot, Traits::UNALLOCATED | Traits::OWNED);
    // SAFETY: D2, as no task names the slot. D3 holds because the first task to name the slot prepares
    // it, and fails the scope if it cannot.
    unsafe {
        slot.point_to(AnyPointer::UNSET);
        *slot.contents() = Some(contents);
    }
    graph.recordings.note_made(slot, Renewal::Zeros);
    slot
}

/// A slot that owns `holder`, for the value that `holder` points to.
///
/// # Safety
/// What the holder borrows must outlive the scope.
#[track_caller]
pub(crate) unsafe fn adopt<P: Send, T: ?Sized>(
    graph: &Graph,
    holder: P,
    value_in: impl FnOnce(&mut P) -> &mut T,
) -> SlotPtr {
    let holder = Boxed::new(holder);
    // SAFETY: BX1; nothing else refers to the holder until it is dropped.
    let value = value_in(unsafe { &mut *holder.as_raw() });
    let extent = Extent::of_value(value);
    let pointer = AnyPointer::new(std::ptr::from_mut(value));
    let slot = reserve(graph, extent.bytes as u64, 0);
    relations::add_traits(slot, Traits::OWNED);
    // SAFETY: D2, as no task names the slot; D3, as the slot keeps the holder; the scope drops its
    // contents before it ends.
    unsafe {
        slot.point_to(pointer);
        *slot.contents() = Some(contents::erase(Adopted::new(holder, pointer)));
    }
    if graph.submitter.services.team.zones.tracks_addresses() {
        locate(graph, slot, extent.address);
    }
    graph.recordings.note_made(slot, Renewal::Impossible);
    slot
}

/// A slot that owns `value`, and holds at least `expected_bytes` of the budget until its first write.
///
/// # Safety
/// What the value borrows must outlive the scope.
#[track_caller]
pub(crate) unsafe fn own<T: Payload>(graph: &Graph, value: T, expected_bytes: u64) -> SlotPtr {
    // SAFETY: the caller's promise.
    unsafe { own_renewable(graph, value, expected_bytes, None) }
}

/// A slot that owns the default `T`.
#[track_caller]
pub(crate) fn own_default<T: Payload + Default + 'static>(graph: &Graph) -> SlotPtr {
    // A rank makes its master copies in the middle of a step, or of a replay.
    let value = graph.submitter.refusing_calls(T::default);
    // SAFETY: T3; the value borrows nothing.
    unsafe { own_renewable(graph, value, 0, Some(T::default)) }
}

/// # Safety
/// As for [`own`].
#[track_caller]
unsafe fn own_renewable<T: Payload>(
    graph: &Graph,
    value: T,
    expected_bytes: u64,
    make_new: Option<fn() -> T>,
) -> SlotPtr {
    let bytes = graph.submitter.refusing_calls(|| payload_bytes(&value));
    let slot = reserve(graph, bytes, expected_bytes);
    // A value with no destructor owns no heap memory, and so keeps its size. Its writes can be direct.
    let is_fixed =
        !std::mem::needs_drop::<T>() && expected_bytes == 0 && bytes == size_of::<T>() as u64;
    relations::add_traits(slot, if is_fixed { Traits::OWNED } else { Traits::MEASURED });
    let value = OwnedValue { value: Boxed::new(value), make_new };
    locality::follow_growable(
        &graph.submitter.services.team.zones,
        &slot,
        &value,
        slot.bytes(),
        None,
    );
    // SAFETY: D2, as no task names the slot; D3, as the slot keeps the value; the scope drops its
    // contents before it ends.
    unsafe {
        slot.point_to(AnyPointer::new(value.value.as_raw()));
        *slot.contents() = Some(contents::erase(value));
    }
    let renewal = if make_new.is_some() { Renewal::Default } else { Renewal::Impossible };
    graph.recordings.note_made(slot, renewal);
    slot
}

/// A slot for a datum of `bytes`, once the budget has room for it.
#[track_caller]
fn reserve(graph: &Graph, bytes: u64, expected_bytes: u64) -> SlotPtr {
    let submitter = &graph.submitter;
    let spec = Spec::of_call("own");
    let charge = bytes.max(expected_bytes);
    let reserved = submitter
        .enter(spec.location)
        .and_then(|()| prepare::wait_for_budget(graph, &|| charge, &spec));
    let slot = graph.new_slot(bytes);
    if submitter.succeeded(reserved) {
        submitter.scope().budget.charge(charge);
        slot.charged_bytes.store(charge, Relaxed);
    }
    slot
}

/// Ends the use of a datum and its parts. Unlike a task this goes on in a failed scope, so that a
/// loop there stays in flat memory.
#[track_caller]
pub(crate) fn discard(graph: &Graph, whole: Use) {
    let submitter = &graph.submitter;
    let has_room = submitter.pool.submitted() < submitter.room_until.get();
    let is_plain = whole.is_direct()
        && !relations::has(
            whole.slot,
            Traits::PART | Traits::SPLIT | Traits::TARGET | Traits::ALIAS | Traits::HIDDEN,
        );
    if has_room && is_plain && submitter.scope().machine.is_in_own_process() {
        return retire_plain(graph, whole.slot);
    }
    let spec = Spec::of_call("discard");
    let checked = submitter.enter(spec.location).and_then(|()| {
        prepare::check(graph, &[whole], &spec)?;
        if relations::has(whole.slot, Traits::PART) {
            return Err(spec.misuse(&"was given a part; discard the whole datum, or `unsplit` it"));
        }
        if relations::has(whole.slot, Traits::ALIAS) {
            return Err(
                spec.misuse(&"was given a datum that its expanding task names; discard it outside")
            );
        }
        prepare::check_not_hidden(whole.slot, &spec)?;
        wait::for_room(submitter, 1)?;
        graph.recordings.take_discard(whole.slot, &spec)
    });
    match checked {
        Ok(Discard::Now) => retire(graph, whole.slot),
        Ok(Discard::Recorded) => {}
        Err(error) => submitter.fail(error),
    }
}

/// Makes the handles of a datum, its parts and its reductions stale now, and frees them after their
/// last use. The datum must be no part.
pub(crate) fn retire(graph: &Graph, slot: SlotPtr) {
    if !relations::has(slot, Traits::SPLIT | Traits::TARGET) {
        return retire_plain(graph, slot);
    }
    merge::into(graph, slot);
    let mut slots = family::descendants(slot);
    slots.push(slot);
    retire_after(graph, slots, &family::leaves(slot));
}

/// [`retire`], for a datum that has neither parts nor reductions.
fn retire_plain(graph: &Graph, slot: SlotPtr) {
    let scope = graph.submitter.scope();
    internal::ready_on_host(graph, slot, HostUse::Retire);
    // SAFETY: D2; the task follows all that use the slot.
    let free = move || unsafe { free(scope, slot) };
    tidy::submit(&graph.submitter, Spec::named("discard"), &[Use::of(slot, Mode::Write)], free);
    forget(graph, slot);
}

/// Makes the handles of `slots` and of their reductions stale now, and frees them once the `leaves`
/// that cover them are no longer in use.
pub(super) fn retire_after(graph: &Graph, mut slots: Slots, leaves: &[SlotPtr]) {
    let mut writes: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Write)).collect();
    for reduction in slots.clone().into_iter().flat_map(relations::reductions_into) {
        merge::one(graph, &reduction);
        writes.extend(reduction.copy_slots.iter().map(|&slot| Use::of(slot, Mode::Write)));
        slots.extend_from_slice(&reduction.copy_slots);
    }
    for &leaf in leaves {
        internal::ready_on_host(graph, leaf, HostUse::Retire);
    }
    let scope = graph.submitter.scope();
    let retired = slots.clone();
    // SAFETY: D2; the task follows all that use the slots.
    let free = move || unsafe { free_all(scope, &retired) };
    tidy::submit(&graph.submitter, Spec::named("discard"), &writes, free);
    for slot in slots {
        forget(graph, slot);
    }
}

/// Merges a declared reduction, given its first copy slot, and ends it.
#[track_caller]
pub(crate) fn discard_reduction(graph: &Graph, first_copy: Use) {
    let spec = Spec::of_call("discard_reduction");
    let submitter = &graph.submitter;
    let checked = submitter.enter(spec.location).and_then(|()| {
        prepare::check(graph, &[Use { mode: Mode::Reduce, ..first_copy }], &spec)?;
        wait::for_room(submitter, 1)
    });
    // A recording's tasks are going to use the reduction again.
    if !submitter.succeeded(checked) || graph.is_recording() {
        return;
    }
    let reduction = relations::copy_of(first_copy.slot).expect("the handle is a reduction's");
    // Other declarations may have given the same reduction, which then costs nothing more.
    if reduction.identity.is_some() {
        return;
    }
    merge::one(graph, &reduction);
    relations::update(reduction.target.slot, |own| {
        let place = own.reductions.iter().rposition(|own| Arc::ptr_eq(own, &reduction));
        own.reductions.remove(place.expect("a target lists its reductions"));
    });
    retire_after(graph, Slots::from_slice(&reduction.copy_slots), &reduction.copy_slots);
}

#[inline]
fn forget(graph: &Graph, slot: SlotPtr) {
    slot.dependencies.history.clear(&graph.submitter.pool);
    slot.dependencies.retire();
    graph.slots.has_retired.set(true);
}

/// Drops what the scope owns of `slot`, and lets the slot serve another datum.
///
/// # Safety
/// No task may use the slot any more (D2).
#[inline]
unsafe fn free(scope: Stable<ScopeState>, slot: SlotPtr) {
    // SAFETY: the caller's promise.
    let remains = unsafe { DiscardedDatum::of(scope, slot) };
    lock(&scope.freed).push(slot);
    // A destructor may panic, so the slot is listed first.
    drop(remains);
}

/// As [`free`], for several slots.
///
/// # Safety
/// As for [`free`].
unsafe fn free_all(scope: Stable<ScopeState>, slots: &[SlotPtr]) {
    // SAFETY: the caller's promise.
    let remains: Vec<_> =
        slots.iter().map(|&slot| unsafe { DiscardedDatum::of(scope, slot) }).collect();
    lock(&scope.freed).extend_from_slice(slots);
    drop(remains);
}

/// What a discarded datum leaves. The refund is dropped last, so that the budget never has room for
/// memory that is still in use.
struct DiscardedDatum {
    _contents: Option<Box<dyn Contents>>,
    _refund: Refund,
}

impl DiscardedDatum {
    /// # Safety
    /// As for [`free`].
    #[inline]
    unsafe fn of(scope: Stable<ScopeState>, slot: SlotPtr) -> Self {
        slot.set_spoiled_by(None);
        Self {
            // SAFETY: the caller's promise.
            _contents: unsafe { slot.contents() }.take(),
            _refund: Refund { scope, bytes: slot.charged_bytes.swap(0, Relaxed) },
        }
    }
}
