//! One thread's commands for a CUDA device. Transfers have a lane of their own, so that none waits behind
//! a kernel that it does not depend on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{NonNull, from_ref, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use rustc_hash::FxHashMap;

use super::driver::{Context, check};
use super::hazards;
use super::lane::{Lane, Mark};
use super::modules::{Function, Modules};
use super::pool::pointer;
use super::staging::Staging;
use crate::backend::{AllocationUse, Argument, Error, Fence, Handle, Kernel, Stream};

/// The most threads in a block that we choose ourselves.
const DEFAULT_BLOCK: usize = 256;

pub(super) struct CudaStream {
    context: Context,
    kernels: Lane,
    transfers: Lane,
    staging: RefCell<Staging>,
    is_pipelined: Cell<bool>,
    /// The marks of the fences that are not yet known to have been reached, oldest first.
    fences: RefCell<VecDeque<Arc<Mark>>>,
    /// The devices that this stream has copied from.
    peers: RefCell<Vec<Context>>,
    /// By source and name.
    functions: RefCell<FxHashMap<String, FxHashMap<String, Function>>>,
    modules: Arc<Modules>,
}

fn reads(memory: Handle) -> AllocationUse {
    AllocationUse { memory, writes: false }
}

fn writes(memory: Handle) -> AllocationUse {
    AllocationUse { memory, writes: true }
}

impl CudaStream {
    pub(super) fn open(context: Context, modules: Arc<Modules>) -> Result<Self, Error> {
        context.make_current()?;
        Ok(Self {
            context,
            kernels: Lane::open(context)?,
            transfers: Lane::open(context)?,
            staging: RefCell::new(Staging::new()?),
            is_pipelined: Cell::new(false),
            fences: RefCell::default(),
            peers: RefCell::default(),
            functions: RefCell::default(),
            modules,
        })
    }

    /// Makes the context current, and `lane` wait for all that conflicts with `uses` (G3).
    fn prepare(&self, lane: &Lane, uses: &[AllocationUse]) -> Result<(), Error> {
        self.context.make_current()?;
        hazards::conflicts(uses).iter().try_for_each(|mark| lane.follow(mark))
    }

    /// Gives the lane of transfers a `command` that has these `uses`.
    fn transfer(
        &self,
        uses: &[AllocationUse],
        command: impl FnOnce(&Lane) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.prepare(&self.transfers, uses)?;
        if !self.is_pipelined.get() {
            // The kernels of a stream that is not pipelined have left no marks.
            self.kernels.drain()?;
        }
        // A command that fails may have been given in part.
        let given = command(&self.transfers);
        let mark = self.transfers.mark()?;
        hazards::note(uses, &mark);
        given?;
        if self.is_pipelined.get() { Ok(()) } else { mark.wait() }
    }
}

/// The blocks of a launch, and the threads of each, in three dimensions. Unless the kernel names a
/// group, the block divides the size, so that the kernel need not check its bounds.
fn grid_and_block(kernel: Kernel<'_>, size: &[usize]) -> Result<[[u32; 3]; 2], Error> {
    let mut grid = [1; 3];
    let mut block = [1; 3];
    let mut room = DEFAULT_BLOCK;
    // A grid has at most 65,535 blocks along its later axes, so a longer one gets its threads first.
    let is_long = |&(axis, &threads): &(usize, &usize)| axis > 0 && threads > usize::from(u16::MAX);
    let axes = size.iter().enumerate();
    for (axis, &threads) in axes.clone().filter(is_long).chain(axes.filter(|own| !is_long(own))) {
        // A block is at most 64 deep.
        let most = if axis == 2 { room.min(64) } else { room };
        let divisor = || (1..=most).rev().find(|&n| threads.is_multiple_of(n)).unwrap_or(1);
        let group = kernel.group.get(axis).map_or_else(divisor, |&group| group.max(1));
        room = (room / group).max(1);
        let too_large = |_| {
            Error::Driver(format!("the kernel {:?} has too large a size: {size:?}", kernel.name))
        };
        grid[axis] = threads.div_ceil(group).try_into().map_err(too_large)?;
        block[axis] = group.try_into().map_err(too_large)?;
    }
    Ok([grid, block])
}

