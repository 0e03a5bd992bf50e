//! Real products from the system's CLBlast, loaded when first needed and never unloaded.
//!
//! C1. Each pointer has the signature of `clblast_c.h`, for its type.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use neardag::device::{Error, Handle, Queue};

use super::device_product::DeviceProduct;
use super::options::Op;
use crate::Scalar;

const FILE: &str = "libclblast.so.1";
/// The values of `clblast_c.h` for a layout, and for how an operand is used.
const COLUMN_MAJOR: c_int = 102;
const NOT_TRANSPOSED: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
type Gemm<R> = unsafe extern "C" fn(c_int, c_int, c_int, usize, usize, usize, R, Handle, usize, usize, Handle, usize, usize, R, Handle, usize, usize, &Handle, *mut c_void, Option<Handle>) -> c_int;
#[rustfmt::skip]
type ScratchSize = unsafe extern "C" fn(c_int, c_int, c_int, usize, usize, usize, usize, usize, usize, usize, usize, usize, &Handle, &mut usize) -> c_int;

/// CLBlast's functions for one real type.
struct Functions<R> {
    gemm: Gemm<R>,
    scratch_size: ScratchSize,
}

pub(super) struct ClBlast {
    single: Functions<f32>,
    double: Functions<f64>,
    /// Held during every call. The first fills CLBlast's tables with no lock of its own. The first product
    /// builds its kernels, which takes seconds, and any product beside it would build them again.
    call_lock: Mutex<()>,
}

/// The library, unless it is not installed or NEARDAG_CLBLAST names none.
pub(super) fn library() -> Option<&'static ClBlast> {
    static LOADED: OnceLock<Option<ClBlast>> = OnceLock::new();
    let load = || {
        let file = std::env::var_os("NEARDAG_CLBLAST")
            .filter(|file| !file.is_empty())
            .unwrap_or(FILE.into());
        // SAFETY: CLBlast's initialisers only fill tables; and C1.
        unsafe {
            let library = ManuallyDrop::new(Library::new(file).ok()?);
            Some(ClBlast {
                single: Functions {
                    gemm: *library.get(b"CLBlastSgemmWithTempBuffer").ok()?,
                    scratch_size: *library.get(b"CLBlastSGemmTempBufferSize").ok()?,
                },
                double: Functions {
                    gemm: *library.get(b"CLBlastDgemmWithTempBuffer").ok()?,
                    scratch_size: *library.get(b"CLBlastDGemmTempBufferSize").ok()?,
                },
                call_lock: Mutex::new(()),
            })
        }
    };
    LOADED.get_or_init(load).as_ref()
}

fn transposes<T>(product: &DeviceProduct<T>) -> [c_int; 2] {
    product.ops.map(|op| if op == Op::Plain { NOT_TRANSPOSED } else { TRANSPOSED })
}

fn check(status: c_int) -> Result<(), Error> {
    if status == 0 {
        return Ok(());
    }
    Err(Error::Driver(format!(
        "CLBlast failed with status {status}, which clblast_c.h names; NEARDAG_CLBLAST=none does \
         without it"
    )))
}

impl ClBlast {
    /// The scratch that a real product takes. Given less, CLBlast would allocate outside our count.
    ///
    /// # Safety
    /// The queue must be OpenCL's.
    pub(super) unsafe fn scratch_bytes<T: Scalar>(
        &self,
        queue: &Queue<'_>,
        product: &DeviceProduct<T>,
    ) -> Result<usize, Error> {
        let DeviceProduct { rows, cols, terms, strides: [a, b, c], .. } = *product;
        let [op_a, op_b] = transposes(product);
        let scratch_size = if size_of::<T>() == size_of::<f32>() {
            self.single.scratch_size
        } else {
            self.double.scratch_size
        };
        let mut bytes = 0;
        let _calling = self.call_lock.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: C1, and the caller's promise.
        check(unsafe {
            scratch_size(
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
        })?;
        Ok(bytes)
    }

    /// Launches a product on the buffers of `a`, `b` and `c`.
    ///
    /// # Safety
    /// The queue must be OpenCL's, and `T` real. The handles must be those of the task's slices of
    /// `T`, and the task must write the last.
    pub(super) unsafe fn multiply<T: Scalar>(
        &self,
        queue: &Queue<'_>,
        product: &DeviceProduct<T>,
        [a, b, c]: [Handle; 3],
    ) -> Result<(), Error> {
        let DeviceProduct { rows, cols, terms, strides: [a_stride, b_stride, c_stride], .. } =
            *product;
        let [op_a, op_b] = transposes(product);
        let alpha = product.alpha.to_complex().re;
        let scratch = queue.scratch().map(|scratch| scratch.handle());
        let _calling = self.call_lock.lock().unwrap_or_else(PoisonError::into_inner);
        macro_rules! call {
            ($gemm:expr, $alpha:expr) => {
                // SAFETY: C1, and the caller's promise; CLBlast checks the sizes against the buffers.
                unsafe { $gemm(COLUMN_MAJOR, op_a, op_b, rows, cols, terms, $alpha, a, 0, a_stride, b, 0, b_stride, 1.0, c, 0, c_stride, &queue.handle(), std::ptr::null_mut(), scratch) }
            };
        }
        check(if size_of::<T>() == size_of::<f32>() {
            call!(self.single.gemm, alpha as f32)
        } else {
            call!(self.double.gemm, alpha)
        })
    }
}
