//! Real products from the system's CLBlast, loaded when first needed and never unloaded.
//!
//! C1. Each pointer has the signature of `clblast_c.h`, for its type.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use neardag::device::{Error, Handle, Queue};

use super::Op;
use super::device::Product;
use crate::Scalar;

const FILE: &str = "libclblast.so.1";
const COLUMN_MAJOR: c_int = 102;

#[rustfmt::skip]
type Gemm<R> = unsafe extern "C" fn(c_int, c_int, c_int, usize, usize, usize, R, Handle, usize, usize, Handle, usize, usize, R, Handle, usize, usize, &Handle, *mut c_void, Option<Handle>) -> c_int;
#[rustfmt::skip]
type Room = unsafe extern "C" fn(c_int, c_int, c_int, usize, usize, usize, usize, usize, usize, usize, usize, usize, &Handle, &mut usize) -> c_int;

pub(super) struct ClBlast {
    single: (Gemm<f32>, Room),
    double: (Gemm<f64>, Room),
    /// The first call builds its kernels, which takes seconds; calls beside it would each do the same.
    turn: Mutex<()>,
}

/// The library, unless it is not installed or NEARDAG_CLBLAST names none.
pub(super) fn library() -> Option<&'static ClBlast> {
    static LOADED: OnceLock<Option<ClBlast>> = OnceLock::new();
    let load = || {
        let file = std::env::var_os("NEARDAG_CLBLAST")
            .filter(|file| !file.is_empty())
            .unwrap_or(FILE.into());
        // SAFETY: its initialisers only fill tables; and C1.
        unsafe {
            let library = ManuallyDrop::new(Library::new(file).ok()?);
            Some(ClBlast {
                single: (
                    *library.get(b"CLBlastSgemmWithTempBuffer").ok()?,
                    *library.get(b"CLBlastSGemmTempBufferSize").ok()?,
                ),
                double: (
                    *library.get(b"CLBlastDgemmWithTempBuffer").ok()?,
                    *library.get(b"CLBlastDGemmTempBufferSize").ok()?,
                ),
                turn: Mutex::new(()),
            })
        }
    };
    LOADED.get_or_init(load).as_ref()
}

fn transposes<T>(product: &Product<T>) -> [c_int; 2] {
    product.ops.map(|op| if op == Op::Plain { 111 } else { 112 })
}

fn check(status: c_int) -> Result<(), Error> {
    (status == 0)
        .then_some(())
        .ok_or_else(|| Error::Driver(format!("CLBlast failed with status {status}, which clblast_c.h names; NEARDAG_CLBLAST=none does without it")))
}

impl ClBlast {
    /// The scratch that a real product takes. Given less, CLBlast would allocate outside our count.
    ///
    /// # Safety
    /// The queue must be OpenCL's.
    pub(super) unsafe fn scratch_bytes<T: Scalar>(
        &self,
        queue: &Queue<'_>,
        product: &Product<T>,
    ) -> Result<usize, Error> {
        let Product { rows, cols, terms, strides: [a, b, c], .. } = *product;
        let [op_a, op_b] = transposes(product);
        let room = if size_of::<T>() == size_of::<f32>() { self.single.1 } else { self.double.1 };
        let mut bytes = 0;
        // SAFETY: C1, and the caller's promise.
        check(unsafe {
            room(
                COLUMN_MAJOR,
                op_a,
                op_b,
                rows,
                cols,
                terms,
                0,
                a,
                0,
                b,
                0,
                c,
                &queue.handle(),
                &mut bytes,
            )
        })
        .map(|()| bytes)
    }

    /// # Safety
    /// The queue must be OpenCL's, `T` real, and the three the task's slices of `T`, of which it writes
    /// the last.
    pub(super) unsafe fn multiply<T: Scalar>(
        &self,
        queue: &Queue<'_>,
        product: &Product<T>,
        [a, b, c]: [Handle; 3],
    ) -> Result<(), Error> {
        let Product { rows, cols, terms, strides: [a_stride, b_stride, c_stride], .. } = *product;
        let [op_a, op_b] = transposes(product);
        let alpha = product.alpha.to_complex().re;
        let scratch = queue.scratch().map(|scratch| scratch.handle());
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        macro_rules! call {
            ($gemm:expr, $alpha:expr) => {
                // SAFETY: C1, and the caller's promise; CLBlast checks the sizes against the buffers.
                unsafe { $gemm(COLUMN_MAJOR, op_a, op_b, rows, cols, terms, $alpha, a, 0, a_stride, b, 0, b_stride, 1.0, c, 0, c_stride, &queue.handle(), std::ptr::null_mut(), scratch) }
            };
        }
        check(if size_of::<T>() == size_of::<f32>() {
            call!(self.single.0, alpha as f32)
        } else {
            call!(self.double.0, alpha)
        })
    }
}
