//! How the rest of the runtime reaches the progress engine: as the executor of transfer tasks, as a
//! poller for idle workers, and by a submitter's commands.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use neardag_comm::Waker;
use neardag_comm::protocol::ScopeId;

use super::command::{Command, Commands, ScopeCommand};
use super::handover::{Handover, RoundOutcome, Urgency};
use super::pacing::PacedEngine;
use super::progress::ProgressEngine;
use super::transfer_task::{Operation, ReadyTransfer};
use crate::kernel::executor::{Executor, Releaser};
use crate::kernel::poller::{Poller, Progress};
use crate::kernel::task::ExecutorId;
use crate::kernel::token::Token;

pub(super) struct Mailbox {
    pub(super) id: ExecutorId,
    handover: Handover<PacedEngine, Waker>,
    /// Relaxed: the count only tells workers whether polling is worth while, and the watchdog whether
    /// to keep quiet.
    open_scopes: AtomicUsize,
}

impl Mailbox {
    pub(super) fn new(id: ExecutorId, commands: Arc<Commands>) -> Self {
        Self { id, handover: Handover::new(commands), open_scopes: AtomicUsize::new(0) }
    }

    /// Gives the progress engine a command about `scope`.
    pub(super) fn post(&self, scope: ScopeId, command: Command) {
        match command {
            Command::Open(_) => _ = self.open_scopes.fetch_add(1, Relaxed),
            Command::Close(_) => _ = self.open_scopes.fetch_sub(1, Relaxed),
            _ => {}
        }
        let is_failure = matches!(command, Command::Fail(_) | Command::Close(Some(_)));
        let urgency = if is_failure { Urgency::Now } else { Urgency::AfterNap };
        self.handover.queue.push(ScopeCommand { scope, command }, urgency);
    }

    /// Makes the calling thread the communication thread, until [`ask_to_leave`](Self::ask_to_leave).
    pub(super) fn serve(&self, engine: ProgressEngine) {
        self.handover.serve(PacedEngine::new(engine));
    }

    pub(super) fn ask_to_leave(&self) {
        self.handover.queue.ask_to_leave();
    }

    #[inline]
    fn has_open_scope(&self) -> bool {
        self.open_scopes.load(Relaxed) > 0
    }
}

impl Executor for Mailbox {
    fn accept(&self, task: Token, from: Releaser) {
        let ready = ReadyTransfer::take(task, self.id);
        let queue = &self.handover.queue;
        let is_send = matches!(ready.operation, Operation::Send(_));
        match from {
            Releaser::Worker => queue.push_quietly(ready.into()),
            // A submitter never drives the engine, since it may hold a lock that packing a value takes.
            Releaser::Submitter if is_send => queue.push(ready.into(), Urgency::Now),
            Releaser::Submitter => queue.push(ready.into(), Urgency::AfterNap),
            Releaser::Engine => queue.push(ready.into(), Urgency::Now),
        }
    }

    fn flush(&self) {
        self.handover.flush();
    }

    /// While a shared scope is open, a message may finish one of its tasks at any time.
    fn is_idle(&self) -> bool {
        !self.has_open_scope()
    }

    fn reports_stalls(&self) -> bool {
        self.has_open_scope()
    }
}

impl Poller for Mailbox {
    fn is_active(&self) -> bool {
        self.has_open_scope()
    }

    fn poll(&self) -> Progress {
        match self.handover.poll() {
            None => Progress::Taken,
            Some(RoundOutcome::Idle) => Progress::Nothing,
            Some(RoundOutcome::Busy) => Progress::Something,
        }
    }

    fn hand_back(&self) {
        self.handover.queue.hand_back();
    }
}
