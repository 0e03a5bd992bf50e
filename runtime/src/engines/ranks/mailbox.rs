//! How the rest of the runtime reaches the progress engine: as the executor of transfer tasks, as a
//! poller for workers, and by a submitter's commands.
//!
//! Whoever drives a round sees to the copy jobs that it leaves, once it has let go of the engine. A worker
//! does those of its zone. A submitter does none, since it may hold a lock that packing a value takes.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use neardag_comm::Waker;
use neardag_comm::protocol::ScopeId;
use neardag_topology::ZoneId;

use super::command::{Command, Commands, ScopeCommand};
use super::copy_job::{Copied, CopyResult};
use super::copy_queue::{CopyQueue, Occasion};
use super::handover::{Claim, Handover, RoundOutcome, Unlocked, Urgency};
use super::lending::Lending;
use super::operation::Operation;
use super::pacing::{self, PacedEngine, has_free_core};
use super::progress::ProgressEngine;
use super::transfer_task::TransferToken;
use crate::kernel::executor::{Executor, Releaser};
use crate::kernel::poller::{Poller, Progress, TaskLength};
use crate::kernel::task::ExecutorId;
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::workers::team::Team;

pub(super) struct Mailbox {
    pub(super) id: ExecutorId,
    team: Stable<Team>,
    handover: Handover<PacedEngine, Waker>,
    pub(super) copies: Arc<CopyQueue>,
    /// The zone of the communication thread's cores, if they are on one.
    thread_zone: Option<ZoneId>,
    /// See `PacedEngine::is_streaming`.
    is_streaming: Arc<AtomicBool>,
    /// Tells `ReadAhead` that a worker has run out of tasks.
    pub(super) was_idle: Arc<AtomicBool>,
    /// Relaxed: the count only tells workers whether polling is worth while, and the watchdog whether
    /// to keep quiet.
    open_scopes: AtomicUsize,
    lending: Option<Arc<Lending>>,
}

impl Mailbox {
    pub(super) fn new(
        id: ExecutorId,
        team: Stable<Team>,
        commands: Arc<Commands>,
        thread_zone: Option<ZoneId>,
        lending: Option<Arc<Lending>>,
    ) -> Self {
        Self {
            id,
            team,
            handover: Handover::new(commands),
            copies: Arc::default(),
            thread_zone,
            is_streaming: Arc::default(),
            was_idle: Arc::default(),
            open_scopes: AtomicUsize::new(0),
            lending,
        }
    }

    /// Gives the progress engine a command about `scope`. Only the scope's submitter may post any but a failure.
    #[inline]
    pub(super) fn post(&self, scope: ScopeId, command: Command) {
        let is_urgent = matches!(command, Command::Fail(_) | Command::Close(Some(_)));
        match command {
            Command::Open(_) => self.count_scope(true),
            Command::Close(_) => self.count_scope(false),
            _ => {}
        }
        let command = ScopeCommand { scope, command };
        if is_urgent {
            self.handover.queue.push(command, Urgency::Now);
        } else {
            self.push_for_submitter(command);
        }
    }

    fn count_scope(&self, opens: bool) {
        if opens {
            self.open_scopes.fetch_add(1, Relaxed);
        } else {
            self.open_scopes.fetch_sub(1, Relaxed);
        }
        if let Some(lending) = &self.lending {
            lending.count_scope(opens);
        }
    }

    #[inline]
    fn push_for_submitter(&self, command: ScopeCommand) {
        if has_free_core(&self.team) {
            self.handover.queue.push(command, Urgency::AfterNap);
        } else if self.handover.push_in_batch(command) {
            self.leave_copies_to_thread();
        }
    }

    fn send_for_submitter(&self, command: ScopeCommand) {
        if has_free_core(&self.team) {
            return self.handover.queue.push(command, Urgency::Now);
        }
        self.handover.queue.push_quietly(command);
        self.handover.flush(Claim::Yes);
        self.leave_copies_to_thread();
    }

    fn leave_copies_to_thread(&self) {
        if self.copies.len() > 0 {
            self.handover.queue.hand_back();
        }
    }

