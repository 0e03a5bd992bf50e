//! Declares a reduction across ranks. Each rank reduces its own tasks' contributions into a local
//! total, and sends the owner that one value.

use std::borrow::BorrowMut;
use std::marker::PhantomData;

use super::codec::Shareable;
use super::shared_graph::{Operator, Partial, SharedGraph};
use crate::graph::data;
use crate::graph::handle::Data;
use crate::graph::reduction::{self, Reduction};
use crate::graph::state::Graph;
use crate::kernel::slot::SlotPtr;
use crate::support::arena::Stable;

pub(crate) struct DeclaredReduction<'s, T: ?Sized> {
    /// Names the reduction on every rank.
    pub(crate) number: u32,
    /// The reduction into this rank's total.
    pub(crate) local: Reduction<'s, T>,
}

struct ReductionFunctions<T: ?Sized, I, M> {
    identity: I,
    merge: M,
    value: PhantomData<fn(&mut T)>,
}

impl<T, P, I, M> Operator for ReductionFunctions<T, I, M>
where
    T: ?Sized + Shareable,
    P: BorrowMut<T>,
    I: Fn() -> P + Sync,
    M: Fn(&mut T, &T) + Sync,
{
    unsafe fn merge(&self, into: SlotPtr, from: SlotPtr) {
        // SAFETY: the caller's promise.
        unsafe { (self.merge)(&mut *into.pointer::<T>(), &*from.pointer::<T>()) }
    }

    unsafe fn reset(&self, slot: SlotPtr) {
        // SAFETY: the caller's promise.
        let value = unsafe { &mut *slot.pointer::<T>() };
        assert!(value.assign((self.identity)().borrow_mut()), "an identity changed its length");
    }
}

/// # Safety
/// The scope of `graph` must end within `'s`.
#[track_caller]
pub(crate) unsafe fn declare<'s, T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
    graph: &Graph,
    shared: &SharedGraph,
    identity: impl Fn() -> P + Send + Sync + 's,
    merge: impl Fn(&mut T, &T) + Send + Sync + 's,
) -> DeclaredReduction<'s, T> {
    // SAFETY: the caller's promise.
    let functions =
        unsafe { graph.hold(ReductionFunctions { identity, merge, value: PhantomData }) };
    let functions = functions.for_tasks();
    // SAFETY: the caller's promise.
    let held_total = unsafe { graph.hold((functions.identity)()) }.for_tasks();
    // SAFETY: H1 and D3; nothing else refers to the value, and a datum is reached only while tasks can run.
    let total = unsafe {
        let value: &mut T = (*held_total.as_ptr()).borrow_mut();
        let bytes = size_of_val(value);
        data::lend(graph, std::ptr::from_mut(value), bytes)
    };
    // SAFETY: A1; only the lifetime changes, and the scope keeps the functions until it has run all its tasks.
    let operator =
        unsafe { Stable::new(std::mem::transmute::<&dyn Operator, &dyn Operator>(&*functions)) };
    let number = add_partial(shared, Partial { total, operator, has_contributed: false });

    let identity = move || (functions.identity)();
    let merge = move |into: &mut T, from: &T| (functions.merge)(into, from);
    // SAFETY: the caller's promise.
    let local = unsafe { reduction::declare(graph, Data::new(total), None, identity, merge) };
    DeclaredReduction { number, local }
}

/// Returns the number of the reduction.
fn add_partial(shared: &SharedGraph, partial: Partial) -> u32 {
    let mut partials = shared.partials.borrow_mut();
    partials.push(partial);
    partials.len() as u32 - 1
}
