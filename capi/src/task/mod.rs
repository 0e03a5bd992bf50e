//! Submitting a task. A small one takes a path that allocates nothing; any other is `Prepared` first.

mod accesses;
mod body;
mod names;
mod small;

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use neardag::ZoneId;

use self::accesses::Accesses;
use self::body::Body;
pub(crate) use self::names::Names;
use crate::data::neardag_data;
use crate::scope::{Scope, innermost, neardag_scope, within};
use crate::status::{Result, array, misuse, text};

/// The task runs after the datum's last writer, beside other readers.
pub const NEARDAG_READ: c_int = 1;
/// The task may read and write, and runs after every earlier access.
pub const NEARDAG_WRITE: c_int = 2;
/// Like a write, but a run of these goes in any order. It is for local data only.
pub const NEARDAG_COMMUTE: c_int = 3;
/// With a reduction's handle: the task adds to a private copy.
pub const NEARDAG_REDUCE: c_int = 4;

/// The runtime chooses where the task runs.
pub const NEARDAG_ANYWHERE: c_int = 0;
/// The task would best run on the zone `place`.
pub const NEARDAG_NEAR_ZONE: c_int = 1;
/// It must run on the zone `place`.
pub const NEARDAG_ON_ZONE: c_int = 2;
/// It runs on the rank `place`, and not on the owner of the first shared datum that it writes or else reads.
pub const NEARDAG_ON_RANK: c_int = 3;

/// How a task uses one datum.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_access {
    /// Which.
    pub data: neardag_data,
    /// `NEARDAG_READ`, `NEARDAG_WRITE`, `NEARDAG_COMMUTE` or `NEARDAG_REDUCE`.
    pub mode: c_int,
}

/// A datum, for as long as a task runs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_view {
    /// Its first byte. A read must not write through this.
    pub data: *mut c_void,
    /// Its size.
    pub bytes: usize,
}

/// What a task's body is given.
#[derive(Debug)]
#[repr(C)]
pub struct neardag_call {
    /// One for each access, in order.
    pub views: *const neardag_view,
    /// How many.
    pub count: usize,
    /// The task's argument, or a copy of it.
    pub argument: *mut c_void,
    /// In a replay, the number of the iteration; otherwise zero.
    pub iteration: u64,
}

/// Does a task's work, on any thread. Anything but zero fails the scope.
pub type neardag_body = Option<unsafe extern "C" fn(call: *const neardag_call) -> c_int>;
/// Frees a task's argument, on any thread.
pub type neardag_cleanup = Option<unsafe extern "C" fn(argument: *mut c_void)>;

/// A task. Zero is the default of every field but `body`.
#[derive(Debug)]
#[repr(C)]
pub struct neardag_task {
    /// What it does.
    pub body: neardag_body,
    /// What it touches. It may name a datum twice only to read it.
    pub accesses: *const neardag_access,
    /// How many.
    pub count: usize,
    /// For the body.
    pub argument: *const c_void,
    /// If not zero, that many bytes of `argument` are copied now. Otherwise the body gets the pointer itself.
    pub argument_bytes: usize,
    /// If not NULL, it is called once with what the body gets, even if the task is refused or never runs.
    pub cleanup: neardag_cleanup,
    /// For errors, traces and policies. It is copied.
    pub name: *const c_char,
    /// Among ready tasks, higher runs first.
    pub priority: i64,
    /// `NEARDAG_ANYWHERE`, `NEARDAG_NEAR_ZONE`, `NEARDAG_ON_ZONE` or `NEARDAG_ON_RANK`.
    pub steering: c_int,
    /// That zone or rank.
    pub place: c_int,
    /// Must be NULL. A later version can take more options through it.
    pub reserved: *const c_void,
}

#[derive(Clone, Copy)]
pub(crate) enum Steer {
    Anywhere,
    Near(ZoneId),
    Bound(ZoneId),
    Rank(usize),
}

/// A task that has been checked, and no longer needs the caller's memory.
pub(crate) struct Prepared {
    pub(crate) name: Cow<'static, str>,
    pub(crate) priority: i64,
    pub(crate) steer: Steer,
    pub(crate) accesses: Accesses,
    pub(crate) body: Body,
}

