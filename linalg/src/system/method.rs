//! Names the factorisations that can solve a system.

use crate::Scalar;

/// A factorisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// For a Hermitian positive definite matrix.
    Cholesky,
    /// For a square matrix.
    Lu,
    /// For any matrix. QR gives the least squares of a tall system, and the least solution of a
    /// wide one.
    Qr,
}

impl Method {
    /// Whether a system goes straight to QR, because of its shape or because that is the `chosen` method.
    #[doc(hidden)]
    pub fn starts_with_qr(chosen: Option<Self>, rows: usize, cols: usize) -> bool {
        rows != cols || chosen == Some(Self::Qr)
    }

    /// `cholesky`, `lu` or `qr`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::Lu => "lu",
            Self::Qr => "qr",
        }
    }

    /// The floating-point operations that the factorisation takes by convention.
    pub fn operations<T: Scalar>(self, rows: usize, cols: usize) -> f64 {
        let long = rows.max(cols) as f64;
        let short = rows.min(cols) as f64;
        let of_lu = short * short * (long - short / 3.0) * if T::IS_COMPLEX { 4.0 } else { 1.0 };
        match self {
            Self::Cholesky => 0.5 * of_lu,
            Self::Lu => of_lu,
            Self::Qr => 2.0 * of_lu,
        }
    }
}
