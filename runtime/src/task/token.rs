//! A ready task, as a policy holds it.

use neardag_schedulers::{DataUse, ZoneId};

use super::block::TaskPtr;
use crate::protocol::page::Room;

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
}

impl neardag_schedulers::Sealed for Token {}

impl neardag_schedulers::Task for Token {
    #[inline]
    fn priority(&self) -> i64 {
        self.0.priority()
    }

    fn kind(&self) -> &str {
        self.0.name()
    }

    fn cost(&self) -> Option<f64> {
        self.0.cost()
    }

    fn successors(&self) -> usize {
        self.0.edges.len() + crate::replay::recurrence::fixed_successors(self)
    }

    #[inline]
    fn best_zone(&self) -> Option<ZoneId> {
        let costs = &self.0.scope.core.costs;
        // SAFETY: T1 and T2, which a token stands for.
        self.0.zone().map(|zone| costs.nearest(zone)).or_else(|| unsafe { self.0.best_zone(costs) })
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        let only_zone = (!self.0.scope.core.zones.are_several()).then_some(ZoneId(0));
        self.each_use(&mut |used| {
            let zone = only_zone.or(used.slot.place().zone());
            visit(DataUse::new(used.slot.address(), used.slot.bytes(), used.mode.writes(), zone));
        });
    }
}

impl Token {
    /// Visits the task's accesses as the program wrote them.
    pub(crate) fn each_use(&self, visit: &mut dyn FnMut(crate::data::slot::Use)) {
        // SAFETY: T1 and T2, which a token stands for.
        unsafe { self.0.each_use(visit) }
    }

    /// Writes the same down for a trace, and returns where they end.
    #[inline]
    pub(crate) fn put_accesses(&self, room: Room<'_>) -> usize {
        // SAFETY: T1 and T2, which a token stands for.
        unsafe { self.0.put_accesses(room) }
    }
}
