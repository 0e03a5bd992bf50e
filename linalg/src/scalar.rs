//! The types that a matrix can hold, and the means to compile code once for each of them.
#![forbid(unsafe_code)]

use std::fmt::Debug;
use std::ops::{Add, Mul, Neg, Sub};

use num_complex::Complex;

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
    /// Whether the type has an imaginary part.
    const IS_COMPLEX: bool;

    /// The value of this type that is nearest to `value`. A real type drops the imaginary part.
    fn from_complex(value: Complex<f64>) -> Self;

    /// This value as a complex double, exactly.
    fn to_complex(self) -> Complex<f64>;

    /// The value of this type that is nearest to `value`.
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
    use super::{Complex, Scalar};

    /// A table with an item for each scalar type, such as a vtable or a function pointer.
    ///
    /// Generic code is compiled again in every crate that uses it. The functions of a table are not
    /// generic, so the code that their items point to is compiled once, in this crate. Generic code
    /// gets the item for its type `T` from `T::look_up::<Table>()`.
    pub trait PerScalar {
        type Item<T: Scalar>;

        fn for_f32() -> Self::Item<f32>;
        fn for_f64() -> Self::Item<f64>;
        fn for_c32() -> Self::Item<Complex<f32>>;
        fn for_c64() -> Self::Item<Complex<f64>>;
    }

    pub trait Sealed: Sized + pulp::bytemuck::Pod {
        /// This type's item in a table.
        fn look_up<Table: PerScalar>() -> Table::Item<Self>
        where
            Self: Scalar;
    }
}

/// Implements [`sealed::PerScalar`] for a table. It takes the items' type, and then one expression
/// for all four items or a list of four, in the order of the trait's functions.
///
/// The functions are never inlined, or each crate that calls one would compile its item again.
macro_rules! compiled_once {
    ($table:ty, $scalar:ident => $item:ty, [$f32:expr, $f64:expr, $c32:expr, $c64:expr]) => {
        impl $crate::scalar::sealed::PerScalar for $table {
            type Item<$scalar: $crate::scalar::Scalar> = $item;

            #[inline(never)]
            fn for_f32() -> Self::Item<f32> {
                $f32
            }

            #[inline(never)]
            fn for_f64() -> Self::Item<f64> {
                $f64
            }

            #[inline(never)]
            fn for_c32() -> Self::Item<num_complex::Complex<f32>> {
                $c32
            }

            #[inline(never)]
            fn for_c64() -> Self::Item<num_complex::Complex<f64>> {
                $c64
            }
        }
    };
    ($table:ty, $scalar:ident => $item:ty, $each:expr) => {
        compiled_once!($table, $scalar => $item, [$each, $each, $each, $each]);
    };
}
pub(crate) use compiled_once;

/// Implements `Scalar` for `$type`, whose parts have the type `$real`. `$item` is its function in a
/// table. `$from` and `$to` convert from and to a `Complex<$real>`.
macro_rules! scalar {
    ($type:ty, $real:ty, $item:ident, $from:expr, $to:expr) => {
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

        impl sealed::Sealed for $type {
            #[inline(always)]
            fn look_up<Table: sealed::PerScalar>() -> Table::Item<Self> {
                Table::$item()
            }
        }
    };
}
scalar!(f32, f32, for_f32, |value: Complex<f32>| value.re, Complex::from);
scalar!(f64, f64, for_f64, |value: Complex<f64>| value.re, Complex::from);
scalar!(Complex<f32>, f32, for_c32, std::convert::identity, std::convert::identity);
scalar!(Complex<f64>, f64, for_c64, std::convert::identity, std::convert::identity);
