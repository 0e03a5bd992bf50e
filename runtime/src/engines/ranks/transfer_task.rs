//! Transfer tasks: sends, receives and agreements, as tasks of the local graph.
//!
//! No worker runs one. The progress engine is given it when it is ready, and finishes it later. So a
//! finished datum leaves even while every worker is busy.
//!
//! O1. A task whose executor is the mailbox has a `TransferJob`, until `ReadyTransfer::take` moves
//!     the job out. From then on a `TransferToken` owns the task (T1).

use neardag_comm::Rank;
use neardag_comm::protocol::{ScopeId, Ticket};

use super::codec::Codec;
use super::description::TransferDescription;
use super::fill::NearbyData;
use super::region::SizedRegion;
use crate::graph::family::Slots;
use crate::graph::internal;
use crate::graph::state::Graph;
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::dispatch;
use crate::kernel::job::Job;
use crate::kernel::node::TaskRef;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::{ExecutorId, Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::support::error::BoxError;
use smallvec::SmallVec;

/// What a transfer task stands for.
pub(super) enum Operation {
    /// The task reads the transfer's slot.
    Send(Transfer),
    /// The task writes the transfer's slot.
    Receive(Transfer),
    /// Ends when all ranks have come this far, and have submitted alike. The `last` also waits until
    /// all their tasks have finished.
    Checkpoint { last: bool },
    /// Ends when the peers are within so many entries of this rank's audit.
    Throttle { entries: usize },
}

/// One datum's way to or from another rank.
pub(super) struct Transfer {
    /// The other rank, by its number in the group.
    pub(super) peer: Rank,
    /// How many transfers in this direction the two ranks have had before.
    pub(super) count: u64,
    /// A hash of what is transferred, which both ranks must agree on.
    pub(super) tag: u32,
    pub(super) slot: SlotPtr,
    /// For a send, the undivided data that cover the slot.
    pub(super) leaves: Slots,
    /// For a receive, whether the buffer is going to be the datum's for good.
    pub(super) is_kept: bool,
    pub(super) if_spoiled: IfSpoiled,
    pub(super) codec: &'static Codec,
    /// For a send, the region that goes, unless all of the datum does.
    pub(super) region: Option<Box<SizedRegion>>,
    /// For a receive, the other data of the task that needs what is received.
    pub(super) nearby: NearbyData,
    pub(super) description: TransferDescription,
}

struct TransferJob {
    scope: ScopeId,
    operation: Operation,
}

impl Job for TransferJob {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        unreachable!("no worker is given a transfer task")
    }
}

/// Submits a transfer task, even if the window is full. Its datum, if it has one, must have been
/// prepared. `mailbox` must be the id of the runtime's mailbox.
pub(super) fn submit(
    graph: &Graph,
    mailbox: ExecutorId,
    scope: ScopeId,
    operation: Operation,
) -> TaskRef {
    let uses: SmallVec<[_; 2]> = match &operation {
        Operation::Send(transfer) => {
            transfer.leaves.iter().map(|&leaf| Use::of(leaf, Mode::Read)).collect()
        }
        Operation::Receive(transfer) => SmallVec::from_elem(Use::of(transfer.slot, Mode::Write), 1),
        Operation::Checkpoint { .. } | Operation::Throttle { .. } => SmallVec::new(),
    };
    let unsealed = internal::link_on_host(graph, &uses);
    let reference = unsealed.reference;
    let job = TransferJob { scope, operation };
    // SAFETY: T1, as the task is not sealed; T3, as the job borrows nothing.
    unsafe {
        unsealed.task.fill(Spec::named(""), unsealed.flags | Flags::INTERNAL, job);
        unsealed.task.set_executor(Some(mailbox));
        graph.submitter.seal(unsealed);
    }
    reference
}

/// A transfer task whose dependencies are met, with its job taken apart.
pub(super) struct ReadyTransfer {
    pub(super) token: TransferToken,
    pub(super) scope: ScopeId,
    pub(super) operation: Operation,
}

impl ReadyTransfer {
    /// # Panics
    /// Unless the task's executor is `mailbox`, which must be the id of the runtime's mailbox.
    pub(super) fn take(token: Token, mailbox: ExecutorId) -> Self {
        let task = token.task();
        assert!(task.executor() == Some(mailbox), "the task is no transfer task");
        // SAFETY: O1. The token is used up, so nothing reads the job again.
        let TransferJob { scope, operation } = unsafe { task.job::<TransferJob>().read() };
        Self { token: TransferToken(task), scope, operation }
    }
}

/// Stands for the ownership of a ready transfer task (O1), and so for the task's access to its datum.
pub(super) struct TransferToken(TaskPtr);

impl TransferToken {
    /// A number that no other transfer task of the scope has.
    pub(super) fn ticket(&self) -> Ticket {
        self.0.node.serial.get()
    }

    /// Finishes the task, and gives `ready` each task that thereby becomes so.
    pub(super) fn finish(self, ready: impl FnMut(Token)) {
        // SAFETY: O1; the job is gone, and `self` stands for the ownership.
        drop(unsafe { dispatch::finish(self.0, ready) });
    }
}

/// What a send does with a datum that a section's failure has spoiled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfSpoiled {
    /// A notice goes in its place.
    Notify,
    /// The datum is moving, and a notice would lose its only values.
    FailScope,
    /// The scope is ending, and lent memory gets what a local datum would hold.
    Send,
}
