//! Readies a set of kernels to give its work to the runtime's devices.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use neardag::Runtime;
use neardag::device::{self, DeviceStats, Queue, Slice};

use super::clblast;
use super::cuda::{self, Cuda, Memory, Precision};
use super::device::{DeviceLibrary, OnDevice};
use super::device_product::DeviceProduct;
use super::options::{Offload, Op, Triangle};
use super::set::Kernels;
use super::view::Sizes;
use crate::{Error, Scalar};

/// A product of full tiles that changes nothing.
fn idle_product<T: Scalar>(
    tile: usize,
    ops: [Op; 2],
    written: Option<Triangle>,
) -> DeviceProduct<T> {
    let alpha = T::default();
    DeviceProduct { rows: tile, cols: tile, terms: tile, alpha, ops, strides: [tile; 3], written }
}

/// CLBlast, if it is installed and its scratch for any pair of operands fits in `room_bytes` on every
/// device; and otherwise our own kernel.
fn choose_for_opencl<T: Scalar>(
    rt: &Runtime,
    tile: usize,
    room_bytes: u64,
) -> Result<DeviceLibrary, Error> {
    let Some(library) = clblast::library().filter(|_| !T::IS_COMPLEX) else {
        return Ok(DeviceLibrary::OpenCl);
    };
    let most_bytes = AtomicU64::new(0);
    let ask = |queue: &Queue<'_>, ()| -> Result<(), device::Error> {
        assert_eq!(queue.interface(), "opencl");
        for left in [Op::Plain, Op::Adjoint] {
            for right in [Op::Plain, Op::Adjoint] {
                let product = idle_product::<T>(tile, [left, right], None);
                // SAFETY: D1; the queue is OpenCL's.
                most_bytes
                    .fetch_max(unsafe { library.scratch_bytes(queue, &product) }? as u64, Relaxed);
            }
        }
        Ok(())
    };
    rt.scope(|s| {
        for index in 0..rt.stats().devices.len() {
            s.task("ask CLBlast").device().on_device(index).submit((), ask);
        }
    })?;
    let scratch_bytes = most_bytes.into_inner();
    Ok(if scratch_bytes <= room_bytes {
        DeviceLibrary::ClBlast { scratch_bytes }
    } else {
        DeviceLibrary::OpenCl
    })
}

/// Runs one task of each kind on each device, which makes the drivers build and load their kernels.
fn build_kernels<T: Scalar>(rt: &Runtime, on_device: OnDevice, tile: usize) -> Result<(), Error> {
    Ok(rt.scope(|s| {
        for index in 0..on_device.count as usize {
            let task = || s.task("build kernels").device().on_device(index);
            let tiles = [(); 3].map(|()| s.scratch::<T>(tile * tile));
            for written in [None, Some(Triangle::Lower)] {
                let product = idle_product(tile, [Op::Plain, Op::Adjoint], written);
                let multiply = move |queue: &Queue<'_>, tiles: [Slice<'_, T>; 3]| {
                    on_device.multiply(queue, &product, tiles)
                };
                task()
                    .scratch(on_device.scratch_bytes(&product))
                    .submit(tiles.map(|tile| tile.write()), multiply);
            }
            if on_device.library == DeviceLibrary::Cuda {
                let factor = |queue: &Queue<'_>, zero: Slice<'_, T>| {
                    let zero = Memory::of(zero)
                        .matrix(Sizes { rows: 1, cols: 1, stride: 1 }, size_of::<T>());
                    Cuda::new(queue, Precision::of::<T>())?
                        .cholesky(Triangle::Lower, zero)
                        .map(drop)
                };
                task().scratch(8).submit(tiles[0].write(), factor);
            }
            tiles.into_iter().for_each(|tile| s.discard(tile));
        }
    })?)
}

/// Refuses devices that cannot work on tiles of `T`. The result is the room that the smallest has beside three.
fn check_devices<T: Scalar>(devices: &[DeviceStats], tile: usize) -> Result<u64, String> {
    let capacity =
        devices.iter().map(|own| own.capacity_bytes).min().ok_or("the runtime has no device")?;
    if let Some(device) = devices.iter().find(|own| T::EPSILON == f64::EPSILON && !own.has_doubles)
    {
        return Err(format!(
            "{} has no double precision; choose another device, or single precision",
            device.name
        ));
    }
    if devices.iter().any(|own| own.interface != devices[0].interface) {
        return Err("the runtime's devices must all be CUDA's, or all OpenCL's".into());
    }
    let needed = [tile, tile, size_of::<T>()]
        .into_iter()
        .fold(3, |all: u64, size| all.saturating_mul(size as u64));
    capacity.checked_sub(needed).ok_or_else(|| {
        format!("three tiles of {tile} need {needed} bytes on the device, where {capacity} are available; choose smaller ones, or allow more of its memory")
    })
}

impl<T: Scalar> Kernels<T> {
    /// Gives the products in [`gemm`](crate::gemm), Cholesky, LU and triangular solves to the runtime's
    /// devices, for tiles of `tile`. CUDA devices also take the solves, the panels, the row swaps and QR. This
    /// builds their kernels now, which can take seconds.
    ///
    /// # Errors
    /// If the runtime has no device, one lacks the precision or the room for three tiles, a library is
    /// missing, or the kernels do not build.
    pub fn on_device(self, rt: &Runtime, tile: usize, offload: Offload) -> Result<Self, Error> {
        let devices = rt.stats().devices;
        let room_bytes = check_devices::<T>(&devices, tile).map_err(Error::Backend)?;
        let library = match devices[0].interface {
            "cuda" => {
                cuda::check_installed().map(|()| DeviceLibrary::Cuda).map_err(Error::Backend)?
            }
            "opencl" => choose_for_opencl::<T>(rt, tile, room_bytes)?,
            _ => DeviceLibrary::OpenCl,
        };
        let capacity_bytes = room_bytes + (3 * tile * tile * size_of::<T>()) as u64;
        let on_device = OnDevice { offload, library, count: devices.len() as u32, capacity_bytes };
        build_kernels::<T>(rt, on_device, tile)?;
        // A product that may run on the device takes its tiles as they are stored, so nothing is
        // packed any more.
        let name = if self.packing.is_some() { "faer" } else { self.name };
        Ok(Self { name, packing: None, device: Some(on_device), ..self })
    }

    /// Whose kernels run on the device, if any do: `cublas`, `clblast`, or `opencl` for our own.
    pub fn device_name(self) -> Option<&'static str> {
        Some(match self.device?.library {
            DeviceLibrary::Cuda => "cublas",
            DeviceLibrary::ClBlast { .. } => "clblast",
            DeviceLibrary::OpenCl => "opencl",
        })
    }
}
