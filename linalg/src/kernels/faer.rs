//! Kernels that rest on faer's matrix product. A solve and a Cholesky factorisation halve their triangle
//! until it is small, so that most of the work is in products.
#![forbid(unsafe_code)]

use pulp::Arch;

use super::columns::{self, Combine, copy_operand, divide, entry, is_usable, reciprocal};
use super::engine;
use super::lanes::Lanes;
use super::options::{Diagonal, Equation, Op, Side, Triangle};
use super::routines::Routines;
use super::view::{Operand, Sizes, View, ViewMut, part_of};
use super::workspace::Temporary;
use crate::scalar::compiled_once;

/// A triangle is updated this many columns at a time.
const STRIP: usize = 16;
/// The engine packs a transposed left operand, which for up to this many rows costs more than the
/// product.
const FEW_ROWS: usize = 4;

/// Up to this order, a triangle is solved or factored a column at a time. It is not tuned.
const SMALL_ORDER: usize = 16;
/// Up to this order, transposing the right-hand sides costs more than vectors gain.
const TINY_ORDER: usize = 4;

/// The built-in library of kernels.
pub(super) struct Faer;

compiled_once!(Faer, T => &'static dyn Routines<T>, &Faer);

impl<T: Lanes> Routines<T> for Faer {
    fn multiply(
        &self,
        alpha: T,
        a: Operand<'_, T>,
        b: Operand<'_, T>,
        c: ViewMut<'_, T>,
        written: Option<Triangle>,
    ) {
        let (rows, terms) = a.0.apply((a.1.rows, a.1.cols));
        assert!(rows == c.rows && b.0.apply((b.1.rows, b.1.cols)) == (terms, c.cols));
        match written {
            Some(triangle) => add_to_triangle(alpha, a, b, c, triangle),
            None => add(alpha, a, b, c),
        }
    }

    fn solve(&self, equation: Equation, a: View<'_, T>, b: ViewMut<'_, T>) {
        let order = if equation.side == Side::Left { b.rows } else { b.cols };
        assert!((a.rows, a.cols) == (order, order));
        match equation.side {
            Side::Right => solve_from_right(equation, (equation.op, a), b),
            Side::Left if order <= TINY_ORDER => substitute_each(equation, a, b),
            Side::Left if b.cols == 1 => solve_column(equation, a, b.into_column(0)),
            Side::Left => {
                // Vectors run down columns, so the equation is transposed for them to span many
                // right-hand sides.
                let mut transposed = Temporary::new(b.cols, order);
                // No operand is conjugated without being transposed, so an adjoint's equation is conjugated whole.
                let (b_op, a_op) = if equation.op == Op::Plain {
                    (Op::Transposed, Op::Transposed)
                } else {
                    (equation.op, Op::Plain)
                };
                copy_operand((b_op, b.as_view()), transposed.view_mut());
                solve_from_right(equation, (a_op, a), transposed.view_mut());
                copy_operand((b_op, transposed.view()), b);
            }
        }
    }

    fn cholesky(&self, a: ViewMut<'_, T>) -> Result<(), usize> {
        assert!(a.rows == a.cols);
        cholesky(a)
    }
}

/// `c += alpha a b`.
fn add<T: Lanes>(alpha: T, a: Operand<'_, T>, b: Operand<'_, T>, c: ViewMut<'_, T>) {
    let is_thin = c.cols == 1 || !engine::is_available();
    match a.0 {
        Op::Plain if is_thin || a.1.cols == 1 => columns::add_columns(alpha, a.1, b, c),
        Op::Transposed | Op::Adjoint if is_thin || c.rows <= FEW_ROWS => {
            columns::add_dots(alpha, a, b, c)
        }
        _ => engine::multiply(alpha, a, b, c),
    }
}

/// `c += alpha a b` in one triangle. The engine's own product into a triangle gives wrong entries for complex types.
fn add_to_triangle<T: Lanes>(
    alpha: T,
    a: Operand<'_, T>,
    b: Operand<'_, T>,
    mut c: ViewMut<'_, T>,
    triangle: Triangle,
) {
    let (_, terms) = a.0.apply((a.1.rows, a.1.cols));
    for first in (0..c.cols).step_by(STRIP) {
        let cols = STRIP.min(c.cols - first);
        let right = part_of(b, (0, first), (terms, cols));
        let mut corner = [T::default(); STRIP * STRIP];
        let sums = ViewMut::new(&mut corner, Sizes { rows: cols, cols, stride: STRIP });
        add(alpha, part_of(a, (first, 0), (cols, terms)), right, sums);
        for (col, column) in c.reborrow().part((first, first), (cols, cols)).columns().enumerate() {
            for row in triangle.rows_in(col, 0..cols) {
                column[row] = column[row] + corner[col * STRIP + row];
            }
        }
        let rest = if triangle == Triangle::Lower { first + cols..c.rows } else { 0..first };
        if !rest.is_empty() {
            let strip = c.reborrow().part((rest.start, first), (rest.len(), cols));
            add(alpha, part_of(a, (rest.start, 0), (rest.len(), terms)), right, strip);
        }
    }
}

/// Where to cut a triangle, so that the registers divide the first part.
fn half(order: usize) -> usize {
    (order / 2).next_multiple_of(STRIP)
}

/// Solves `X a = B`. Of `equation`, only the diagonal and the order of the unknowns count.
fn solve_from_right<T: Lanes>(equation: Equation, a: Operand<'_, T>, b: ViewMut<'_, T>) {
    let order = b.cols;
    if order <= SMALL_ORDER {
        return substitute(equation, a, b);
    }
    let cut = half(order);
    let (left, right) = b.split(cut);
    let mut halves = [(0, left), (cut, right)];
    if !equation.acts_as_lower() {
        halves.reverse();
    }
    let [(first, mut known), (second, mut rest)] = halves;
    solve_from_right(
        equation,
        part_of(a, (first, first), (known.cols, known.cols)),
        known.reborrow(),
    );
    let coupling = part_of(a, (first, second), (known.cols, rest.cols));
    add(T::from_f64(-1.0), (Op::Plain, known.as_view()), coupling, rest.reborrow());
    solve_from_right(equation, part_of(a, (second, second), (rest.cols, rest.cols)), rest);
}

/// Solves `X a = B` for a small triangle, one column of `X` after another.
fn substitute<T: Lanes>(equation: Equation, a: Operand<'_, T>, mut b: ViewMut<'_, T>) {
    let order = b.cols;
    let arch = Arch::new();
    let is_forward = equation.acts_as_lower();
    let mut weights = [T::default(); SMALL_ORDER];
    for solved in 0..order {
        let col = if is_forward { solved } else { order - 1 - solved };
        let first_known = if is_forward { 0 } else { col + 1 };
        let weights = &mut weights[..solved];
        for (term, weight) in weights.iter_mut().enumerate() {
            *weight = -entry(a, first_known + term, col);
        }
        let divisor = (equation.diagonal == Diagonal::Stored).then(|| entry(a, col, col));
        let scale = divisor.map(reciprocal).filter(|&scale| is_usable(scale));
        let (before, rest) = b.reborrow().split(col);
        let (own, after) = rest.split(1);
        let others = if is_forward { before.as_view() } else { after.as_view() };
        let column = own.into_column(0);
        Combine { column: &mut *column, others, weights, scale }.run(arch);
        if let (Some(divisor), None) = (divisor, scale) {
            divide(column, divisor.to_complex());
        }
    }
}

/// Solves `op(A) x = b` for one column.
fn solve_column<T: Lanes>(equation: Equation, a: View<'_, T>, b: &mut [T]) {
    let order = b.len();
    if order <= SMALL_ORDER / 2 {
        return substitute_each(equation, a, ViewMut::of(b, order));
    }
    let cut = (order / 2).next_multiple_of(SMALL_ORDER / 2);
    let (top, bottom) = b.split_at_mut(cut);
    let mut halves = [(0, top), (cut, bottom)];
    if !equation.acts_as_lower() {
        halves.reverse();
    }
    let [(first, known), (second, rest)] = halves;
    let known_len = known.len();
    let rest_len = rest.len();
    let a = (equation.op, a);
    solve_column(equation, part_of(a, (first, first), (known_len, known_len)).1, known);
    let coupling = part_of(a, (second, first), (rest_len, known_len));
    let known = (Op::Plain, View::of(known, known_len));
    add(T::from_f64(-1.0), coupling, known, ViewMut::of(rest, rest_len));
    solve_column(equation, part_of(a, (second, second), (rest_len, rest_len)).1, rest);
}

/// Solves `op(A) X = B` for a small triangle, one entry of `X` after another.
fn substitute_each<T: Lanes>(equation: Equation, a: View<'_, T>, mut b: ViewMut<'_, T>) {
    let order = b.rows;
    let is_forward = equation.acts_as_lower();
    for solved in 0..order {
        let row = if is_forward { solved } else { order - 1 - solved };
        if equation.diagonal == Diagonal::Stored {
            let divisor = entry((equation.op, a), row, row);
            let scale = reciprocal(divisor);
            let columns = b.reborrow().columns();
            if is_usable(scale) {
                columns.for_each(|column| column[row] = column[row] * scale);
            } else {
                columns.for_each(|column| divide(&mut column[row..=row], divisor.to_complex()));
            }
        }
        for later in if is_forward { row + 1..order } else { 0..row } {
            let weight = entry((equation.op, a), later, row);
            for column in b.reborrow().columns() {
                column[later] = column[later] - weight * column[row];
            }
        }
    }
}

/// Factors the lower triangle of `a` as `L Lᴴ`. An error has the row of the first pivot that is not
/// positive and finite.
fn cholesky<T: Lanes>(a: ViewMut<'_, T>) -> Result<(), usize> {
    if a.rows <= SMALL_ORDER {
        return cholesky_by_columns(a);
    }
    let cut = half(a.rows);
    let (left, right) = a.split(cut);
    let (mut factor, mut below) = left.split_rows(cut);
    cholesky(factor.reborrow())?;
    solve_from_right(Equation::CHOLESKY, (Op::Adjoint, factor.as_view()), below.reborrow());
    let below = below.as_view();
    let mut rest = right.below(cut);
    add_to_triangle(
        T::from_f64(-1.0),
        (Op::Plain, below),
        (Op::Adjoint, below),
        rest.reborrow(),
        Triangle::Lower,
    );
    cholesky(rest).map_err(|row| cut + row)
}

/// Does the work of [`cholesky`] for a small triangle, one column after another.
fn cholesky_by_columns<T: Lanes>(mut a: ViewMut<'_, T>) -> Result<(), usize> {
    let arch = Arch::new();
    let mut weights = [T::default(); SMALL_ORDER];
    for col in 0..a.cols {
        let (before, rest) = a.reborrow().below(col).split(col);
        let before = before.as_view();
        let rest = rest.into_column(0);
        let weights = &mut weights[..col];
        let mut pivot = rest[0].to_complex().re;
        for (term, weight) in weights.iter_mut().enumerate() {
            *weight = -before.at(0, term).conjugate();
            let value = weight.to_complex();
            pivot -= if T::IS_COMPLEX { value.norm_sqr() } else { value.re * value.re };
        }
        if !(pivot > 0.0 && pivot.is_finite()) {
            return Err(col);
        }
        let diagonal = pivot.sqrt();
        rest[0] = T::from_f64(diagonal);
        let scale = Some(T::from_f64(diagonal.recip()));
        Combine { column: &mut rest[1..], others: before.below(1), weights, scale }.run(arch);
    }
    Ok(())
}
