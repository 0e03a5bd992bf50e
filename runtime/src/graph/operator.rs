//! Reductions that need no declaration, because a type says how they merge.
#![forbid(unsafe_code)]

use std::borrow::BorrowMut;

/// How values of `T` are accumulated; see [`Data::reduce`](crate::Data::reduce).
///
/// An operator for `T` also serves a slice of `T`, value by value.
///
/// ```
/// struct Union;
///
/// impl neardag::Operator<u64> for Union {
///     fn identity() -> u64 {
///         0
///     }
///     fn merge(into: &mut u64, from: &u64) {
///         *into |= from;
///     }
/// }
///
/// let mut bits = 0_u64;
/// neardag::Runtime::new()?.scope(|s| {
///     let bits = s.lend(&mut bits);
///     for i in 0..4 {
///         s.submit(bits.reduce(Union), move |bits| *bits |= 1 << i);
///     }
/// })?;
/// assert_eq!(bits, 15);
/// # Ok::<(), neardag::Error>(())
/// ```
pub trait Operator<T>: 'static {
    /// The value that a private copy starts as. Merging it must change nothing.
    fn identity() -> T;

    /// Adds `from` to `into`. This must be associative and commutative.
    fn merge(into: &mut T, from: &T);
}

/// Adds numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum;

/// Keeps the least number. If one is NaN, so is the result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Min;

/// Keeps the greatest number. If one is NaN, so is the result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Max;

macro_rules! operator {
    ($name:ident, $number:ty, $identity:expr, |$into:ident, $from:ident| $merged:expr) => {
        impl Operator<$number> for $name {
            #[inline]
            fn identity() -> $number {
                $identity
            }

            #[inline]
            fn merge(total: &mut $number, &$from: &$number) {
                let $into = *total;
                *total = $merged;
            }
        }
    };
}

macro_rules! integers {
    ($($number:ty)*) => {$(
        operator!(Sum, $number, 0, |into, from| into + from);
        operator!(Min, $number, <$number>::MAX, |into, from| into.min(from));
        operator!(Max, $number, <$number>::MIN, |into, from| into.max(from));
    )*};
}
integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! floats {
    ($($number:ty)*) => {$(
        operator!(Sum, $number, 0.0, |into, from| into + from);
        operator!(Min, $number, <$number>::INFINITY, |into, from| {
            if from < into || from.is_nan() { from } else { into }
        });
        operator!(Max, $number, <$number>::NEG_INFINITY, |into, from| {
            if from > into || from.is_nan() { from } else { into }
        });
        #[cfg(feature = "num-complex")]
        operator!(Sum, num_complex::Complex<$number>, Default::default(), |into, from| into + from);
    )*};
}
floats!(f32 f64);

macro_rules! arrays {
    ($($name:ident)*) => {$(
        impl<T, const N: usize> Operator<[T; N]> for $name
        where
            Self: Operator<T>,
        {
            fn identity() -> [T; N] {
                std::array::from_fn(|_| <Self as Operator<T>>::identity())
            }

            fn merge(into: &mut [T; N], from: &[T; N]) {
                merge_each::<T, Self>(into, from);
            }
        }
    )*};
}
arrays!(Sum Min Max);

fn merge_each<T, O: Operator<T>>(into: &mut [T], from: &[T]) {
    for (into, from) in into.iter_mut().zip(from) {
        O::merge(into, from);
    }
}

/// A datum that the operator `O` can accumulate into: a value that `O` is an [`Operator`] for, or a
/// slice of such values. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{O}` is no operator for a datum of `{Self}`",
    note = "`Sum`, `Min` and `Max` serve numbers, and arrays and slices of numbers; for another type, implement `neardag::Operator`"
)]
pub trait Reducible<O>: Accumulate<O> {}

impl<T: Send + 'static, O: Operator<T>> Reducible<O> for T {}
impl<T: Send + 'static, O: Operator<T>> Reducible<O> for [T] {}

/// How a type's private copies are made and merged. This trait is public only to seal [`Reducible`].
pub trait Accumulate<O>: Send + 'static {
    /// What holds a private copy.
    type Partial: BorrowMut<Self> + Send + 'static;

    /// A private copy for a datum of `bytes`.
    fn empty_partial(bytes: u64) -> Self::Partial;

    fn accumulate(&mut self, from: &Self);
}

impl<T: Send + 'static, O: Operator<T>> Accumulate<O> for T {
    type Partial = T;

    fn empty_partial(_: u64) -> T {
        O::identity()
    }

    fn accumulate(&mut self, from: &T) {
        O::merge(self, from);
    }
}

impl<T: Send + 'static, O: Operator<T>> Accumulate<O> for [T] {
    type Partial = Vec<T>;

    fn empty_partial(bytes: u64) -> Vec<T> {
        const { assert!(size_of::<T>() > 0, "a slice of zero-sized values cannot be reduced") };
        (0..bytes as usize / size_of::<T>()).map(|_| O::identity()).collect()
    }

    fn accumulate(&mut self, from: &[T]) {
        merge_each::<T, O>(self, from);
    }
}
