//! The panels of Cholesky, LU and QR, and applying QR's reflectors. Each leaves its tiles as the CPU's
//! kernel does, so that tasks of the two kinds can follow each other.
#![forbid(unsafe_code)]

use neardag::device::Error;

use super::libraries::Cuda;
use super::matrix::{Matrix, Memory};
use super::own_kernels::Copied;
use crate::kernels::options::{Diagonal, Equation, Op, Side, Triangle};
use crate::kernels::view::Sizes;

/// Room for statuses, swaps and padding, in values of even the smallest type.
const SMALL_VALUES: usize = 1 << 10;

/// The scratch for factoring a panel of so many `tiles`: a stacked copy, as much again for the library,
/// and two squares. The count is rounded up, so that the steps can reuse each other's allocations.
pub(crate) fn panel_scratch_values(tiles: usize, tile: usize, cols: usize) -> usize {
    let rounded = tiles.next_multiple_of((tiles.next_power_of_two() / 4).max(1));
    2 * (rounded * tile + cols + 1) * cols + SMALL_VALUES
}

/// The scratch for applying `size` reflectors, whose first tile has `rows`, to `cols` columns.
pub(crate) fn apply_scratch_values(rows: usize, size: usize, cols: usize) -> usize {
    (rows + cols) * size + SMALL_VALUES
}

/// The part of a `stacked` matrix that stands for each of the `tiles`.
fn parts(stacked: Matrix, tiles: &[Matrix]) -> impl Iterator<Item = (Matrix, Matrix)> {
    tiles.iter().scan(0, move |top, &tile| {
        *top += tile.rows;
        Some((stacked.part(*top - tile.rows, tile.rows, tile.cols), tile))
    })
}

const fn upper_on_left(diagonal: Diagonal, op: Op) -> Equation {
    Equation { side: Side::Left, triangle: Triangle::Upper, diagonal, op }
}

impl Cuda<'_, '_> {
    /// Cuts a matrix of zeros from the task's `scratch`.
    fn zeros(&self, scratch: &mut Memory, rows: usize, cols: usize) -> Matrix {
        let value_bytes = self.precision.bytes();
        scratch
            .take(rows * cols * value_bytes)
            .matrix(Sizes { rows, cols, stride: rows }, value_bytes)
    }

    /// Copies `tiles` below each other into one matrix.
    fn stack(&self, scratch: &mut Memory, tiles: &[Matrix]) -> Result<Matrix, Error> {
        let stacked = self.zeros(scratch, tiles.iter().map(|tile| tile.rows).sum(), tiles[0].cols);
        parts(stacked, tiles).try_for_each(|(part, tile)| self.copy(Copied::Whole, tile, part))?;
        Ok(stacked)
    }

    /// Waits for the two integers at the start of the scratch, of which the first is cuSOLVER's `info`.
    fn read_status(&self) -> Result<[usize; 2], Error> {
        let mut status = [0_i32; 2];
        self.queue.read(self.queue.scratch().expect("a panel has scratch"), &mut status)?;
        if status[0] < 0 {
            return Err(Error::Driver(format!("cuSOLVER has refused its argument {}", -status[0])));
        }
        Ok(status.map(|number| number as usize))
    }

    /// Factors a triangle of `a`. Returns the row of the first pivot that is not positive and finite, if
    /// there is one.
    pub(crate) fn cholesky(&self, triangle: Triangle, a: Matrix) -> Result<Option<usize>, Error> {
        let mut scratch = self.scratch();
        let status = scratch.take(8);
        self.potrf(triangle, a, status, scratch)?;
        // The library does not promise to refuse an infinity or a NaN.
        self.check_pivots(a, Memory { address: status.address + 4, bytes: 4 })?;
        let [info, rows_left] = self.read_status()?;
        let not_finite = Some(a.rows - rows_left).filter(|_| rows_left > 0);
        Ok(info.checked_sub(1).into_iter().chain(not_finite).min())
    }

