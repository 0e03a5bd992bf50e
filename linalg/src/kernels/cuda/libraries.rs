//! Each device thread's handles of cuBLAS and cuSOLVER, which are made when it first needs them.

use std::cell::OnceCell;
use std::ptr::null_mut;

use cudarc::cublas::sys::{self as blas, cublasStatus_t};
use cudarc::cusolver::sys::{self as solver, cusolverStatus_t};
use neardag::device::{Error, Handle, Queue};

use super::matrix::Memory;
use super::precision::Precision;

/// Says which library is missing, if one is.
pub(crate) fn check_installed() -> Result<(), String> {
    // SAFETY: K3; the calls only load the libraries.
    let missing = unsafe {
        if !blas::is_culib_present() {
            "libcublas"
        } else if !solver::is_culib_present() {
            "libcusolver"
        } else {
            blas::culib();
            solver::culib();
            return Ok(());
        }
    };
    Err(format!(
        "{missing} was not found; install it (pip has nvidia-cublas and nvidia-cusolver, with -cu12 \
         added for CUDA 12), and name its folder in LD_LIBRARY_PATH"
    ))
}

pub(super) fn check_blas(status: cublasStatus_t, routine: &str) -> Result<(), Error> {
    if status == cublasStatus_t::CUBLAS_STATUS_SUCCESS {
        return Ok(());
    }
    Err(Error::Driver(format!("cuBLAS has failed in {routine}: {status:?}")))
}

pub(super) fn check_solver(status: cusolverStatus_t, routine: &str) -> Result<(), Error> {
    if status == cusolverStatus_t::CUSOLVER_STATUS_SUCCESS {
        return Ok(());
    }
    Err(Error::Driver(format!("cuSOLVER has failed in {routine}: {status:?}")))
}

/// A device thread has one stream for life, so its handles are never shared between streams.
struct Handles {
    blas: blas::cublasHandle_t,
    solver: solver::cusolverDnHandle_t,
}

impl Handles {
    /// # Safety
    /// K2, for the queue whose handle is `stream`.
    unsafe fn new(stream: Handle) -> Result<Self, Error> {
        let mut handles = Self { blas: null_mut(), solver: null_mut() };
        let stream = stream.0.as_ptr();
        // SAFETY: the caller's promise; each handle is used only once it has been made.
        unsafe {
            check_blas(blas::cublasCreate_v2(&mut handles.blas), "its start")?;
            check_blas(blas::cublasSetStream_v2(handles.blas, stream.cast()), "its start")?;
            check_solver(solver::cusolverDnCreate(&mut handles.solver), "its start")?;
            check_solver(solver::cusolverDnSetStream(handles.solver, stream.cast()), "its start")?;
        }
        Ok(handles)
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        // SAFETY: K2; the handles are not used again, and their context is never released.
        unsafe {
            if !self.solver.is_null() {
                solver::cusolverDnDestroy(self.solver);
            }
            if !self.blas.is_null() {
                blas::cublasDestroy_v2(self.blas);
            }
        }
    }
}

/// One task's way to the libraries, for values of one type.
pub(crate) struct Cuda<'a, 't> {
    pub(super) queue: &'a Queue<'t>,
    pub(super) precision: Precision,
    pub(super) blas: blas::cublasHandle_t,
    pub(super) solver: solver::cusolverDnHandle_t,
}

impl<'a, 't> Cuda<'a, 't> {
    /// [`check_installed`] must have passed.
    pub(crate) fn new(queue: &'a Queue<'t>, precision: Precision) -> Result<Self, Error> {
        thread_local!(static HANDLES: OnceCell<Handles> = const { OnceCell::new() });
        if queue.interface() != "cuda" {
            return Err(Error::Driver("these kernels were made for a CUDA device".into()));
        }
        HANDLES.with(|known| {
            let handles = match known.get() {
                Some(handles) => handles,
                None => {
                    // SAFETY: K2, by the check above.
                    let made = unsafe { Handles::new(queue.handle()) }?;
                    known.get_or_init(|| made)
                }
            };
            Ok(Self { queue, precision, blas: handles.blas, solver: handles.solver })
        })
    }

    pub(super) fn scratch(&self) -> Memory {
        self.queue.scratch().map(Memory::of).unwrap_or_default()
    }
}
