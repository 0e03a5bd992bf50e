//! The one task builder. Each of the public builders wraps a [`Draft`].

use neardag_topology::ZoneId;

use super::access::{Access, BodyResult, Lend, Once};
use super::state::Graph;
use super::submit;
use crate::kernel::spec::{Affinity, Spec};

/// A task of the scope `'s` that is being described.
#[derive(Clone)]
pub(crate) struct Draft<'s> {
    pub(crate) graph: &'s Graph,
    pub(crate) spec: Spec<'s>,
    invariant: std::marker::PhantomData<*mut &'s ()>,
}

impl<'s> Draft<'s> {
    /// # Safety
    /// The scope of `graph` must end within `'s`.
    #[inline(always)]
    pub(crate) unsafe fn new(graph: &'s Graph, spec: Spec<'s>) -> Self {
        Self { graph, spec, invariant: std::marker::PhantomData }
    }

    #[inline(always)]
    pub(crate) fn priority(mut self, priority: i64) -> Self {
        self.spec.priority = priority;
        self
    }

    #[inline(always)]
    pub(crate) fn cost(mut self, cost: f64) -> Self {
        self.spec.cost = Some(cost);
        self
    }

    /// Gives the task a zone, or fails the scope if it cannot have that.
    pub(crate) fn affinity(mut self, affinity: Affinity) -> Self {
        let submitter = &self.graph.submitter;
        let crew = &submitter.services.team.machine.crew;
        let (Affinity::Near(zone) | Affinity::Bound(zone)) = affinity;
        let is_strict = matches!(affinity, Affinity::Bound(_));
        if zone.0 >= crew.topology().zones().len() {
            return self.refuse(zone, "does not exist");
        }
        if is_strict && crew.workers_of(zone).next().is_none() {
            return self.refuse(zone, "has no workers");
        }
        if is_strict && submitter.scope().is_nested() {
            return self.refuse(zone, "a nested scope cannot keep it on");
        }
        if is_strict && !submitter.has_renounced_slot.replace(true) {
            // The caller's slot is lent only while one scope is open, so this counts as a second.
            submitter.services.caller_slot.open(None);
        }
        self.spec.affinity = Some(affinity);
        self
    }

    fn refuse(self, zone: ZoneId, fault: &str) -> Self {
        let error = self.spec.misuse(&format_args!("asks for zone {}, which {fault}", zone.0));
        self.graph.submitter.fail(error);
        self
    }

    #[inline(always)]
    pub(crate) fn submit<A: Access<'s>, F, R: BodyResult>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) -> R + Send + 's,
    {
        // SAFETY: T3; the name, the accesses and the body all outlive `'s`.
        unsafe { submit::task(self.graph, self.spec, Once::new(access, body)) }
    }
}
