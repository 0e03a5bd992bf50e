//! Products of tiles on an OpenCL device: CLBlast's where that can do them, and otherwise our own.

use neardag::device::{self, Kernel, Queue, Slice};

use super::clblast;
use super::device_product::DeviceProduct;
use super::options::{Offload, Op};
use crate::Scalar;

/// A work group of our own kernel: a run down a column, for neighbouring items to read neighbouring values.
const GROUP: &[usize] = &[32, 2];

/// How products go to the device.
#[derive(Clone, Copy)]
pub(crate) struct OnDevice {
    pub(crate) offload: Offload,
    /// The scratch that each of CLBlast's products is given, or `None` if CLBlast is not used.
    pub(crate) clblast_scratch_bytes: Option<u64>,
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
        // CLBlast is not given triangles, and our own kernel needs no scratch.
        if product.lower { 0 } else { self.clblast_scratch_bytes.unwrap_or(0) }
    }

    /// Launches a product on the slices `a`, `b` and `c`. The task must write the last slice, which
    /// must be neither of the others.
    pub(crate) fn multiply<T: Scalar>(
        self,
        queue: &Queue<'_>,
        product: &DeviceProduct<T>,
        [a, b, c]: [Slice<'_, T>; 3],
    ) -> Result<(), device::Error> {
        let DeviceProduct { rows, cols, terms, alpha, ops, strides, lower } = *product;
        let stored = [ops[0].apply((rows, terms)), ops[1].apply((terms, cols)), (rows, cols)];
        for ((slice, stride), (rows, cols)) in [a, b, c].into_iter().zip(strides).zip(stored) {
            assert!(cols == 0 || (cols - 1) * stride + rows <= slice.len(), "a tile is too short");
        }
        if let Some(library) = clblast::library()
            && self.clblast_scratch_bytes.is_some()
            && !lower
            && queue.interface() == "opencl"
        {
            // SAFETY: the queue is OpenCL's, and only real types are given CLBlast.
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
