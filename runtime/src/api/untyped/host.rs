//! What the submitter does between tasks, as calls that take no closure.

use std::fmt;

use neardag_topology::WorkerId;

use super::access::{Datum, LocalAccess, Value, mode_bits};
use super::list::Granted;
use crate::api::any::scope::AnyScope;
use crate::engines::device::residence::OpenStage;
use crate::graph::owner::{Call, Owner};
use crate::graph::read::Inspection;
use crate::graph::relations::{self, Traits};
use crate::graph::wait::{self, Until};
use crate::graph::{family, merge};
use crate::kernel::access::Mode;
use crate::support::error::Error;
use crate::support::sanitizer;
use crate::support::source_line::SourceLine;

/// A call on an owned scope, which ends when this is dropped. Calls inside it take no lock.
#[must_use = "the call ends when this is dropped"]
pub struct Submitting<'a>(#[expect(dead_code, reason = "it is only dropped")] Option<Call<'a>>);

/// A [stage](crate::Scope::stage), which ends when this is dropped.
#[must_use = "the stage ends when this is dropped"]
pub struct Stage(#[expect(dead_code, reason = "it is only dropped")] Option<OpenStage<'static>>);

/// A datum that the submitter is using in place, until this is dropped.
pub struct Acquired<'a, V: Value> {
    scope: AnyScope<'a, 'static>,
    access: [LocalAccess<V>; 1],
    inspection: Option<Inspection<'static>>,
}

impl<V: Value> Acquired<'_, V> {
    /// The one access.
    pub fn granted(&self) -> Granted<'_, V> {
        // The access is to no worker's copy, so any worker will do.
        Granted { accesses: &self.access, worker: WorkerId(0) }
    }
}

impl<V: Value> Drop for Acquired<'_, V> {
    fn drop(&mut self) {
        let used = self.access[0].used();
        if let Some(inspection) = self.inspection.take().filter(|_| used.mode.writes()) {
            self.scope.end_hold_to_write(inspection, used);
        }
    }
}

#[doc(hidden)]
impl<'a> AnyScope<'a, 'static> {
    /// Begins a call that submits a task.
    #[inline]
    pub fn submitting(self) -> Submitting<'a> {
        Submitting(self.route.owner.map(Owner::submitting))
    }

    /// Begins any other call.
    #[inline]
    pub fn calling(self) -> Submitting<'a> {
        Submitting(self.call())
    }

    /// The scope's local side. For an owned scope, it may be used only in a call.
    ///
    /// # Safety
    /// UT1: neither the result, nor anything that it gives, may be used once the scope has ended.
    #[inline]
    pub unsafe fn local_side(self) -> &'static crate::Scope<'static, 'static> {
        self.local
    }

    /// As [`Scope::stage`](crate::Scope::stage).
    ///
    /// # Safety
    /// UT1: the result must be dropped before the scope ends.
    pub unsafe fn begin_stage(self) -> Stage {
        Stage(OpenStage::begin(self.graph()))
    }

    /// As [`Submit::modify`](crate::Submit::modify) if it `writes`, and otherwise as `inspect`. The result is
    /// `None` for a write on a rank that is not the owner.
    pub fn acquire<V: Value>(
        self,
        datum: Datum<V>,
        writes: bool,
    ) -> Result<Option<Acquired<'a, V>>, Error> {
        let (held, mode) = if writes {
            (self.hold_to_write(datum.target)?, Mode::Write)
        } else {
            (Some(self.hold_to_read(datum.target)?), Mode::Read)
        };
        Ok(held.map(|(used, inspection)| Acquired {
            scope: self,
            access: [LocalAccess::new(used, datum.bits | mode_bits(mode))],
            inspection: Some(inspection),
        }))
    }

    /// As [`OwnedScope::wait`](crate::OwnedScope::wait). It also merges every reduction, and brings lent data back from a device.
    pub fn wait_for_lent_data(self) -> Result<(), Error> {
        let _call = self.call();
        let graph = self.graph();
        graph.submitter.enter(SourceLine::caller())?;
        self.merge_shared_reductions();
        merge::all(graph);
        graph.spaces.write_back_some(&graph.submitter, |slot| {
            !relations::has(family::root(slot), Traits::OWNED)
        });
        let result = self.wait_for_tasks();
        sanitizer::acquire(graph.submitter.scope().address());
        result
    }

    /// Waits for one task after another until `is_done` holds, or no task is left. It goes on in a failed scope.
    pub fn wait_until(self, is_done: &dyn Fn() -> bool) -> Result<(), Error> {
        let _call = self.call();
        let submitter = &self.graph().submitter;
        submitter.enter(SourceLine::caller())?;
        loop {
            // A task that makes it hold is returned afterwards, so this must be read first.
            let returned = submitter.scope().returns.count();
            if is_done() || returned >= submitter.pool.submitted() {
                sanitizer::acquire(submitter.scope().address());
                return Ok(());
            }
            wait::until(submitter, Until::Returned(returned + 1))?;
        }
    }
}

impl fmt::Debug for Submitting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submitting").finish_non_exhaustive()
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stage").finish_non_exhaustive()
    }
}

impl<V: Value> fmt::Debug for Acquired<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquired").finish_non_exhaustive()
    }
}
