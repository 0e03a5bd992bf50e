//! Readies a set of kernels to give its products to the runtime's device.

use std::sync::Mutex;

use neardag::Runtime;
use neardag::device::{self, Queue};

use super::clblast;
use super::device::OnDevice;
use super::device_product::DeviceProduct;
use super::options::{Offload, Op};
use super::set::Kernels;
use crate::{Error, Scalar};

impl<T: Scalar> Kernels<T> {
    /// Gives the products in [`gemm`](crate::gemm), Cholesky, LU and triangular solves to the runtime's
    /// device, for tiles of `tile`. It builds their kernels now, which can take seconds.
    ///
    /// # Errors
    /// If the runtime has no device, three tiles do not fit on it, or the kernels do not build.
    pub fn on_device(self, rt: &Runtime, tile: usize, offload: Offload) -> Result<Self, Error> {
        let capacity = rt
            .stats()
            .device
            .ok_or(Error::Backend("the runtime has no device".into()))?
            .capacity_bytes;
        let needed = [tile, tile, size_of::<T>()]
            .into_iter()
            .fold(3, |all: u64, size| all.saturating_mul(size as u64));
        let room = capacity.checked_sub(needed).ok_or_else(|| {
            Error::Backend(format!("three tiles of {tile} need {needed} bytes on the device, where {capacity} are available; choose smaller ones"))
        })?;
        let product = |ops, lower| DeviceProduct {
            rows: tile,
            cols: tile,
            terms: tile,
            alpha: T::default(),
            ops,
            strides: [tile; 3],
            lower,
        };
        let mut clblast_scratch_bytes = None;
        if let Some(library) = clblast::library()
            && !T::IS_COMPLEX
        {
            // Every task declares the most scratch that any pair of operands needs.
            let most_bytes = Mutex::new(None);
            let ask = |queue: &Queue<'_>, ()| -> Result<(), device::Error> {
                if queue.interface() != "opencl" {
                    return Ok(());
                }
                let mut most = 0;
                for left in [Op::Plain, Op::Adjoint] {
                    for right in [Op::Plain, Op::Adjoint] {
                        let product = product([left, right], false);
                        // SAFETY: the queue is OpenCL's.
                        most = most.max(unsafe { library.scratch_bytes(queue, &product) }?);
                    }
                }
                *most_bytes.lock().expect("nothing panics under it") = Some(most as u64);
                Ok(())
            };
            rt.scope(|s| s.task("ask CLBlast").device().submit((), ask))?;
            // If CLBlast's scratch does not fit beside three tiles, our own kernel does the products.
            clblast_scratch_bytes =
                most_bytes.into_inner().ok().flatten().filter(|&bytes| bytes <= room);
        }
        let on_device = OnDevice { offload, clblast_scratch_bytes };
        // One product of each kind makes the driver build its kernel.
        rt.scope(|s| {
            let [a, b, c] = [(); 3].map(|()| s.scratch::<T>(tile * tile));
            for product in [false, true].map(|lower| product([Op::Plain, Op::Adjoint], lower)) {
                let task =
                    s.task("build kernels").device().scratch(on_device.scratch_bytes(&product));
                task.submit([a, b, c].map(|tile| tile.write()), move |queue, tiles| {
                    on_device.multiply(queue, &product, tiles)
                });
            }
        })?;
        // A product that may run on the device takes its tiles as they are stored, so nothing is
        // packed any more.
        let name = if self.packing.is_some() { "faer" } else { self.name };
        Ok(Self { name, packing: None, device: Some(on_device), ..self })
    }

    /// Whose products run on the device, if any do: `clblast`, or `opencl` for our own.
    pub fn device_name(self) -> Option<&'static str> {
        self.device
            .map(|device| if device.clblast_scratch_bytes.is_some() { "clblast" } else { "opencl" })
    }
}
