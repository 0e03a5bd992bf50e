//! The one task builder. Each of the public builders wraps a [`Draft`].

use super::access::{Access, Binder, Lend, Once, Outcome};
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

    /// Gives the task a zone or a worker, or fails the scope if it cannot have that.
    pub(crate) fn affinity(mut self, affinity: Affinity) -> Self {
        let submitter = &self.graph.submitter;
        let crew = &submitter.services.team.machine.crew;
        let is_strict = !matches!(affinity, Affinity::Near(_));
        let fault = match affinity {
            Affinity::Near(zone) | Affinity::Bound(zone)
                if zone.0 >= crew.topology().zones().len() =>
            {
                "does not exist"
            }
            Affinity::Worker(worker) if worker.0 >= crew.workers().len() => "does not exist",
            Affinity::Bound(zone) if crew.workers_of(zone).next().is_none() => "has no workers",
            _ if is_strict && submitter.scope().is_nested() => "a nested scope cannot keep it on",
            _ => {
                if is_strict {
                    submitter.renounce_slot();
                }
                self.spec.affinity = Some(affinity);
                return self;
            }
        };
        submitter.fail(self.spec.misuse(&format_args!("asks for {affinity}, which {fault}")));
        self
    }

    #[inline(always)]
    pub(crate) fn submit<A: Access<'s>, F, R: Outcome>(self, mut access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) -> R + Send + 's,
    {
        access.bind(Binder(self.graph));
        // SAFETY: T3; the name, the accesses and the body all outlive `'s`.
        unsafe { submit::task(self.graph, self.spec, Once::new(access, body)) }
    }
}
