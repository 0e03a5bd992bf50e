//! Transfer tasks: sends, receives and agreements, as tasks of the local graph.
//!
//! No worker runs one. The progress engine is given it when it is ready, and finishes it later. So a
//! finished datum leaves even while every worker is busy.
//!
//! O1. A task whose executor is the mailbox either has a `TransferJob`, or recurs with a `RepeatedTransfer`
//!     for its body. Once it is ready, a `TransferToken` owns it (T1) until it is finished.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use neardag_comm::protocol::ScopeId;
use smallvec::SmallVec;

use super::operation::Operation;
use crate::graph::internal;
use crate::graph::replay::recording::OpenRecording;
use crate::graph::state::Graph;
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::dispatch;
use crate::kernel::job::{Job, fits_inline};
use crate::kernel::node::TaskRef;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::recurrence::{self, Repeatable};
use crate::kernel::spec::Spec;
use crate::kernel::task::{ExecutorId, Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::error::BoxError;
use crate::support::sync::lock;

pub(super) struct TransferJob {
    pub(super) scope: ScopeId,
    pub(super) operation: Operation,
}

const _: () = assert!(fits_inline::<TransferJob>() || size_of::<usize>() != 8);

impl Job for TransferJob {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        unreachable!("no worker is given a transfer task")
    }
}

/// Submits a transfer task, even if the window is full. Its datum, if it has one, must have been
/// prepared. `mailbox` must be the id of the runtime's mailbox.
pub(super) fn submit(graph: &Graph, mailbox: ExecutorId, job: TransferJob) -> TaskRef {
    let uses = job.operation.uses();
    let unsealed = match &job.operation {
        Operation::Send(transfer) if transfer.may_be_direct => {
            graph.submitter.pool.take_linked(&uses)
        }
        _ => internal::link_on_host(graph, &uses),
    };
    let reference = unsealed.reference;
    if graph.submitter.services.team.is_graph_inferred() {
        let serial = reference.serial();
        graph.submitter.notify(|| ScopeEvent::HandedOver { serial, uses: uses.to_vec() });
    }
    // SAFETY: T1, as the task is not sealed; T3, as the job borrows nothing.
    unsafe {
        unsealed.task.fill(Spec::named(""), unsealed.flags | Flags::INTERNAL, job);
        unsealed.task.set_executor(Some(mailbox));
        graph.submitter.seal(unsealed);
    }
    reference
}

/// Records a transfer task, whose datum must be named whole, and not by its leaves.
pub(super) fn record(
    recording: OpenRecording<'_>,
    mailbox: ExecutorId,
    job: TransferJob,
) -> Stable<RepeatedTransfer> {
    recording.add_internal("", Some(mailbox), RepeatedTransfer { job, stretches: Mutex::default() })
}

/// A transfer task of a plan. Its operation has the numbers that it had when it was recorded.
pub(super) struct RepeatedTransfer {
    pub(super) job: TransferJob,
    /// The stretches that have been submitted, and whose last iteration has not started.
    stretches: Mutex<VecDeque<Numbering>>,
}

/// How a repeated transfer is numbered in some iterations.
pub(super) struct Numbering {
    pub(super) iterations: Range<u64>,
    pub(super) epoch: u32,
    /// One for each of `Operation::counts`.
    pub(super) series: SmallVec<[TransferNumbers; 1]>,
}

#[derive(Clone, Copy)]
pub(super) struct TransferNumbers {
    /// The count in the first of the iterations.
    pub(super) first: u64,
    /// What each further iteration adds.
    pub(super) step: u64,
}

/// The numbers of one iteration.
pub(super) struct Numbers {
    pub(super) epoch: u32,
    pub(super) counts: SmallVec<[u64; 1]>,
}

impl RepeatedTransfer {
    /// Numbers the iterations that are about to be submitted.
    pub(super) fn add_stretch(&self, numbering: Numbering) {
        lock(&self.stretches).push_back(numbering);
    }

    /// Each iteration must ask once. Stretches may overlap, as they do for a send whose datum nothing writes.
    fn numbers_in(&self, iteration: u64) -> Numbers {
        let mut stretches = lock(&self.stretches);
        let place = stretches.iter().position(|own| own.iterations.contains(&iteration));
        let place = place.expect("a stretch is numbered before it is submitted");
        let Numbering { iterations, epoch, series } = &stretches[place];
        let mut numbers = Numbers { epoch: *epoch, counts: SmallVec::new() };
        for TransferNumbers { first, step } in series {
            numbers.counts.push(first + step * (iteration - iterations.start));
        }
        if iteration + 1 == iterations.end {
            stretches.remove(place);
        }
        numbers
    }
}

impl Repeatable for RepeatedTransfer {
    unsafe fn run(&self, _: &ExecutionContext, _: u64) -> Result<(), BoxError> {
        unreachable!("no worker is given a transfer task")
    }

    fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        self.job.operation.uses().into_iter().for_each(visit);
    }

    fn for_executor(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// Stands for the ownership of a ready transfer task (O1), and so for the task's access to its datum.
pub(super) struct TransferToken {
    task: TaskPtr,
    job: Stable<TransferJob>,
    /// What the job is part of, if the task recurs.
    repeated: Option<Stable<RepeatedTransfer>>,
}

impl TransferToken {
    /// # Panics
    /// Unless the task's executor is `mailbox`, which must be the id of the runtime's mailbox.
    #[inline]
    pub(super) fn new(token: Token, mailbox: ExecutorId) -> Self {
        let task = token.task();
        assert!(task.executor() == Some(mailbox), "the task is no transfer task");
        // SAFETY: O1; the job stays where it is until the token is used up.
        unsafe {
            let Some(recurrence) = recurrence::of(&task) else {
                return Self {
                    task,
                    job: Stable::new(&*task.job::<TransferJob>()),
                    repeated: None,
                };
            };
            let body = recurrence.body().for_executor().and_then(<dyn Any>::downcast_ref);
            let repeated: &RepeatedTransfer = body.expect("the task is a repeated transfer");
            Self { task, job: Stable::new(&repeated.job), repeated: Some(Stable::new(repeated)) }
        }
    }

    pub(super) fn scope(&self) -> ScopeId {
        self.job.scope
    }

    pub(super) fn operation(&self) -> &Operation {
        &self.job.operation
    }

    /// The task's place in the order of submission.
    pub(super) fn serial(&self) -> u64 {
        self.task.node.serial.get()
    }

    /// For a task that recurs, the numbers that take the place of its operation's own.
    #[inline]
    pub(super) fn numbers(&self) -> Option<Numbers> {
        let repeated = self.repeated?;
        // SAFETY: O1.
        Some(repeated.numbers_in(unsafe { recurrence::of(&self.task) }?.iteration()))
    }

    /// Finishes the task, or its present iteration, and gives `ready` each task that thereby becomes so.
    pub(super) fn finish(self, ready: impl FnMut(Token)) {
        // SAFETY: O1; `self` stands for the ownership, and is used up.
        unsafe {
            if self.repeated.is_some() {
                return dispatch::finish_iteration(self.task, ready);
            }
            self.task.job::<TransferJob>().drop_in_place();
            drop(dispatch::finish(self.task, ready));
        }
    }
}
