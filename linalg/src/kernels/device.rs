//! Products of tiles on an OpenCL device: CLBlast's where that can do them, and otherwise our own.

use std::sync::Mutex;

use neardag::Runtime;
use neardag::device::{self, Kernel, Queue, Slice};

use super::{Kernels, Offload, Op, clblast};
use crate::{Error, Scalar};

/// A work group of our own kernel: a run down a column, for neighbouring items to read neighbouring values.
const GROUP: &[usize] = &[32, 2];

/// `c += alpha op(a) op(b)`, where `c` is `rows` by `cols`.
#[derive(Clone, Copy)]
pub(crate) struct Product<T> {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) terms: usize,
    pub(crate) alpha: T,
    pub(crate) ops: [Op; 2],
    /// From one column to the next, in `a`, `b` and `c` as they are stored.
    pub(crate) strides: [usize; 3],
    /// Whether to leave alone what is above the diagonal.
    pub(crate) lower: bool,
}

/// How products go to the device.
#[derive(Clone, Copy)]
pub(crate) struct OnDevice {
    pub(crate) offload: Offload,
    /// With CLBlast, the scratch that each of its products is given.
    pub(crate) clblast: Option<u64>,
}

fn source<T: Scalar>() -> &'static str {
    macro_rules! with {
        ($real:literal, $complex:literal) => {
            concat!(
                "#define REAL ",
                $real,
                "\n#define COMPLEX ",
                $complex,
                "\n",
                include_str!("product.cl")
            )
        };
    }
    match (T::EPSILON == f64::EPSILON, T::IS_COMPLEX) {
        (false, false) => with!("float", 0),
        (false, true) => with!("float", 1),
        (true, false) => with!("double", 0),
        (true, true) => with!("double", 1),
    }
}

impl OnDevice {
    /// The scratch that a product's task must declare.
    pub(crate) fn scratch_bytes<T>(self, product: &Product<T>) -> u64 {
        self.clblast.filter(|_| !product.lower).unwrap_or(0)
    }

    /// The task must write the last slice, which must be neither of the others.
    pub(crate) fn multiply<T: Scalar>(
        self,
        queue: &Queue<'_>,
        product: &Product<T>,
        [a, b, c]: [Slice<'_, T>; 3],
    ) -> Result<(), device::Error> {
        let Product { rows, cols, terms, alpha, ops, strides, lower } = *product;
        for ((slice, stride), (rows, cols)) in [a, b, c].into_iter().zip(strides).zip([
            ops[0].apply((rows, terms)),
            ops[1].apply((terms, cols)),
            (rows, cols),
        ]) {
            assert!(cols == 0 || (cols - 1) * stride + rows <= slice.len(), "a tile is too short");
        }
        if let Some(library) = clblast::library()
            .filter(|_| self.clblast.is_some() && !lower && queue.interface() == "opencl")
        {
            // SAFETY: the queue is OpenCL's, and only real types are given CLBlast.
            unsafe {
                if library.scratch_bytes(queue, product)? <= queue.scratch().map_or(0, Slice::len) {
                    return library.multiply(queue, product, [a, b, c].map(Slice::handle));
                }
            }
        }
        let steps = |at: usize| {
            let (down, across) = ops[at].apply((1, strides[at]));
            (down as u64, across as u64, if ops[at] == Op::Adjoint { -1_i32 } else { 1 })
        };
        let left = steps(0);
        let right = steps(1);
        let sizes = [rows, cols, terms, strides[2]].map(|size| size as u64);
        #[rustfmt::skip]
        let arguments: [&dyn device::AsArgument; 15] = [
            &sizes[0], &sizes[1], &sizes[2], &alpha,
            &a, &left.0, &left.1, &left.2,
            &b, &right.0, &right.1, &right.2,
            &c, &sizes[3], &i32::from(lower),
        ];
        // SAFETY: these are the kernel's types, and it stays within the sizes that were checked above.
        unsafe {
            queue.launch(
                Kernel::new(source::<T>(), "product").in_groups(GROUP),
                &[rows, cols],
                &arguments,
            )
        }
    }
}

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
        let product = |ops, lower| Product {
            rows: tile,
            cols: tile,
            terms: tile,
            alpha: T::default(),
            ops,
            strides: [tile; 3],
            lower,
        };
        let clblast = Mutex::new(None);
        if let Some(library) = clblast::library().filter(|_| !T::IS_COMPLEX) {
            let ask = |queue: &Queue<'_>, ()| {
                let ops = [Op::Plain, Op::Adjoint]
                    .into_iter()
                    .flat_map(|a| [[a, Op::Plain], [a, Op::Adjoint]]);
                // SAFETY: the queue is OpenCL's.
                let sizes = ops
                    .filter(|_| queue.interface() == "opencl")
                    .map(|ops| unsafe { library.scratch_bytes(queue, &product(ops, false)) });
                *clblast.lock().expect("nothing panics under it") =
                    sizes.collect::<Result<Vec<_>, _>>()?.into_iter().max();
                Ok::<_, device::Error>(())
            };
            rt.scope(|s| s.task("ask CLBlast").device().submit((), ask))?;
        }
        let clblast = clblast
            .into_inner()
            .ok()
            .flatten()
            .map(|bytes| bytes as u64)
            .filter(|&bytes| bytes <= room);
        let on_device = OnDevice { offload, clblast };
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
        let name = if self.packing.is_some() { "faer" } else { self.name };
        Ok(Self { name, packing: None, device: Some(on_device), ..self })
    }

    /// Whose products run on the device, if any do: `clblast`, or `opencl` for our own.
    pub fn device_name(self) -> Option<&'static str> {
        self.device.map(|device| if device.clblast.is_some() { "clblast" } else { "opencl" })
    }
}
