//! A matrix in its caller's storage.

use std::fmt;

use super::distribution::BlockCyclic;
use crate::kernels::view::{Sizes, View, ViewMut};
use crate::{Error, Scalar};

/// The size of a whole matrix, and where its entries are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    pub(super) rows: usize,
    pub(super) cols: usize,
    leading: usize,
    pub(super) distribution: BlockCyclic,
    pub(super) rank: usize,
}

impl Storage {
    /// A column-major array in this process, whose columns start `leading` apart, as in LAPACK.
    pub fn column_major((rows, cols): (usize, usize), leading: usize) -> Self {
        Self::block_cyclic((rows, cols), leading, BlockCyclic::whole(), 0)
    }

    /// A matrix of which each rank has a part, as in ScaLAPACK. This is `rank`'s, in a column-major array whose
    /// columns start `leading` apart.
    pub fn block_cyclic(
        (rows, cols): (usize, usize),
        leading: usize,
        distribution: BlockCyclic,
        rank: usize,
    ) -> Self {
        Self { rows, cols, leading, distribution, rank }
    }

    /// Where this rank's part starts in its array, and its sizes.
    fn own_part<T>(self) -> Result<(usize, Sizes), Error> {
        self.distribution.check(self.rank)?;
        let too_large = || {
            Error::Shape(format!(
                "a {self} matrix with a leading dimension of {} is too large",
                self.leading
            ))
        };
        if self.rows.max(self.cols) > 1 << 40 {
            return Err(too_large());
        }
        let [rows, cols] = self.distribution.local_part(self.rank, (self.rows, self.cols));
        let sizes =
            Sizes { rows: rows.len(), cols: cols.len(), stride: self.leading.max(rows.len()) };
        if sizes.span() == 0 {
            return Ok((0, sizes));
        }
        if self.leading < rows.end {
            return Err(Error::Shape(format!(
                "a leading dimension of {} is less than the {} rows that rank {} has",
                self.leading, rows.end, self.rank
            )));
        }
        let end = Sizes { rows: rows.end, cols: cols.end, ..sizes }.span();
        if end > isize::MAX as usize / size_of::<T>() {
            return Err(too_large());
        }
        Ok((end - sizes.span(), sizes))
    }

    /// How many values this rank's array must have.
    ///
    /// # Errors
    /// If the leading dimension is too small, or the distribution is impossible.
    pub fn required_len<T: Scalar>(self) -> Result<usize, Error> {
        self.own_part::<T>().map(|(start, sizes)| start + sizes.span())
    }

    fn check_len<T: Scalar>(self, len: usize) -> Result<(), Error> {
        if len >= self.required_len::<T>()? {
            return Ok(());
        }
        Err(Error::Shape(format!(
            "{len} values with a leading dimension of {} cannot hold a {self} matrix",
            self.leading
        )))
    }

    /// A matrix in `values`, for a routine to read.
    ///
    /// # Errors
    /// If `values` cannot hold it, or the distribution is impossible.
    pub fn of<T: Scalar>(self, values: &[T]) -> Result<Stored<'_, T>, Error> {
        self.check_len::<T>(values.len())?;
        // SAFETY: V1; `check_len` has found all the entries in the slice, which the result borrows.
        unsafe { self.of_raw(values.as_ptr()) }
    }

    /// A matrix in `values`, for a routine to change.
    ///
    /// # Errors
    /// As [`of`](Self::of).
    pub fn of_mut<T: Scalar>(self, values: &mut [T]) -> Result<StoredMut<'_, T>, Error> {
        self.check_len::<T>(values.len())?;
        // SAFETY: V1; `check_len` has found all the entries in the slice, which the result borrows mutably.
        unsafe { self.of_raw_mut(values.as_mut_ptr()) }
    }

    /// As [`of`](Self::of), for an array whose other entries may be in use, such as by another matrix.
    ///
    /// # Errors
    /// If the leading dimension is too small, or the distribution is impossible.
    ///
    /// # Safety
    /// This rank's entries must be valid and aligned, and nothing may change them during `'a`.
    pub unsafe fn of_raw<'a, T: Scalar>(self, array: *const T) -> Result<Stored<'a, T>, Error> {
        let (start, sizes) = self.own_part::<T>()?;
        // SAFETY: the caller's promise gives V1.
        let own = unsafe { View::from_raw(array.wrapping_add(start), sizes) };
        Ok(Stored { storage: self, own })
    }

    /// As [`of_raw`](Self::of_raw), for a routine to change.
    ///
    /// # Errors
    /// As [`of_raw`](Self::of_raw).
    ///
    /// # Safety
    /// This rank's entries must be valid and aligned, and nothing else may use them during `'a`.
    pub unsafe fn of_raw_mut<'a, T: Scalar>(
        self,
        array: *mut T,
    ) -> Result<StoredMut<'a, T>, Error> {
        let (start, sizes) = self.own_part::<T>()?;
        // SAFETY: the caller's promise gives V1.
        let own = unsafe { ViewMut::from_raw(array.wrapping_add(start), sizes) };
        Ok(StoredMut { storage: self, own })
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {}", self.rows, self.cols)
    }
}

/// A caller's matrix that is read; see [`Storage::of`].
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a, T> {
    pub(super) storage: Storage,
    /// This rank's entries.
    pub(super) own: View<'a, T>,
}

/// A caller's matrix that is changed; see [`Storage::of_mut`].
#[derive(Debug)]
pub struct StoredMut<'a, T> {
    pub(super) storage: Storage,
    /// This rank's entries.
    pub(super) own: ViewMut<'a, T>,
}

impl<T> StoredMut<'_, T> {
    /// This matrix, for a routine to read.
    pub fn as_stored(&self) -> Stored<'_, T> {
        Stored { storage: self.storage, own: self.own.as_view() }
    }
}

impl<T: Scalar> Stored<'_, T> {
    /// The first zero on the diagonal among this rank's entries.
    pub(super) fn own_zero_on_diagonal(self) -> Option<usize> {
        let Storage { rows, cols, distribution, rank, .. } = self.storage;
        let [down, across] = distribution.axes();
        let [p, q] = distribution.place_of(rank);
        let own_cols = across.runs(q, 0..rows.min(cols)).flatten().enumerate();
        let top = down.stored(p, 0..0).start;
        let mut zeros = own_cols.filter(|&(col, k)| {
            down.stored(p, k..k + 1).any(|row| self.own.at(row - top, col) == T::default())
        });
        zeros.next().map(|(_, k)| k)
    }
}
