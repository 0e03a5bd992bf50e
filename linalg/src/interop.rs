//! To and from other libraries' matrices. On many ranks, each takes or gives only its own entries.
#![forbid(unsafe_code)]

use crate::kernels::view::Sizes;
use crate::{Error, Home, Scalar, TiledMatrix};

/// Checks that `len` values can hold a column-major matrix whose columns start `leading` apart.
fn check_slice(len: usize, (rows, cols): (usize, usize), leading: usize) -> Result<(), Error> {
    if leading >= rows && len >= (Sizes { rows, cols, stride: leading }).span() {
        return Ok(());
    }
    Err(Error::Shape(format!(
        "{len} values with a leading dimension of {leading} cannot hold a {rows} x {cols} matrix"
    )))
}

impl<T: Scalar> TiledMatrix<T> {
    /// A copy of a column-major matrix whose columns start `leading` apart, as in LAPACK.
    ///
    /// # Errors
    /// If `values` cannot hold such a matrix, or as [`zeros`](Self::zeros).
    pub fn from_column_major<'a>(
        home: impl Into<Home<'a>>,
        (rows, cols): (usize, usize),
        (values, leading): (&[T], usize),
        tile: usize,
    ) -> Result<Self, Error> {
        check_slice(values.len(), (rows, cols), leading)?;
        Self::from_fn(home, rows, cols, tile, |row, col| values[col * leading + row])
    }

    /// Copies this rank's entries to a column-major matrix whose columns start `leading` apart, and
    /// leaves the rest of `values` alone.
    ///
    /// # Errors
    /// If `values` cannot hold the matrix.
    pub fn to_column_major(&self, values: &mut [T], leading: usize) -> Result<(), Error> {
        check_slice(values.len(), (self.rows(), self.cols()), leading)?;
        self.entries().for_each(|((row, col), value)| values[col * leading + row] = value);
        Ok(())
    }

    /// An entry, or zero if it is another rank's.
    #[cfg(any(feature = "faer", feature = "nalgebra", feature = "ndarray"))]
    fn own_or_zero(&self, row: usize, col: usize) -> T {
        self.tile(row / self.tile_size(), col / self.tile_size())
            .map_or(T::default(), |_| self[(row, col)])
    }
}

#[cfg(feature = "faer")]
impl<T: Scalar> TiledMatrix<T> {
    /// A copy of faer's matrix. It needs the feature `faer`.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros).
    pub fn from_faer<'a>(
        home: impl Into<Home<'a>>,
        matrix: faer::MatRef<'_, T>,
        tile: usize,
    ) -> Result<Self, Error> {
        Self::from_fn(home, matrix.nrows(), matrix.ncols(), tile, |row, col| matrix[(row, col)])
    }

    /// A copy for faer, with zeros for other ranks' entries.
    pub fn to_faer(&self) -> faer::Mat<T> {
        faer::Mat::from_fn(self.rows(), self.cols(), |row, col| self.own_or_zero(row, col))
    }
}

#[cfg(feature = "nalgebra")]
impl<T: Scalar> TiledMatrix<T> {
    /// A copy of nalgebra's matrix or view. It needs the feature `nalgebra`.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros).
    pub fn from_nalgebra<'a, R: nalgebra::Dim, C: nalgebra::Dim>(
        home: impl Into<Home<'a>>,
        matrix: &nalgebra::Matrix<T, R, C, impl nalgebra::RawStorage<T, R, C> + Sync>,
        tile: usize,
    ) -> Result<Self, Error> {
        Self::from_fn(home, matrix.nrows(), matrix.ncols(), tile, |row, col| matrix[(row, col)])
    }

    /// A copy for nalgebra, with zeros for other ranks' entries.
    pub fn to_nalgebra(&self) -> nalgebra::DMatrix<T> {
        nalgebra::DMatrix::from_fn(self.rows(), self.cols(), |row, col| self.own_or_zero(row, col))
    }
}

#[cfg(feature = "ndarray")]
impl<T: Scalar> TiledMatrix<T> {
    /// A copy of ndarray's array, in any order. It needs the feature `ndarray`.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros).
    pub fn from_ndarray<'a>(
        home: impl Into<Home<'a>>,
        array: ndarray::ArrayView2<'_, T>,
        tile: usize,
    ) -> Result<Self, Error> {
        Self::from_fn(home, array.nrows(), array.ncols(), tile, |row, col| array[(row, col)])
    }

    /// A copy for ndarray, with zeros for other ranks' entries.
    pub fn to_ndarray(&self) -> ndarray::Array2<T> {
        ndarray::Array2::from_shape_fn((self.rows(), self.cols()), |(row, col)| {
            self.own_or_zero(row, col)
        })
    }
}
