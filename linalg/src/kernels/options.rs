//! The choices that kernels and routines take.
#![forbid(unsafe_code)]

use std::str::FromStr;

use crate::Error;

/// Whose kernels to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Our own products on packed tiles, for real types and tiles from 48; and faer for the rest.
    /// The rule measures nothing, so results repeat.
    #[default]
    Auto,
    /// faer's matrix product, which is built in, with our own solves and factorisations on it.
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

/// Which products go to the device; see [`Kernels::on_device`](crate::Kernels::on_device).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offload {
    /// All products, so results repeat.
    #[default]
    All,
    /// The products that should end sooner on the device than on a worker, by measured times.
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

/// What a triangle has on its diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    /// The values that are stored on the diagonal.
    Stored,
    /// Ones, whatever is stored.
    Unit,
}

/// The form of a triangular equation.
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
