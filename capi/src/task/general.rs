//! The path that any task can take. It checks everything, and says what is wrong.

use std::borrow::Cow;
use std::ffi::c_int;

use neardag::{AnyData, Handle, LocalOrShared, ZoneId};

use super::accesses::TaskAccess;
use super::body::TaskBody;
use super::prepared::{PreparedTask, Recorded, Steer};
use crate::scope::{ScopeState, neardag_scope, with_scope};
use crate::status::{Failure, Result, checked_slice, misuse, text};
use crate::table::Entry;
use crate::types::{
    NEARDAG_ANYWHERE, NEARDAG_COMMUTE, NEARDAG_NEAR_ZONE, NEARDAG_ON_RANK, NEARDAG_ON_ZONE,
    NEARDAG_READ, NEARDAG_REDUCE, NEARDAG_WRITE, neardag_access, neardag_task,
};

/// Does the work of `neardag_submit` for any task.
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn submit_any(
    scope: *mut neardag_scope,
    task: *const neardag_task,
) -> c_int {
    // SAFETY: F1.
    unsafe { submit(scope, task) }
}

/// This is apart from `submit_any` so as to be compiled for speed: every task on shared data comes here.
#[inline(never)]
unsafe fn submit(scope: *mut neardag_scope, task: *const neardag_task) -> c_int {
    let task = {
        let _in_library = neardag::internal::Stretch::in_library();
        // SAFETY: F1. Even if the scope is refused, dropping the body cleans up.
        unsafe { task.as_ref().map(|task| (task, TaskBody::new(task))) }
    };
    with_scope(scope, "neardag_submit", |s| {
        let (task, body) = task.ok_or_else(|| misuse("the task is NULL"))?;
        // SAFETY: F1.
        let prepared = unsafe { prepare(s, task, body?) }?;
        if s.is_recording.get() {
            s.recorded.borrow_mut().push(Recorded::Task(prepared));
        } else {
            prepared.submit(s.any);
        }
        Ok(())
    })
}

/// Checks a task, and copies what is needed of it out of the caller's memory.
unsafe fn prepare(s: &ScopeState, task: &neardag_task, body: TaskBody) -> Result<PreparedTask> {
    if !task.reserved.is_null() {
        return Err(misuse("a task's `reserved` is not NULL; start from a task of zeros"));
    }
    let steer = steering(s, task)?;
    // SAFETY: F1.
    let name = match unsafe { s.names.keep(s.local, task.name) } {
        Some(kept) => Cow::Borrowed(kept),
        // SAFETY: F1.
        None => Cow::Owned(unsafe { text(task.name) }.into_owned()),
    };
    // SAFETY: F1.
    let given = unsafe { &*checked_slice(task.accesses, task.count, "the array of accesses")? };
    if s.is_recording.get() {
        let table = s.table.borrow();
        let writes = given.iter().filter(|access| access.mode != NEARDAG_READ);
        s.recorded_writes.borrow_mut().extend(writes.filter_map(|write| table.bytes(write.data)));
    }
    let mut accesses = Vec::with_capacity(given.len());
    for (index, &access) in given.iter().enumerate() {
        let in_access = |failure: Failure| failure.prefixed(&format!("access {index}"));
        accesses.push(resolve(s, access).map_err(in_access)?);
    }
    Ok(PreparedTask { name, priority: task.priority, steer, accesses, body })
}

fn steering(s: &ScopeState, task: &neardag_task) -> Result<Steer> {
    let place = || {
        usize::try_from(task.place)
            .map_err(|_| misuse(format!("there is no zone or rank {}", task.place)))
    };
    Ok(match task.steering {
        NEARDAG_ANYWHERE => Steer::Anywhere,
        NEARDAG_NEAR_ZONE => Steer::Near(ZoneId(place()?)),
        NEARDAG_ON_ZONE => Steer::Bound(ZoneId(place()?)),
        NEARDAG_ON_RANK if (task.place as usize) < s.shared()?.size() => Steer::Rank(place()?),
        NEARDAG_ON_RANK => return Err(misuse(format!("there is no rank {}", task.place))),
        other => return Err(misuse(format!("{other} is no way of steering a task"))),
    })
}

/// The runtime's access for a handle and a mode.
fn resolve(s: &ScopeState, access: neardag_access) -> Result<TaskAccess> {
    // For a shared datum, `writable` would ask the program for its size once more.
    let datum = match s.collection(access.data.id)? {
        Some(collection) => {
            s.check_owner(&collection, access.data.key)?;
            Some(AnyData::Shared(collection.data.get(access.data.key)))
        }
        None => s.writable(access.data)?.map(|local| local.data),
    };
    let table = s.table.borrow();
    match (table.get(access.data.id)?, datum, access.mode) {
        (_, Some(datum), NEARDAG_READ) => Ok((Some(datum.read()), None, None, None)),
        (_, Some(datum), NEARDAG_WRITE) => Ok((None, Some(datum.write()), None, None)),
        (_, Some(datum), NEARDAG_COMMUTE) => Ok((None, None, Some(datum.commute()), None)),
        (Entry::ReadOnly(read), _, NEARDAG_READ) => {
            Ok((Some(LocalOrShared::Local(*read)), None, None, None))
        }
        (Entry::Region(collection, region), _, NEARDAG_READ) => {
            let read = region.of(collection.data.get(access.data.key));
            Ok((Some(LocalOrShared::Shared(read)), None, None, None))
        }
        (Entry::Reduction(reduction, _), _, NEARDAG_REDUCE) => {
            Ok((None, None, None, Some(reduction.reduce())))
        }
        (_, _, mode) if !(NEARDAG_READ..=NEARDAG_REDUCE).contains(&mode) => {
            Err(misuse(format!("{mode} is no mode of access")))
        }
        (Entry::ReadOnly(_) | Entry::Region(..), _, _) => {
            Err(misuse("a region, or memory from neardag_lend_const, can only be read"))
        }
        _ => Err(misuse(
            "NEARDAG_REDUCE goes with a reduction's handle, and any other mode with a datum's",
        )),
    }
}
