//! What other threads ask of the progress engine.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use neardag_comm::protocol::{Failure, ScopeId};
use neardag_comm::{Rank, Waker};

use super::description::TransferDescription;
use super::handover::{CommandQueue, Wake};
use super::transfer_task::{Operation, ReadyTransfer, TransferToken};
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;

pub(super) type Commands = CommandQueue<ScopeCommand, Waker>;

impl Wake for Waker {
    fn wake(&self) {
        Waker::wake(self);
    }

    fn nap(&self, longest: Duration) {
        Waker::nap(self, longest).wait();
    }
}

/// A command, with the shared scope that it is about.
pub(super) struct ScopeCommand {
    pub(super) scope: ScopeId,
    pub(super) command: Command,
}

pub(super) enum Command {
    Open(Opening),
    /// The next step that concerns both this rank and `peer`, for the audit to compare.
    Audit {
        peer: Rank,
        hash: u32,
        description: TransferDescription,
    },
    /// A transfer task is ready.
    Start(TransferToken, Operation),
    /// All tasks but the last checkpoint have finished.
    Drained,
    /// The scope has failed on this rank.
    Fail(Failure),
    /// The scope has returned, with this failure if any.
    Close(Option<Failure>),
}

/// What the progress engine needs to know of a new shared scope.
pub(super) struct Opening {
    /// This rank's number in the group.
    pub(super) rank: Rank,
    /// By rank in the group, the rank in the world.
    pub(super) members: Arc<[Rank]>,
    pub(super) state: Stable<ScopeState>,
    /// Tells this scope from the others that `state` serves.
    pub(super) scope_number: u64,
}

impl From<ReadyTransfer> for ScopeCommand {
    fn from(ReadyTransfer { token, scope, operation }: ReadyTransfer) -> Self {
        Self { scope, command: Command::Start(token, operation) }
    }
}
