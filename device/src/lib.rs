//! Accelerator memory, admission, and the OpenCL and CUDA back ends. The crate knows no graphs.
//!
//! A [`Backend`] moves bytes and launches kernels. [`admission`] decides, with no I/O, which task may
//! use each device next and which copies must make room for it. This crate is a part of `neardag`, and
//! only what `neardag` exports of it is promised.

pub mod admission;
mod backend;
mod cuda;
mod opencl;
mod pci;
mod polling;

pub use backend::{
    AllocationUse, Argument, Backend, Description, Error, Fence, Handle, Kernel, Language,
    ProcessorKind, Stream,
};
pub use cuda::Cuda;
pub use opencl::OpenCl;
pub use polling::{pause_after, poll_until};
