//! The interface that each library of kernels implements.
#![forbid(unsafe_code)]

use super::options::{Equation, Triangle};
use super::view::{Operand, View, ViewMut};

/// One library's kernels. Each panics if the sizes do not fit together.
pub(super) trait Routines<T>: Send + Sync {
    /// `c += alpha a b`. If only one triangle of `c` is `written`, `b` must be the adjoint of `a`; but
    /// the built-in library takes any.
    fn multiply(
        &self,
        alpha: T,
        a: Operand<'_, T>,
        b: Operand<'_, T>,
        c: ViewMut<'_, T>,
        written: Option<Triangle>,
    );

    /// Solves an equation with a triangle of `a`. The solution replaces `b`.
    fn solve(&self, equation: Equation, a: View<'_, T>, b: ViewMut<'_, T>);

    /// Factors the lower triangle of `a` as `L Lᴴ`. An error has the row of the pivot that failed.
    fn cholesky(&self, a: ViewMut<'_, T>) -> Result<(), usize>;
}
