//! The handle through which a program names a datum.
#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;

/// A datum of type `T` in the scope `'s`.
///
/// It is a small `Copy` value. It is invariant in `'s`, so another scope's handle does not compile.
/// Those of [owned scopes](crate::OwnedScope) are all `'static`, and are checked as they are used.
pub struct Data<'s, T: ?Sized> {
    slot: SlotPtr,
    generation: u32,
    invariant: PhantomData<Invariant<'s, T>>,
}

type Invariant<'s, T> = fn(&'s (), *mut T) -> &'s ();

impl<'s, T: ?Sized> Data<'s, T> {
    /// The handle for a slot that was just made to hold a `T`.
    #[inline]
    pub(crate) fn new(slot: SlotPtr) -> Self {
        Self { slot, generation: slot.dependencies.generation(), invariant: PhantomData }
    }

    /// The handle that `used` was made from, which must have been to a `T`.
    #[inline]
    pub(crate) fn of(Use { slot, generation, .. }: Use) -> Self {
        Self { slot, generation, invariant: PhantomData }
    }

    #[inline]
    pub(crate) fn slot(self) -> SlotPtr {
        self.slot
    }

    #[inline]
    pub(crate) fn used(self, mode: Mode) -> Use {
        Use { slot: self.slot, generation: self.generation, mode }
    }
}

impl<T: ?Sized> Clone for Data<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Data<'_, T> {}

impl<T: ?Sized> PartialEq for Data<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        (self.slot, self.generation) == (other.slot, other.generation)
    }
}

impl<T: ?Sized> Eq for Data<'_, T> {}

impl<T: ?Sized> fmt::Debug for Data<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({:#x}, generation {})", self.slot.address(), self.generation)
    }
}
