//! Notes what a recording over shared data is going to write, so that nothing reads it too early.
#![forbid(unsafe_code)]

use super::operand::ListedAccesses;
use super::shared_graph::{RecordedWrite, SharedGraph};
use crate::graph::replay::recording::OpenRecording;

/// Notes the shared accesses of a task of `recording`.
pub(crate) fn note(shared: &SharedGraph, recording: OpenRecording<'_>, accesses: &ListedAccesses) {
    let mut writes = shared.recorded_writes.borrow_mut();
    // Those of a recording that has been finished come last.
    while writes.pop_if(|write| !recording.graph.recordings.is_open(write.recording)).is_some() {}
    for operand in accesses.shared.iter().filter(|operand| operand.changes()) {
        writes.push(RecordedWrite { datum: operand.target.datum, recording: recording.number() });
    }
}
