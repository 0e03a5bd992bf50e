//! Names the routines that are replaced.
#![forbid(unsafe_code)]

/// An argument. Fortran passes each by its address.
pub type Pointer = *mut std::ffi::c_void;

/// How a routine is given its matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    /// As an array and a leading dimension.
    Lapack,
    /// As an array, a first row and column, and a descriptor.
    Scalapack,
}

/// A routine, by its name in the BLAS or LAPACK without the type's letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are LAPACK's names")]
pub enum Routine {
    Gemm,
    Syrk,
    Herk,
    Trsm,
    Trmm,
    Potrf,
    Potrs,
    Posv,
    Potri,
    Getrf,
    Getrs,
    Gesv,
    Getri,
}

/// A type of scalar, by LAPACK's letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// `f32`.
    S,
    /// `f64`.
    D,
    /// A pair of `f32`.
    C,
    /// A pair of `f64`.
    Z,
}

impl Type {
    pub(crate) fn is_complex(self) -> bool {
        matches!(self, Self::C | Self::Z)
    }
}
