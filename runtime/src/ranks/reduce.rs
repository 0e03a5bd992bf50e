//! Reductions across ranks. Each rank reduces its own tasks' contributions, and sends the owner one value.

use std::borrow::BorrowMut;

use neardag_comm::protocol::Need;

use super::access::sealed::Claims;
use super::access::{Claim, Finder};
use super::steps::{Partial, PartialOps};
use super::{Shareable, Shared, SharedAccess, SharedScope};
use crate::arena::Stable;
use crate::data::slot::{SlotPtr, Use};
use crate::{Reduce, Reduction};

/// A way of accumulating into a shared datum; see [`SharedScope::reduction`].
pub struct SharedReduction<'s, T: ?Sized> {
    target: Shared<'s, T>,
    number: u32,
    local: Reduction<'s, T>,
}

/// From [`SharedReduction::reduce`].
pub struct SharedReduce<'s, T: ?Sized>(SharedReduction<'s, T>);

impl<'s> SharedScope<'s, '_> {
    /// As [`Scope::reduction`](crate::Scope::reduction), for a shared datum. When that is next
    /// used, each rank's total goes to its owner, which merges them in the order of the ranks.
    ///
    /// Every rank must declare the same reductions in the same order.
    #[track_caller]
    pub fn reduction<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
        self,
        target: Shared<'s, T>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> SharedReduction<'s, T> {
        let (identity, merge) =
            (self.local.hold(identity).for_tasks(), self.local.hold(merge).for_tasks());
        let total = self.local.hold(identity()).for_tasks();
        // SAFETY: H1; nothing else refers to the value, and a datum is reached only while tasks can run.
        let total = self.local.lend(unsafe { &mut *total.as_ptr() }.borrow_mut());
        let apply = move |into: Option<SlotPtr>, from: SlotPtr| {
            // SAFETY: S1; the caller's task writes both slots.
            let (into, from) =
                unsafe { (into.map(|into| &mut *into.pointer::<T>()), &mut *from.pointer::<T>()) };
            match into {
                Some(into) => merge(into, from),
                None => {
                    assert!(from.assign(identity().borrow_mut()), "an identity changed its length")
                }
            }
        };
        // SAFETY: A1; only the lifetime changes, and the scope keeps it until it has run all its tasks.
        let ops = unsafe {
            Stable::new(std::mem::transmute::<&PartialOps<'s>, &PartialOps<'static>>(
                &*self.local.hold(apply).for_tasks(),
            ))
        };
        let mut partials = self.state.partials.borrow_mut();
        partials.push(Partial { total: total.slot(), ops });
        #[expect(clippy::redundant_closure, reason = "the pointer is moved, and not the function")]
        let identity = move || identity();
        SharedReduction {
            target,
            number: partials.len() as u32 - 1,
            local: self.local.reduction(total, identity, move |into, from| merge(into, from)),
        }
    }
}

impl<'s, T: ?Sized> SharedReduction<'s, T> {
    /// An access that gives the body a private `&mut T` to add to.
    pub fn reduce(self) -> SharedReduce<'s, T> {
        SharedReduce(self)
    }
}

impl<T: ?Sized> Claims for SharedReduce<'_, T> {
    fn each_claim(&self, shared: &mut dyn FnMut(Claim), _: &mut dyn FnMut(Use)) {
        shared(self.0.target.claim(Need::Reduce(self.0.number)));
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedReduce<'s, T> {
    type Local = Reduce<'s, T>;

    fn localise(&self, _: &Finder<'_>) -> Self::Local {
        self.0.local.reduce()
    }
}
