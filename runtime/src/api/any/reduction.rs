//! A declared reduction into a datum of either kind.

use std::borrow::BorrowMut;
use std::fmt;

use super::data::{AnyData, LocalOrShared, Target};
use super::scope::AnyScope;
use crate::api::ranks::reduce::{SharedReduce, SharedReduction};
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::{self, lifetime};
use crate::graph::data;
use crate::graph::reduction::{self, Lanes, Reduce, Reduction};
use crate::kernel::spec::Spec;

/// A way of accumulating into a datum; see [`Submit::reduction`](crate::Submit::reduction).
pub struct AnyReduction<'s, T: ?Sized>(
    pub(crate) LocalOrShared<Reduction<'s, T>, SharedReduction<'s, T>>,
);

impl<'s, T: ?Sized> AnyReduction<'s, T> {
    /// An access that gives the body a private `&mut T` to add to.
    #[inline]
    pub fn reduce(self) -> LocalOrShared<Reduce<'s, T>, SharedReduce<'s, T>> {
        match self.0 {
            LocalOrShared::Local(local) => LocalOrShared::Local(local.reduce()),
            LocalOrShared::Shared(shared) => LocalOrShared::Shared(shared.reduce()),
        }
    }
}

impl<'s, T: ?Sized> From<Reduction<'s, T>> for AnyReduction<'s, T> {
    fn from(reduction: Reduction<'s, T>) -> Self {
        Self(LocalOrShared::Local(reduction))
    }
}

impl<'s, T: ?Sized> From<SharedReduction<'s, T>> for AnyReduction<'s, T> {
    fn from(reduction: SharedReduction<'s, T>) -> Self {
        Self(LocalOrShared::Shared(reduction))
    }
}

impl<T: ?Sized> Clone for AnyReduction<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for AnyReduction<'_, T> {}

impl<T: ?Sized> fmt::Debug for AnyReduction<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyReduction").finish_non_exhaustive()
    }
}

/// No scope has this id.
const NO_SCOPE: u64 = u64::MAX;

impl<'s> AnyScope<'_, 's> {
    #[track_caller]
    pub(crate) fn declare<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
        self,
        target: AnyData<'s, T>,
        lanes: Lanes,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> AnyReduction<'s, T> {
        let _call = self.call();
        let is_accepted = self.accept(target.target(), &Spec::of_call("reduction")).is_ok();
        match target {
            // The scope has failed, and every other refuses the result as stale.
            AnyData::Local(data) if !is_accepted => Reduction::refused(data).into(),
            AnyData::Shared(mut data) if !is_accepted => {
                data.target.scope = NO_SCOPE;
                SharedReduction::new(data, 0, lanes).into()
            }
            AnyData::Local(data) => {
                // SAFETY: T3; the scope ends within `'s`.
                unsafe { reduction::declare(self.graph(), data, lanes, identity, merge) }.into()
            }
            AnyData::Shared(data) => {
                // SAFETY: T3 and D3; the scope ends within `'s`, and the handle shows the target's type.
                let number = unsafe {
                    ranks::reduction::declare(
                        self.graph(),
                        &self.shared(),
                        data.target,
                        lanes,
                        identity,
                        merge,
                    )
                };
                SharedReduction::new(data, number, lanes).into()
            }
        }
    }

    #[track_caller]
    pub(crate) fn end_reduction<T: ?Sized>(self, AnyReduction(reduction): AnyReduction<'s, T>) {
        let _call = self.call();
        let spec = Spec::of_call("discard_reduction");
        match reduction {
            LocalOrShared::Local(local) => {
                if self.accept(Target::Local(local.used()), &spec).is_ok() {
                    data::discard_reduction(self.graph(), local.used());
                }
            }
            LocalOrShared::Shared(shared) => {
                if let Some(target) =
                    self.accept_shared(Target::Shared(shared.target.target), &spec)
                {
                    lifetime::discard_reduction(
                        self.graph(),
                        &self.shared(),
                        &spec,
                        target,
                        shared.number,
                    );
                }
            }
        }
    }
}
