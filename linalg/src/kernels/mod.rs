//! The single-threaded routines that tasks run on tiles.
//!
//! A [`Kernels`] is the set that a routine has chosen. It has a library, `faer` or a `blas`, and may
//! have our own `packed` products, or a `device` that takes the products and, with `cuda`, the rest. The kernels of `triangles`,
//! `lu_panel`, `qr_panel` and `reflections` are built on whichever of those it has.

mod blas;
mod clblast;
mod columns;
pub(crate) mod cuda;
mod device;
mod device_product;
mod engine;
mod faer;
mod lanes;
mod lu_panel;
mod micro;
mod offload;
pub(crate) mod on_slices;
pub(crate) mod openblas;
mod options;
mod packed;
mod panel;
mod parallel;
mod qr_panel;
pub(crate) mod reflections;
mod right_operand;
mod routines;
mod set;
mod slivers;
mod triangles;
pub(crate) mod view;
mod workspace;

pub(crate) use self::columns::copy_operand;
pub(crate) use self::device::OnDevice;
pub(crate) use self::device_product::DeviceProduct;
pub(crate) use self::lanes::prefetch;
pub(crate) use self::lu_panel::RowSwaps;
pub use self::options::{Backend, Diagonal, Offload, Op, Side, Triangle};
pub(crate) use self::options::{Equation, Pattern, rows_in};
pub(crate) use self::packed::NARROW;
pub(crate) use self::parallel::stacked;
pub(crate) use self::right_operand::RightOperand;
pub use self::set::Kernels;