    /// Has the engine take a worker's commands. With a core free, arrivals are left to the communication thread,
    /// which notices them sooner than a busy worker would.
    fn flush_for_worker(&self) {
        self.handover.flush(if has_free_core(&self.team) { Claim::No } else { Claim::Yes });
    }

    /// A worker on `zone` does one copy job, if there is any for this `occasion`, and gets help for those that it
    /// leaves. Returns whether it did one.
    #[inline]
    fn copy_on(&self, zone: ZoneId, occasion: Occasion) -> bool {
        if self.copies.len() == 0 {
            return false;
        }
        let job = self.copies.take(zone, occasion);
        self.copies.wake_helpers(&self.team);
        let Some(job) = job else { return false };
        self.report(job.scope, job.finish());
        self.flush_for_worker();
        self.copies.wake_helpers(&self.team);
        true
    }

    fn report(&self, scope: ScopeId, copied: Copied) {
        let command = Command::Copied(Box::new(copied));
        self.handover.queue.push_quietly(ScopeCommand { scope, command });
    }

    /// Makes the calling thread the communication thread, until [`ask_to_leave`](Self::ask_to_leave).
    pub(super) fn serve(&self, engine: ProgressEngine) {
        self.handover.serve(PacedEngine::new(engine, Arc::clone(&self.is_streaming)), self);
    }

    pub(super) fn ask_to_leave(&self) {
        self.handover.queue.ask_to_leave();
    }

    #[inline]
    fn has_open_scope(&self) -> bool {
        self.open_scopes.load(Relaxed) > 0
    }
}

impl Unlocked for Mailbox {
    fn next_nap(&self, last: Duration, has_driven: bool) -> Duration {
        let are_waiting = self.is_streaming.load(Relaxed) || self.copies.len() > 0;
        pacing::next_nap(&self.team, last, has_driven, are_waiting)
    }

    /// The thread does one part of a job at a time, since heartbeats and other peers may depend on it.
    fn between_rounds(&self) {
        let job = self.copies.take_for_thread(self.thread_zone, &self.team);
        self.copies.wake_helpers(&self.team);
        let Some(job) = job else { return };
        let scope = job.scope;
        match job.advance() {
            CopyResult::Done(copied) => self.report(scope, copied),
            CopyResult::Unfinished(rest) => self.copies.put_back(rest),
        }
    }
}

impl Executor for Mailbox {
    fn accept(&self, task: Token, from: Releaser) {
        let token = TransferToken::new(task, self.id);
        let is_send = matches!(token.operation(), Operation::Send(_) | Operation::HandIn(_));
        match from {
            Releaser::Worker => self.handover.queue.push_quietly(token.into()),
            Releaser::Submitter if is_send => self.send_for_submitter(token.into()),
            Releaser::Submitter => self.push_for_submitter(token.into()),
            Releaser::Engine => self.handover.queue.push(token.into(), Urgency::Now),
        }
    }

    fn flush(&self, zone: ZoneId) {
        self.flush_for_worker();
        while self.copy_on(zone, Occasion::Sending) {}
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
        self.was_idle.store(true, Relaxed);
        match self.handover.poll() {
            None => Progress::Taken,
            Some(RoundOutcome::Idle) => Progress::Nothing,
            Some(RoundOutcome::Busy) => Progress::Something,
        }
    }

    fn look_between_tasks(&self, zone: ZoneId, tasks: TaskLength) {
        if has_free_core(&self.team)
            || tasks == TaskLength::Long && self.handover.queue.is_thread_asleep()
        {
            return;
        }
        self.handover.poll();
        self.copy_on(zone, Occasion::BetweenTasks);
    }

    fn needs_help(&self, zone: ZoneId) -> bool {
        if self.copies.len() == 0 {
            return false;
        }
        let has_job = self.copies.has_job_for(zone);
        if !has_job {
            self.copies.wake_helpers(&self.team);
        }
        has_job
    }

    fn help(&self, zone: ZoneId) {
        self.copy_on(zone, Occasion::Idle);
    }

    fn hand_back(&self) {
        self.handover.queue.hand_back();
    }
}