/// Where each argument's bytes are, once they have been checked against the function's parameters.
fn parameters(
    name: &str,
    function: &Function,
    arguments: &[Argument<'_>],
) -> Result<Vec<*mut c_void>, Error> {
    let expected = function.parameter_bytes.as_deref();
    if let Some(expected) = expected.filter(|expected| expected.len() != arguments.len()) {
        return Err(Error::argument_count(name, expected.len(), arguments.len()));
    }
    let locate = |(index, argument): (usize, &Argument<'_>)| {
        let (start, bytes) = match argument {
            Argument::Memory(handle) => (from_ref(handle).cast::<c_void>(), size_of::<Handle>()),
            Argument::Value(value) => (value.as_ptr().cast(), value.len()),
        };
        match expected.map(|expected| expected[index]) {
            Some(expected) if expected != bytes => Err(Error::Driver(format!(
                "argument {index} of the kernel {name:?} has {expected} bytes, not {bytes}"
            ))),
            _ => Ok(start.cast_mut()),
        }
    };
    arguments.iter().enumerate().map(locate).collect()
}

impl Stream for CudaStream {
    unsafe fn upload(&self, from: &[u8], to: Handle) -> Result<(), Error> {
        // SAFETY: G2 and G3.
        self.transfer(&[writes(to)], |lane| unsafe {
            self.staging.borrow_mut().upload(lane, from, pointer(to))
        })
    }

    unsafe fn download(&self, from: Handle, to: &mut [u8]) -> Result<(), Error> {
        // SAFETY: G2 and G3.
        self.transfer(&[reads(from)], |lane| unsafe {
            self.staging.borrow_mut().download(lane, pointer(from), to)
        })
    }

    unsafe fn zero(&self, memory: Handle, bytes: usize) -> Result<(), Error> {
        self.transfer(&[writes(memory)], |lane| {
            // SAFETY: G2 and G3.
            check(
                unsafe { sys::cuMemsetD8Async(pointer(memory), 0, bytes, lane.raw) },
                "clear memory",
            )
        })
    }

    unsafe fn copy(&self, from: Handle, to: Handle, bytes: usize) -> Result<(), Error> {
        let unknown = || Error::Driver("CUDA cannot copy from memory that is not its own".into());
        let peer = hazards::context_of(from).ok_or_else(unknown)?;
        self.transfer(&[reads(from), writes(to)], |lane| {
            let mut peers = self.peers.borrow_mut();
            if !peers.contains(&peer) {
                self.context.link_to(peer);
                peers.push(peer);
            }
            let own = self.context.raw;
            // SAFETY: G2 and G3.
            let code = unsafe {
                sys::cuMemcpyPeerAsync(pointer(to), own, pointer(from), peer.raw, bytes, lane.raw)
            };
            check(code, "copy between devices")
        })
    }

    unsafe fn launch(
        &self,
        kernel: Kernel<'_>,
        size: &[usize],
        arguments: &[Argument<'_>],
    ) -> Result<(), Error> {
        let Kernel { source, name, .. } = kernel;
        self.context.make_current()?;
        let mut functions = self.functions.borrow_mut();
        let function = match functions.get(source).and_then(|named| named.get(name)) {
            Some(function) => function,
            None => {
                let function = self.modules.function(kernel)?;
                functions.entry(source.into()).or_default().entry(name.into()).or_insert(function)
            }
        };
        let mut parameters = parameters(name, function, arguments)?;
        let [grid, block] = grid_and_block(kernel, size)?;
        // SAFETY: G1, G2 and the caller's promise; the arguments are copied before the call returns.
        #[rustfmt::skip]
        let code = unsafe {
            sys::cuLaunchKernel(
                function.raw,
                grid[0], grid[1], grid[2],
                block[0], block[1], block[2],
                0, self.kernels.raw, parameters.as_mut_ptr(), null_mut(),
            )
        };
        if code == sys::CUresult::CUDA_SUCCESS {
            return Ok(());
        }
        check(code, &format!("launch {name:?} as {grid:?} blocks of {block:?}"))
    }

    fn finish(&self) -> Result<(), Error> {
        self.context.make_current()?;
        self.kernels.drain().and(self.transfers.drain())?;
        // After a fault the fences stay, so that whoever asks about one is told of it.
        self.fences.borrow_mut().clear();
        Ok(())
    }

    fn handle(&self) -> Handle {
        Handle(NonNull::new(self.kernels.raw.cast()).expect("the stream was made"))
    }

    fn interface(&self) -> &'static str {
        "cuda"
    }

    unsafe fn start_pipeline(&self) -> bool {
        self.is_pipelined.set(true);
        true
    }

    fn begin(&self, uses: &[AllocationUse]) -> Result<(), Error> {
        self.prepare(&self.kernels, uses)
    }

    fn end(&self, uses: &[AllocationUse]) -> Result<Fence, Error> {
        // The task's body may have selected another device.
        self.context.make_current()?;
        let mark = self.kernels.mark()?;
        hazards::note(uses, &mark);
        let fence = Fence(mark.number);
        self.fences.borrow_mut().push_back(mark);
        Ok(fence)
    }

    fn has_reached(&self, Fence(number): Fence) -> Result<bool, Error> {
        let mut fences = self.fences.borrow_mut();
        let up_to_it = fences.partition_point(|mark| mark.number <= number);
        if up_to_it > 0 && !fences[up_to_it - 1].is_reached()? {
            return Ok(false);
        }
        fences.drain(..up_to_it);
        Ok(true)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // This also makes the context current, for the lanes and the buffers that are dropped next.
        _ = self.finish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_exact_unless_the_kernel_names_its_groups() {
        let kernel = Kernel::new("", "k");
        assert_eq!(grid_and_block(kernel, &[1000]), Ok([[4, 1, 1], [250, 1, 1]]));
        assert_eq!(grid_and_block(kernel, &[1, 2, 512]), Ok([[1, 1, 8], [1, 2, 64]]));
        let grouped = kernel.in_groups(&[32, 8]);
        assert_eq!(grid_and_block(grouped, &[1000, 9]), Ok([[32, 2, 1], [32, 8, 1]]));
        assert!(grid_and_block(kernel, &[1 << 50]).is_err());
    }
}
