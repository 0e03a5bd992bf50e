//! Least squares for a matrix that may not have full rank.
//!
//! Pivoting on columns would find the rank, but takes a pass over the whole matrix for each column. Here the matrix is
//! multiplied by a random one, and then factored from either side in turn, so that all the work is in QR and in products.
//! That gives `A = U R Vᴴ`, with unitary `U` and `V`, and a triangle whose diagonal follows the singular values.
#![forbid(unsafe_code)]

use crate::products::copy_as;
use crate::{
    Diagonal, Error, Home, Kernels, Op, Reflectors, Sample, Scalar, Side, TiledMatrix, Triangle,
    apply_q, copy, gemm, qr, trsm,
};

/// What [`least_squares`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct LeastSquares<T: Scalar> {
    /// The solution, with a column for each right-hand side.
    pub x: TiledMatrix<T>,
    /// The rank that the matrix was taken to have.
    pub rank: usize,
}

/// A matrix that has been factored as `Q R`.
struct Qr<T: Scalar> {
    factors: TiledMatrix<T>,
    reflectors: Reflectors<T>,
}

/// Runs the steps one after another.
#[derive(Clone, Copy)]
struct Steps<'h, T: Scalar> {
    home: Home<'h>,
    kernels: Kernels<T>,
    tile: usize,
}

impl<T: Scalar> Steps<'_, T> {
    fn zeros(self, rows: usize, cols: usize) -> Result<TiledMatrix<T>, Error> {
        TiledMatrix::zeros(self.home, rows, cols, self.tile)
    }

    fn factor(self, mut factors: TiledMatrix<T>) -> Result<Qr<T>, Error> {
        let mut reflectors = Reflectors::of(self.home, &factors)?;
        self.home.scope(|s, _| qr(self.kernels, &factors.lend(s), &reflectors.lend(s)))?;
        Ok(Qr { factors, reflectors })
    }

    /// `c = op(Q) c`.
    fn apply(self, op: Op, of: &mut Qr<T>, c: &mut TiledMatrix<T>) -> Result<(), Error> {
        self.home.scope(|s, _| {
            apply_q(self.kernels, op, &of.factors.lend(s), &of.reflectors.lend(s), &c.lend(s))
        })
    }

    /// A new matrix of `size`, with `op` of a corner of `from` in its own corner.
    fn corner(
        self,
        op: Op,
        from: &mut TiledMatrix<T>,
        corner: (usize, usize),
        size: (usize, usize),
    ) -> Result<TiledMatrix<T>, Error> {
        let mut to = self.zeros(size.0, size.1)?;
        let (rows, cols) = op.apply(corner);
        self.home.scope(|s, _| {
            copy_as((op, &from.lend(s).corner(corner.0, corner.1)), &to.lend(s).corner(rows, cols))
        })?;
        Ok(to)
    }

    /// `op(R)`, for the factors of a matrix that is not wide.
    fn triangle(self, op: Op, of: &mut Qr<T>) -> Result<TiledMatrix<T>, Error> {
        let size = (of.factors.cols(), of.factors.cols());
        let mut triangle = self.corner(op, &mut of.factors, size, size)?;
        let kept = Triangle::Upper.after(op);
        triangle.change(
            self.home,
            |row, col, value| if kept.has((row, col)) { value } else { T::default() },
        )?;
        Ok(triangle)
    }

    /// `A G` for a random `G`, with as many columns as `a` has rows.
    fn sketch(self, a: &mut TiledMatrix<T>) -> Result<TiledMatrix<T>, Error> {
        let mut random = Sample::General(SEED).matrix(self.home, a.cols(), a.rows(), self.tile)?;
        let mut sketch = self.zeros(a.rows(), a.rows())?;
        let one = T::from_f64(1.0);
        self.home.scope(|s, _| {
            gemm(
                self.kernels,
                one,
                (Op::Plain, &a.lend(s)),
                (Op::Plain, &random.lend(s)),
                one,
                &sketch.lend(s),
            )
        })?;
        Ok(sketch)
    }
}

