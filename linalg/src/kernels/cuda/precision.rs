//! The four scalar types, as a value.
#![forbid(unsafe_code)]

use pulp::bytemuck::bytes_of;

use crate::{Complex, Scalar};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precision {
    Single,
    Double,
    SingleComplex,
    DoubleComplex,
}

/// A scalar as a library reads it through a pointer. Its start is its real part.
#[repr(C, align(16))]
pub(super) struct Stored([u8; 16]);

impl Stored {
    pub(super) fn pointer<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }
}

impl Precision {
    pub(crate) fn of<T: Scalar>() -> Self {
        match (T::EPSILON == f64::EPSILON, T::IS_COMPLEX) {
            (false, false) => Self::Single,
            (true, false) => Self::Double,
            (false, true) => Self::SingleComplex,
            (true, true) => Self::DoubleComplex,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Single => 4,
            Self::Double | Self::SingleComplex => 8,
            Self::DoubleComplex => 16,
        }
    }

    pub(super) fn is_complex(self) -> bool {
        matches!(self, Self::SingleComplex | Self::DoubleComplex)
    }

    pub(super) fn store(self, value: impl Into<Complex<f64>>) -> Stored {
        let Complex { re, im } = value.into();
        let mut stored = Stored([0; 16]);
        if matches!(self, Self::Single | Self::SingleComplex) {
            stored.0[..8].copy_from_slice(bytes_of(&[re as f32, im as f32]));
        } else {
            stored.0.copy_from_slice(bytes_of(&[re, im]));
        }
        stored
    }
}

/// Calls whichever of four functions is for a precision, with the same arguments.
macro_rules! by_precision {
    ($precision:expr, [$s:path, $d:path, $c:path, $z:path], $($argument:expr),* $(,)?) => {
        match $precision {
            Precision::Single => $s($($argument),*),
            Precision::Double => $d($($argument),*),
            Precision::SingleComplex => $c($($argument),*),
            Precision::DoubleComplex => $z($($argument),*),
        }
    };
}
pub(super) use by_precision;
