//! QR of a tall panel, with the triangle that joins its reflectors.
#![forbid(unsafe_code)]

use super::columns::{divide, inner_products, norm};
use super::lanes::Lanes;
use super::micro::MOST_TERMS;
use super::options::{Op, Pattern, Side, Triangle};
use super::panel::{half, subtract_tall};
use super::parallel::sum_over_row_blocks;
use super::right_operand::RightOperand;
use super::set::Kernels;
use super::view::{Operand, View, ViewMut};
use crate::scalar::{Scalar, compiled_once};

/// Inner products of fewer columns than this are taken without packing.
const PACKS_FROM_COLS: usize = 48;

struct Recursive;

compiled_once!(Recursive, T => fn(Kernels<T>, ViewMut<'_, T>, ViewMut<'_, T>, ViewMut<'_, T>), factor);

impl<T: Scalar> Kernels<T> {
    /// Factors a panel as `(I − V T Vᴴ) R`. `V`, with its ones and zeros, replaces the first columns of
    /// `a`. `r` and `t` must be zeros, with a row for each reflector.
    pub(crate) fn qr(self, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
        T::look_up::<Recursive>()(self, a, r, t);
    }
}

/// The scalars of a Householder reflector `I − τ v vᴴ`.
struct Householder<T> {
    /// The only entry that the reflector's adjoint leaves of its column: a diagonal entry of `R`.
    diagonal: T,
    tau: T,
}

/// Turns `x` into the `v` of a reflector whose adjoint leaves only the first entry of `x`.
fn reflector<T: Lanes>(x: &mut [T]) -> Householder<T> {
    let first = std::mem::replace(&mut x[0], T::from_f64(1.0)).to_complex();
    let rest = norm(&x[1..]);
    if rest == 0.0 && first.im == 0.0 {
        return Householder { diagonal: T::from_complex(first), tau: T::default() };
    }
    let left = -first.norm().hypot(rest).copysign(first.re);
    divide(&mut x[1..], first - left);
    Householder { diagonal: T::from_f64(left), tau: T::from_complex((left - first) / left) }
}

/// `aᴴ b` for tall operands, as a new column-major matrix.
fn tall_product<T: Lanes>(kernels: Kernels<T>, a: View<'_, T>, b: View<'_, T>) -> Vec<T> {
    sum_over_row_blocks((0, a.rows), a.cols * b.cols, &|top, rows| {
        let [a, b] = [a, b].map(|whole| whole.part((top, 0), (rows, whole.cols)));
        if a.cols < PACKS_FROM_COLS {
            return inner_products(a, b);
        }
        let mut sums = vec![T::default(); a.cols * b.cols];
        for first in (0..rows).step_by(MOST_TERMS) {
            let [a, b] = [a, b]
                .map(|whole| whole.part((first, 0), (MOST_TERMS.min(rows - first), whole.cols)));
            let right = kernels.prepare(T::from_f64(1.0), (Op::Plain, b));
            right.add(kernels, (Op::Adjoint, a), ViewMut::of(&mut sums, a.cols), Pattern::FULL);
        }
        sums
    })
}

/// `alpha a b`, where the operand on one side is a triangle, as a new column-major matrix.
fn triangle_product<T: Lanes>(
    kernels: Kernels<T>,
    alpha: f64,
    a: Operand<'_, T>,
    b: View<'_, T>,
    (side, triangle): (Side, Triangle),
) -> Vec<T> {
    let mut c = vec![T::default(); a.1.rows * b.cols];
    let packing = kernels.packing.filter(|_| b.cols >= PACKS_FROM_COLS);
    let right = RightOperand::new(packing, T::from_f64(alpha), (Op::Plain, b));
    right.add(kernels, a, ViewMut::of(&mut c, a.1.rows), Pattern::with_triangle(side, triangle));
    c
}

fn factor<T: Lanes>(kernels: Kernels<T>, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
    if a.cols == 1 {
        let Householder { diagonal, tau } = reflector(a.into_column(0));
        r.into_column(0)[0] = diagonal;
        t.into_column(0)[0] = tau;
        return;
    }
    let is_wide = a.cols > a.rows;
    let cut = if is_wide { a.rows } else { half(a.cols) };
    let (mut v1, mut a2) = a.split(cut);
    let (r1, mut r2) = r.split(cut);
    let (mut t1, mut t2) = t.split(cut);
    factor(kernels, v1.reborrow(), r1, t1.reborrow());
    let v1 = v1.as_view();
    let t1 = t1.as_view().square();
    // Apply the left half's reflectors to the right half: `A₂ −= V₁ T₁ᴴ V₁ᴴ A₂`.
    let sums = tall_product(kernels, v1, a2.as_view());
    let scaled = triangle_product(
        kernels,
        1.0,
        (Op::Adjoint, t1),
        View::of(&sums, cut),
        (Side::Left, Triangle::Lower),
    );
    subtract_tall(kernels, v1, View::of(&scaled, cut), a2.reborrow());
    let (top, mut v2) = a2.split_rows(cut);
    r2.reborrow().above(cut).copy_from(top.as_view());
    top.fill(T::default());
    if !is_wide {
        factor(kernels, v2.reborrow(), r2.below(cut), t2.reborrow().below(cut));
        // Join the two halves' reflectors: `T₁₂ = −T₁ V₁ᴴ V₂ T₂`.
        let (t12, t2) = t2.split_rows(cut);
        let overlap = tall_product(kernels, v1.below(cut), v2.as_view());
        let overlap = (Op::Plain, View::of(&overlap, cut));
        let scaled = triangle_product(
            kernels,
            1.0,
            overlap,
            t2.as_view().square(),
            (Side::Right, Triangle::Upper),
        );
        let joined = triangle_product(
            kernels,
            -1.0,
            (Op::Plain, t1),
            View::of(&scaled, cut),
            (Side::Left, Triangle::Upper),
        );
        t12.copy_from(View::of(&joined, cut));
    }
}
