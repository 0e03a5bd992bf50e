//! Multiplies by one tile any number of times, having packed it once if that pays.
#![forbid(unsafe_code)]

use super::options::Pattern;
use super::packed::{NARROW, PackedRight, Packing};
use super::set::Kernels;
use super::view::{Operand, ViewMut};
use crate::Scalar;

/// The right operand of some products, together with their scalar factor.
pub(crate) enum RightOperand<'a, T: 'static> {
    /// The factor, and the operand as it is stored.
    Plain(T, Operand<'a, T>),
    /// The kernels that packed the operand, and the packed operand times the factor.
    Packed(&'static dyn Packing<T>, PackedRight),
}

impl<'a, T: Scalar> RightOperand<'a, T> {
    /// `alpha right`, which is packed if there is a `packing`.
    pub(crate) fn new(
        packing: Option<&'static dyn Packing<T>>,
        alpha: T,
        right: Operand<'a, T>,
    ) -> Self {
        match packing {
            Some(packing) => Self::Packed(packing, packing.pack_right(alpha, right)),
            None => Self::Plain(alpha, right),
        }
    }

    /// Adds `left` times this operand to `c`.
    pub(crate) fn add(
        &self,
        kernels: Kernels<T>,
        left: Operand<'_, T>,
        c: ViewMut<'_, T>,
        pattern: Pattern,
    ) {
        match self {
            Self::Plain(alpha, right) => {
                kernels.library.multiply(*alpha, left, *right, c, pattern.written)
            }
            Self::Packed(packing, right) => packing.add(left, right, c, pattern),
        }
    }

    /// Adds a packed `left` times this operand, which must be packed too, to `c`.
    pub(crate) fn add_packed(&self, left: &[T], c: ViewMut<'_, T>, pattern: Pattern) {
        let Self::Packed(packing, right) = self else { unreachable!("the kernels pack") };
        packing.add_packed(left, right, c, pattern);
    }
}

impl<T: Scalar> Kernels<T> {
    /// Makes `alpha right` ready to multiply by. It is packed unless it is too narrow for that to pay.
    pub(crate) fn prepare(self, alpha: T, right: Operand<'_, T>) -> RightOperand<'_, T> {
        let (_, cols) = right.0.apply((right.1.rows, right.1.cols));
        let packing = if cols >= NARROW { self.packing } else { None };
        RightOperand::new(packing, alpha, right)
    }
}
