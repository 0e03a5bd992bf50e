//! The BLAS's and LAPACK's routines, on matrices in their caller's storage.
#![forbid(unsafe_code)]

use super::run::{InPlace, Input, Lent, Output, Swaps};
use super::stored::{Stored, StoredMut};
use crate::cholesky::{cholesky_in, cholesky_solve_in};
use crate::inverse::cholesky_inverse_in;
use crate::lu::{ZeroPivot, factor, lu_solve_as};
use crate::products::{accumulate, make_diagonal_real, scale};
use crate::triangular::check_fit;
use crate::update::Update;
use crate::{Diagonal, Error, Op, Pivoting, Scalar, Side, Tiles, Triangle};

/// What [`InPlace::lu`] gives beside the factors. It is the same on every rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LuSwaps {
    /// For each row in turn, the row that it was swapped with. It is LAPACK's `ipiv`, but from zero.
    pub swaps: Vec<usize>,
    /// The first column whose pivot is exactly zero. The factors are then complete, but cannot solve.
    pub zero_pivot: Option<usize>,
}

/// Each routine fails with [`Error::Shape`] if its matrices do not fit together, or are not dealt over these ranks.
impl InPlace<'_> {
    /// Runs a routine that has no pivots.
    fn without_swaps<T: Scalar>(
        self,
        inputs: &[Input<'_, T>],
        (matrix, part): (&mut StoredMut<'_, T>, Option<Triangle>),
        routine: impl for<'s> Fn(&Lent<'s, T>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.run(inputs, Output { matrix, part }, Swaps::None, &routine).map(drop)
    }

    /// `C = alpha op(A) op(B) + beta C`. With a factor of zero, what its matrices hold does not matter.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks.
    pub fn gemm<T: Scalar>(
        self,
        alpha: T,
        a: (Op, Stored<'_, T>),
        b: (Op, Stored<'_, T>),
        beta: T,
        c: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.without_swaps(
            &[(a.1, None), (b.1, None)],
            (c, None),
            |Lent { kernels, inputs, output, .. }| {
                accumulate(
                    Update::new(*kernels, alpha, (a.0, &inputs[0]), (b.0, &inputs[1]), output),
                    beta,
                )
            },
        )
    }

    /// `C = alpha op(A) op(A)ᵀ + beta C`, in one triangle of a symmetric `c`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks. The call also fails if
    /// `op` is the adjoint of a complex matrix, or such a matrix has a BLAS for its kernels.
    pub fn syrk<T: Scalar>(
        self,
        triangle: Triangle,
        alpha: T,
        a: (Op, Stored<'_, T>),
        beta: T,
        c: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.rank_update(Op::Transposed, triangle, [alpha, beta], a, c)
    }

    /// `C = alpha op(A) op(A)ᴴ + beta C`, in one triangle of a Hermitian `c`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks. The call also fails if
    /// `op` is the transpose of a complex matrix.
    pub fn herk<T: Scalar>(
        self,
        triangle: Triangle,
        alpha: f64,
        a: (Op, Stored<'_, T>),
        beta: f64,
        c: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.rank_update(Op::Adjoint, triangle, [alpha, beta].map(T::from_f64), a, c)
    }

    fn rank_update<T: Scalar>(
        self,
        mirror: Op,
        triangle: Triangle,
        [alpha, beta]: [T; 2],
        (op, a): (Op, Stored<'_, T>),
        c: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        let part = Some(triangle);
        self.without_swaps(
            &[(a, None)],
            (c, part),
            |&Lent { kernels, ref inputs, ref output, .. }| {
                let is_hermitian = mirror == Op::Adjoint;
                if T::IS_COMPLEX
                    && (![Op::Plain, mirror].contains(&op)
                        || !is_hermitian && kernels.uses_a_blas())
                {
                    return Err(Error::Shape(format!(
                        "these kernels have no such update of a complex matrix that is {op:?}"
                    )));
                }
                let other = if op == Op::Plain { mirror } else { Op::Plain };
                if is_hermitian {
                    // The diagonal's imaginary parts may hold anything, which must not reach the real parts.
                    make_diagonal_real(output);
                }
                accumulate(
                    Update {
                        part,
                        ..Update::new(kernels, alpha, (op, &inputs[0]), (other, &inputs[0]), output)
                    },
                    beta,
                )?;
                if is_hermitian {
                    make_diagonal_real(output);
                }
                Ok(())
            },
        )
    }

    /// Solves `op(A) X = alpha B`, or `X op(A) = alpha B`, for a triangle of `a`. `X` replaces `b`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks.
    pub fn trsm<T: Scalar>(
        self,
        side: Side,
        shape: (Triangle, Diagonal),
        alpha: T,
        (op, a): (Op, Stored<'_, T>),
        b: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.without_swaps(
            &[(a, Some(shape.0))],
            (b, None),
            |Lent { kernels, inputs, output, .. }| {
                scaled(alpha, side, &inputs[0], output, || {
                    crate::trsm(*kernels, side, shape, (op, &inputs[0]), output)
                })
            },
        )
    }

    /// `B = alpha op(A) B`, or `B = alpha B op(A)`, for a triangle of `a`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks.
    pub fn trmm<T: Scalar>(
        self,
        side: Side,
        shape: (Triangle, Diagonal),
        alpha: T,
        (op, a): (Op, Stored<'_, T>),
        b: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.without_swaps(
            &[(a, Some(shape.0))],
            (b, None),
            |Lent { kernels, inputs, output, .. }| {
                scaled(alpha, side, &inputs[0], output, || {
                    crate::trmm(*kernels, side, shape, (op, &inputs[0]), output)
                })
            },
        )
    }

    /// Refuses a matrix that has a zero on its diagonal, before anything is changed.
    fn check_diagonal<T: Scalar>(self, a: &StoredMut<'_, T>) -> Result<(), Error> {
        self.zero_on_diagonal(a.as_stored())?.map_or(Ok(()), |col| Err(Error::Singular { col }))
    }

    /// Replaces a triangle of `a` by its inverse.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrix's shape does not fit, or it is not dealt over these ranks. The call also fails
    /// with [`Error::Singular`], with `a` unchanged, if the diagonal has a zero.
    pub fn trtri<T: Scalar>(
        self,
        shape: (Triangle, Diagonal),
        a: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        if shape.1 == Diagonal::Stored {
            self.check_diagonal(a)?;
        }
        self.without_swaps(&[], (a, Some(shape.0)), |lent| {
            crate::trtri(lent.kernels, shape, &lent.output)
        })
    }

    /// Replaces one triangle of a Hermitian positive definite matrix by `L` of `L Lᴴ`, or by `U` of `Uᴴ U`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrix's shape does not fit, or it is not dealt over these ranks. The call also fails
    /// with [`Error::NotPositiveDefinite`]. In one process, the corner before its row has then been factored, and the
    /// rest of the triangle is changed too.
    pub fn cholesky<T: Scalar>(
        self,
        triangle: Triangle,
        a: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.without_swaps(&[], (a, Some(triangle)), |lent| {
            cholesky_in(lent.kernels, triangle, &lent.output)
        })
    }

    /// Solves `A X = B` with the factor from [`cholesky`](Self::cholesky). `X` replaces `b`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks.
    pub fn cholesky_solve<T: Scalar>(
        self,
        triangle: Triangle,
        factor: Stored<'_, T>,
        b: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.without_swaps(&[(factor, Some(triangle))], (b, None), |lent| {
            cholesky_solve_in(lent.kernels, triangle, &lent.inputs[0], &lent.output)
        })
    }

    /// Replaces the factor from [`cholesky`](Self::cholesky) by that triangle of its matrix's inverse.
    ///
    /// # Errors
    /// As [`trtri`](Self::trtri).
    pub fn cholesky_inverse<T: Scalar>(
        self,
        triangle: Triangle,
        factor: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        self.check_diagonal(factor)?;
        self.without_swaps(&[], (factor, Some(triangle)), |lent| {
            cholesky_inverse_in(lent.kernels, triangle, &lent.output)
        })
    }

    /// Replaces a matrix of any shape by the factors of `P A = L U`, with partial pivoting.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrix's shape does not fit, or it is not dealt over these ranks.
    pub fn lu<T: Scalar>(self, a: &mut StoredMut<'_, T>) -> Result<LuSwaps, Error> {
        let pivots = self.run(&[], Output { matrix: a, part: None }, Swaps::Chooses, &|lent| {
            factor(lent.kernels, Pivoting::Partial, ZeroPivot::Stays, &lent.output, &lent.pivots)
        })?;
        Ok(LuSwaps {
            swaps: pivots.swaps().to_vec(),
            zero_pivot: self.zero_on_diagonal(a.as_stored())?,
        })
    }

    /// Solves `op(A) X = B` with the factors and the swaps from [`lu`](Self::lu). `X` replaces `b`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the matrices do not fit together, or are not dealt over these ranks. The call also fails
    /// if a row is swapped with an earlier one.
    pub fn lu_solve<T: Scalar>(
        self,
        (op, factors): (Op, Stored<'_, T>),
        swaps: &[usize],
        b: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        let solve = |lent: &Lent<'_, T>| {
            lu_solve_as(lent.kernels, (op, &lent.inputs[0]), &lent.pivots, &lent.output)
        };
        self.run(&[(factors, None)], Output { matrix: b, part: None }, Swaps::Takes(swaps), &solve)
            .map(drop)
    }

    /// Replaces the factors from [`lu`](Self::lu) by their matrix's inverse.
    ///
    /// # Errors
    /// As [`trtri`](Self::trtri) and [`lu_solve`](Self::lu_solve).
    pub fn lu_inverse<T: Scalar>(
        self,
        factors: &mut StoredMut<'_, T>,
        swaps: &[usize],
    ) -> Result<(), Error> {
        self.check_diagonal(factors)?;
        let invert =
            |lent: &Lent<'_, T>| crate::lu_inverse(lent.kernels, &lent.output, &lent.pivots);
        self.run(&[], Output { matrix: factors, part: None }, Swaps::Takes(swaps), &invert)
            .map(drop)
    }
}

/// Multiplies `b` by `alpha`, and then has `routine` change it with the triangle `a`, unless it is all zeros.
fn scaled<'s, T: Scalar>(
    alpha: T,
    side: Side,
    a: &Tiles<'s, T>,
    b: &Tiles<'s, T>,
    routine: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    check_fit(side, a, b)?;
    scale(b, None, alpha);
    if alpha == T::default() { Ok(()) } else { routine() }
}