impl Prepared {
    unsafe fn new(s: &Scope, task: &neardag_task, body: Body) -> Result<Self> {
        if !task.reserved.is_null() {
            return Err(misuse("a task's `reserved` is not NULL; start from a task of zeros"));
        }
        let place = usize::try_from(task.place)
            .map_err(|_| misuse(format!("there is no zone or rank {}", task.place)));
        let steer = match task.steering {
            NEARDAG_ANYWHERE => Steer::Anywhere,
            NEARDAG_NEAR_ZONE => Steer::Near(ZoneId(place?)),
            NEARDAG_ON_ZONE => Steer::Bound(ZoneId(place?)),
            NEARDAG_ON_RANK if (task.place as usize) < s.shared()?.size() => Steer::Rank(place?),
            NEARDAG_ON_RANK => return Err(misuse(format!("there is no rank {}", task.place))),
            other => return Err(misuse(format!("{other} is no way of steering a task"))),
        };
        // SAFETY: F1.
        let (name, accesses) = unsafe {
            (
                s.names
                    .keep(s.local, task.name)
                    .map_or_else(|| text(task.name).into_owned().into(), Cow::Borrowed),
                &*array(task.accesses, task.count, "the array of accesses")?,
            )
        };
        if s.is_recording.get() {
            let table = s.table.borrow();
            let writes = accesses.iter().filter(|access| access.mode != NEARDAG_READ);
            s.recorded_writes
                .borrow_mut()
                .extend(writes.filter_map(|write| table.bytes(write.data)));
        }
        Ok(Self {
            name,
            priority: task.priority,
            steer,
            accesses: Accesses::new(s, accesses)?,
            body,
        })
    }

    pub(crate) fn rank(&self) -> Option<usize> {
        if let Steer::Rank(rank) = self.steer { Some(rank) } else { None }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.rank().is_some() || self.accesses.has_shared_data()
    }

    pub(crate) fn check_for_sharing(&self) -> Result {
        if matches!(self.steer, Steer::Near(_) | Steer::Bound(_))
            || self.accesses.has_local_reduction()
        {
            return Err(misuse(
                "a task or a recording with shared data cannot choose a zone, or use a local reduction",
            ));
        }
        Ok(())
    }

    fn submit(self, s: &Scope) -> Result {
        if s.is_recording.get() {
            s.recorded.borrow_mut().push(self);
        } else if self.is_shared() {
            self.check_for_sharing()?;
            let rank = self.rank();
            let Self { name, priority, accesses, body, .. } = self;
            let task = rank
                .into_iter()
                .fold(s.shared()?.task(name).priority(priority), |task, rank| task.on_rank(rank));
            task.try_submit(accesses.shared(), move |views| body.call_shared(views, 0));
        } else {
            let Self { name, priority, steer, accesses, body } = self;
            let task = s.local.task(name).priority(priority);
            let task = match steer {
                Steer::Near(zone) => task.near(zone),
                Steer::Bound(zone) => task.bound_to(zone),
                _ => task,
            };
            task.try_submit(accesses.local(), move |views| body.call_local(views, 0));
        }
        Ok(())
    }
}

/// Submits a task, which runs once the earlier tasks that it depends on have finished. This waits if
/// the scope's window is full. In a shared scope, a task with no shared data is this rank's own.
///
/// With up to six accesses to local data, an argument of up to 48 bytes and no cleanup, it allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_submit(
    scope: *mut neardag_scope,
    task: *const neardag_task,
) -> c_int {
    // SAFETY: F1.
    unsafe {
        if let Some((s, task)) = innermost(scope).zip(task.as_ref())
            && let Some(submit) = small::path(s, task)
        {
            return submit(s, task);
        }
        submit_any(scope, task)
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn submit_any(scope: *mut neardag_scope, task: *const neardag_task) -> c_int {
    let task = {
        let _ours = neardag::binding::Stretch::in_library();
        // SAFETY: F1. Even if the scope is refused, dropping the body cleans up.
        unsafe { task.as_ref().map(|task| (task, Body::new(task))) }
    };
    within(scope, "neardag_submit", |s| {
        let (task, body) = task.ok_or_else(|| misuse("the task is NULL"))?;
        // SAFETY: F1.
        unsafe { Prepared::new(s, task, body?) }?.submit(s)
    })
}
