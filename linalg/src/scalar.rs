//! The types that a matrix can hold.
#![forbid(unsafe_code)]

use std::fmt::Debug;
use std::ops::{Add, Mul, Neg, Sub};

use num_complex::Complex;

use crate::kernels::{Packing, Panels, Routines, faer::Faer, openblas, packed::Packed};

/// `f32`, `f64`, or a [`Complex`] of either. This trait is sealed.
pub trait Scalar:
    neardag::Plain
    + Debug
    + Default
    + PartialEq
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + sealed::Sealed
{
    /// The gap between one and the next larger value.
    const EPSILON: f64;
    /// Whether it has an imaginary part.
    const IS_COMPLEX: bool;

    /// The nearest value. A real type drops the imaginary part.
    fn from_complex(value: Complex<f64>) -> Self;

    /// The same value, exactly.
    fn to_complex(self) -> Complex<f64>;

    /// The nearest value.
    fn from_f64(value: f64) -> Self {
        Self::from_complex(value.into())
    }

    /// The absolute value.
    fn magnitude(self) -> f64 {
        if Self::IS_COMPLEX { self.to_complex().norm() } else { self.to_complex().re.abs() }
    }

    /// The complex conjugate.
    fn conjugate(self) -> Self {
        Self::from_complex(self.to_complex().conj())
    }
}

pub(crate) mod sealed {
    use super::{Packing, Panels, Routines};

    /// Each gives code that has been compiled here, once.
    pub trait Sealed: Sized + 'static {
        fn faer() -> &'static dyn Routines<Self>;

        fn openblas() -> Result<&'static dyn Routines<Self>, String>;

        fn packing() -> Option<&'static dyn Packing<Self>>;

        fn panels() -> &'static dyn Panels<Self>;

        /// One of this rank's entries of a matrix.
        fn entry(matrix: &crate::TiledMatrix<Self>, row: usize, col: usize) -> super::Complex<f64>
        where
            Self: super::Scalar;

        /// A whole solver is large, so that of a type in single precision is compiled only in a
        /// crate that calls it.
        fn solver() -> crate::system::Solve<Self>
        where
            Self: super::Scalar;
    }
}

/// `$solver` is the inlining of `Sealed::solver`, which decides in which crate that is compiled.
macro_rules! scalar {
    ($type:ty, $real:ty, $field:ident, #[$solver:meta], $packing:expr, $from:expr, $to:expr) => {
        impl Scalar for $type {
            const EPSILON: f64 = <$real>::EPSILON as f64;
            const IS_COMPLEX: bool = size_of::<Self>() > size_of::<$real>();

            #[inline]
            fn from_complex(value: Complex<f64>) -> Self {
                $from(Complex::new(value.re as $real, value.im as $real))
            }

            #[inline]
            fn to_complex(self) -> Complex<f64> {
                let value: Complex<$real> = $to(self);
                Complex::new(value.re.into(), value.im.into())
            }
        }

        // Were these inlined, each crate that calls them would compile the tables again.
        impl sealed::Sealed for $type {
            #[inline(never)]
            fn faer() -> &'static dyn Routines<Self> {
                &Faer
            }

            #[inline(never)]
            fn openblas() -> Result<&'static dyn Routines<Self>, String> {
                Ok(&openblas::library()?.$field)
            }

            #[inline(never)]
            fn packing() -> Option<&'static dyn Packing<Self>> {
                $packing
            }

            #[inline(never)]
            fn panels() -> &'static dyn Panels<Self> {
                &Faer
            }

            #[inline(never)]
            fn entry(matrix: &crate::TiledMatrix<Self>, row: usize, col: usize) -> Complex<f64> {
                matrix[(row, col)].to_complex()
            }

            #[$solver]
            fn solver() -> crate::system::Solve<Self> {
                |system, home, kernels, watch| system.solve_as(home, kernels, watch)
            }
        }
    };
}
scalar!(f32, f32, s, #[inline], Some(&Packed), |value: Complex<f32>| value.re, Complex::from);
scalar!(f64, f64, d, #[inline(never)], Some(&Packed), |value: Complex<f64>| value.re, Complex::from);
scalar!(Complex<f32>, f32, c, #[inline], None, std::convert::identity, std::convert::identity);
scalar!(Complex<f64>, f64, z, #[inline(never)], None, std::convert::identity, std::convert::identity);
