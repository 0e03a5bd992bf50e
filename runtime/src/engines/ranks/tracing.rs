//! Enters a scope's transfers and agreements in the trace.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use neardag_comm::Rank;
use neardag_comm::protocol::{Members, ScopeId, ShareId, mix};

use super::operation::Operation;
use super::started::StartedTask;
use crate::kernel::scope_state::ScopeState;
use crate::observers::trace::CrossingKind;
use crate::observers::trace::mark::{CrossingMark, Mark, MarkKind};
use crate::observers::trace::tracer::Tracer;

/// Names a crossing among those of its scope, alike on all its ranks.
pub(super) enum CrossingKey {
    Datum {
        from: Rank,
        to: Rank,
        count: u64,
    },
    Total {
        from: Rank,
        share: ShareId,
    },
    /// An agreement, by how many came before it in the scope.
    Agreement(u64),
}

/// One scope, as a trace needs to know it. Ranks are numbered within its group.
pub(super) struct TracedScope<'a> {
    pub(super) tracer: &'a Tracer,
    pub(super) id: ScopeId,
    pub(super) rank: Rank,
    pub(super) members: &'a Members,
    pub(super) state: &'a ScopeState,
}

impl TracedScope<'_> {
    /// Enters a transfer task that is being finished, after so many `agreements` of the scope.
    #[cold]
    pub(super) fn finished(&self, task: &StartedTask, agreements: u64) {
        let StartedTask { count, peer, .. } = *task;
        let own = self.rank;
        let (kind, key) = match task.token.operation() {
            Operation::Send(_) => {
                (CrossingKind::Send, CrossingKey::Datum { from: own, to: peer, count })
            }
            Operation::Receive(_) => {
                (CrossingKind::Receive, CrossingKey::Datum { from: peer, to: own, count })
            }
            Operation::HandIn(transfer) => (
                CrossingKind::Send,
                CrossingKey::Total { from: own, share: (transfer.peer, count) },
            ),
            Operation::Agree { last: false, .. } => {
                (CrossingKind::Agree, CrossingKey::Agreement(agreements))
            }
            Operation::Agree { last: true, .. } => {
                (CrossingKind::End, CrossingKey::Agreement(agreements))
            }
            // Each total that a gathering task waits for is entered as it comes.
            Operation::Gather(_) | Operation::Throttle { .. } => return,
        };
        self.enter(task, kind, key, peer, (task.began_at, task.bytes));
    }

    /// Enters a crossing of `task` that ends now. It began at a time, and had so many bytes.
    pub(super) fn enter(
        &self,
        task: &StartedTask,
        kind: CrossingKind,
        key: CrossingKey,
        peer: Rank,
        (start, bytes): (u64, usize),
    ) {
        // A failure finishes transfer tasks whose data have never moved.
        if self.state.failures.has_failed() {
            return;
        }
        let words = match key {
            CrossingKey::Datum { from, to, count } => [0, from.into(), to.into(), count],
            CrossingKey::Total { from, share: (owner, count) } => {
                [1, from.into(), owner.into(), count]
            }
            CrossingKey::Agreement(count) => [2, 0, 0, count],
        };
        let hash = words.into_iter().fold(mix(self.id.group, self.id.generation), mix);
        let crossing = CrossingMark {
            end: self.tracer.now(),
            kind,
            // Every reader of JSON keeps a number of 53 bits exactly.
            id: hash >> 11,
            peer: self.members.in_world(peer) as usize,
            tag: task.token.operation().transfer().map_or(0, |transfer| transfer.tag),
            bytes: bytes as u64,
            datum: task.token.operation().description().map(|description| description.datum()),
        };
        let serial = task.token.serial();
        self.tracer.mark(Mark {
            scope: self.state.label.load(Relaxed),
            serials: serial..serial + 1,
            start,
            kind: MarkKind::Crossing(Box::new(crossing)),
        });
    }
}
