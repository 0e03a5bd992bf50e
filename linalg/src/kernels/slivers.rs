//! Copies tiles into the slivers that the kernels in `micro` read, and back.
//!
//! A left operand is cut into slivers of a few vectors' height, and a right one into slivers of a few
//! columns. Each is stored in the order in which it is read, term by term, and padded with zeros.
//!
//! A complex product is a real one with twice the terms, since `x (u + iv)` is `x u + (ix) v`. So a term of a
//! left sliver has its values and then `i` times each; and one of a right sliver has the real parts and then the imaginary.
#![forbid(unsafe_code)]

use pulp::bytemuck::cast_slice_mut;
use pulp::{Arch, Simd, WithSimd};

use super::lanes::{Lanes, lanes};
use super::options::{Op, Side};
use super::view::{Operand, View, ViewMut};

/// A left sliver's height in vectors, and a right one's width. The sums fill three quarters of the
/// registers. With 3 × 4 in place of 2 × 6, the compiler spills one, and halves the rate.
pub(super) const fn register_block<S: Simd>() -> [usize; 2] {
    if S::REGISTER_COUNT >= 32 { [3, 8] } else { [2, 6] }
}

/// The rows of a left sliver, or the columns of a right one.
#[inline(always)]
pub(super) const fn breadth<T: Lanes, S: Simd>(side: Side) -> usize {
    let [vectors, width] = register_block::<S>();
    if matches!(side, Side::Left) { vectors * lanes::<T, S>() } else { width }
}

/// How many values an operand has when it is packed on this processor. `lines` are the rows of a left one, or the
/// columns of a right one.
pub(super) fn packed_len<T: Lanes>(side: Side, lines: usize, terms: usize) -> usize {
    struct Ask<T>(Side, std::marker::PhantomData<T>);
    impl<T: Lanes> WithSimd for Ask<T> {
        type Output = usize;

        fn with_simd<S: Simd>(self, _: S) -> usize {
            breadth::<T, S>(self.0)
        }
    }
    let breadth = Arch::new().dispatch(Ask::<T>(side, std::marker::PhantomData));
    lines.next_multiple_of(breadth) * terms * if side == Side::Left { T::PARTS } else { 1 }
}

/// Packs an operand. Only a right one is scaled.
pub(super) struct Pack<'a, T> {
    pub(super) side: Side,
    pub(super) scale: T,
    pub(super) operand: Operand<'a, T>,
    pub(super) into: &'a mut [T],
}

impl<T: Lanes> Pack<'_, T> {
    pub(super) fn run(self) {
        Arch::new().dispatch(self);
    }
}

/// Calls a generic function with the most lines that are copied at a time, which divides the `breadth`.
macro_rules! in_groups {
    ($breadth:expr, $function:ident::<$type:ty> $arguments:tt) => {
        match $breadth {
            breadth if breadth % 8 == 0 => $function::<$type, 8> $arguments,
            breadth if breadth % 6 == 0 => $function::<$type, 6> $arguments,
            _ => $function::<$type, 1> $arguments,
        }
    };
}

impl<T: Lanes> WithSimd for Pack<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { side, scale, operand: (op, view), into } = self;
        let conjugates = op == Op::Adjoint;
        // Each branch has constants for the compiler to unroll by.
        if side == Side::Left {
            let format = Format {
                side: Side::Left,
                breadth: breadth::<T, S>(Side::Left),
                scale,
                conjugates,
            };
            in_groups!(format.breadth, pack::<T>(format, view, op != Op::Plain, into));
        } else {
            let format = Format {
                side: Side::Right,
                breadth: breadth::<T, S>(Side::Right),
                scale,
                conjugates,
            };
            in_groups!(format.breadth, pack::<T>(format, view, op == Op::Plain, into));
        }
    }
}

/// How one term of a sliver is stored.
#[derive(Clone, Copy)]
struct Format<T> {
    side: Side,
    breadth: usize,
    scale: T,
    conjugates: bool,
}

impl<T: Lanes> Format<T> {
    #[inline(always)]
    fn term_len(self) -> usize {
        self.breadth * if self.side == Side::Left { T::PARTS } else { 1 }
    }

