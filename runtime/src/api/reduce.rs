//! The calls that declare a reduction.

use std::borrow::BorrowMut;

use super::scope::Scope;
use crate::graph::handle::Data;
use crate::graph::reduction::{self, Lanes, Reduction};

impl<'s> Scope<'s, '_> {
    /// Declares how tasks can accumulate into `target` at the same time. A sum, or any other
    /// [`Operator`](crate::Operator), needs no declaration; see [`Data::reduce`].
    ///
    /// Each worker adds to a private copy, which `identity` makes. When the target is next used,
    /// or the scope ends, `merge(into, from)` combines the copies, nearest first, and adds the
    /// total to the target. It must be associative and commutative. A copy is a `T` or, for a
    /// slice, a `Vec`; it counts against the budget at the target's size.
    ///
    /// The declaration lasts as long as its target, and can be used for any number of rounds. Repeating it
    /// takes no more memory if the functions capture nothing; otherwise see
    /// [`Submit::discard_reduction`](crate::Submit::discard_reduction).
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut counts = [0_u32; 4];
    /// rt.scope(|s| {
    ///     let histogram = s.reduction(
    ///         s.lend(&mut counts[..]),
    ///         || vec![0; 4],
    ///         |into, from| into.iter_mut().zip(from).for_each(|(a, b)| *a += b),
    ///     );
    ///     for i in 0..100 {
    ///         s.submit(histogram.reduce(), move |counts| counts[i % 4] += 1);
    ///     }
    /// })?;
    /// assert_eq!(counts, [25; 4]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[track_caller]
    pub fn reduction<T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
        &'s self,
        target: Data<'s, T>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> Reduction<'s, T> {
        // SAFETY: T3; the scope ends within `'s`.
        unsafe { reduction::declare(self.graph, target, Lanes::PER_WORKER, identity, merge) }
    }

    /// As [`reduction`](Self::reduction), but with the same result, bit for bit, on any number of
    /// workers and under any policy.
    ///
    /// Contributions go to `lanes` copies in turn, each in submission order, and the copies are
    /// merged in a fixed order. So at most `lanes` contributors run at once.
    ///
    /// ```
    /// let sum_on = |workers| {
    ///     let mut sum = 0.0_f64;
    ///     neardag::Runtime::builder().workers(workers).build()?.scope(|s| {
    ///         let sum = s.deterministic_reduction(s.lend(&mut sum), 8, || 0.0, |a, b| *a += b);
    ///         for i in 1..1000 {
    ///             s.submit(sum.reduce(), move |sum| *sum += 1.0 / f64::from(i));
    ///         }
    ///     })?;
    ///     Ok::<_, neardag::Error>(sum.to_bits())
    /// };
    /// assert_eq!(sum_on(1)?, sum_on(3)?);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Panics
    /// Unless `lanes` is from 1 to 65,536.
    #[track_caller]
    pub fn deterministic_reduction<T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
        &'s self,
        target: Data<'s, T>,
        lanes: usize,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> Reduction<'s, T> {
        // SAFETY: T3; the scope ends within `'s`.
        unsafe { reduction::declare(self.graph, target, Lanes::of(lanes), identity, merge) }
    }
}