/// The random matrix is always the same, so that results repeat.
const SEED: u64 = 0x6c73_7172;

/// The `X` of least norm among those that minimise `‖A X − B‖`, for a matrix of any shape and rank. Every rank must call it, and it waits for the result.
///
/// Directions in which `A` is smaller than `tolerance` times its norm count as zero. `None` stands for the longer side
/// times the type's [`EPSILON`](Scalar::EPSILON), as in NumPy. The sizes are estimated, and may be a small factor
/// from the singular values; so the rank is certain only if those have a gap at the tolerance.
///
/// # Errors
/// If the sizes, tile sizes or grids do not fit together; if the tolerance is negative or an entry is not finite; or if there is no memory
/// for five more square matrices of the shorter side.
pub fn least_squares<'h, T: Scalar>(
    home: impl Into<Home<'h>>,
    kernels: Kernels<T>,
    mut a: TiledMatrix<T>,
    mut b: TiledMatrix<T>,
    tolerance: Option<f64>,
) -> Result<LeastSquares<T>, Error> {
    let home = Home { grid: a.grid, ..home.into() };
    let steps = Steps { home, kernels, tile: a.tile_size() };
    let rows = a.rows();
    let cols = a.cols();
    let sides = b.cols();
    let tolerance = tolerance.unwrap_or(rows.max(cols) as f64 * T::EPSILON);
    if b.rows() != rows {
        return Err(Error::Shape(format!(
            "the matrix is {rows} x {cols}, but the right-hand side is {} x {sides}",
            b.rows()
        )));
    }
    if tolerance.is_nan() || tolerance < 0.0 {
        return Err(Error::Input(format!(
            "the tolerance must not be negative, and is {tolerance}"
        )));
    }
    let order = rows.min(cols);
    let mut x = steps.zeros(cols, sides)?;
    if order == 0 {
        return Ok(LeastSquares { x, rank: 0 });
    }
    if rows > cols {
        let mut tall = steps.factor(a)?;
        steps.apply(Op::Adjoint, &mut tall, &mut b)?;
        a = steps.triangle(Op::Plain, &mut tall)?;
    }
    let mut b = steps.corner(Op::Plain, &mut b, (order, sides), (order, sides))?;

    // The first columns of this `Q` span the directions in which `A` is largest.
    let mut left = steps.factor(steps.sketch(&mut a)?)?;
    steps.apply(Op::Adjoint, &mut left, &mut a)?;
    steps.apply(Op::Adjoint, &mut left, &mut b)?;
    drop(left);
    let mut right =
        steps.factor(steps.corner(Op::Adjoint, &mut a, (order, cols), (cols, order))?)?;
    drop(a);
    let mut middle = steps.factor(steps.triangle(Op::Adjoint, &mut right)?)?;
    steps.apply(Op::Adjoint, &mut middle, &mut b)?;

    let rank = rank_of(home, &middle.factors, tolerance)?;
    home.scope(|s, _| {
        let top = x.lend(s).corner(rank, sides);
        copy(&b.lend(s).corner(rank, sides), &top)?;
        let triangle = middle.factors.lend(s).corner(rank, rank);
        trsm(kernels, Side::Left, (Triangle::Upper, Diagonal::Stored), (Op::Plain, &triangle), &top)
    })?;
    steps.apply(Op::Plain, &mut right, &mut x)?;
    Ok(LeastSquares { x, rank })
}

/// How many entries of a triangle's diagonal come before the first that counts as zero.
fn rank_of<T: Scalar>(
    home: Home<'_>,
    triangle: &TiledMatrix<T>,
    tolerance: f64,
) -> Result<usize, Error> {
    let sizes = triangle.diagonal_sizes(home)?;
    if !sizes.iter().all(|size| size.is_finite()) {
        return Err(Error::not_finite());
    }
    let least = tolerance * sizes.iter().copied().fold(0.0, f64::max);
    Ok(sizes.iter().take_while(|&&size| size > least).count())
}
