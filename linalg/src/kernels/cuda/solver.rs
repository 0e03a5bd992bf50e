//! Cholesky, LU and QR of one matrix, from cuSOLVER. Each leaves LAPACK's `info` on the device.

use std::ffi::c_int;

use cudarc::cusolver::sys::{self, cublasFillMode_t};
use cudarc::driver::sys as driver;
use neardag::device::Error;

use super::libraries::{Cuda, check_solver};
use super::matrix::{Matrix, Memory, int};
use super::precision::{Precision, by_precision};
use crate::kernels::options::Triangle;

impl Cuda<'_, '_> {
    /// Gives `routine` a workspace of so many `values`. That is `spare` if it is enough, as it should be;
    /// but only the library knows its needs, and only once the task runs.
    fn with_workspace(
        &self,
        values: c_int,
        spare: Memory,
        routine: impl FnOnce(Memory) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let bytes = values.max(0) as usize * self.precision.bytes();
        if bytes <= spare.bytes {
            return routine(spare);
        }
        let mut address = 0;
        // SAFETY: K2.
        if unsafe { driver::cuMemAlloc_v2(&mut address, bytes) } != driver::CUresult::CUDA_SUCCESS {
            return Err(Error::OutOfMemory);
        }
        let given = routine(Memory { address, bytes });
        // SAFETY: K2; the routine has ended before its workspace is freed. The task hears of a fault anyway.
        unsafe {
            driver::cuStreamSynchronize(self.queue.handle().0.as_ptr().cast());
            driver::cuMemFree_v2(address);
        }
        given
    }

    pub(super) fn potrf(
        &self,
        triangle: Triangle,
        a: Matrix,
        info: Memory,
        spare: Memory,
    ) -> Result<(), Error> {
        assert!(a.rows == a.cols && info.bytes >= size_of::<c_int>());
        let fill = match triangle {
            Triangle::Lower => cublasFillMode_t::CUBLAS_FILL_MODE_LOWER,
            Triangle::Upper => cublasFillMode_t::CUBLAS_FILL_MODE_UPPER,
        };
        let mut values = 0;
        // SAFETY: K1 and K2.
        #[rustfmt::skip]
        let status = unsafe { by_precision!(
            self.precision,
            [sys::cusolverDnSpotrf_bufferSize, sys::cusolverDnDpotrf_bufferSize,
                sys::cusolverDnCpotrf_bufferSize, sys::cusolverDnZpotrf_bufferSize],
            self.solver, fill, int(a.rows), a.pointer(), int(a.stride), &mut values,
        ) };
        check_solver(status, "potrf")?;
        self.with_workspace(values, spare, |work| {
            // SAFETY: K1 and K2; the workspace is as large as the library has asked.
            #[rustfmt::skip]
            let status = unsafe { by_precision!(
                self.precision,
                [sys::cusolverDnSpotrf, sys::cusolverDnDpotrf, sys::cusolverDnCpotrf, sys::cusolverDnZpotrf],
                self.solver, fill, int(a.rows), a.pointer(), int(a.stride), work.pointer(), values, info.pointer(),
            ) };
            check_solver(status, "potrf")
        })
    }

    /// `swaps` gets LAPACK's `ipiv`.
    pub(super) fn getrf(
        &self,
        a: Matrix,
        swaps: Memory,
        info: Memory,
        spare: Memory,
    ) -> Result<(), Error> {
        assert!(
            swaps.bytes >= a.rows.min(a.cols) * size_of::<c_int>()
                && info.bytes >= size_of::<c_int>()
        );
        let mut values = 0;
        // SAFETY: K1 and K2.
        #[rustfmt::skip]
        let status = unsafe { by_precision!(
            self.precision,
            [sys::cusolverDnSgetrf_bufferSize, sys::cusolverDnDgetrf_bufferSize,
                sys::cusolverDnCgetrf_bufferSize, sys::cusolverDnZgetrf_bufferSize],
            self.solver, int(a.rows), int(a.cols), a.pointer(), int(a.stride), &mut values,
        ) };
        check_solver(status, "getrf")?;
        self.with_workspace(values, spare, |work| {
            // SAFETY: K1 and K2; the workspace is as large as the library has asked.
            #[rustfmt::skip]
            let status = unsafe { by_precision!(
                self.precision,
                [sys::cusolverDnSgetrf, sys::cusolverDnDgetrf, sys::cusolverDnCgetrf, sys::cusolverDnZgetrf],
                self.solver, int(a.rows), int(a.cols), a.pointer(), int(a.stride),
                work.pointer(), swaps.pointer(), info.pointer(),
            ) };
            check_solver(status, "getrf")
        })
    }

    /// `taus` gets each reflector's scalar.
    pub(super) fn geqrf(
        &self,
        a: Matrix,
        taus: Memory,
        info: Memory,
        spare: Memory,
    ) -> Result<(), Error> {
        assert!(
            taus.bytes >= a.rows.min(a.cols) * self.precision.bytes()
                && info.bytes >= size_of::<c_int>()
        );
        let mut values = 0;
        // SAFETY: K1 and K2.
        #[rustfmt::skip]
        let status = unsafe { by_precision!(
            self.precision,
            [sys::cusolverDnSgeqrf_bufferSize, sys::cusolverDnDgeqrf_bufferSize,
                sys::cusolverDnCgeqrf_bufferSize, sys::cusolverDnZgeqrf_bufferSize],
            self.solver, int(a.rows), int(a.cols), a.pointer(), int(a.stride), &mut values,
        ) };
        check_solver(status, "geqrf")?;
        self.with_workspace(values, spare, |work| {
            // SAFETY: K1 and K2; the workspace is as large as the library has asked.
            #[rustfmt::skip]
            let status = unsafe { by_precision!(
                self.precision,
                [sys::cusolverDnSgeqrf, sys::cusolverDnDgeqrf, sys::cusolverDnCgeqrf, sys::cusolverDnZgeqrf],
                self.solver, int(a.rows), int(a.cols), a.pointer(), int(a.stride),
                taus.pointer(), work.pointer(), values, info.pointer(),
            ) };
            check_solver(status, "geqrf")
        })
    }
}
