//! Products, solves and panels on a CUDA device, through cuBLAS, cuSOLVER and a few kernels of our own.
//!
//! Nothing here is generic over the scalar type, so that it is compiled once.
//!
//! # Invariants
//! K1. A `Matrix` lies within a slice of the task that is running, holds values of its `Cuda`'s type, and is
//!     changed only if the task writes that slice.
//! K2. A `Cuda` is made only on a device thread whose queue is CUDA's, so the device's context is current.
//! K3. The initialisers of cuBLAS and cuSOLVER are sound, and each library stays loaded once it has been found.

mod blas;
mod libraries;
mod matrix;
mod own_kernels;
mod panels;
mod precision;
mod solver;

pub(crate) use self::libraries::{Cuda, check_installed};
pub(crate) use self::matrix::{Matrix, Memory};
pub(crate) use self::own_kernels::MOST_SWAPPED_TILES;
pub(crate) use self::panels::{apply_scratch_values, panel_scratch_values};
pub(crate) use self::precision::Precision;
