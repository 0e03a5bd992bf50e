//! Tiled dense linear algebra, as neardag tasks, on one rank or many.
//!
//! A routine only submits tasks, to the scope that its matrices have been lent to. So several compose,
//! with each other and with the program's own tasks, and no barrier stands between them. Inside
//! `record`, the recording takes the tasks.
//!
//! ```
//! use neardag_linalg::{self as linalg, Backend, Kernels, Pivoting, Pivots, TiledMatrix};
//!
//! let rt = neardag::Runtime::new()?;
//! let world = rt.world()?;
//! let n = 100;
//! let tile = 32;
//! let mut a = TiledMatrix::from_fn(&world, n, n, tile, |i, j| if i + j == 99 { 101.0 } else { 1.0 })?;
//! let mut x = TiledMatrix::from_fn(&world, n, 1, tile, |_, _| 200.0_f64)?;
//! let kernels = Kernels::new(Backend::Auto, tile)?;
//! let mut pivots = Pivots::of(&a);
//!
//! world.scope(|s| {
//!     let a = a.lend(s);
//!     let x = x.lend(s);
//!     let pivots = pivots.lend(s);
//!     linalg::lu(kernels, Pivoting::Partial, &a, &pivots)?;
//!     linalg::lu_solve(kernels, &a, &pivots, &x)
//! })??;
//! assert!(x.entries().all(|(_, x)| (x - 1.0).abs() < 1e-12));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With `&rt` and `rt.scope` in place of the world, the same code stays within one process.

mod checks;
mod cholesky;
mod cholesky_steps;
mod cuda_task;
mod entries;
mod error;
pub mod files;
mod grid;
mod home;
pub mod in_place;
#[doc(hidden)]
pub mod internal;
mod interop;
mod inverse;
mod kernels;
mod layout;
mod least_squares;
mod lu;
mod matrix;
mod norm;
mod payload;
mod products;
mod qr;
mod sample;
mod scalar;
mod site;
pub mod system;
mod task;
mod tiles;
mod tree;
mod triangular;
mod update;

pub use checks::residual;
pub use cholesky::{cholesky, cholesky_solve};
pub use error::Error;
pub use grid::Grid;
pub use home::Home;
pub use inverse::{cholesky_inverse, lu_inverse, trtri};
pub use kernels::{Backend, Diagonal, Kernels, Offload, Op, Side, Triangle};
pub use layout::automatic_tile;
pub use least_squares::{LeastSquares, least_squares};
pub use lu::{LentPivots, Pivoting, Pivots, lu, lu_solve};
pub use matrix::TiledMatrix;
pub use norm::{Norm, NormTicket, norm};
pub use num_complex::Complex;
pub use products::{copy, gemm, syrk};
pub use qr::{LentReflectors, Reflectors, apply_q, qr, qr_solve};
pub use sample::Sample;
pub use scalar::Scalar;
pub use site::Site;
pub use tiles::Tiles;
pub use triangular::{trmm, trsm};
