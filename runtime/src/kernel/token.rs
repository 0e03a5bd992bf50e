//! A ready task, as a policy or an executor holds it.

use neardag_schedulers::{DataUse, Warmth, ZoneId};
use smallvec::SmallVec;

use super::access::Use;
use super::recurrence;
use super::task::TaskPtr;

/// Stands for the ownership of a ready task that has not run (T1, T2).
pub(crate) struct Token(TaskPtr);

impl Token {
    /// # Safety
    /// The caller must own `task`, which must be ready and still have its job.
    #[inline]
    pub(crate) unsafe fn new(task: TaskPtr) -> Self {
        Self(task)
    }

    /// The task, which the token still owns.
    #[inline]
    pub(crate) fn task(&self) -> TaskPtr {
        self.0
    }

    /// Visits the undivided data that the task touches.
    pub(crate) fn each_leaf(&self, visit: &mut dyn FnMut(Use)) {
        // SAFETY: T1 and T2, which a token stands for.
        unsafe { self.0.each_leaf(visit) }
    }

    #[inline(never)]
    fn warmest_cache(&self) -> Option<Warmth> {
        let mut data = SmallVec::<[_; 8]>::new();
        let mut list = |Use { slot, mode, .. }| {
            if let Some(datum) = slot.touched(mode.writes()).filter(|_| !mode.reduces()) {
                data.push(datum);
            }
        };
        // SAFETY: T1 and T2, which a token stands for.
        unsafe { self.0.each_use(&mut list) };
        self.0.scope.machine.caches.warmest(&data)
    }

    /// Which iteration of the task is ready; zero unless the task recurs.
    #[inline]
    pub(crate) fn iteration(&self) -> u64 {
        // SAFETY: T1 and T2, which a token stands for.
        unsafe { recurrence::of(&self.0) }.map_or(0, |job| job.iteration())
    }
}

impl neardag_schedulers::internal::Sealed for Token {}

impl neardag_schedulers::Task for Token {
    #[inline]
    fn priority(&self) -> i64 {
        self.0.priority()
    }

    #[inline]
    fn home(&self) -> Option<neardag_schedulers::WorkerId> {
        self.0.home()
    }

    fn kind(&self) -> &str {
        self.0.name()
    }

    fn cost(&self) -> Option<f64> {
        self.0.cost()
    }

    fn successors(&self) -> usize {
        // SAFETY: T1 and T2, which a token stands for.
        let fixed = unsafe { recurrence::of(&self.0) }.map_or(0, |job| job.successor_count());
        self.0.node.edges.len() + fixed
    }

    #[inline]
    fn best_zone(&self) -> Option<ZoneId> {
        let costs = &self.0.scope.machine.costs;
        match self.0.zone() {
            Some(zone) => Some(costs.nearest(zone)),
            // SAFETY: T1 and T2, which a token stands for.
            None => unsafe { self.0.best_zone(costs) },
        }
    }

    #[inline]
    fn warmth(&self) -> Option<Warmth> {
        if self.0.scope.machine.caches.are_empty() { None } else { self.warmest_cache() }
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        let has_one_zone = self.0.scope.machine.crew.topology().zones().len() == 1;
        let mut describe = |Use { slot, mode, .. }| {
            let zone = if has_one_zone { Some(ZoneId(0)) } else { slot.place().zone() };
            visit(DataUse::new(slot.address(), slot.bytes(), mode.writes(), zone));
        };
        // SAFETY: T1 and T2, which a token stands for.
        unsafe { self.0.each_use(&mut describe) }
    }
}
