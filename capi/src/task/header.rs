//! Checks what every kind of task has: its name, its steering and its accesses.

use std::borrow::Cow;

use neardag::internal::untyped::{AccessVec, SourceLine};
use neardag::{AnyScope, AnyTask, Submit, ZoneId};

use crate::datum::Access;
use crate::object::Object;
use crate::state::ScopeState;
use crate::status::{Failure, Result, misuse, slice, text};
use crate::table::Table;
use crate::types::{
    NEARDAG_ANYWHERE, NEARDAG_NEAR_ZONE, NEARDAG_ON_RANK, NEARDAG_ON_WORKER, NEARDAG_ON_ZONE,
    NEARDAG_READ, neardag_access, neardag_task,
};

/// Where a task is to run.
#[derive(Clone, Copy)]
enum Steer {
    Anywhere,
    Near(ZoneId),
    Bound(ZoneId),
    Worker(usize),
    Rank(usize),
}

/// What a task says of itself beside its body and its accesses. It no longer needs the caller's memory.
pub(super) struct Header {
    name: Cow<'static, str>,
    priority: i64,
    steer: Steer,
    line: SourceLine,
}

impl Header {
    #[inline(always)]
    pub(super) unsafe fn of(s: &ScopeState, task: &neardag_task, line: SourceLine) -> Result<Self> {
        if !task.reserved.is_null() {
            return Err(misuse("a task's `reserved` is not NULL; start from a task of zeros"));
        }
        let steer =
            if task.steering == NEARDAG_ANYWHERE { Steer::Anywhere } else { steering(s, task)? };
        // SAFETY: F1.
        let name = unsafe {
            s.names
                .keep(s.local, task.name)
                .map_or_else(|| text(task.name).into_owned().into(), Cow::Borrowed)
        };
        Ok(Self { name, priority: task.priority, steer, line })
    }

    /// Starts to give the task to a scope or a recorder.
    #[inline(always)]
    pub(super) fn builder<'a>(self, to: AnyScope<'a, 'static>) -> AnyTask<'a, 'static> {
        let task = to.task(self.name).at(self.line).priority(self.priority);
        if matches!(self.steer, Steer::Anywhere) { task } else { steered(task, self.steer) }
    }
}

#[inline(never)]
fn steered<'a>(task: AnyTask<'a, 'static>, steer: Steer) -> AnyTask<'a, 'static> {
    match steer {
        Steer::Anywhere => task,
        Steer::Near(zone) => task.near(zone),
        Steer::Bound(zone) => task.bound_to(zone),
        Steer::Worker(worker) => task.on_worker(worker),
        Steer::Rank(rank) => task.on_rank(rank),
    }
}

fn steering(s: &ScopeState, task: &neardag_task) -> Result<Steer> {
    let place = || {
        usize::try_from(task.place)
            .map_err(|_| misuse(format!("there is no zone or worker {}", task.place)))
    };
    Ok(match task.steering {
        NEARDAG_NEAR_ZONE => Steer::Near(ZoneId(place()?)),
        NEARDAG_ON_ZONE => Steer::Bound(ZoneId(place()?)),
        NEARDAG_ON_WORKER => Steer::Worker(place()?),
        NEARDAG_ON_RANK => Steer::Rank(s.checked_rank(task.place)?),
        other => return Err(misuse(format!("{other} is no way of steering a task"))),
    })
}

/// The accesses that a task gives.
#[inline(always)]
pub(super) unsafe fn given_accesses<'a>(task: &neardag_task) -> Result<&'a [neardag_access]> {
    // SAFETY: F1.
    unsafe { slice(task.accesses, task.count, "the array of accesses") }
}

/// The runtime's access for the one that a task gives at `index`.
#[inline(always)]
pub(super) fn resolve(table: &Table, index: usize, access: &neardag_access) -> Result<Access> {
    #[cold]
    fn in_access(failure: Failure, index: usize) -> Failure {
        failure.prefixed(&format!("access {index}"))
    }
    table.access(access).map_err(|failure| in_access(failure, index))
}

/// The runtime's accesses for all that a task gives.
pub(super) unsafe fn accesses(s: &ScopeState, task: &neardag_task) -> Result<Vec<Access>> {
    // SAFETY: F1.
    let given = unsafe { given_accesses(task) }?;
    let table = s.table.borrow();
    let mut accesses = Vec::with_capacity(given.len());
    for (index, access) in given.iter().enumerate() {
        accesses.push(resolve(&table, index, access)?);
    }
    Ok(accesses)
}

/// As [`accesses`], as a list that the runtime's builders take.
pub(super) unsafe fn access_list(s: &ScopeState, task: &neardag_task) -> Result<AccessVec<Object>> {
    // SAFETY: F1 and F2; a table gives no absent access.
    unsafe { Ok(AccessVec::new(accesses(s, task)?)) }
}

/// Notes what a task writes, if it is being recorded.
pub(super) unsafe fn note_if_recorded(s: &ScopeState, task: &neardag_task) -> Result {
    if s.is_recording.get() {
        // SAFETY: F1.
        let writes =
            unsafe { given_accesses(task) }?.iter().filter(|access| access.mode != NEARDAG_READ);
        s.note_recorded_writes(writes.map(|write| write.data));
    }
    Ok(())
}
