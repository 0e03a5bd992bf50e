//! The CUDA back end. NVIDIA's driver is opened when a device is first asked for, and NVRTC when a
//! kernel is first compiled.
//!
//! `driver` finds the devices, `lane` orders work by events, `hazards` remembers which work uses each
//! allocation, `pool` keeps freed memory, `modules` builds kernels, and `stream` gives the commands.
//!
//! # Invariants
//! G1. A `Context` is a device's primary context, which is never released. It is current on the calling
//!     thread for every call that makes or uses a stream, an event, a module or memory.
//! G2. A `Handle` that reaches a stream is a live allocation from a `Pool`, as its callers promise.
//! G3. Every command on an allocation waits for the marks in `hazards` that conflict with it, and leaves
//!     a mark of its own unless it has ended by the time that its call returns.
//! G5. The initialisers of the driver and of NVRTC are sound, and a function is called only once its library has been
//!     found. Each call is given pointers that outlast it, with room for all that it writes.
//! G6. An event, a stream, a module or a program is live until its owner is dropped. The driver lets any thread use
//!     one.

mod backend;
mod compile;
mod driver;
mod hazards;
mod lane;
mod modules;
mod pool;
mod staging;
mod stream;

pub use backend::Cuda;
