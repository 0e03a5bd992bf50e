//! What other threads ask of the progress engine.
#![forbid(unsafe_code)]

use std::time::Duration;

use neardag_comm::protocol::{EntryCycle, Failure, Members, Promise, ScopeId, ShareId};
use neardag_comm::{Rank, Waker};

use super::copy_job::Copied;
use super::description::TransferDescription;
use super::handover::{CommandQueue, Wake};
use super::transfer_task::TransferToken;
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;

/// A thread that waits for the engine spins for so many tries, about as long as a round takes, and then yields.
const SPINNING_TRIES: u32 = 32;

pub(super) type Commands = CommandQueue<ScopeCommand, Waker>;

impl Wake for Waker {
    fn wake(&self) {
        Waker::wake(self);
    }

    fn nap(&self, longest: Duration) {
        Waker::nap(self, longest).wait();
    }

    fn give_way(&self, tries: u32) {
        if tries < SPINNING_TRIES {
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
    }
}

/// A command, with the shared scope that it is about.
pub(super) struct ScopeCommand {
    pub(super) scope: ScopeId,
    pub(super) command: Command,
}

/// What is seldom sent is boxed, so that the rest are cheap to move.
pub(super) enum Command {
    Open(Box<Opening>),
    /// The next step that concerns both this rank and `peer`, for the audit to compare.
    Audit {
        peer: Rank,
        hash: u32,
        description: TransferDescription,
    },
    /// This rank has submitted its share in a merge.
    Share(Box<Share>),
    /// Iterations of a plan are about to be submitted.
    Stretch(Box<Stretch>),
    /// A transfer task is ready.
    Start(TransferToken),
    /// A copy job has been done.
    Copied(Box<Copied>),
    /// All tasks but the last agreement have finished.
    Drained,
    /// The scope has failed on this rank.
    Fail(Box<Failure>),
    /// The scope has returned, with this failure if any.
    Close(Option<Box<Failure>>),
}

/// What the progress engine needs to know of a new shared scope.
pub(super) struct Opening {
    /// This rank's number in the group.
    pub(super) rank: Rank,
    pub(super) members: Members,
    pub(super) state: Stable<ScopeState>,
    /// Tells this scope from the others that `state` serves.
    pub(super) scope_number: u64,
    /// If the scope is to find the survivors of a loss, the world's ranks that this one knows to be gone.
    pub(super) given_up: Vec<Rank>,
}

/// The arguments of `Exchange::handle_share`.
#[derive(Clone)]
pub(super) struct Share {
    pub(super) id: ShareId,
    pub(super) tag: u32,
    pub(super) description: TransferDescription,
}

/// All that the steps of some iterations would have told the engine as they were submitted.
pub(super) struct Stretch {
    pub(super) iterations: u64,
    /// By peer, one iteration's entries for the audit.
    pub(super) entries: Vec<(Rank, EntryCycle<TransferDescription>)>,
    pub(super) promises: Vec<(Rank, Promise)>,
    /// The shares of the first iteration, each with what a further one adds to its count.
    pub(super) shares: Vec<(Share, u64)>,
}

impl From<TransferToken> for ScopeCommand {
    fn from(token: TransferToken) -> Self {
        Self { scope: token.scope(), command: Command::Start(token) }
    }
}
