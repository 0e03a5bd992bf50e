//! A task between its checks and its submission, which for a recorded task are far apart.
#![forbid(unsafe_code)]

use std::borrow::Cow;

use neardag::ZoneId;

use super::accesses::Accesses;
use super::body::TaskBody;
use crate::status::{Result, misuse};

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
    pub(crate) accesses: Accesses,
    pub(crate) body: TaskBody,
}

impl PreparedTask {
    /// The rank that the task has chosen, if it has.
    pub(crate) fn rank(&self) -> Option<usize> {
        if let Steer::Rank(rank) = self.steer { Some(rank) } else { None }
    }

    /// Whether the task concerns other ranks than this one.
    pub(crate) fn is_shared(&self) -> bool {
        self.rank().is_some() || self.accesses.has_shared_data()
    }

    /// Refuses what a shared task, or any task of a shared recording, cannot have.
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
}
