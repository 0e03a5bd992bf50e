//! The choices that kernels and routines take.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::str::FromStr;

use crate::Error;

/// Whose kernels to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Our own products on packed tiles, for tiles from 48; and faer for the rest.
    /// The rule measures nothing, so results repeat.
    #[default]
    Auto,
    /// faer's matrix product, which is built in, with our own solves and factorisations on it.
    Faer,
    /// The system's OpenBLAS, which is loaded when it is first needed.
    OpenBlas,
    /// Intel's MKL, likewise, as `libmkl_rt` with 32-bit integers.
    Mkl,
    /// Any other BLAS with 32-bit integers: the file that `NEARDAG_BLAS` names, or else `libblas.so.3`.
    Blas,
}

impl Backend {
    const ALL: [Self; 5] = [Self::Auto, Self::Faer, Self::OpenBlas, Self::Mkl, Self::Blas];

    /// `auto`, `faer`, `openblas`, `mkl` or `blas`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Faer => "faer",
            Self::OpenBlas => "openblas",
            Self::Mkl => "mkl",
            Self::Blas => "blas",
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

/// Which of the tasks that a device can run go there; see [`Kernels::on_device`](crate::Kernels::on_device).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offload {
    /// All that fit, so results repeat.
    #[default]
    All,
    /// The tasks that should end sooner on the device than on a worker, by measured times.
    Measured,
}

/// How an operand is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// As stored.
    Plain,
    /// Transposed.
    Transposed,
    /// Transposed and conjugated, which for a real type is only transposed.
    Adjoint,
}

impl Op {
    /// Turns rows and columns of the operand into those that are stored, or back.
    pub(crate) fn apply(self, (rows, cols): (usize, usize)) -> (usize, usize) {
        if self == Self::Plain { (rows, cols) } else { (cols, rows) }
    }
}

/// The side on which a triangular matrix stands in an equation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `op(A) X = B`.
    Left,
    /// `X op(A) = B`.
    Right,
}

/// Which triangle of a matrix is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The diagonal and below.
    Lower,
    /// The diagonal and above.
    Upper,
}

impl Triangle {
    /// Whether the entry or the tile in a row and a column belongs to the triangle.
    #[inline]
    pub(crate) fn has(self, (row, col): (usize, usize)) -> bool {
        if self == Self::Lower { row >= col } else { row <= col }
    }

    /// Which of `rows` the triangle has in a column.
    #[inline]
    pub(crate) fn rows_in(self, col: usize, rows: Range<usize>) -> Range<usize> {
        match self {
            Self::Lower => col.max(rows.start).min(rows.end)..rows.end,
            Self::Upper => rows.start..rows.end.min(col + 1).max(rows.start),
        }
    }

    /// Where the triangle lies in `op` of its matrix.
    pub(crate) fn after(self, op: Op) -> Self {
        if (self == Self::Lower) == (op == Op::Plain) { Self::Lower } else { Self::Upper }
    }
}

/// Which of `rows` a column has in a triangle or, with `None`, in the whole.
#[inline]
pub(crate) fn rows_in(part: Option<Triangle>, col: usize, rows: Range<usize>) -> Range<usize> {
    part.map_or(rows.clone(), |triangle| triangle.rows_in(col, rows))
}

/// What a product may leave out.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pattern {
    /// Only this triangle of the result is read and written.
    pub(crate) written: Option<Triangle>,
    /// The operand on this side has zeros outside this triangle, which a kernel need not multiply by.
    pub(crate) triangular: Option<(Side, Triangle)>,
}

impl Pattern {
    pub(crate) const FULL: Self = Self { written: None, triangular: None };

    pub(crate) fn writing(written: Option<Triangle>) -> Self {
        Self { written, triangular: None }
    }

    pub(crate) fn with_triangle(side: Side, triangle: Triangle) -> Self {
        Self { written: None, triangular: Some((side, triangle)) }
    }
}

/// What a triangle has on its diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    /// The values that are stored on the diagonal.
    Stored,
    /// Ones, whatever is stored.
    Unit,
}

/// The form of a triangular equation, or of a product with a triangle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Equation {
    pub(crate) side: Side,
    pub(crate) triangle: Triangle,
    pub(crate) diagonal: Diagonal,
    pub(crate) op: Op,
}

impl Equation {
    /// `X Lᴴ = B`.
    pub(crate) const CHOLESKY: Self = Self {
        side: Side::Right,
        triangle: Triangle::Lower,
        diagonal: Diagonal::Stored,
        op: Op::Adjoint,
    };
    /// `L X = B`, with the lower factor of LU.
    pub(crate) const WITH_L: Self = Self {
        side: Side::Left,
        triangle: Triangle::Lower,
        diagonal: Diagonal::Unit,
        op: Op::Plain,
    };
    /// `X U = B`, with the upper factor of LU.
    pub(crate) const WITH_U: Self = Self {
        side: Side::Right,
        triangle: Triangle::Upper,
        diagonal: Diagonal::Stored,
        op: Op::Plain,
    };

    /// Whether the unknowns are found from the first to the last.
    pub(crate) fn acts_as_lower(self) -> bool {
        (self.triangle == Triangle::Lower) ^ (self.op != Op::Plain) ^ (self.side == Side::Right)
    }
}
