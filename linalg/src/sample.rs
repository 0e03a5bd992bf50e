//! Seeded problems, the same at every tile size and on every machine.
#![forbid(unsafe_code)]

use num_complex::Complex;

use crate::{Error, Home, Scalar, TiledMatrix};

/// A random matrix, with its seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sample {
    /// Each part of each entry is from −0.5 to 0.5.
    General(u64),
    /// Hermitian, and positive definite because its diagonal dominates.
    PositiveDefinite(u64),
    /// Real entries from 0.5 to 1.5, to serve as a known solution.
    Solution,
}

/// A number in `[-0.5, 0.5)` that depends only on the arguments, so that tasks need no shared
/// generator. The mixing is SplitMix64's.
#[inline]
fn noise(seed: u64, row: usize, col: usize) -> f64 {
    let mix = |x: u64| {
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    };
    let bits =
        mix(mix(seed.wrapping_add(0x9e37_79b9_7f4a_7c15)) ^ ((row as u64) << 32 | col as u64));
    (bits >> 11) as f64 / (1_u64 << 53) as f64 - 0.5
}

impl Sample {
    /// An entry of such a matrix with `rows` rows.
    pub fn entry<T: Scalar>(self, rows: usize, row: usize, col: usize) -> T {
        let general = |seed, row, col| {
            T::from_complex(Complex::new(noise(seed, row, col), noise(!seed, row, col)))
        };
        match self {
            Self::General(seed) => general(seed, row, col),
            Self::PositiveDefinite(seed) if row == col => {
                T::from_f64(noise(seed, row, col) + rows as f64)
            }
            Self::PositiveDefinite(seed) if row > col => general(seed, row, col),
            Self::PositiveDefinite(seed) => general(seed, col, row).conjugate(),
            Self::Solution => T::from_f64(1.0 + noise(u64::MAX, row, col)),
        }
    }

    /// The whole matrix.
    ///
    /// # Errors
    /// As [`TiledMatrix::zeros`].
    pub fn matrix<'a, T: Scalar>(
        self,
        home: impl Into<Home<'a>>,
        rows: usize,
        cols: usize,
        tile: usize,
    ) -> Result<TiledMatrix<T>, Error> {
        TiledMatrix::from_fn(home, rows, cols, tile, |row, col| self.entry(rows, row, col))
    }
}
