//! What a program says about a task, beside its accesses and body.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt::Display;

use neardag_topology::{WorkerId, ZoneId};

use crate::support::error::{Error, ErrorKind, Origin};
use crate::support::source_line::SourceLine;

/// Where a program asks a task to run.
#[derive(Clone, Copy)]
pub(crate) enum Affinity {
    /// The task would best run there.
    Near(ZoneId),
    /// The task must run there.
    Bound(ZoneId),
    /// The task must run on this worker's own thread.
    Worker(WorkerId),
}

impl Display for Affinity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Near(zone) | Self::Bound(zone) => write!(f, "zone {}", zone.0),
            Self::Worker(worker) => write!(f, "worker {}", worker.0),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Spec<'s> {
    pub(crate) name: Cow<'s, str>,
    /// Whether this describes a call on the scope, for that call's errors.
    pub(crate) is_call: bool,
    pub(crate) priority: i64,
    pub(crate) cost: Option<f64>,
    pub(crate) affinity: Option<Affinity>,
    pub(crate) location: SourceLine,
}

impl<'s> Spec<'s> {
    #[inline]
    #[track_caller]
    pub(crate) fn named(name: impl Into<Cow<'s, str>>) -> Self {
        Self {
            name: name.into(),
            is_call: false,
            priority: 0,
            cost: None,
            affinity: None,
            location: SourceLine::caller(),
        }
    }

    /// Describes a call of the method `name`.
    #[inline]
    #[track_caller]
    pub(crate) fn of_call(name: &'static str) -> Self {
        Self { is_call: true, ..Self::named(name) }
    }

    /// Empty names are not passed to `memcmp`, whose masked loads are slow at a dangling address.
    #[inline]
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.name.len() == name.len() && (name.is_empty() || self.name == name)
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin { name: self.name.to_string(), is_call: self.is_call, location: self.location }
    }

    /// An error about the task; `fault` continues a sentence whose subject is the task.
    #[cold]
    pub(crate) fn misuse(&self, fault: &dyn Display) -> Error {
        Error::of_task(ErrorKind::Misuse, self.origin(), fault)
    }
}
