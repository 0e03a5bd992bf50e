//! Plugs the tracer into the observer seam.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_topology::WorkerId;

use super::submission::SubmissionWriter;
use super::tracer::Tracer;
use super::writer::TraceWriter;
use crate::kernel::observer::{Observer, ScopeObserver, ThreadObserver};
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;

impl Observer for Tracer {
    fn infers_graph(&self) -> bool {
        true
    }

    fn for_thread(self: Arc<Self>, row: WorkerId) -> Option<Box<dyn ThreadObserver>> {
        Some(Box::new(TraceWriter::new(self, row)))
    }

    fn for_scope(self: Arc<Self>, scope: Stable<ScopeState>) -> Option<Box<dyn ScopeObserver>> {
        Some(Box::new(SubmissionWriter::new(self, scope)))
    }
}
