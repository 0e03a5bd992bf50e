//! Tiled dense linear algebra, as neardag tasks.
//!
//! A routine only submits tasks. So several compose in one scope, with each other and with the
//! program's own tasks, and no barrier stands between them.
//!
//! ```
//! use neardag_linalg::{Backend, Kernels, TiledMatrix, automatic_tile, cholesky, cholesky_solve};
//!
//! let rt = neardag::Runtime::new()?;
//! let (n, tile) = (100, automatic_tile(100, rt.workers()));
//! let mut a = TiledMatrix::from_fn(&rt, n, n, tile, |i, j| if i == j { 101.0 } else { 1.0 })?;
//! let mut x = TiledMatrix::from_fn(&rt, n, 1, tile, |_, _| 200.0_f64)?;
//! let kernels = Kernels::new(Backend::Auto, tile)?;
//!
//! rt.scope(|s| {
//!     let (a, x) = (a.lend(s), x.lend(s));
//!     cholesky(s, kernels, &a)?;
//!     cholesky_solve(s, kernels, &a, &x)
//! })??;
//! assert!((x[(7, 0)] - 1.0).abs() < 1e-12);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cholesky;
mod error;
pub mod files;
mod grid;
pub mod kernels;
pub mod market;
mod matrix;
mod residual;
mod sample;
mod scalar;
mod spread;

pub use cholesky::{automatic_tile, cholesky, cholesky_solve, cholesky_tasks, log_determinant};
pub use error::Error;
pub use grid::{CholeskyStep, Grid};
pub use kernels::{Backend, Kernels};
pub use matrix::{TiledMatrix, Tiles};
pub use residual::{asymmetry, multiply, residual};
pub use sample::{sample_positive_definite, sample_solution};
pub use scalar::Scalar;
pub use spread::{SpreadMatrix, SpreadTiles, spread_cholesky, spread_cholesky_solve};
