//! What the kernels need of a scalar type in SIMD registers.
#![forbid(unsafe_code)]

use num_complex::Complex;
use pulp::Simd;
use pulp::bytemuck::{Pod, Zeroable, cast};

use crate::Scalar;

/// A scalar's operations on SIMD vectors.
pub(crate) trait Lanes: Scalar + Pod {
    type Vector<S: Simd>: Pod;
    /// The type of a real or an imaginary part.
    type Real: Lanes;
    /// How many such parts a value has.
    const PARTS: usize = size_of::<Self>() / size_of::<Self::Real>();

    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    /// Loads fewer values than a vector holds, and pads them with zeros.
    fn load_part<S: Simd>(simd: S, values: &[Self]) -> Self::Vector<S>;
    fn store_part<S: Simd>(simd: S, values: &mut [Self], vector: Self::Vector<S>);
    /// `a b + c`.
    fn mul_add<S: Simd>(simd: S, terms: [Self::Vector<S>; 3]) -> Self::Vector<S>;
    /// `conj(a) b + c`.
    fn conj_mul_add<S: Simd>(simd: S, terms: [Self::Vector<S>; 3]) -> Self::Vector<S>;
    fn plus<S: Simd>(simd: S, terms: [Self::Vector<S>; 2]) -> Self::Vector<S>;
    fn sum<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;

    /// The real and the imaginary part.
    #[inline(always)]
    fn parts(self) -> [Self::Real; 2] {
        if Self::IS_COMPLEX { cast(self) } else { [cast(self), Zeroable::zeroed()] }
    }

    /// A real type drops the imaginary part.
    #[inline(always)]
    fn from_parts(parts: [Self::Real; 2]) -> Self {
        if Self::IS_COMPLEX { cast(parts) } else { cast(parts[0]) }
    }

    /// `factor vector + sum`, in one instruction even for a complex type.
    #[inline(always)]
    fn add_scaled<S: Simd>(
        simd: S,
        factor: Self::Real,
        [vector, sum]: [Self::Vector<S>; 2],
    ) -> Self::Vector<S> {
        if size_of::<Self::Vector<S>>() == size_of::<<Self::Real as Lanes>::Vector<S>>() {
            cast(Self::Real::mul_add(
                simd,
                [cast(vector), Self::Real::splat(simd, factor), cast(sum)],
            ))
        } else {
            Self::mul_add(
                simd,
                [vector, Self::splat(simd, Self::from_parts([factor, Zeroable::zeroed()])), sum],
            )
        }
    }
}

macro_rules! lanes {
    ($type:ty, $real:ty, $vector:ident, $splat:ident $load:ident $store:ident $mul_add:ident $conj_mul_add:ident $add:ident $sum:ident) => {
        impl Lanes for $type {
            type Vector<S: Simd> = S::$vector;
            type Real = $real;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn load_part<S: Simd>(simd: S, values: &[Self]) -> S::$vector {
                simd.$load(values)
            }

            #[inline(always)]
            fn store_part<S: Simd>(simd: S, values: &mut [Self], vector: S::$vector) {
                simd.$store(values, vector);
            }

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, [a, b, c]: [S::$vector; 3]) -> S::$vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn conj_mul_add<S: Simd>(simd: S, [a, b, c]: [S::$vector; 3]) -> S::$vector {
                simd.$conj_mul_add(a, b, c)
            }

            #[inline(always)]
            fn plus<S: Simd>(simd: S, [a, b]: [S::$vector; 2]) -> S::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn sum<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$sum(vector)
            }
        }
    };
}
lanes!(f32, f32, f32s, splat_f32s partial_load_f32s partial_store_f32s mul_add_e_f32s mul_add_e_f32s add_f32s reduce_sum_f32s);
lanes!(f64, f64, f64s, splat_f64s partial_load_f64s partial_store_f64s mul_add_e_f64s mul_add_e_f64s add_f64s reduce_sum_f64s);
lanes!(Complex<f32>, f32, c32s, splat_c32s partial_load_c32s partial_store_c32s mul_add_e_c32s conj_mul_add_e_c32s add_c32s reduce_sum_c32s);
lanes!(Complex<f64>, f64, c64s, splat_c64s partial_load_c64s partial_store_c64s mul_add_e_c64s conj_mul_add_e_c64s add_c64s reduce_sum_c64s);

/// The number of values in a SIMD vector.
pub(super) const fn lanes<T: Lanes, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// Starts to fetch a value that will soon be needed.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "no safe instruction"))]
pub(crate) fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(value.cast());
    }
}
