//! Reductions across ranks. Each rank reduces its own tasks' contributions into a local total, and sends
//! the owner that one value.

use std::any::TypeId;
use std::borrow::BorrowMut;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use super::codec::Shareable;
use super::operand::SharedRecipe;
use super::partials::{FIRST_OF_OPERATORS, Functions, Kind, Partial, Total};
use super::shared_graph::SharedGraph;
use super::shared_use::SharedDatum;
use crate::graph::data;
use crate::graph::handle::Data;
use crate::graph::operator::Reducible;
use crate::graph::reduction::{self, Lanes};
use crate::graph::state::Graph;
use crate::kernel::slot::{AnyPointer, SlotPtr};
use crate::kernel::spec::Spec;
use crate::memory::contents::{self, Adopted};
use crate::support::boxed::Boxed;

struct TypedFunctions<T: ?Sized, I, M> {
    identity: I,
    merge: M,
    value: PhantomData<fn(&mut T)>,
}

impl<T, P, I, M> Functions for TypedFunctions<T, I, M>
where
    T: ?Sized + Shareable,
    P: BorrowMut<T>,
    I: Fn() -> P + Send + Sync,
    M: Fn(&mut T, &T) + Send + Sync,
{
    unsafe fn merge(&self, into: SlotPtr, from: AnyPointer) {
        // SAFETY: D3; the caller promises that both are a `T`, and that it may write `into`.
        unsafe { (self.merge)(&mut *into.pointer::<T>(), &*from.get::<T>()) }
    }

    unsafe fn reset(&self, slot: SlotPtr) {
        // SAFETY: D3; the caller promises that the slot has a `T`, which it may write.
        let value = unsafe { &mut *slot.pointer::<T>() };
        assert!(value.assign((self.identity)().borrow_mut()), "an identity changed its length");
    }
}

/// # Safety
/// The scope of `graph` must end within `'s`.
unsafe fn make_total<'s, T, P, I, M>(
    graph: &Graph,
    functions: Arc<TypedFunctions<T, I, M>>,
) -> Total
where
    T: ?Sized + Shareable,
    P: BorrowMut<T> + Send + 's,
    I: Fn() -> P + Send + Sync + 's,
    M: Fn(&mut T, &T) + Send + Sync + 's,
{
    let weak: Weak<dyn Functions + 's> = Arc::downgrade(&functions) as _;
    // This is the middle of a step, or of a replay.
    let identity = graph.submitter.refusing_calls(&functions.identity);
    let holder = Boxed::new((identity, functions));
    // SAFETY: D2, as no task names the slot; D3, as the slot keeps the value. Only lifetimes are erased,
    // and the scope drops its slots' contents, and its tasks, before it ends.
    unsafe {
        let value: &mut T = (*holder.as_raw()).0.borrow_mut();
        let extent = value.extent();
        let value = std::ptr::from_mut(value);
        let slot = data::lend(graph, value, extent);
        *slot.contents() = Some(contents::erase(Adopted::new(holder, AnyPointer::new(value))));
        let functions = std::mem::transmute::<Weak<dyn Functions + 's>, Weak<dyn Functions>>(weak);
        Total { slot, functions }
    }
}

impl SharedRecipe {
    pub(crate) const fn of<T: ?Sized + Shareable + Reducible<O>, O: 'static>() -> &'static Self {
        &Self {
            operator: TypeId::of::<O>,
            name: std::any::type_name::<O>,
            make_total: |graph, bytes| {
                let identity = move || T::empty_partial(bytes);
                let functions = TypedFunctions {
                    identity,
                    merge: T::accumulate,
                    value: PhantomData::<fn(&mut T)>,
                };
                // SAFETY: T3; the functions borrow nothing.
                unsafe { make_total(graph, Arc::new(functions)) }
            },
        }
    }
}

/// Declares a reduction into `target`, and returns its number. If the functions capture nothing, and
/// the target has a reduction with the same ones, that one serves again.
///
/// # Safety
/// The scope of `graph` must end within `'s`, and the target must be a `T`.
#[track_caller]
pub(crate) unsafe fn declare<'s, T, P, I, M>(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    lanes: Lanes,
    identity: I,
    merge: M,
) -> u32
where
    T: ?Sized + Shareable,
    P: BorrowMut<T> + Send + 's,
    I: Fn() -> P + Send + Sync + 's,
    M: Fn(&mut T, &T) + Send + Sync + 's,
{
    if target.part.is_some() {
        let fault = "was given a part of a shared slice; contribute to that with an operator";
        graph.submitter.fail(Spec::of_call("reduction").misuse(&fault));
    }
    let types = reduction::stateless_functions::<I, M>();
    if let Some(number) = types.and_then(|types| find_declared(shared, target, types, lanes)) {
        return number;
    }
    let functions = Arc::new(TypedFunctions { identity, merge, value: PhantomData });
    let for_copies = Arc::clone(&functions);
    let for_merges = Arc::clone(&functions);
    let identity = move || (for_copies.identity)();
    let merge = move |into: &mut T, from: &T| (for_merges.merge)(into, from);
    // SAFETY: the caller's promise.
    let (total, local) = unsafe {
        let total = make_total(graph, functions);
        let local = reduction::declare(graph, Data::<T>::new(total.slot), lanes, identity, merge);
        (total, local)
    };
    add_declared(
        shared,
        target,
        Kind::Declared { functions: types, lanes, first_copy: local.used().slot },
        total,
    )
}

fn find_declared(
    shared: &SharedGraph,
    target: SharedDatum,
    types: TypeId,
    wanted: Lanes,
) -> Option<u32> {
    let is_same = |partial: &Partial| matches!(partial.kind, Kind::Declared { functions, lanes, .. } if functions == Some(types) && lanes == wanted);
    Some(shared.partials.borrow_mut().find(target.datum, is_same)?.number)
}

fn add_declared(shared: &SharedGraph, target: SharedDatum, kind: Kind, total: Total) -> u32 {
    let mut partials = shared.partials.borrow_mut();
    let number = partials.declared;
    partials.declared = (number + 1) % FIRST_OF_OPERATORS;
    let partial = Partial { number, kind, total, has_contributed: false };
    partials.by_target.entry(target.datum).or_default().push(partial);
    number
}
