//! Products of tiles on a device. On CUDA they are cuBLAS's. On OpenCL they are CLBlast's where that can do
//! them, and otherwise our own.
//!
//! D1. CLBlast is given only an OpenCL queue, and only real types.
//! D2. Our own kernel is launched with its declared types, and stays within the sizes that it is given.

use neardag::device::{self, Kernel, Queue, Slice};

use super::clblast;
use super::cuda::{Cuda, Memory, Precision};
use super::device_product::DeviceProduct;
use super::options::{Offload, Op, Triangle};
use super::view::Sizes;
use crate::Scalar;

/// A work group of our own kernel: a run down a column, for neighbouring items to read neighbouring values.
const GROUP: &[usize] = &[32, 2];

/// Whose kernels run on the device.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeviceLibrary {
    /// Our own products, in OpenCL.
    OpenCl,
    /// CLBlast's real products, each of which is given so much scratch.
    ClBlast { scratch_bytes: u64 },
    /// The products, solves and panels of cuBLAS and cuSOLVER.
    Cuda,
}

/// How work goes to the devices.
#[derive(Clone, Copy)]
pub(crate) struct OnDevice {
    pub(crate) offload: Offload,
    pub(crate) library: DeviceLibrary,
    /// How many devices there are.
    pub(crate) count: u32,
    /// What may be used of the smallest.
    pub(crate) capacity_bytes: u64,
}

/// How our own kernel walks through an operand.
struct OperandStrides {
    /// From one row of the operand to the next.
    down: u64,
    /// From one column of the operand to the next.
    across: u64,
    /// What each imaginary part is multiplied by.
    imaginary_sign: i32,
}

/// The OpenCL source of our own kernel for the type `T`.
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
    pub(crate) fn scratch_bytes<T>(self, product: &DeviceProduct<T>) -> u64 {
        match self.library {
            // CLBlast is not given triangles, and no other product needs scratch.
            DeviceLibrary::ClBlast { scratch_bytes } if product.written.is_none() => scratch_bytes,
            _ => 0,
        }
    }

    /// Whether the device has a kernel for a product with these `ops`, of which this part is `written`.
    pub(crate) fn can_multiply(self, ops: [Op; 2], written: Option<Triangle>) -> bool {
        match written {
            None => true,
            Some(_) if self.library == DeviceLibrary::Cuda => {
                matches!(ops, [Op::Plain, Op::Adjoint] | [Op::Adjoint, Op::Plain])
            }
            Some(triangle) => triangle == Triangle::Lower,
        }
    }

    /// Launches a product on the slices `a`, `b` and `c`. The task must write the last slice, which
    /// must be neither of the others.
    pub(crate) fn multiply<T: Scalar>(
        self,
        queue: &Queue<'_>,
        product: &DeviceProduct<T>,
        [a, b, c]: [Slice<'_, T>; 3],
    ) -> Result<(), device::Error> {
        let DeviceProduct { rows, cols, terms, alpha, ops, strides, written } = *product;
        let stored = [ops[0].apply((rows, terms)), ops[1].apply((terms, cols)), (rows, cols)];
        if self.library == DeviceLibrary::Cuda {
            let matrix = |at: usize| {
                let (rows, cols) = stored[at];
                Memory::of([a, b, c][at])
                    .matrix(Sizes { rows, cols, stride: strides[at] }, size_of::<T>())
            };
            let cuda = Cuda::new(queue, Precision::of::<T>())?;
            return cuda.multiply(
                alpha.to_complex(),
                (ops[0], matrix(0)),
                (ops[1], matrix(1)),
                matrix(2),
                written,
            );
        }
        let lower = written.is_some();
        for ((slice, stride), (rows, cols)) in [a, b, c].into_iter().zip(strides).zip(stored) {
            assert!(cols == 0 || (cols - 1) * stride + rows <= slice.len(), "a tile is too short");
        }
        if let Some(library) = clblast::library()
            && matches!(self.library, DeviceLibrary::ClBlast { .. })
            && !lower
            && queue.interface() == "opencl"
        {
            // SAFETY: D1; the queue's interface has just been checked.
            unsafe {
                if library.scratch_bytes(queue, product)? <= queue.scratch().map_or(0, Slice::len) {
                    return library.multiply(queue, product, [a, b, c].map(Slice::handle));
                }
            }
        }
        let strides_of = |at: usize| {
            let (down, across) = ops[at].apply((1, strides[at]));
            let imaginary_sign = if ops[at] == Op::Adjoint { -1 } else { 1 };
            OperandStrides { down: down as u64, across: across as u64, imaginary_sign }
        };
        let left = strides_of(0);
        let right = strides_of(1);
        let sizes = [rows, cols, terms, strides[2]].map(|size| size as u64);
        #[rustfmt::skip]
        let arguments: [&dyn device::AsArgument; 15] = [
            &sizes[0], &sizes[1], &sizes[2], &alpha,
            &a, &left.down, &left.across, &left.imaginary_sign,
            &b, &right.down, &right.across, &right.imaginary_sign,
            &c, &sizes[3], &i32::from(lower),
        ];
        // SAFETY: D2; the sizes were checked above.
        unsafe {
            queue.launch(
                Kernel::new(source::<T>(), "product").in_groups(GROUP),
                &[rows, cols],
                &arguments,
            )
        }
    }
}
