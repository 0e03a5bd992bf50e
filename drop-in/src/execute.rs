//! Runs a call whose arguments are in order.

use neardag_linalg::in_place::{InPlace, LuSwaps, Storage};
use neardag_linalg::{Complex, Error, Op, Scalar};

use crate::call::Call;
use crate::routine::{Pointer, Routine, Type};

/// What a call gives beside its matrices.
#[derive(Default)]
pub(crate) struct Outcome {
    /// LAPACK's `info`.
    pub(crate) info: usize,
    /// The swaps that an LU factorisation has chosen.
    pub(crate) swaps: Vec<usize>,
}

/// Why a call has not been run.
pub(crate) enum Failure {
    /// The matrices are unchanged, on every rank.
    Declined,
    /// The matrices may have been changed.
    Fatal(Error),
}

/// A call with what has been worked out for it.
pub(crate) struct Work<'a> {
    pub(crate) call: &'a Call,
    pub(crate) in_place: InPlace<'a>,
    /// One for each of the call's matrices.
    pub(crate) storages: Vec<Storage>,
    /// The swaps that the call gives, from zero.
    pub(crate) swaps: Vec<usize>,
    /// Whether the routine works on copies, and so leaves no part of a factor if it fails.
    pub(crate) is_on_copies: bool,
}

impl Work<'_> {
    /// # Safety
    /// A1 must hold for the call, and its storages must be its matrices'.
    pub(crate) unsafe fn run(&self, of_type: Type) -> Result<Outcome, Failure> {
        // SAFETY: the caller's promise.
        let result = unsafe {
            match of_type {
                Type::S => self.run_as::<f32, f32>(),
                Type::D => self.run_as::<f64, f64>(),
                Type::C => self.run_as::<Complex<f32>, f32>(),
                Type::Z => self.run_as::<Complex<f64>, f64>(),
            }
        };
        match result {
            Ok(outcome) => outcome,
            Err(Error::NotPositiveDefinite { .. }) if self.is_on_copies => Err(Failure::Declined),
            Err(Error::NotPositiveDefinite { row: index } | Error::Singular { col: index }) => {
                Ok(Outcome { info: index + 1, ..Outcome::default() })
            }
            Err(Error::Shape(_) | Error::NoMemory(_)) => Err(Failure::Declined),
            Err(error) => Err(Failure::Fatal(error)),
        }
    }

    /// The outer error is that of the routine's first stage, before which nothing has been changed.
    unsafe fn run_as<T: Scalar, Real: Scalar>(&self) -> Result<Result<Outcome, Failure>, Error> {
        let Self { call, in_place, storages, swaps, .. } = self;
        let &&Call { side, triangle, diagonal, ops: [op, second_op], alpha, beta, .. } = call;
        let array = |index: usize| {
            call.matrices[index].map_or(std::ptr::null_mut(), |matrix| matrix.array.cast::<T>())
        };
        // SAFETY: A1.
        let read = |index: usize| unsafe { storages[index].of_raw(array(index)) };
        // SAFETY: A1; each matrix is borrowed once at a time.
        let written = |index: usize| unsafe { storages[index].of_raw_mut(array(index)) };
        // SAFETY: A1.
        let scalar = |pointer: Pointer| unsafe { pointer.cast::<T>().read() };
        // SAFETY: A1; the factors of `herk` are real.
        let real = |pointer: Pointer| unsafe { pointer.cast::<Real>().read() }.to_complex().re;
        let last = &mut written(storages.len() - 1)?;
        let mut outcome = Outcome::default();
        let mut second_stage = Ok(());
        match call.routine {
            Routine::Gemm => in_place.gemm(
                scalar(alpha),
                (op, read(0)?),
                (second_op, read(1)?),
                scalar(beta),
                last,
            )?,
            Routine::Syrk => {
                in_place.syrk(triangle, scalar(alpha), (op, read(0)?), scalar(beta), last)?
            }
            // The BLAS then leaves even the imaginary parts of the diagonal.
            Routine::Herk if real(alpha) == 0.0 && real(beta) == 1.0 => {}
            Routine::Herk => {
                in_place.herk(triangle, real(alpha), (op, read(0)?), real(beta), last)?
            }
            Routine::Trsm => {
                in_place.trsm(side, (triangle, diagonal), scalar(alpha), (op, read(0)?), last)?
            }
            Routine::Trmm => {
                in_place.trmm(side, (triangle, diagonal), scalar(alpha), (op, read(0)?), last)?
            }
            Routine::Potrf => in_place.cholesky(triangle, last)?,
            Routine::Potrs => in_place.cholesky_solve(triangle, read(0)?, last)?,
            Routine::Posv => {
                in_place.cholesky(triangle, &mut written(0)?)?;
                second_stage = in_place.cholesky_solve(triangle, read(0)?, last);
            }
            Routine::Potri => in_place.cholesky_inverse(triangle, last)?,
            Routine::Getrf => outcome = in_place.lu(last)?.into(),
            Routine::Getrs => in_place.lu_solve((op, read(0)?), swaps, last)?,
            Routine::Gesv => {
                outcome = in_place.lu(&mut written(0)?)?.into();
                if outcome.info == 0 {
                    second_stage = in_place.lu_solve((Op::Plain, read(0)?), &outcome.swaps, last);
                }
            }
            Routine::Getri => in_place.lu_inverse(last, swaps)?,
        }
        Ok(second_stage.map(|()| outcome).map_err(Failure::Fatal))
    }
}

impl From<LuSwaps> for Outcome {
    fn from(LuSwaps { swaps, zero_pivot, .. }: LuSwaps) -> Self {
        Self { info: zero_pivot.map_or(0, |col| col + 1), swaps }
    }
}
