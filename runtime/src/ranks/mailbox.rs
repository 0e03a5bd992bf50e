//! How other threads reach the communication thread, and what it leaves for them.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use neardag_comm::protocol::{Failure, ScopeId, Stop};
use neardag_comm::{PeerStats, Rank, Waker};

use super::codec::Codec;
use super::collection::Slice;
use super::deed::Deed;
use super::errand::Underway;
use crate::arena::Stable;
use crate::data::slot::SlotPtr;
use crate::scope::shared::Shared;
use crate::sync::lock;

const MOST_WARNINGS: usize = 64;

pub(super) enum Command {
    /// `number` tells this scope from the others that its state serves.
    Open {
        rank: Rank,
        members: Arc<[Rank]>,
        state: Stable<Shared>,
        number: u64,
    },
    Entry {
        peer: Rank,
        hash: u32,
        deed: Deed,
    },
    Errand(Underway, Purpose),
    /// All tasks but the last checkpoint have finished.
    Drained,
    Fail(Failure),
    /// The scope has returned, with this failure if any.
    Close(Option<Failure>),
}

pub(super) enum Purpose {
    Send(Box<Transfer>),
    Receive(Box<Transfer>),
    Checkpoint { last: bool },
    Throttle { entries: usize },
}

pub(super) struct Transfer {
    pub(super) stop: Stop,
    pub(super) tag: u32,
    pub(super) slot: SlotPtr,
    pub(super) codec: &'static Codec,
    /// What to send of the slot, if not all.
    pub(super) slice: Option<Slice>,
    /// The other data of the task that needs what is received, each with its weight.
    pub(super) beside: Vec<(SlotPtr, u64)>,
    pub(super) deed: Deed,
}

#[derive(Default)]
struct Queue {
    commands: VecDeque<(ScopeId, Command)>,
    asleep: bool,
    leaving: bool,
}

pub(super) struct Mailbox {
    queue: Mutex<Queue>,
    waker: Waker,
    pub(super) peers: Mutex<Vec<PeerStats>>,
    pub(super) warnings: Mutex<Vec<String>>,
}

impl Mailbox {
    pub(super) fn new(waker: Waker) -> Self {
        Self { queue: Mutex::default(), waker, peers: Mutex::default(), warnings: Mutex::default() }
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.queue);
        change(&mut queue);
        if std::mem::take(&mut queue.asleep) {
            drop(queue);
            self.waker.wake();
        }
    }

    pub(super) fn post(&self, scope: ScopeId, command: Command) {
        self.change(|queue| queue.commands.push_back((scope, command)));
    }

    pub(super) fn ask_to_leave(&self) {
        self.change(|queue| queue.leaving = true);
    }

    /// Takes up to `most` commands, and says whether the thread is to leave after them.
    pub(super) fn take(&self, most: usize, into: &mut Vec<(ScopeId, Command)>) -> bool {
        let Queue { commands, asleep, leaving } = &mut *lock(&self.queue);
        *asleep = false;
        into.extend(commands.drain(..most.min(commands.len())));
        *leaving && commands.is_empty()
    }

    /// Whether there is nothing new, in which case the next command will wake the thread.
    pub(super) fn may_sleep(&self, knows_to_leave: bool) -> bool {
        let mut queue = lock(&self.queue);
        queue.asleep = queue.commands.is_empty() && queue.leaving == knows_to_leave;
        queue.asleep
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.queue).commands.is_empty()
    }

    pub(super) fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}
