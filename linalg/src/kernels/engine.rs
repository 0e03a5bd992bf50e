//! faer's matrix product, called without the rest of faer, which takes minutes to compile.
//!
//! On x86-64 the product comes from the crate `private-gemm-x86`, and elsewhere from `gemm`.
//!
//! G1. A `Strided` has a value for each of its rows and columns as the view that it came from has. `multiply`
//!     checks that the three sizes fit together.

use super::options::Op;
use super::view::{Operand, View, ViewMut};
use crate::Scalar;

/// An operand, as the engines take it.
struct Strided<'a, T> {
    values: View<'a, T>,
    rows: usize,
    cols: usize,
    row_stride: isize,
    col_stride: isize,
    conjugated: bool,
}

impl<'a, T: Scalar> Strided<'a, T> {
    fn of((op, view): Operand<'a, T>) -> Self {
        let (rows, cols) = op.apply((view.rows, view.cols));
        let (row_stride, col_stride) = op.apply((1, view.stride));
        Self {
            values: view,
            rows,
            cols,
            row_stride: row_stride as isize,
            col_stride: col_stride as isize,
            conjugated: T::IS_COMPLEX && op == Op::Adjoint,
        }
    }
}

/// Whether the processor has the instructions that the engine needs.
pub(super) fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// `c += alpha a b`.
///
/// # Panics
/// If the sizes do not fit together, or the engine is not available.
pub(super) fn multiply<T: Scalar>(
    alpha: T,
    a: Operand<'_, T>,
    b: Operand<'_, T>,
    c: ViewMut<'_, T>,
) {
    let a = Strided::of(a);
    let b = Strided::of(b);
    assert!((a.rows, a.cols, b.cols) == (c.rows, b.rows, c.cols) && is_available());
    // SAFETY: G1, and the processor has just been checked.
    unsafe { run(alpha, &a, &b, c) }
}

/// # Safety
/// G1, and the engine must be available.
#[cfg(target_arch = "x86_64")]
unsafe fn run<T: Scalar>(alpha: T, a: &Strided<'_, T>, b: &Strided<'_, T>, mut c: ViewMut<'_, T>) {
    use std::ptr::null;

    use private_gemm_x86::{Accum, DType, DstKind, IType, InstrSet};

    let scalar = match (T::IS_COMPLEX, size_of::<T>()) {
        (false, 4) => DType::F32,
        (false, _) => DType::F64,
        (true, 8) => DType::C32,
        (true, _) => DType::C64,
    };
    let instructions =
        if is_x86_feature_detected!("avx512f") { InstrSet::Avx512 } else { InstrSet::Avx256 };
    // SAFETY: the caller's promise. The null pointers stand for no lists of indices and no diagonal.
    #[rustfmt::skip]
    unsafe {
        private_gemm_x86::gemm(
            scalar, IType::U64, instructions, c.rows, c.cols, a.cols,
            c.as_mut_ptr().cast(), 1, c.stride as isize, null(), null(), DstKind::Full, Accum::Add,
            a.values.as_ptr().cast(), a.row_stride, a.col_stride, a.conjugated, null(), 0,
            b.values.as_ptr().cast(), b.row_stride, b.col_stride, b.conjugated,
            (&raw const alpha).cast(), 1,
        );
    };
}

/// # Safety
/// G1.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn run<T: Scalar>(alpha: T, a: &Strided<'_, T>, b: &Strided<'_, T>, mut c: ViewMut<'_, T>) {
    // SAFETY: the caller's promise. The crate knows all four of our types.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            c.rows, c.cols, a.cols,
            c.as_mut_ptr(), c.stride as isize, 1, true,
            a.values.as_ptr(), a.col_stride, a.row_stride,
            b.values.as_ptr(), b.col_stride, b.row_stride,
            T::from_f64(1.0), alpha, false, a.conjugated, b.conjugated, gemm::Parallelism::None,
        );
    };
}