    /// Stores the values of `N` lines of a term, from the line `first` on.
    #[inline(always)]
    fn put<const N: usize>(self, term: &mut [T], first: usize, mut values: [T; N]) {
        if T::IS_COMPLEX && self.conjugates {
            for value in &mut values {
                let [real, imaginary] = value.parts();
                *value = T::from_parts([real, -imaginary]);
            }
        }
        if self.side == Side::Left {
            term[first..first + N].copy_from_slice(&values);
            if T::IS_COMPLEX {
                for (to, value) in term[self.breadth + first..][..N].iter_mut().zip(values) {
                    let [real, imaginary] = value.parts();
                    *to = T::from_parts([-imaginary, real]);
                }
            }
            return;
        }
        let term: &mut [T::Real] = cast_slice_mut(term);
        for part in 0..T::PARTS {
            for (to, value) in term[part * self.breadth + first..][..N].iter_mut().zip(values) {
                *to = (self.scale * value).parts()[part];
            }
        }
    }
}

/// Cuts a matrix into slivers of its rows or, if it is `transposed`, of its columns.
#[inline(always)]
fn pack<T: Lanes, const N: usize>(
    format: Format<T>,
    from: View<'_, T>,
    transposed: bool,
    into: &mut [T],
) {
    let (lines, terms) = if transposed { (from.cols, from.rows) } else { (from.rows, from.cols) };
    let Format { breadth, .. } = format;
    let term_len = format.term_len();
    let sliver_len = term_len * terms;
    let whole = lines / breadth;
    let (whole_slivers, last) = into.split_at_mut(whole * sliver_len);
    if transposed {
        for (sliver, top) in whole_slivers.chunks_exact_mut(sliver_len).zip((0..).step_by(breadth))
        {
            for first in (0..breadth).step_by(N) {
                let columns: [_; N] =
                    std::array::from_fn(|line| &from.column(top + first + line)[..terms]);
                for (index, term) in (0..terms).zip(sliver.chunks_exact_mut(term_len)) {
                    let mut values = [T::default(); N];
                    values
                        .iter_mut()
                        .zip(columns)
                        .for_each(|(value, column)| *value = column[index]);
                    format.put(term, first, values);
                }
            }
        }
    } else {
        // A column is read from top to bottom, since the next may be on another page.
        for (index, column) in from.columns().enumerate() {
            for (sliver, values) in
                whole_slivers.chunks_exact_mut(sliver_len).zip(column.chunks_exact(breadth))
            {
                let term = &mut sliver[index * term_len..][..term_len];
                for (group, &values) in values.as_chunks::<N>().0.iter().enumerate() {
                    format.put(term, group * N, values);
                }
            }
        }
    }
    let top = whole * breadth;
    if top < lines {
        for (index, term) in last[..sliver_len].chunks_exact_mut(term_len).enumerate() {
            term.fill(T::default());
            for line in top..lines {
                let value = if transposed { from.at(index, line) } else { from.at(line, index) };
                format.put(term, line - top, [value]);
            }
        }
    }
}

/// Undoes the packing of one left sliver, whose operand was the matrix `into` with `op`.
pub(super) struct Unpack<'a, T> {
    pub(super) sliver: &'a [T],
    pub(super) op: Op,
    pub(super) into: ViewMut<'a, T>,
}

impl<T: Lanes> Unpack<'_, T> {
    pub(super) fn run(self) {
        Arch::new().dispatch(self);
    }
}

impl<T: Lanes> WithSimd for Unpack<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { sliver, op, into } = self;
        let height = breadth::<T, S>(Side::Left);
        let terms = sliver.chunks_exact(height * T::PARTS);
        if op != Op::Plain {
            let conjugates = T::IS_COMPLEX && op == Op::Adjoint;
            for (line, column) in (0..height).zip(into.columns()) {
                for (to, term) in column.iter_mut().zip(terms.clone()) {
                    *to = if conjugates { term[line].conjugate() } else { term[line] };
                }
            }
        } else if into.rows == height {
            into.columns()
                .zip(terms)
                .for_each(|(column, term)| column[..height].copy_from_slice(&term[..height]));
        } else {
            into.columns()
                .zip(terms)
                .for_each(|(column, term)| column.copy_from_slice(&term[..column.len()]));
        }
    }
}
