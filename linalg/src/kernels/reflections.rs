//! Applies the reflectors `I − V T Vᴴ` of one group of a QR factorisation to tiles below each other.
#![forbid(unsafe_code)]

use super::lanes::Lanes;
use super::options::{Op, Pattern, Side, Triangle};
use super::packed::{NARROW, Packing};
use super::right_operand::RightOperand;
use super::set::Kernels;
use super::view::{View, ViewMut};
use super::workspace::Temporary;
use crate::scalar::{Scalar, compiled_once};

/// What is known of a group without its values.
#[derive(Clone)]
pub(crate) struct GroupShape {
    /// The rows of each tile.
    pub(crate) rows: Vec<usize>,
    /// The number of reflectors.
    pub(crate) size: usize,
    /// Whether the tiles were triangles, which earlier groups had left. The top of `V` is then the identity, and each
    /// other tile of `V` is an upper triangle.
    pub(crate) merges_triangles: bool,
}

/// A group's reflectors, as tasks read them.
pub(crate) enum Stored<'a, T> {
    /// The tile that has `T` and the top of `V`, and then the other tiles of `V`.
    Tiles(Vec<View<'a, T>>),
    /// What [`Reflections::pack`] has made of those.
    Packed(&'a [T]),
}

/// The left operands of the products, in the order in which they are used and packed.
#[derive(Clone, Copy)]
enum Factor {
    /// The adjoint of a tile of `V`.
    Adjoint(usize),
    /// `op(T)`.
    Triangle,
    /// A tile of `V`.
    Plain(usize),
}

impl GroupShape {
    fn factors(&self) -> impl Iterator<Item = Factor> {
        let tiles = usize::from(self.merges_triangles)..self.rows.len();
        tiles.clone().map(Factor::Adjoint).chain([Factor::Triangle]).chain(tiles.map(Factor::Plain))
    }

    fn packed_len_of<T>(&self, packing: &dyn Packing<T>, factor: Factor) -> usize {
        match factor {
            Factor::Adjoint(tile) => packing.left_len(self.size, self.rows[tile]),
            Factor::Triangle => packing.left_len(self.size, self.size),
            Factor::Plain(tile) => packing.left_len(self.rows[tile], self.size),
        }
    }

    /// How many values the packed reflectors have.
    pub(crate) fn packed_len<T>(&self, packing: &dyn Packing<T>) -> usize {
        self.factors().map(|factor| self.packed_len_of(packing, factor)).sum()
    }

    /// Where a factor has zeros.
    fn pattern(&self, op: Op, factor: Factor) -> Pattern {
        let (triangle, op) = match factor {
            Factor::Triangle => (Triangle::Upper, op),
            Factor::Adjoint(0) => (Triangle::Lower, Op::Adjoint),
            Factor::Plain(0) => (Triangle::Lower, Op::Plain),
            _ if !self.merges_triangles => return Pattern::FULL,
            Factor::Adjoint(_) => (Triangle::Upper, Op::Adjoint),
            Factor::Plain(_) => (Triangle::Upper, Op::Plain),
        };
        Pattern::with_triangle(Side::Left, triangle.after(op))
    }
}

/// A group's tiles, with the first taken apart into `T` and the top of `V`, whose diagonal is ones.
struct Unfolded<'a, T> {
    top: Temporary<T>,
    triangle: Temporary<T>,
    tiles: &'a [View<'a, T>],
}

impl<'a, T: Lanes> Unfolded<'a, T> {
    fn new(size: usize, tiles: &'a [View<'a, T>]) -> Self {
        let mut top = Temporary::zeros(tiles[0].rows, size);
        let mut triangle = Temporary::zeros(size, size);
        let columns = top.view_mut().columns().zip(triangle.view_mut().columns());
        for (col, (own, (top, triangle))) in tiles[0].columns().zip(columns).enumerate() {
            triangle[..=col].copy_from_slice(&own[..=col]);
            top[col..].copy_from_slice(&own[col..]);
            top[col] = T::from_f64(1.0);
        }
        Self { top, triangle, tiles }
    }

    fn operand(&self, op: Op, factor: Factor) -> (Op, View<'_, T>) {
        let of_v = |tile| if tile == 0 { self.top.view() } else { self.tiles[tile] };
        match factor {
            Factor::Adjoint(tile) => (Op::Adjoint, of_v(tile)),
            Factor::Triangle => (op, self.triangle.view()),
            Factor::Plain(tile) => (Op::Plain, of_v(tile)),
        }
    }
}

