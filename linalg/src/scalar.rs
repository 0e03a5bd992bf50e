//! The types that a matrix can hold.
#![forbid(unsafe_code)]

use std::fmt::Debug;

use crate::kernels::Routines;

/// `f32` or `f64`. This trait is sealed.
pub trait Scalar: neardag::Plain + Debug + PartialOrd + Into<f64> + sealed::Sealed {
    /// The gap between one and the next larger value.
    const EPSILON: f64;

    /// The nearest value to `value`.
    fn from_f64(value: f64) -> Self;
}

pub(crate) mod sealed {
    use super::Routines;

    pub trait Sealed: Sized + 'static {
        /// The smallest tile on which OpenBLAS's products are the automatic choice.
        const OPENBLAS_FROM_TILE: usize;

        fn faer() -> &'static dyn Routines<Self>;

        fn openblas() -> Result<&'static dyn Routines<Self>, String>;
    }
}

macro_rules! scalar {
    ($type:ty, $field:ident, $openblas_from_tile:expr) => {
        impl Scalar for $type {
            const EPSILON: f64 = <$type>::EPSILON as f64;

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }

        impl sealed::Sealed for $type {
            const OPENBLAS_FROM_TILE: usize = $openblas_from_tile;

            fn faer() -> &'static dyn Routines<Self> {
                &crate::kernels::faer::Faer
            }

            fn openblas() -> Result<&'static dyn Routines<Self>, String> {
                Ok(&crate::kernels::openblas::library()?.$field)
            }
        }
    };
}
// OpenBLAS repacks its operands on every call, which pays from about a third of a MiB a tile.
scalar!(f32, single, 288);
scalar!(f64, double, 208);
