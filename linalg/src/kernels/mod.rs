//! The single-threaded routines that tasks run on tiles.

mod clblast;
mod columns;
pub(crate) mod device;
mod engine;
pub(crate) mod faer;
mod micro;
pub(crate) mod openblas;
mod options;
pub(crate) mod packed;
mod panels;
pub(crate) mod view;

use std::fmt;

pub(crate) use self::micro::prefetch;
pub(crate) use self::options::Shape;
pub use self::options::{Backend, Diagonal, Offload, Op, Side, Triangle};
pub(crate) use self::packed::{Factor, Packing};
pub(crate) use self::panels::Panels;
use self::view::{View, ViewMut};
use crate::{Error, Scalar};

/// Packing pays from this size of tile, and not for a product with fewer columns than this.
const PACKS_FROM_TILE: usize = 48;
pub(crate) const NARROW: usize = 6;

pub(crate) type Operand<'a, T> = (Op, View<'a, T>);

/// One library's kernels. Each panics if the sizes do not fit together.
#[doc(hidden)]
pub trait Routines<T>: Send + Sync {
    /// `c += alpha a b`; in the lower triangle only, if `lower`, and then `b` is the adjoint of `a`.
    fn multiply(
        &self,
        alpha: T,
        a: Operand<'_, T>,
        b: Operand<'_, T>,
        c: ViewMut<'_, T>,
        lower: bool,
    );
    fn solve(&self, shape: Shape, a: View<'_, T>, b: ViewMut<'_, T>);
    fn cholesky(&self, a: ViewMut<'_, T>) -> Result<(), usize>;
}

/// A chosen set of kernels for the type `T`.
#[derive(Clone, Copy)]
pub struct Kernels<T: Scalar> {
    name: &'static str,
    library: &'static dyn Routines<T>,
    packing: Option<&'static dyn Packing<T>>,
    pub(crate) device: Option<device::OnDevice>,
}

impl<T: Scalar> Kernels<T> {
    /// Chooses kernels for tiles of `tile` rows and columns.
    ///
    /// # Errors
    /// If OpenBLAS is asked for by name and cannot be loaded.
    pub fn new(backend: Backend, tile: usize) -> Result<Self, Error> {
        let faer =
            Self { name: Backend::Faer.name(), library: T::faer(), packing: None, device: None };
        Ok(match (backend, T::packing()) {
            (Backend::Auto, packing @ Some(_)) if tile >= PACKS_FROM_TILE => {
                Self { name: "packed", packing, ..faer }
            }
            (Backend::Auto | Backend::Faer, _) => faer,
            (Backend::OpenBlas, _) => Self {
                name: backend.name(),
                library: T::openblas().map_err(Error::Backend)?,
                ..faer
            },
        })
    }

    /// Whose kernels these are: `faer`, `openblas`, or `packed` for our own products and
    /// forward solves, with faer's for the rest.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn use_openblas(self) -> bool {
        self.name == Backend::OpenBlas.name()
    }

    pub(crate) fn packing(self) -> Option<&'static dyn Packing<T>> {
        self.packing
    }

    /// Makes `alpha right` ready to multiply by, any number of times.
    pub(crate) fn prepare(self, alpha: T, right: Operand<'_, T>) -> Factor<'_, T> {
        Factor::if_wide(self, alpha, right)
    }

    /// `c -= a b`, with the library.
    pub(crate) fn subtract(self, a: Operand<'_, T>, b: Operand<'_, T>, c: ViewMut<'_, T>) {
        self.library.multiply(T::from_f64(-1.0), a, b, c, false);
    }

    /// `c -= a aᴴ` in the lower triangle, with the library.
    pub(crate) fn subtract_square(self, a: View<'_, T>, c: ViewMut<'_, T>) {
        self.library.multiply(T::from_f64(-1.0), (Op::Plain, a), (Op::Adjoint, a), c, true);
    }

    pub(crate) fn solve(self, shape: Shape, a: View<'_, T>, mut b: ViewMut<'_, T>) {
        let order = if shape.side == Side::Left { b.rows } else { b.cols };
        let packing = self
            .packing
            .filter(|_| b.rows.min(b.cols) >= NARROW && (a.rows, a.cols) == (order, order));
        if !packing.is_some_and(|packing| packing.solve(shape, a, &mut b)) {
            self.library.solve(shape, a, b);
        }
    }

    /// An error has the row of the first pivot that is not positive and finite.
    pub(crate) fn cholesky(self, mut a: ViewMut<'_, T>) -> Result<(), usize> {
        let refused = self.library.cholesky(a.reborrow()).err();
        // OpenBLAS takes NaN for a positive pivot.
        let mut pivots = a.values.iter().step_by(a.stride + 1).take(refused.unwrap_or(a.rows));
        pivots.position(|pivot| !pivot.magnitude().is_finite()).or(refused).map_or(Ok(()), Err)
    }

    /// Factors a panel, with partial pivoting or none. Returns each row's swap, and the first column
    /// whose pivot is zero.
    pub(crate) fn lu(self, a: ViewMut<'_, T>, pivots: bool) -> (Vec<usize>, Option<usize>) {
        T::panels().lu(self, a, pivots)
    }

    /// Factors a panel as `(I − V T Vᴴ) R`. `V`, with its ones and zeros, replaces the first columns of
    /// `a`. `r` and `t` must be zeros, with a row for each reflector.
    pub(crate) fn qr(self, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
        T::panels().qr(self, a, r, t);
    }
}

/// The steps of a Cholesky factorisation, for the benchmarks' peers, which order them themselves. A tile is a
/// column-major slice with no gaps. Each panics if the lengths do not fit together. Outside a scope,
/// OpenBLAS's kernels use as many threads as the host has set.
#[doc(hidden)]
impl<T: Scalar> Kernels<T> {
    /// `c -= a bᴴ`, where `c` has `rows` rows.
    pub fn gemm(self, rows: usize, a: &[T], b: &[T], c: &mut [T]) {
        let c = ViewMut::of(c, rows);
        self.subtract((Op::Plain, View::of(a, rows)), (Op::Adjoint, View::of(b, c.cols)), c);
    }

    /// `c -= a aᴴ` in the lower triangle of `c`, whose order is `order`.
    pub fn syrk(self, order: usize, a: &[T], c: &mut [T]) {
        self.subtract_square(View::of(a, order), ViewMut::of(c, order));
    }

    /// Solves `X Lᴴ = B` in place of `b`, which has `rows` rows.
    pub fn trsm(self, rows: usize, l: &[T], b: &mut [T]) {
        let b = ViewMut::of(b, rows);
        self.solve(Shape::CHOLESKY, View::of(l, b.cols), b);
    }

    /// Factors the lower triangle of `a`, whose order is `order`, as `L Lᴴ`.
    ///
    /// # Errors
    /// The row, from zero, of the first pivot that is not positive and finite.
    pub fn potrf(self, order: usize, a: &mut [T]) -> Result<(), usize> {
        self.cholesky(ViewMut::of(a, order))
    }
}

impl<T: Scalar> fmt::Debug for Kernels<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernels").field(&self.name).finish()
    }
}
