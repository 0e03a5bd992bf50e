//! Kernels that rest on faer's matrix product. A solve and a Cholesky factorisation halve their triangle
//! until it is small, so that most of the work is in products.
#![forbid(unsafe_code)]

use pulp::Arch;

use super::columns::{self, Combine, Lanes, entry};
use super::engine;
use super::options::{Diagonal, Equation, Op, Side};
use super::routines::Routines;
use super::view::{Operand, View, ViewMut};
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
        lower: bool,
    ) {
        let (rows, terms) = a.0.apply((a.1.rows, a.1.cols));
        assert!(rows == c.rows && b.0.apply((b.1.rows, b.1.cols)) == (terms, c.cols));
        if lower { add_to_triangle(alpha, a, b, c) } else { add(alpha, a, b, c) }
    }

    fn solve(&self, equation: Equation, a: View<'_, T>, b: ViewMut<'_, T>) {
        let order = if equation.side == Side::Left { b.rows } else { b.cols };
        assert!((a.rows, a.cols) == (order, order));
        match equation.side {
            Side::Right => solve_from_right(equation, (equation.op, a), b),
            Side::Left if order <= TINY_ORDER => substitute_each(equation, a, b),
            Side::Left if b.cols == 1 => solve_column(equation, a, &mut b.values[..order]),
            Side::Left => {
                // Vectors run down columns, so the equation is transposed for them to span many
                // right-hand sides.
                let mut transposed = vec![T::default(); order * b.cols];
                let mut transposed = ViewMut::of(&mut transposed, b.cols);
                transpose(b.as_view(), transposed.reborrow());
                solve_transposed(equation, a, transposed.reborrow());
                transpose(transposed.as_view(), b);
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

/// The part of an operand that has `size` rows and columns, from the entry `corner` on.
fn part<T>(
    (op, view): Operand<'_, T>,
    corner: (usize, usize),
    size: (usize, usize),
) -> Operand<'_, T> {
    let (row, col) = op.apply(corner);
    let (rows, cols) = op.apply(size);
    (op, View { values: &view.values[col * view.stride + row..], rows, cols, stride: view.stride })
}

/// `c += alpha a b` in the lower triangle. The engine's own product into a triangle gives wrong
/// entries for complex types.
fn add_to_triangle<T: Lanes>(alpha: T, a: Operand<'_, T>, b: Operand<'_, T>, c: ViewMut<'_, T>) {
    let (_, terms) = a.0.apply((a.1.rows, a.1.cols));
    let mut above = [T::default(); STRIP * STRIP];
    for first in (0..c.cols).step_by(STRIP) {
        let rows = c.rows - first;
        let cols = STRIP.min(c.cols - first);
        let values = &mut c.values[first * c.stride + first..];
        // The product overwrites the strip's corner above the diagonal, which is then put back.
        for col in 1..cols {
            above[col * STRIP..][..col].copy_from_slice(&values[col * c.stride..][..col]);
        }
        let strip = ViewMut { values, rows, cols, stride: c.stride };
        add(alpha, part(a, (first, 0), (rows, terms)), part(b, (0, first), (terms, cols)), strip);
        for col in 1..cols {
            values[col * c.stride..][..col].copy_from_slice(&above[col * STRIP..][..col]);
        }
    }
}

fn transpose<T: Lanes>(from: View<'_, T>, to: ViewMut<'_, T>) {
    const BLOCK: usize = 8;
    for first in (0..to.rows).step_by(BLOCK) {
        let rows = BLOCK.min(to.rows - first);
        for col in 0..to.cols {
            for (row, value) in to.values[col * to.stride + first..][..rows].iter_mut().enumerate()
            {
                *value = from.values[(first + row) * from.stride + col];
            }
        }
    }
}

/// Solves `op(A) X = B` as `Xᵀ op(A)ᵀ = Bᵀ`, given `Bᵀ`.
fn solve_transposed<T: Lanes>(equation: Equation, a: View<'_, T>, b: ViewMut<'_, T>) {
    // No operand is conjugated without being transposed, so an adjoint's equation is conjugated whole.
    let conjugate = |values: &mut [T]| {
        if T::IS_COMPLEX && equation.op == Op::Adjoint {
            for value in values {
                *value = value.conjugate();
            }
        }
    };
    let values = &mut b.values[..b.rows * b.cols];
    let op = if equation.op == Op::Plain { Op::Transposed } else { Op::Plain };
    conjugate(values);
    solve_from_right(equation, (op, a), ViewMut { values, ..b });
    conjugate(values);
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
    solve_from_right(equation, part(a, (first, first), (known.cols, known.cols)), known.reborrow());
    let coupling = part(a, (first, second), (known.cols, rest.cols));
    add(T::from_f64(-1.0), (Op::Plain, known.as_view()), coupling, rest.reborrow());
    solve_from_right(equation, part(a, (second, second), (rest.cols, rest.cols)), rest);
}

/// Solves `X a = B` for a small triangle, one column of `X` after another.
fn substitute<T: Lanes>(equation: Equation, a: Operand<'_, T>, b: ViewMut<'_, T>) {
    let ViewMut { values, rows, cols: order, stride } = b;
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
        let scale = (equation.diagonal == Diagonal::Stored).then(|| reciprocal(entry(a, col, col)));
        let (before, rest) = values.split_at_mut(col * stride);
        let (column, after) = rest.split_at_mut(stride.min(rest.len()));
        let others = if is_forward { before } else { after };
        Combine { column: &mut column[..rows], others, stride, weights, scale }.run(arch);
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
    solve_column(equation, part(a, (first, first), (known_len, known_len)).1, known);
    let coupling = part(a, (second, first), (rest_len, known_len));
    let known = (Op::Plain, View::of(known, known_len));
    add(T::from_f64(-1.0), coupling, known, ViewMut::of(rest, rest_len));
    solve_column(equation, part(a, (second, second), (rest_len, rest_len)).1, rest);
}

/// Solves `op(A) X = B` for a small triangle, one entry of `X` after another.
fn substitute_each<T: Lanes>(equation: Equation, a: View<'_, T>, b: ViewMut<'_, T>) {
    let order = b.rows;
    let is_forward = equation.acts_as_lower();
    for solved in 0..order {
        let row = if is_forward { solved } else { order - 1 - solved };
        if equation.diagonal == Diagonal::Stored {
            let scale = reciprocal(entry((equation.op, a), row, row));
            for col in 0..b.cols {
                b.values[col * b.stride + row] = b.values[col * b.stride + row] * scale;
            }
        }
        for later in if is_forward { row + 1..order } else { 0..row } {
            let weight = entry((equation.op, a), later, row);
            for col in 0..b.cols {
                let column = &mut b.values[col * b.stride..];
                column[later] = column[later] - weight * column[row];
            }
        }
    }
}

/// `1 / value`, even for a complex value whose squared magnitude overflows or vanishes.
fn reciprocal<T: Lanes>(value: T) -> T {
    let value = value.to_complex();
    if !T::IS_COMPLEX {
        return T::from_f64(value.re.recip());
    }
    T::from_complex(if value.norm_sqr().is_normal() { value.inv() } else { value.finv() })
}

/// Factors the lower triangle of `a` as `L Lᴴ`. An error has the row of the first pivot that is not
/// positive and finite.
fn cholesky<T: Lanes>(a: ViewMut<'_, T>) -> Result<(), usize> {
    if a.rows <= SMALL_ORDER {
        return cholesky_by_columns(a);
    }
    let cut = half(a.rows);
    let (mut left, right) = a.split(cut);
    cholesky(left.reborrow().above(cut))?;
    // The factor and the rows below it share their columns, and so cannot both be borrowed.
    let mut factor = vec![T::default(); cut * cut];
    ViewMut::of(&mut factor, cut).copy_from(left.as_view().square());
    let mut below = left.below(cut);
    solve_from_right(Equation::CHOLESKY, (Op::Adjoint, View::of(&factor, cut)), below.reborrow());
    let below = below.as_view();
    let mut rest = right.below(cut);
    add_to_triangle(T::from_f64(-1.0), (Op::Plain, below), (Op::Adjoint, below), rest.reborrow());
    cholesky(rest).map_err(|row| cut + row)
}

/// Does the work of [`cholesky`] for a small triangle, one column after another.
fn cholesky_by_columns<T: Lanes>(a: ViewMut<'_, T>) -> Result<(), usize> {
    let ViewMut { values, rows: order, stride, .. } = a;
    let arch = Arch::new();
    let mut weights = [T::default(); SMALL_ORDER];
    for col in 0..order {
        let (before, rest) = values.split_at_mut(col * stride + col);
        let weights = &mut weights[..col];
        let mut pivot = rest[0].to_complex().re;
        for (term, weight) in weights.iter_mut().enumerate() {
            *weight = -before[term * stride + col].conjugate();
            let value = weight.to_complex();
            pivot -= if T::IS_COMPLEX { value.norm_sqr() } else { value.re * value.re };
        }
        if !(pivot > 0.0 && pivot.is_finite()) {
            return Err(col);
        }
        let diagonal = pivot.sqrt();
        rest[0] = T::from_f64(diagonal);
        let others = before.get(col + 1..).unwrap_or_default();
        let scale = Some(T::from_f64(diagonal.recip()));
        Combine { column: &mut rest[1..order - col], others, stride, weights, scale }.run(arch);
    }
    Ok(())
}
