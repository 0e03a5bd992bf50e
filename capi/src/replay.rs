//! Recording tasks, and running them many times.

use std::ffi::c_int;
use std::rc::Rc;

use neardag::Submit;

use crate::enter::with_scope;
use crate::state::ScopeState;
use crate::status::{misuse, store_result};
use crate::table::Entry;
use crate::types::neardag_scope;

/// A graph that can be run many times.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_recording {
    /// Private.
    pub id: u64,
}

/// Makes the scope record its tasks, of any kind, in place of running them, until `neardag_record_end`.
/// Meanwhile a datum that they write cannot be copied or fetched, since they have not run.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_record_begin(scope: *mut neardag_scope) -> c_int {
    with_scope(scope, "neardag_record_begin", |s| {
        if s.is_recording.replace(true) {
            return Err(misuse("a recording has begun already"));
        }
        s.needs_general_path.set(true);
        Ok(())
    })
}

/// Gives 1 if a recording has begun and not ended, and otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_is_recording(
    scope: *mut neardag_scope,
    answer: *mut c_int,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_is_recording", |s| unsafe {
        store_result(answer, || Ok(s.is_recording.get().into()))
    })
}

/// Ends a recording. It and its tasks' arguments are kept until it is discarded, or the scope ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_record_end(
    scope: *mut neardag_scope,
    recording: *mut neardag_recording,
) -> c_int {
    let end = |s: &ScopeState| {
        if !s.is_recording.replace(false) {
            return Err(misuse("no recording has begun"));
        }
        s.needs_general_path.set(neardag::internal::is_sanitized());
        s.recorded_writes.take();
        let recorded = s.recorded.take();
        let recording = s.any.record(|r| recorded.into_iter().for_each(|step| step(r)));
        Ok(neardag_recording { id: s.add(Entry::Recording(Rc::new(recording))) })
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_record_end", |s| unsafe { store_result(recording, || end(s)) })
}

/// Submits `times` more iterations of a recording. They overlap as far as their data allow.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_replay(
    scope: *mut neardag_scope,
    recording: neardag_recording,
    times: u64,
) -> c_int {
    with_scope(scope, "neardag_replay", |s| {
        let recording = match s.table.borrow().get(recording.id)? {
            _ if s.is_recording.get() => return Err(misuse("a replay cannot be recorded")),
            Entry::Recording(recording) => Rc::clone(recording),
            _ => return Err(misuse("the handle is no recording")),
        };
        s.any.replay(&recording, times);
        Ok(())
    })
}

/// Ends a recording's handle. The iterations that have been submitted still run.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_discard_recording(
    scope: *mut neardag_scope,
    recording: neardag_recording,
) -> c_int {
    with_scope(scope, "neardag_discard_recording", |s| {
        let mut table = s.table.borrow_mut();
        if !matches!(table.get(recording.id)?, Entry::Recording(_)) {
            return Err(misuse("the handle is no recording"));
        }
        table.remove(recording.id);
        Ok(())
    })
}
