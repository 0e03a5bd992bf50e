//! The handle through which a program names a datum.
#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::access::{Commute, Read, Write};
use super::slot::{Mode, SlotPtr, Use};

/// A datum of type `T` in the scope `'s`.
///
/// It is a small `Copy` value. It is invariant in `'s`, so another scope's handle does not compile.
pub struct Data<'s, T: ?Sized> {
    slot: SlotPtr,
    generation: u32,
    invariant: PhantomData<Invariant<'s, T>>,
}

type Invariant<'s, T> = fn(&'s (), *mut T) -> &'s ();

impl<'s, T: ?Sized> Data<'s, T> {
    /// The handle for a slot that was just made to hold a `T`.
    pub(crate) fn new(slot: SlotPtr) -> Self {
        Self { slot, generation: slot.ledger.generation(), invariant: PhantomData }
    }

    #[inline]
    pub(crate) fn slot(self) -> SlotPtr {
        self.slot
    }

    #[inline]
    pub(crate) fn used(self, mode: Mode) -> Use {
        Use { slot: self.slot, generation: self.generation, mode }
    }

    /// An access that gives the body `&T`. The task runs after the last writer, and beside other
    /// readers.
    #[inline]
    pub fn read(self) -> Read<'s, T>
    where
        T: Sync,
    {
        Read(self)
    }

    /// An access that gives the body `&mut T`. The task runs after all earlier accesses.
    #[inline]
    pub fn write(self) -> Write<'s, T>
    where
        T: Send,
    {
        Write(self)
    }

    /// An access that gives the body `&mut T`, like [`write`](Self::write), except that
    /// consecutive commuting tasks may run in any order, one at a time.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut seen = Vec::new();
    /// rt.scope(|s| {
    ///     let seen = s.lend(&mut seen);
    ///     for i in 0..4 {
    ///         s.submit(seen.commute(), move |seen| seen.push(i));
    ///     }
    ///     s.submit(seen.write(), |seen| seen.sort());
    /// })?;
    /// assert_eq!(seen, [0, 1, 2, 3]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[inline]
    pub fn commute(self) -> Commute<'s, T>
    where
        T: Send,
    {
        Commute(self)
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