/// The kernels of this file, behind a vtable so that they are compiled only in this crate.
pub(crate) trait Reflections<T: Scalar> {
    /// Packs a group's reflectors, for all the tasks that apply `op` of them.
    fn pack(
        &self,
        packing: &dyn Packing<T>,
        op: Op,
        shape: &GroupShape,
        tiles: &[View<'_, T>],
        into: &mut [T],
    );

    /// `C −= V op(T) Vᴴ C`, where `C` is the tiles `c` below each other.
    fn apply(
        &self,
        kernels: Kernels<T>,
        op: Op,
        shape: &GroupShape,
        stored: Stored<'_, T>,
        c: Vec<ViewMut<'_, T>>,
    );
}

struct Generic;

compiled_once!(Generic, T => &'static dyn Reflections<T>, &Generic);

impl<T: Scalar> Kernels<T> {
    pub(crate) fn reflections(self) -> &'static dyn Reflections<T> {
        T::look_up::<Generic>()
    }
}

impl<T: Lanes> Reflections<T> for Generic {
    fn pack(
        &self,
        packing: &dyn Packing<T>,
        op: Op,
        shape: &GroupShape,
        tiles: &[View<'_, T>],
        mut into: &mut [T],
    ) {
        let unfolded = Unfolded::new(shape.size, tiles);
        for factor in shape.factors() {
            let own = into
                .split_off_mut(..shape.packed_len_of(packing, factor))
                .expect("there is room for all");
            packing.pack_left(unfolded.operand(op, factor), own);
        }
    }

    fn apply(
        &self,
        kernels: Kernels<T>,
        op: Op,
        shape: &GroupShape,
        stored: Stored<'_, T>,
        mut c: Vec<ViewMut<'_, T>>,
    ) {
        let (unfolded, mut packed) = match &stored {
            Stored::Tiles(tiles) => (Some(Unfolded::new(shape.size, tiles)), &[][..]),
            Stored::Packed(packed) => (None, *packed),
        };
        let mut add = |factor, right: &RightOperand<'_, T>, to: ViewMut<'_, T>| {
            let pattern = shape.pattern(op, factor);
            match (&unfolded, kernels.packing) {
                (Some(unfolded), _) => {
                    right.add(kernels, unfolded.operand(op, factor), to, pattern)
                }
                (None, packing) => {
                    let len =
                        shape.packed_len_of(packing.expect("the kernels have packed"), factor);
                    right.add_packed(
                        packed.split_off(..len).expect("all have been packed"),
                        to,
                        pattern,
                    );
                }
            }
        };
        let size = shape.size;
        let cols = c[0].cols;
        let one = T::from_f64(1.0);
        let packing = kernels.packing.filter(|_| unfolded.is_none() || cols >= NARROW);
        let multiplied = usize::from(shape.merges_triangles)..c.len();

        let mut sums = Temporary::zeros(size, cols);
        if shape.merges_triangles {
            sums.view_mut().copy_from(c[0].as_view().above(size));
        }
        for tile in multiplied.clone() {
            add(
                Factor::Adjoint(tile),
                &RightOperand::new(packing, one, (Op::Plain, c[tile].as_view())),
                sums.view_mut(),
            );
        }
        let mut scaled = Temporary::zeros(size, cols);
        add(
            Factor::Triangle,
            &RightOperand::new(packing, one, (Op::Plain, sums.view())),
            scaled.view_mut(),
        );
        if shape.merges_triangles {
            for (top, scaled) in c[0].reborrow().columns().zip(scaled.view().columns()) {
                top.iter_mut().zip(scaled).for_each(|(value, &scaled)| *value = *value - scaled);
            }
        }
        let right = RightOperand::new(packing, -one, (Op::Plain, scaled.view()));
        for tile in multiplied {
            add(Factor::Plain(tile), &right, c[tile].reborrow());
        }
    }
}
