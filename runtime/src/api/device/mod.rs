//! Tasks on accelerators, which cannot run them out of memory.
//!
//! A task may have a device body, alone or beside a CPU body. The runtime keeps the host's and the
//! devices' copies of its data coherent. It admits the task once all its data and scratch fit, and
//! spills whatever no running task has reserved.
//!
//! ```
//! use neardag::device::Kernel;
//!
//! const SOURCE: &str = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }";
//! # if neardag::device::OpenCl::open(0).is_err() { return Ok(()) }
//! let rt = neardag::Runtime::builder().device("opencl").device_memory(1 << 20).build()?;
//! let mut x = [1.0_f32; 100];
//! rt.scope(|s| {
//!     let x = s.lend(&mut x[..]);
//!     // SAFETY: the kernel takes one slice of floats, and stays within it.
//!     s.task("twice").device().submit(x.write(), |queue, x| unsafe {
//!         queue.launch(Kernel::new(SOURCE, "twice"), &[x.len()], &[&x])
//!     });
//!     s.submit(x.write(), |x| x[0] += 1.0);
//! })?;
//! assert_eq!(x[..2], [3.0, 2.0]);
//! # Ok::<(), neardag::Error>(())
//! ```

mod options;
mod stage;
mod task;

pub use neardag_device::{
    AllocationUse, Argument, Backend, Cuda, Description, Error, Fence, Handle, Kernel, Language,
    OpenCl, ProcessorKind, Stream,
};
pub use task::DeviceTask;

pub use crate::engines::device::access::DeviceAccess;
pub use crate::engines::device::queue::{AsArgument, Queue, Slice};
pub use crate::engines::device::stats::DeviceStats;
