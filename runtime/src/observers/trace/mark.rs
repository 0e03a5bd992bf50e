//! What submitters and engines note for a trace, beside the workers' pages.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use neardag_topology::WorkerId;

use super::crossing::CrossingKind;
use super::model::Activity;
use crate::kernel::observer::ExpansionSerials;

/// What happened to the tasks of a scope that have these serial numbers.
pub(crate) struct Mark {
    pub(crate) scope: u64,
    pub(crate) serials: Range<u64>,
    pub(crate) start: u64,
    pub(crate) kind: MarkKind,
}

/// A datum's slot, by its address and generation.
pub(super) type DatumKey = (u64, u32);

pub(crate) enum MarkKind {
    /// Every iteration of these tasks comes before the next of any.
    Replay,
    /// The marked tasks are the points of a launch.
    Launch { is_whole: bool },
    /// An engine's activity, which belongs to no submitter.
    Span { end: u64, activity: Activity, row: Option<u32> },
    /// A burst of submission.
    Submit { wait: Wait, in_place_of: Option<WorkerId> },
    /// A burst of submission to a nested scope, whose first task has the serial number `scope_start`.
    NestedSubmit { wait: Wait, wait_end: u64, scope_start: u64, row: WorkerId },
    /// The scope is an expansion in the scope `outer`.
    Expansion { outer: u64, serials: ExpansionSerials },
    /// The task has been left to an engine, and has these data.
    HandedOver(Box<[DatumKey]>),
    /// The task was a side of a transfer or an agreement.
    Crossing(Box<CrossingMark>),
}

/// The wait that ends a burst of submission; see `ScopeEvent::WaitBegins`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    pub(super) start: u64,
    pub(super) awaited: Option<u64>,
    pub(super) is_last: bool,
}

/// What the progress engine knows of a [`Crossing`](super::Crossing).
pub(crate) struct CrossingMark {
    pub(crate) end: u64,
    pub(crate) kind: CrossingKind,
    pub(crate) id: u64,
    pub(crate) peer: usize,
    pub(crate) tag: u32,
    pub(crate) bytes: u64,
    /// The name of the datum's collection, and its key.
    pub(crate) datum: Option<(Arc<str>, u64)>,
}

impl Mark {
    /// The memory that the mark takes.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.kind {
                MarkKind::Expansion { serials, .. } => size_of_val(&serials.doors[..]),
                MarkKind::HandedOver(data) => size_of_val(&data[..]),
                MarkKind::Crossing(_) => size_of::<CrossingMark>(),
                _ => 0,
            }
    }
}
