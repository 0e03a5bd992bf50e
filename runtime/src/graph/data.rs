//! Gives a scope its data, lent or owned, and discards them.

use std::sync::atomic::Ordering::Relaxed;

use super::family::{self, Slots};
use super::internal::{self, Duty};
use super::relations::{self, Traits};
use super::space::HostUse;
use super::state::Graph;
use super::{merge, prepare, wait};
use crate::kernel::access::{Mode, Use};
use crate::kernel::observer::ScopeEvent;
use crate::kernel::scope_state::{Refund, ScopeState};
use crate::kernel::slot::{AnyPointer, Contents, SlotPtr};
use crate::kernel::spec::Spec;
use crate::memory::contents::{self, Scratch, payload_bytes};
use crate::memory::locality;
use crate::memory::payload::Payload;
use crate::support::arena::Stable;
use crate::support::boxed::Boxed;
use crate::support::plain::Plain;
use crate::support::sync::lock;

/// A slot for the `bytes` at `value`.
///
/// # Safety
/// The value must be left to the scope's tasks until the scope ends (D3).
#[inline]
pub(crate) unsafe fn lend<T: ?Sized>(graph: &Graph, value: *mut T, bytes: usize) -> SlotPtr {
    let slot = graph.new_slot(bytes as u64);
    // SAFETY: D2, as no task names the slot; D3 is the caller's promise.
    unsafe { slot.point_to(AnyPointer::new(value)) };
    if graph.submitter.services.team.zones.are_several() {
        locate(graph, slot, value.addr());
    }
    slot
}

/// Finds out where a new datum lies, on a machine with several zones.
fn locate(graph: &Graph, slot: SlotPtr, address: usize) {
    let span = address..address + slot.bytes() as usize;
    locality::enter(&graph.submitter.services.team.zones, &slot, span, true);
    graph.submitter.notify(|| ScopeEvent::DatumAdded(slot));
}

/// A slot for a zeroed `[T]`, which is allocated when its first writer starts.
pub(crate) fn scratch<T: Plain>(graph: &Graph, len: usize) -> SlotPtr {
    let slot = graph.new_slot((len as u64).saturating_mul(size_of::<T>() as u64));
    relations::add_traits(slot, Traits::UNALLOCATED | Traits::OWNED);
    // SAFETY: A1 for the zones. D2, as no task names the slot. D3 holds because the first task to
    // name the slot prepares it, and fails the scope if it cannot.
    unsafe {
        let zones = Stable::new(&graph.submitter.services.team.zones);
        slot.point_to(AnyPointer::UNSET);
        *slot.contents() = Some(Box::new(Scratch::<T> { zones, len, buffer: None }));
    }
    slot
}

/// A slot that owns `value`, and holds at least `expected_bytes` of the budget until its first write.
///
/// # Safety
/// What the value borrows must outlive the scope.
#[track_caller]
pub(crate) unsafe fn own<T: Payload>(graph: &Graph, value: T, expected_bytes: u64) -> SlotPtr {
    let slot = reserve_measured(graph, payload_bytes(&value), expected_bytes);
    let value = Boxed::new(value);
    // SAFETY: D2, as no task names the slot; D3, as the slot keeps the value; the scope drops its
    // contents before it ends.
    unsafe {
        slot.point_to(AnyPointer::new(value.as_raw()));
        *slot.contents() = Some(contents::erase(value));
    }
    slot
}

#[track_caller]
fn reserve_measured(graph: &Graph, bytes: u64, expected_bytes: u64) -> SlotPtr {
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
    relations::add_traits(slot, Traits::MEASURED);
    slot
}

/// Ends the use of a datum and its parts. Unlike a task this goes on in a failed scope, so that a
/// loop there stays in flat memory.
#[track_caller]
pub(crate) fn discard(graph: &Graph, whole: Use) {
    let submitter = &graph.submitter;
    let has_room = submitter.pool.submitted() < submitter.room_until.get();
    let is_plain = whole.is_direct() && !relations::has(whole.slot, Traits::PART | Traits::SPLIT);
    if has_room && is_plain && submitter.scope().machine.is_in_own_process() {
        return retire(graph, whole.slot);
    }
    let spec = Spec::of_call("discard");
    let checked = submitter.enter(spec.location).and_then(|()| {
        prepare::check(graph, &[whole], &spec)?;
        if relations::has(whole.slot, Traits::PART) {
            return Err(spec.misuse(&"was given a part; discard the whole datum, or `unsplit` it"));
        }
        wait::for_room(submitter, 1)
    });
    if !submitter.succeeded(checked) {
        return;
    }
    merge::into(graph, whole.slot);
    if relations::has(whole.slot, Traits::SPLIT) {
        let mut slots = family::descendants(whole.slot);
        slots.push(whole.slot);
        retire_after(graph, slots, &family::leaves(whole.slot));
    } else {
        retire(graph, whole.slot);
    }
}

/// Makes the handles of an undivided datum stale now, and frees the datum after its last use.
pub(crate) fn retire(graph: &Graph, slot: SlotPtr) {
    let scope = graph.submitter.scope();
    graph.spaces.write_back(&graph.submitter, slot, HostUse::Retire);
    // SAFETY: D2; the task follows all that use the slot.
    let free = move || unsafe { free(scope, slot) };
    internal::tidy_after(graph, Spec::named("discard"), slot, free);
    forget(graph, slot);
}

/// Makes the handles of `slots` stale now, and frees them once the `leaves` that cover them are no
/// longer in use.
pub(super) fn retire_after(graph: &Graph, slots: Slots, leaves: &[SlotPtr]) {
    let scope = graph.submitter.scope();
    for &leaf in leaves {
        graph.spaces.write_back(&graph.submitter, leaf, HostUse::Retire);
    }
    let writes: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Write)).collect();
    let retired = slots.clone();
    // SAFETY: D2; the task follows all that use the slots.
    let free = move || unsafe { free_all(scope, &retired) };
    internal::submit(graph, Spec::named("discard"), Duty::Tidies, &writes, free);
    for slot in slots {
        forget(graph, slot);
    }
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
