//! Types that are nothing but their bytes.
//!
//! PL1. A `Plain` type has no padding, and any bytes of its size are a valid value.

use std::marker::PhantomData;

/// A type that can be zeroed, and copied as bytes.
///
/// # Safety
/// Every bit pattern must be a valid value, and the type must have no padding and no pointers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be zeroed and copied as bytes",
    note = "numbers and arrays of them are `Plain`; for a `#[repr(C)]` struct of those with no padding, write `unsafe impl neardag::Plain`; for a value that owns memory, implement `neardag::Payload` and give it to `own`"
)]
pub unsafe trait Plain: Copy + Send + Sync + 'static {}

macro_rules! plain {
    ($($number:ty)*) => {$(
        // SAFETY: PL1; a number has no padding and no invalid values.
        unsafe impl Plain for $number {}
    )*};
}
plain!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

// SAFETY: PL1; an array adds no padding between its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

#[cfg(feature = "num-complex")]
// SAFETY: PL1; a complex number is two values of one type, in C's layout.
unsafe impl<T: Plain> Plain for num_complex::Complex<T> {}

/// Shows that `T` is [`Plain`]. It is public only to be the type of a hidden constant, which a program
/// then cannot set for another type.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct IsPlain<T>(PhantomData<fn(T) -> T>);

impl<T: Plain> IsPlain<T> {
    pub(crate) const PROOF: Self = Self(PhantomData);
}

/// The bytes of some values.
pub fn as_bytes<T: Plain>(values: &[T]) -> &[u8] {
    // SAFETY: PL1, so every byte is initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// The bytes of some values, to be changed.
pub fn as_bytes_mut<T: Plain>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: PL1, so every byte is initialised and may be given any value.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// Takes a value off the front of `bytes`, if they are enough for one.
pub(crate) fn take<T: Plain>(bytes: &mut &[u8]) -> Option<T> {
    let own = bytes.split_off(..size_of::<T>())?;
    // SAFETY: PL1; and there are enough bytes.
    Some(unsafe { own.as_ptr().cast::<T>().read_unaligned() })
}
