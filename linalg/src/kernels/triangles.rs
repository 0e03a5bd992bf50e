//! Factors, inverts and multiplies by the triangle of one tile.
#![forbid(unsafe_code)]

use super::columns::copy_operand;
use super::lanes::Lanes;
use super::options::{Diagonal, Equation, Op, Pattern, Side, Triangle, rows_in};
use super::set::Kernels;
use super::view::{View, ViewMut};
use super::workspace::Temporary;
use crate::scalar::{Scalar, compiled_once};

/// From this order, a Cholesky factorisation is halved so that packed kernels do most of it.
const HALVES_FROM_ORDER: usize = 96;

/// The kernels of this file, behind a vtable so that they are compiled only in this crate.
pub(crate) trait Triangles<T: Scalar> {
    /// Factors a triangle of `a` as `L Lᴴ` or `Uᴴ U`. An error has the row of the first pivot that is not positive and finite.
    fn cholesky(
        &self,
        kernels: Kernels<T>,
        triangle: Triangle,
        a: ViewMut<'_, T>,
    ) -> Result<(), usize>;

    /// `b = op(A) b`, or `b = b op(A)`, for a triangle of `a`.
    fn multiply(&self, kernels: Kernels<T>, form: Equation, a: View<'_, T>, b: ViewMut<'_, T>);

    /// Replaces a triangle of `a` by its inverse. An error has the first column with a zero on the diagonal.
    fn invert(
        &self,
        kernels: Kernels<T>,
        shape: (Triangle, Diagonal),
        a: ViewMut<'_, T>,
    ) -> Result<(), usize>;

    /// Replaces the `written` part of `a` by the product of two of its triangles, which are an upper and a lower one
    /// once their `op` has been applied.
    fn multiply_both(
        &self,
        kernels: Kernels<T>,
        forms: [Equation; 2],
        written: Option<Triangle>,
        a: ViewMut<'_, T>,
    );
}

struct Generic;

compiled_once!(Generic, T => &'static dyn Triangles<T>, &Generic);

impl<T: Scalar> Kernels<T> {
    pub(crate) fn triangles(self) -> &'static dyn Triangles<T> {
        T::look_up::<Generic>()
    }
}

/// A copy of a triangle, with its ones if it has them, and zeros on its other side.
fn filled_out<T: Lanes>(triangle: Triangle, diagonal: Diagonal, a: View<'_, T>) -> Temporary<T> {
    let mut full = Temporary::zeros(a.rows, a.cols);
    copy_part(Some(triangle), a, full.view_mut());
    if diagonal == Diagonal::Unit {
        full.view_mut()
            .columns()
            .enumerate()
            .for_each(|(col, column)| column[col] = T::from_f64(1.0));
    }
    full
}

fn copy_part<T: Scalar>(part: Option<Triangle>, from: View<'_, T>, to: ViewMut<'_, T>) {
    for (col, (to, from)) in to.columns().zip(from.columns()).enumerate() {
        let rows = rows_in(part, col, 0..to.len());
        to[rows.clone()].copy_from_slice(&from[rows]);
    }
}

fn lower_cholesky<T: Lanes>(kernels: Kernels<T>, mut a: ViewMut<'_, T>) -> Result<(), usize> {
    if kernels.packing.is_none() || a.rows < HALVES_FROM_ORDER {
        let refused = kernels.library.cholesky(a.reborrow()).err();
        // OpenBLAS takes NaN for a positive pivot, so the pivots that it accepted are checked.
        let mut pivots = a.as_view().diagonal().take(refused.unwrap_or(a.rows));
        return pivots
            .position(|pivot| !pivot.to_complex().re.is_finite())
            .or(refused)
            .map_or(Ok(()), Err);
    }
    let cut = (a.rows / 2).next_multiple_of(48);
    let (left, right) = a.split(cut);
    let (mut factor, mut below) = left.split_rows(cut);
    lower_cholesky(kernels, factor.reborrow())?;
    kernels.solve(Equation::CHOLESKY, factor.as_view(), below.reborrow());
    let mut rest = right.below(cut);
    let adjoint = kernels.prepare(T::from_f64(-1.0), (Op::Adjoint, below.as_view()));
    adjoint.add(
        kernels,
        (Op::Plain, below.as_view()),
        rest.reborrow(),
        Pattern::writing(Some(Triangle::Lower)),
    );
    drop(adjoint);
    lower_cholesky(kernels, rest).map_err(|row| cut + row)
}

impl<T: Lanes> Triangles<T> for Generic {
    fn cholesky(
        &self,
        kernels: Kernels<T>,
        triangle: Triangle,
        a: ViewMut<'_, T>,
    ) -> Result<(), usize> {
        if triangle == Triangle::Lower {
            return lower_cholesky(kernels, a);
        }
        let mut upper = filled_out(triangle, Diagonal::Stored, a.as_view());
        let mut lower = Temporary::new(a.rows, a.cols);
        copy_operand((Op::Adjoint, upper.view()), lower.view_mut());
        let result = lower_cholesky(kernels, lower.view_mut());
        copy_operand((Op::Adjoint, lower.view()), upper.view_mut());
        copy_part(Some(triangle), upper.view(), a);
        result
    }

    fn multiply(&self, kernels: Kernels<T>, form: Equation, a: View<'_, T>, mut b: ViewMut<'_, T>) {
        let full = filled_out(form.triangle, form.diagonal, a);
        let old = Temporary::copy_of(b.as_view());
        b.reborrow().fill(T::default());
        let mut operands = [(form.op, full.view()), (Op::Plain, old.view())];
        if form.side == Side::Right {
            operands.reverse();
        }
        let pattern = Pattern::with_triangle(form.side, form.triangle.after(form.op));
        kernels.prepare(T::from_f64(1.0), operands[1]).add(kernels, operands[0], b, pattern);
    }

    fn invert(
        &self,
        kernels: Kernels<T>,
        (triangle, diagonal): (Triangle, Diagonal),
        a: ViewMut<'_, T>,
    ) -> Result<(), usize> {
        let zero = a.as_view().diagonal().position(|value| value == T::default());
        if let Some(col) = zero.filter(|_| diagonal == Diagonal::Stored) {
            return Err(col);
        }
        let mut inverse = Temporary::zeros(a.rows, a.cols);
        inverse
            .view_mut()
            .columns()
            .enumerate()
            .for_each(|(col, column)| column[col] = T::from_f64(1.0));
        let equation = Equation { side: Side::Right, triangle, diagonal, op: Op::Plain };
        kernels.solve(equation, a.as_view(), inverse.view_mut());
        if diagonal == Diagonal::Unit {
            // What is stored there is not the triangle's, and must stay.
            for (col, column) in inverse.view_mut().columns().enumerate() {
                column[col] = a.as_view().at(col, col);
            }
        }
        copy_part(Some(triangle), inverse.view(), a);
        Ok(())
    }

    fn multiply_both(
        &self,
        kernels: Kernels<T>,
        forms: [Equation; 2],
        written: Option<Triangle>,
        a: ViewMut<'_, T>,
    ) {
        let [upper, lower] =
            forms.map(|form| filled_out(form.triangle, form.diagonal, a.as_view()));
        let mut product = Temporary::zeros(a.rows, a.cols);
        let pattern = Pattern { written, triangular: Some((Side::Left, Triangle::Upper)) };
        let right = kernels.prepare(T::from_f64(1.0), (forms[1].op, lower.view()));
        right.add(kernels, (forms[0].op, upper.view()), product.view_mut(), pattern);
        copy_part(written, product.view(), a);
    }
}
