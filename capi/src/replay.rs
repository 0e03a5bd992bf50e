//! Recording tasks, and running them many times.

use std::ffi::c_int;
use std::rc::Rc;

use neardag::ranks::SharedRecording;

use crate::scope::{Scope, neardag_scope, within};
use crate::status::{Result, give, misuse};
use crate::table::Entry;
use crate::task::{Prepared, Steer};

/// A graph that can be run many times.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_recording {
    /// Private.
    pub id: u64,
}

pub(crate) enum Recording {
    Local(neardag::Recording<'static>),
    Shared(SharedRecording<'static>),
}

fn record(s: &Scope, tasks: Vec<Prepared>) -> Result<Recording> {
    if !tasks.iter().any(Prepared::is_shared) {
        return Ok(Recording::Local(s.local.record(|r| {
            for Prepared { name, priority, steer, accesses, body } in tasks {
                let task = r.task(name).priority(priority);
                let task = match steer {
                    Steer::Near(zone) => task.near(zone),
                    Steer::Bound(zone) => task.bound_to(zone),
                    _ => task,
                };
                task.try_submit(accesses.local(), move |views, iteration| {
                    body.call_local(views, iteration)
                });
            }
        })));
    }
    let shared = s.shared()?;
    tasks.iter().try_for_each(Prepared::check_for_sharing)?;
    Ok(Recording::Shared(shared.record(|r| {
        for prepared in tasks {
            let rank = prepared.rank().or((!prepared.is_shared()).then(|| shared.rank()));
            let Prepared { name, priority, accesses, body, .. } = prepared;
            let task = rank
                .into_iter()
                .fold(r.task(name).priority(priority), |task, rank| task.on_rank(rank));
            task.try_submit(accesses.shared(), move |views, iteration| {
                body.call_shared(views, iteration)
            });
        }
    })))
}

/// Makes `neardag_submit` record its tasks in place of running them, until `neardag_record_end`.
/// Meanwhile a datum that they write cannot be copied or fetched, since they have not run.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_record_begin(scope: *mut neardag_scope) -> c_int {
    within(scope, "neardag_record_begin", |s| {
        if s.is_recording.replace(true) {
            Err(misuse("a recording has begun already"))
        } else {
            s.is_roundabout.set(true);
            Ok(())
        }
    })
}

/// Gives 1 if a recording has begun and not ended, and otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_is_recording(
    scope: *mut neardag_scope,
    answer: *mut c_int,
) -> c_int {
    // SAFETY: F1.
    within(scope, "neardag_is_recording", |s| unsafe {
        give(answer, || Ok(s.is_recording.get().into()))
    })
}

/// Ends a recording. It and its tasks' arguments are kept until the scope ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_record_end(
    scope: *mut neardag_scope,
    recording: *mut neardag_recording,
) -> c_int {
    let end = |s: &Scope| {
        if !s.is_recording.replace(false) {
            return Err(misuse("no recording has begun"));
        }
        s.is_roundabout.set(neardag::binding::is_sanitized());
        s.recorded_writes.take();
        Ok(neardag_recording {
            id: s.add(Entry::Recording(Rc::new(record(s, s.recorded.take())?))),
        })
    };
    // SAFETY: F1.
    within(scope, "neardag_record_end", |s| unsafe { give(recording, || end(s)) })
}

/// Submits `times` more iterations of a recording. They overlap as far as their data allow.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_replay(
    scope: *mut neardag_scope,
    recording: neardag_recording,
    times: u64,
) -> c_int {
    within(scope, "neardag_replay", |s| {
        let recording = match s.table.borrow().get(recording.id)? {
            _ if s.is_recording.get() => return Err(misuse("a replay cannot be recorded")),
            Entry::Recording(recording) => Rc::clone(recording),
            _ => return Err(misuse("the handle is no recording")),
        };
        match &*recording {
            Recording::Local(recording) => s.local.replay(recording, times),
            Recording::Shared(recording) => s.shared()?.replay(recording, times),
        }
        Ok(())
    })
}
