//! A task on tiles that has a body for CUDA beside the CPU's, in one shape for all routines.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag::device::Queue;
use neardag::{Data, Handle};

use crate::kernels::OnDevice;
use crate::kernels::cuda::{Cuda, Matrix, Memory, Precision};
use crate::layout::{At, Layout};
use crate::task::{TaskSpec, TileViews};
use crate::{Error, Offload, Scalar, Site};

/// Either body fails with this, so that a program finds our own errors as it does on the CPU.
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What a task's body gets on the device: the memory of each handle of its [`TaskSpec`], in order.
pub(crate) struct DeviceViews<'a, 't> {
    pub(crate) cuda: Cuda<'a, 't>,
    value_bytes: usize,
    pub(crate) reads: Vec<Memory>,
    pub(crate) writes: Vec<Memory>,
    pub(crate) pivots: Vec<Memory>,
    /// The swaps that the task writes, if it writes any.
    pub(crate) chosen: Option<Memory>,
}

impl DeviceViews<'_, '_> {
    /// A tile as a matrix, given its memory.
    pub(crate) fn tile(&self, layout: Layout, at: At, memory: Memory) -> Matrix {
        memory.matrix(layout.sizes(at), self.value_bytes)
    }

    /// The tiles in some `rows` of the `j`th column, given their memory.
    pub(crate) fn column(
        &self,
        layout: Layout,
        rows: &[usize],
        j: usize,
        memory: &[Memory],
    ) -> Vec<Matrix> {
        rows.iter().zip(memory).map(|(&i, &memory)| self.tile(layout, (i, j), memory)).collect()
    }
}

/// How a task runs on CUDA.
pub(crate) struct CudaPart<'s> {
    pub(crate) device: OnDevice,
    /// The scratch that the body needs, in values.
    pub(crate) scratch_values: usize,
    /// The swaps that the task writes, if it writes any.
    pub(crate) chosen: Option<Data<'s, [usize]>>,
    pub(crate) body: DeviceBody<'s>,
}

type DeviceBody<'s> = Box<dyn Fn(DeviceViews<'_, '_>) -> Result<(), Failure> + Send + Sync + 's>;
/// Beside the views, it gets the swaps that the task writes.
type CpuBody<'s, T> = Box<
    dyn for<'t> Fn(TileViews<'t, T>, Option<&'t mut [usize]>) -> Result<(), Error>
        + Send
        + Sync
        + 's,
>;

impl<'s> CudaPart<'s> {
    pub(crate) fn new(
        device: OnDevice,
        scratch_values: usize,
        body: impl Fn(DeviceViews<'_, '_>) -> Result<(), Failure> + Send + Sync + 's,
    ) -> Self {
        Self { device, scratch_values, chosen: None, body: Box::new(body) }
    }
}

impl<'s> Site<'s> {
    /// As [`try_submit_on_tiles`](Self::try_submit_on_tiles), for a task with no payloads that may have a part for CUDA.
    pub(crate) fn submit_or_offload<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        on_cuda: Option<CudaPart<'s>>,
        on_cpu: impl Fn(TileViews<'_, T>) -> Result<(), Error> + Send + Sync + 's,
    ) {
        match on_cuda {
            None => self.try_submit_on_tiles(spec, on_cpu),
            Some(on_cuda) => {
                self.submit_either(spec, on_cuda, Box::new(move |views, _| on_cpu(views)))
            }
        }
    }

    pub(crate) fn submit_either<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        on_cuda: CudaPart<'s>,
        on_cpu: CpuBody<'s, T>,
    ) {
        debug_assert!(spec.payloads.is_empty(), "a device cannot take a payload");
        let CudaPart { device, scratch_values, chosen, body } = on_cuda;
        let access = (
            spec.reads.iter().map(|tile| tile.read()).collect::<Vec<_>>(),
            spec.writes.iter().map(|tile| tile.write()).collect::<Vec<_>>(),
            spec.pivots.iter().map(|pivots| pivots.read()).collect::<Vec<_>>(),
            chosen.map(|chosen| chosen.write()),
        );
        let task = spec.task(self).device().scratch((scratch_values * size_of::<T>()) as u64);
        let task = if device.offload == Offload::All { task.whenever_it_fits() } else { task };
        // A recording clones the bodies for each iteration.
        let bodies = Arc::new((on_cpu, body));
        let for_device = Arc::clone(&bodies);
        task.submit_either(
            access,
            move |(reads, writes, pivots, chosen)| -> Result<(), Failure> {
                let views = TileViews {
                    reads: reads.collect(),
                    writes: writes.collect(),
                    payloads: Vec::new(),
                    pivots: pivots.collect(),
                };
                Ok((bodies.0)(views, chosen)?)
            },
            move |queue: &Queue<'_>, (reads, writes, pivots, chosen)| {
                (for_device.1)(DeviceViews {
                    cuda: Cuda::new(queue, Precision::of::<T>())?,
                    value_bytes: size_of::<T>(),
                    reads: reads.into_iter().map(Memory::of).collect(),
                    writes: writes.into_iter().map(Memory::of).collect(),
                    pivots: pivots.into_iter().map(Memory::of).collect(),
                    chosen: chosen.map(Memory::of),
                })
            },
        );
    }
}
