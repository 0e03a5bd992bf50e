//! The handle that names one datum on every rank, and the accesses that it gives.
#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use neardag_comm::protocol::Region;

use crate::engines::ranks::operand::{Intent, Operand};
use crate::engines::ranks::shared_use::SharedDatum;
use crate::kernel::access::{AccessList, Visitor};

/// A shared datum of the scope `'s`. It is a small `Copy` value, which any rank can make.
pub struct Shared<'s, T: ?Sized> {
    pub(crate) target: SharedDatum,
    invariant: PhantomData<Invariant<'s, T>>,
}

type Invariant<'s, T> = fn(&'s (), *mut T) -> (&'s (), *mut T);

impl<'s, T: ?Sized> Shared<'s, T> {
    /// `target` must be of a collection of `T` in the scope `'s`.
    #[inline(always)]
    pub(crate) fn new(target: SharedDatum) -> Self {
        Self { target, invariant: PhantomData }
    }

    /// Gives `visitor` an access to the datum.
    #[inline(always)]
    pub(super) fn visit(self, intent: Intent, visitor: &mut impl Visitor) {
        visitor.visit_unresolved(&Operand { target: self.target, intent });
    }

    /// An access that gives the body `&T`.
    #[inline]
    pub fn read(self) -> SharedRead<'s, T> {
        SharedRead(self, None)
    }

    /// An access that gives the body `&mut T`.
    #[inline]
    pub fn write(self) -> SharedWrite<'s, T> {
        SharedWrite(self)
    }

    /// As [`Data::commute`](crate::Data::commute). A task that runs on another rank than the owner keeps
    /// its place in the order.
    #[inline]
    pub fn commute(self) -> SharedCommute<'s, T> {
        SharedCommute(self)
    }
}

impl<'s, T> Shared<'s, [T]> {
    /// An access that gives the body a copy of some values. Only those travel.
    ///
    /// # Panics
    /// If the values are not all in the slice.
    #[track_caller]
    pub fn read_range(self, range: Range<usize>) -> SharedRead<'s, [T]> {
        self.read_runs(range, 1, 0)
    }

    /// As [`read_range`](Self::read_range), for `runs` ranges like `first`, each `stride` after the
    /// last. The body gets them end to end. A row of a column-major tile is `read_runs(i..i + 1, cols, rows)`.
    ///
    /// # Panics
    /// If the ranges overlap, or are not all in the slice.
    #[track_caller]
    pub fn read_runs(self, first: Range<usize>, runs: usize, stride: usize) -> SharedRead<'s, [T]> {
        SharedRead(self, Some(checked_region(first, runs, stride, self.target.len)))
    }
}

/// # Panics
/// If the runs overlap, or leave a slice of `len` values.
#[track_caller]
fn checked_region(first: Range<usize>, runs: usize, stride: usize, len: usize) -> Region {
    let last_offset = runs.saturating_sub(1).checked_mul(stride);
    let end = last_offset.and_then(|offset| offset.checked_add(first.end));
    let are_apart = runs <= 1 || stride >= first.len();
    assert!(
        runs != 1 || (first.start <= first.end && first.end <= len),
        "the range {first:?} is not within a slice of {len}"
    );
    assert!(
        first.start <= first.end && are_apart && end.is_some_and(|end| end <= len),
        "{runs} runs from {first:?}, {stride} apart, overlap or leave a slice of {len}"
    );
    Region { start: first.start, len: first.len(), runs, stride }
}

/// From [`Shared::read`], or of a region.
pub struct SharedRead<'s, T: ?Sized>(pub(super) Shared<'s, T>, pub(super) Option<Region>);

impl<T: ?Sized> SharedRead<'_, T> {
    pub(crate) fn operand(self) -> Operand {
        Operand { target: self.0.target, intent: Intent::Read(self.1) }
    }
}

impl<T: ?Sized> AccessList for SharedRead<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.visit(Intent::Read(self.1), visitor);
    }
}

/// From [`Shared::write`].
pub struct SharedWrite<'s, T: ?Sized>(Shared<'s, T>);

impl<T: ?Sized> AccessList for SharedWrite<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.visit(Intent::Write, visitor);
    }
}

/// From [`Shared::commute`].
pub struct SharedCommute<'s, T: ?Sized>(Shared<'s, T>);

impl<T: ?Sized> AccessList for SharedCommute<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.visit(Intent::Write, visitor);
    }
}

/// Makes each type `Clone`, `Copy` and `Debug` whatever its `T` is, which deriving would not.
macro_rules! impl_handle {
    ($($name:ident),*) => {$(
        impl<T: ?Sized> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T: ?Sized> Copy for $name<'_, T> {}

        impl<T: ?Sized> std::fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
pub(super) use impl_handle;

impl_handle!(Shared, SharedRead, SharedWrite, SharedCommute);
