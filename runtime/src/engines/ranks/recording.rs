//! Notes what a recording over shared data is going to write, so that nothing reads it too early.
#![forbid(unsafe_code)]

use super::shared_graph::{RecordedWrite, SharedGraph};
use super::shared_use::ListedAccesses;
use crate::graph::replay::recording::OpenRecording;
use crate::graph::state::Graph;
use crate::kernel::access::AccessList;
use crate::support::arena::Stable;

/// While this lives, its scope refuses what would be mistaken for a part of a recording.
pub(crate) struct OpenSharedRecording<'s> {
    local: OpenRecording<'s>,
    shared: Stable<SharedGraph>,
}

impl<'s> OpenSharedRecording<'s> {
    pub(crate) fn on(graph: &'s Graph, shared: Stable<SharedGraph>) -> Self {
        Self { local: OpenRecording::on(graph), shared }
    }

    /// Notes the accesses of a recorded task.
    pub(crate) fn note(&self, access: &impl AccessList) {
        self.note_listed(ListedAccesses::of(access));
    }

    fn note_listed(&self, accesses: ListedAccesses) {
        let depth = self.local.depth();
        for used in accesses.shared {
            if used.changes() {
                let write = RecordedWrite { datum: used.target.datum, depth };
                self.shared.recorded_writes.borrow_mut().push(write);
            }
        }
        for used in accesses.local {
            self.local.note(used);
        }
    }
}

impl Drop for OpenSharedRecording<'_> {
    fn drop(&mut self) {
        let depth = self.local.depth();
        self.shared.recorded_writes.borrow_mut().retain(|write| write.depth < depth);
    }
}
