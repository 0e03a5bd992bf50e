//! What a binding needs of the task builders.

use super::access::{Access, LocalAccess, Value};
use super::list::{Granted, LocalList, Storage, localise_all};
use crate::api::any::task::AnyTask;
use crate::api::task::TaskBuilder;
use crate::engines::ranks::shared_use::{ResolvedSlots, SlotList};
use crate::engines::ranks::task::Resolution;
use crate::graph::access::Outcome;
use crate::kernel::access::{AccessList, Visitor};
use crate::support::source_line::SourceLine;

struct Borrowed<'a, V>(&'a [Access<V>]);

impl<V: Value> AccessList for Borrowed<'_, V> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        for access in self.0 {
            access.each_access(visitor);
        }
    }
}

impl TaskBuilder<'_> {
    /// Says where the task is submitted, in place of the line that made the builder.
    #[doc(hidden)]
    #[inline(always)]
    pub fn at(mut self, line: SourceLine) -> Self {
        self.draft.spec.location = line;
        self
    }
}

impl AnyTask<'_, 'static> {
    /// As [`TaskBuilder::at`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn at(mut self, line: SourceLine) -> Self {
        self.draft.spec.location = line;
        self
    }

    /// As `once().try_submit`, but it copies no list.
    ///
    /// # Safety
    /// UT1: the accesses must be to this scope's own data, which is not checked. An owned scope must be
    /// [in a call](crate::AnyScope::submitting).
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn submit_untyped<V: Value, R: Outcome>(
        self,
        accesses: &[Access<V>],
        body: impl for<'t> FnOnce(Granted<'t, V>) -> R + Send + 'static,
    ) {
        self.submit_localised(accesses, |slots| localise_all(accesses, slots), body);
    }

    /// As [`submit_untyped`](Self::submit_untyped), and quicker since the number of accesses is known.
    ///
    /// # Safety
    /// As for `submit_untyped`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn submit_untyped_array<V: Value, R: Outcome, const N: usize>(
        self,
        accesses: &[Access<V>; N],
        body: impl for<'t> FnOnce(Granted<'t, V>) -> R + Send + 'static,
    ) {
        let localise = |slots: &mut ResolvedSlots<'_>| {
            let mut local = [LocalAccess::ABSENT; N];
            local
                .iter_mut()
                .zip(accesses)
                .for_each(|(place, access)| *place = access.localise(slots));
            LocalList(local)
        };
        self.submit_localised(accesses, localise, body);
    }

    #[inline(always)]
    fn submit_localised<S: Storage, R: Outcome>(
        self,
        accesses: &[Access<S::Value>],
        localise: impl FnOnce(&mut ResolvedSlots<'_>) -> LocalList<S>,
        body: impl for<'t> FnOnce(Granted<'t, S::Value>) -> R + Send + 'static,
    ) {
        let list = Borrowed(accesses);
        let mut slots = SlotList::new();
        let later_steps =
            match self.shared_draft(&list).map(|shared| shared.resolve(&list, &mut slots)) {
                Some(Resolution::Dropped) => return,
                Some(Resolution::RunsHere(later_steps)) => later_steps,
                None => None,
            };
        self.draft.submit(localise(&mut ResolvedSlots::new(&slots)), body);
        if let Some(later_steps) = later_steps {
            later_steps.take();
        }
    }
}
