//! A task between its checks and its submission, which for a recorded task are far apart.
#![forbid(unsafe_code)]

use std::borrow::Cow;

use neardag::{AnyData, AnyScope, Submit, ZoneId};

use super::accesses::TaskAccess;
use super::body::TaskBody;

/// Where a task is to run.
#[derive(Clone, Copy)]
pub(crate) enum Steer {
    Anywhere,
    Near(ZoneId),
    Bound(ZoneId),
    Rank(usize),
}

/// A task that has been checked, and no longer needs the caller's memory.
pub(crate) struct PreparedTask {
    pub(crate) name: Cow<'static, str>,
    pub(crate) priority: i64,
    pub(crate) steer: Steer,
    pub(crate) accesses: Vec<TaskAccess>,
    pub(crate) body: TaskBody,
}

impl PreparedTask {
    /// Gives the task to a scope or a recorder.
    pub(crate) fn submit(self, to: AnyScope<'_, 'static>) {
        let Self { name, priority, steer, accesses, body } = self;
        let task = to.task(name).priority(priority);
        let task = match steer {
            Steer::Anywhere => task,
            Steer::Near(zone) => task.near(zone),
            Steer::Bound(zone) => task.bound_to(zone),
            Steer::Rank(rank) => task.on_rank(rank),
        };
        task.submit_numbered(accesses, move |views, iteration| body.call(views, iteration));
    }
}

/// What a recording has been given, until it ends.
pub(crate) enum Recorded {
    Task(PreparedTask),
    Broadcast(AnyData<'static, [u8]>),
}

impl Recorded {
    /// Gives it to a recorder.
    pub(crate) fn submit(self, to: AnyScope<'_, 'static>) {
        match self {
            Self::Task(task) => task.submit(to),
            Self::Broadcast(data) => to.broadcast(data),
        }
    }
}
