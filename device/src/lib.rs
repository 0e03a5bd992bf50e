//! Accelerator memory, admission and the OpenCL back end. The crate knows no graphs.
//!
//! A [`Backend`] moves bytes and launches kernels. [`admission`] decides, with no I/O, which task may
//! use the device next and which copies must make room for it. This crate is a part of `neardag`, and
//! only what `neardag` exports of it is promised.

pub mod admission;
mod backend;
mod opencl;

pub use backend::{Argument, Backend, Description, Error, Handle, Kernel, Stream};
pub use opencl::OpenCl;
