//! The single-threaded routines that tasks run on tiles.
//!
//! A [`Kernels`] is the set that a routine has chosen. It has a library, `faer` or `openblas`, and may
//! have our own `packed` products, or a `device` that takes the products. The LU and QR of `panels`
//! are built on whichever of those it has.

mod clblast;
mod columns;
mod device;
mod device_product;
mod engine;
mod faer;
mod micro;
mod offload;
pub(crate) mod on_slices;
pub(crate) mod openblas;
mod options;
mod packed;
mod panels;
mod right_operand;
mod routines;
mod set;
pub(crate) mod view;

pub(crate) use self::device::OnDevice;
pub(crate) use self::device_product::DeviceProduct;
pub(crate) use self::micro::prefetch;
pub(crate) use self::options::Equation;
pub use self::options::{Backend, Diagonal, Offload, Op, Side, Triangle};
pub(crate) use self::packed::NARROW;
pub(crate) use self::panels::RowSwaps;
pub(crate) use self::right_operand::RightOperand;
pub use self::set::Kernels;
