//! Seeded problems, the same at every tile size and on every machine.
#![forbid(unsafe_code)]

use neardag::Runtime;

use crate::{Error, Scalar, TiledMatrix};

/// A number in `[-0.5, 0.5)` that depends only on the arguments, so that tasks need no shared
/// generator. The mixing is SplitMix64's.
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

/// A random symmetric matrix that is positive definite because its diagonal dominates.
///
/// # Errors
/// As [`TiledMatrix::zeros`].
pub fn sample_positive_definite<T: Scalar>(
    rt: &Runtime,
    order: usize,
    tile: usize,
    seed: u64,
) -> Result<TiledMatrix<T>, Error> {
    TiledMatrix::from_fn(rt, order, order, tile, |i, j| {
        T::from_f64(noise(seed, i.max(j), i.min(j)) + if i == j { order as f64 } else { 0.0 })
    })
}

/// A random column with entries from 0.5 to 1.5, to serve as a known solution.
///
/// # Errors
/// As [`TiledMatrix::zeros`].
pub fn sample_solution<T: Scalar>(
    rt: &Runtime,
    rows: usize,
    tile: usize,
) -> Result<TiledMatrix<T>, Error> {
    TiledMatrix::from_fn(rt, rows, 1, tile, |i, _| T::from_f64(1.0 + noise(u64::MAX, i, 0)))
}
