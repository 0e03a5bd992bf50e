//! How other threads reach the courier, who is to drive it, and what it leaves for them.
//!
//! The courier is behind a lock. The communication thread drives it, unless a worker does: one that
//! has nothing to run, or has just finished a datum that is to be sent. The thread is then *napping*,
//! and otherwise *awake* or *asleep*.
//!
//! What must never happen: a command or a message waits, and nobody is going to look.
//!
//! - The thread falls asleep only if the queue is empty, and while it holds the courier, whose
//!   network it has just armed. Whoever brings a command later finds it asleep, and wakes it.
//! - So does a worker that takes the courier, since that may use up what the network was armed for.
//! - A nap needs no wake-up, as it always ends. It is followed by another only if a worker has
//!   come by meanwhile, so a worker that turns to a long task is replaced within two naps.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use neardag_comm::protocol::{Failure, ScopeId, Stop};
use neardag_comm::{PeerStats, Rank, Waker};
use smallvec::SmallVec;

use super::codec::Codec;
use super::collection::Slice;
use super::courier::Courier;
use super::deed::Deed;
use super::errand::Underway;
use crate::arena::Stable;
use crate::data::slot::SlotPtr;
use crate::scope::shared::Shared;
use crate::sync::lock;

/// Data that are finished within this of the last that left form a queue, and leave together. It is
/// what two sends over TCP take.
const QUEUE_GAP: Duration = Duration::from_micros(20);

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
    Send(Transfer),
    Receive(Transfer),
    Checkpoint { last: bool },
    Throttle { entries: usize },
}

/// Data, each with its weight.
pub(super) type Weighed = SmallVec<[(SlotPtr, u64); 2]>;

pub(super) struct Transfer {
    pub(super) stop: Stop,
    pub(super) tag: u32,
    pub(super) slot: SlotPtr,
    pub(super) codec: &'static Codec,
    /// What to send of the slot, if not all.
    pub(super) slice: Option<Box<Slice>>,
    /// The other data of the task that needs what is received.
    pub(super) beside: Weighed,
    pub(super) deed: Deed,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Thread {
    #[default]
    Awake,
    Napping,
    Asleep,
}

#[derive(Default)]
struct Queue {
    commands: VecDeque<(ScopeId, Command)>,
    thread: Thread,
    leaving: bool,
}

pub(crate) struct Mailbox {
    queue: CachePadded<Mutex<Queue>>,
    /// With when a worker last sent data. It is `None` before the thread starts and once it has left.
    pub(super) courier: CachePadded<Mutex<Option<(Courier, Instant)>>>,
    /// Whether a worker has come by since the thread last looked. Relaxed: it is only a hint.
    attended: AtomicBool,
    /// Relaxed, for the same reason.
    open_scopes: AtomicUsize,
    pub(super) waker: Waker,
    pub(super) peers: Mutex<Vec<PeerStats>>,
}

impl Mailbox {
    pub(super) fn new(waker: Waker) -> Self {
        let (queue, courier, attended, open_scopes, peers) = Default::default();
        Self { queue, courier, attended, open_scopes, waker, peers }
    }

    /// Changes the queue, and wakes the thread if it sleeps or, if that is `urgent`, naps. Returns
    /// whether it goes on napping.
    fn change(&self, urgent: bool, change: impl FnOnce(&mut Queue)) -> bool {
        let mut queue = lock(&self.queue);
        change(&mut queue);
        if queue.thread == Thread::Napping && !urgent {
            return true;
        }
        self.attended.store(!urgent && self.attended.load(Relaxed), Relaxed);
        if std::mem::take(&mut queue.thread) != Thread::Awake {
            drop(queue);
            self.waker.wake();
        }
        false
    }

    pub(super) fn post(&self, scope: ScopeId, command: Command) {
        match command {
            Command::Open { .. } => _ = self.open_scopes.fetch_add(1, Relaxed),
            Command::Close(_) => _ = self.open_scopes.fetch_sub(1, Relaxed),
            _ => {}
        }
        let urgent = matches!(command, Command::Fail(_) | Command::Close(Some(_)));
        self.change(urgent, |queue| queue.commands.push_back((scope, command)));
    }

    /// Queues a command, and tells nobody yet.
    pub(super) fn leave(&self, scope: ScopeId, command: Command) {
        lock(&self.queue).commands.push_back((scope, command));
    }

    /// A worker makes sure that what it left will be taken, and not only when a nap ends.
    pub(super) fn announce(&self) {
        if self.change(false, |_| {}) {
            self.drive(true);
        }
    }

    /// A submitter does so. It may hold a lock that packing takes, so it leaves that to the thread.
    pub(crate) fn rouse(&self, urgent: bool) {
        self.change(urgent, |_| {});
    }

    pub(super) fn ask_to_leave(&self) {
        self.change(true, |queue| queue.leaving = true);
    }

    /// Whether any shared scope is open.
    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        self.open_scopes.load(Relaxed) > 0
    }

    /// A worker drives the courier for a round. Returns whether anything happened; or `None` if another thread is at it.
    pub(crate) fn visit(&self) -> Option<bool> {
        if !self.attended.load(Relaxed) {
            self.attended.store(true, Relaxed);
        }
        self.drive(false)
    }

    /// The same; but if it `may_wait`, not when data have only just left.
    fn drive(&self, may_wait: bool) -> Option<bool> {
        let mut held = self.courier.try_lock().ok()?;
        let (courier, sent_at) = held.as_mut()?;
        (!may_wait || !courier.merges() || sent_at.elapsed() >= QUEUE_GAP).then_some(())?;
        let before = courier.data_sent();
        let busy = crate::error::never_unwind(|| courier.round());
        (courier.data_sent() != before).then(|| *sent_at = Instant::now());
        Some(busy)
    }

    /// A worker that has been visiting is about to sleep.
    pub(crate) fn hand_back(&self) {
        self.change(true, |_| {});
    }

    /// Takes up to `most` commands, for whoever holds the courier.
    pub(super) fn take(&self, most: usize, into: &mut Vec<(ScopeId, Command)>) {
        let mut queue = lock(&self.queue);
        let count = most.min(queue.commands.len());
        into.extend(queue.commands.drain(..count));
        if queue.thread == Thread::Asleep {
            queue.thread = Thread::Awake;
            drop(queue);
            self.waker.wake();
        }
    }

    /// The thread has stopped waiting. Returns whether it is to nap; and if not, whether to leave.
    pub(super) fn look_around(&self) -> (bool, bool) {
        let mut queue = lock(&self.queue);
        let naps = self.attended.swap(false, Relaxed) && !queue.leaving;
        queue.thread = if naps { Thread::Napping } else { Thread::Awake };
        (naps, queue.leaving && queue.commands.is_empty())
    }

    /// Whether there is nothing new, in which case the next command or visit will wake the thread.
    pub(super) fn may_sleep(&self, knows_to_leave: bool) -> bool {
        let mut queue = lock(&self.queue);
        let sleeps = queue.commands.is_empty() && queue.leaving == knows_to_leave;
        queue.thread = if sleeps { Thread::Asleep } else { Thread::Awake };
        sleeps
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.queue).commands.is_empty()
    }
}