    /// Factors `tiles` below each other, from `first_row` of the whole, with partial pivoting. Returns the
    /// first column whose pivot is zero, if there is one.
    pub(crate) fn lu(
        &self,
        tiles: &[Matrix],
        first_row: usize,
        swaps: Memory,
    ) -> Result<Option<usize>, Error> {
        let mut scratch = self.scratch();
        let status = scratch.take(8);
        let within_panel = scratch.take(tiles[0].cols * size_of::<i32>());
        let panel = self.stack(&mut scratch, tiles)?;
        assert_eq!(swaps.bytes, panel.rows.min(panel.cols) * size_of::<usize>());
        self.getrf(panel, within_panel, status, scratch)?;
        self.number_swaps(within_panel, first_row, swaps)?;
        parts(panel, tiles).try_for_each(|(part, tile)| self.copy(Copied::Whole, part, tile))?;
        Ok(self.read_status()?[0].checked_sub(1))
    }

    /// Factors a group's `tiles` as `(I − V T Vᴴ) R`. `own` is the group's tile of the reflectors.
    pub(crate) fn qr(&self, tiles: &[Matrix], own: Matrix) -> Result<(), Error> {
        let mut scratch = self.scratch();
        let status = scratch.take(8);
        let panel = self.stack(&mut scratch, tiles)?;
        let size = panel.rows.min(panel.cols);
        let taus = scratch.take(size * self.precision.bytes());
        let gram = self.zeros(&mut scratch, size, size);
        let t = self.zeros(&mut scratch, size, size);
        self.geqrf(panel, taus, status, scratch)?;
        let first = tiles[0];
        self.copy(Copied::UpperWithZeros, panel.part(0, first.rows, first.cols), first)?;
        let v = panel.part(0, panel.rows, size);
        self.copy(Copied::UnitLowerWithZeros, v.square(), v.square())?;
        parts(panel, tiles)
            .skip(1)
            .try_for_each(|(part, tile)| self.copy(Copied::Whole, part, tile))?;
        self.copy(Copied::Whole, v.part(0, first.rows, size), own.part(0, first.rows, size))?;

        // With `D` for the taus and `U` for what `Vᴴ V` has above its diagonal, `T⁻¹ = D⁻¹ + U`. So
        // `T = (I + D U)⁻¹ D`, which holds even if a tau is zero.
        self.multiply(1.0.into(), (Op::Adjoint, v), (Op::Plain, v), gram, Some(Triangle::Upper))?;
        self.scale_by_taus(taus, gram, t)?;
        self.solve(upper_on_left(Diagonal::Unit, Op::Plain), gram, t)?;
        self.copy(Copied::Upper, t, own.part(0, size, size))
    }

    /// Applies `op` of a group's `size` reflectors to `tiles` below each other. The first of `stored` has `T`
    /// and the top of `V`, and the others are the rest of `V`.
    pub(crate) fn reflect(
        &self,
        op: Op,
        size: usize,
        stored: &[Matrix],
        tiles: &[Matrix],
    ) -> Result<(), Error> {
        let mut scratch = self.scratch();
        let own = stored[0].part(0, tiles[0].rows, size);
        let top = self.zeros(&mut scratch, own.rows, size);
        self.copy(Copied::UnitLowerWithZeros, own, top)?;
        let below = stored[1..].iter().map(|tile| tile.part(0, tile.rows, size));
        let pairs = [top].into_iter().chain(below).zip(tiles.iter().copied());
        let sums = self.zeros(&mut scratch, size, tiles[0].cols);
        for (v, c) in pairs.clone() {
            self.multiply(1.0.into(), (Op::Adjoint, v), (Op::Plain, c), sums, None)?;
        }
        self.multiply_by_triangle(upper_on_left(Diagonal::Stored, op), own.square(), sums)?;
        for (v, c) in pairs {
            self.multiply((-1.0).into(), (Op::Plain, v), (Op::Plain, sums), c, None)?;
        }
        Ok(())
    }
}
