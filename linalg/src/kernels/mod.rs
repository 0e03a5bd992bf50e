//! The single-threaded routines that tasks run on tiles.
//!
//! Every tile is a column-major slice with no gaps, described by its number of rows.

pub(crate) mod faer;
pub(crate) mod openblas;

use std::fmt;
use std::str::FromStr;

use crate::{Error, Scalar};

/// Whose kernels to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// faer, except that OpenBLAS does the products if it is installed and tiles are large (from
    /// 208 for `f64`, 288 for `f32`). The rule measures nothing, so results repeat.
    #[default]
    Auto,
    /// faer, which is built in.
    Faer,
    /// The system's OpenBLAS, which is loaded when it is first needed.
    OpenBlas,
}

impl Backend {
    const ALL: [Self; 3] = [Self::Auto, Self::Faer, Self::OpenBlas];

    /// `auto`, `faer` or `openblas`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Faer => "faer",
            Self::OpenBlas => "openblas",
        }
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|backend| backend.name().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let names = Self::ALL.map(Self::name).join(", ");
                Error::Backend(format!("there are no kernels {name:?}; choose from: {names}"))
            },
        )
    }
}

/// Whether an operand is used as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// As stored.
    Plain,
    /// Transposed.
    Transposed,
}

/// The side on which a triangular matrix stands in an equation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `op(L) X = B`.
    Left,
    /// `X op(L) = B`.
    Right,
}

/// The sizes of a product: `c` is `m × n`, and the sums have `k` terms.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Product {
    m: usize,
    n: usize,
    k: usize,
}

/// One library's kernels. [`Kernels`] has checked that each slice has the size that it implies.
#[doc(hidden)]
pub trait Routines<T>: Send + Sync {
    fn gemm(&self, size: Product, a: (Op, &[T]), b: (Op, &[T]), c: &mut [T]);
    fn syrk(&self, size: Product, a: &[T], c: &mut [T]);
    fn trsm(&self, side: Side, size: Product, l: (Op, &[T]), b: &mut [T]);
    fn potrf(&self, order: usize, a: &mut [T]) -> Result<(), usize>;
}

/// A chosen set of kernels for the type `T`.
///
/// Each method panics if its slices' lengths do not fit together. Called outside a scope,
/// OpenBLAS's kernels use as many threads as the host has set.
#[derive(Clone, Copy)]
pub struct Kernels<T: Scalar> {
    name: &'static str,
    products: &'static dyn Routines<T>,
    triangles: &'static dyn Routines<T>,
}

impl<T: Scalar> Kernels<T> {
    /// Chooses kernels for tiles of `tile` rows and columns.
    ///
    /// # Errors
    /// If OpenBLAS is asked for by name and cannot be loaded.
    pub fn new(backend: Backend, tile: usize) -> Result<Self, Error> {
        let faer = Self { name: "faer", products: T::faer(), triangles: T::faer() };
        Ok(match backend {
            // faer's triangular solve is twice as fast as OpenBLAS's at every size.
            Backend::Auto if tile >= T::OPENBLAS_FROM_TILE => T::openblas()
                .map_or(faer, |products| Self { name: "openblas+faer", products, ..faer }),
            Backend::Auto | Backend::Faer => faer,
            Backend::OpenBlas => {
                let routines = T::openblas().map_err(Error::Backend)?;
                Self { name: "openblas", products: routines, triangles: routines }
            }
        })
    }

    /// Whose kernels these are: `faer`, `openblas`, or `openblas+faer` for OpenBLAS's products
    /// with faer's triangular routines.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn use_openblas(self) -> bool {
        self.name != Backend::Faer.name()
    }

    /// `c -= op(a) op(b)`, where `c` has `rows` rows.
    pub fn gemm(self, rows: usize, a: (Op, &[T]), b: (Op, &[T]), c: &mut [T]) {
        let size = Product { m: rows, n: columns(c, rows), k: columns(a.1, rows) };
        assert_eq!(b.1.len(), size.k * size.n, "the operands of a product do not fit together");
        self.products.gemm(size, a, b, c);
    }

    /// `c -= a aᵀ` in the lower triangle of `c`, whose order is `order`.
    pub fn syrk(self, order: usize, a: &[T], c: &mut [T]) {
        assert_eq!(columns(c, order), order, "the tile is not square");
        self.products.syrk(Product { m: order, n: order, k: columns(a, order) }, a, c);
    }

    /// Solves with the lower triangle of `l`, in place of `b`, which has `rows` rows.
    pub fn trsm(self, side: Side, rows: usize, l: (Op, &[T]), b: &mut [T]) {
        let n = columns(b, rows);
        let k = if side == Side::Left { rows } else { n };
        assert_eq!(columns(l.1, k), k, "the triangle does not fit the right-hand side");
        self.triangles.trsm(side, Product { m: rows, n, k }, l, b);
    }

    /// Factors the lower triangle of `a`, whose order is `order`, as `L Lᵀ`.
    ///
    /// # Errors
    /// The row, from zero, of the first pivot that is not positive and finite.
    pub fn potrf(self, order: usize, a: &mut [T]) -> Result<(), usize> {
        assert_eq!(columns(a, order), order, "the tile is not square");
        let refused = self.triangles.potrf(order, a).err();
        // OpenBLAS takes NaN for a positive pivot.
        let mut pivots = a.iter().step_by(order + 1).take(refused.unwrap_or(order));
        pivots.position(|&pivot| !pivot.into().is_finite()).or(refused).map_or(Ok(()), Err)
    }
}

#[track_caller]
fn columns<T>(tile: &[T], rows: usize) -> usize {
    let fits = !tile.is_empty() && tile.len().is_multiple_of(rows);
    assert!(fits, "{} values are not a tile of {rows} rows", tile.len());
    tile.len() / rows
}

impl<T: Scalar> fmt::Debug for Kernels<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernels").field(&self.name).finish()
    }
}
