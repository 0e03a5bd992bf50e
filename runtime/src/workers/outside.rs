//! A runtime's tasks that wait for the outside world, and the timers of those that must be polled.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::task::Waker;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::blocking::BlockingPool;
use crate::kernel::poller::{Poller, Progress};
use crate::kernel::protocol::sleep::Sleep;
use crate::kernel::task::TaskPtr;
use crate::support::error::Origin;
use crate::support::sync::lock;

/// A task is polled again after this share of the time that it has waited. So polling adds no more
/// than that share to its wait, and a long wait costs little.
const POLL_SHARE: u32 = 16;
const LONGEST_BETWEEN_POLLS: Duration = Duration::from_millis(10);
/// An idle worker stays up for a poll that is due this soon. Later ones are left to the watchdog.
const SOON: Duration = Duration::from_micros(100);

/// What a deferred task waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    Future,
    Poll,
    BlockingThread,
    Submitter,
}

struct Begun {
    waker: Waker,
    awaited: Awaited,
}

pub(crate) struct Outside {
    /// The deferred tasks that have begun and not ended. None of them can finish while this is locked.
    begun: Mutex<FxHashMap<TaskPtr, Begun>>,
    timers: Mutex<Timers>,
    /// Whether a timer is set. Relaxed: it only spares idle workers the lock.
    has_timers: AtomicBool,
    /// For adding this to the pollers, which programs without polled tasks are spared.
    pub(crate) first_poll: Once,
    pub(crate) blocking: Arc<BlockingPool>,
    sleep: Arc<Sleep>,
}

#[derive(Default)]
struct Timers {
    set: Vec<(Instant, Waker)>,
    /// The watchdog is going to look by this time, if there is one.
    next_look: Option<Instant>,
}

impl Outside {
    pub(crate) fn new(blocking: BlockingPool, sleep: Arc<Sleep>) -> Self {
        Self {
            begun: Mutex::default(),
            timers: Mutex::default(),
            has_timers: AtomicBool::new(false),
            first_poll: Once::new(),
            blocking: Arc::new(blocking),
            sleep,
        }
    }

    pub(super) fn add(&self, task: TaskPtr, waker: Waker, awaited: Awaited) {
        lock(&self.begun).insert(task, Begun { waker, awaited });
    }

    pub(super) fn remove(&self, task: TaskPtr) {
        lock(&self.begun).remove(&task);
    }

    /// Whether no task waits for anything outside.
    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.begun).is_empty()
    }

    /// Each task that has begun, oldest first within each thing that is awaited.
    pub(crate) fn census(&self) -> Vec<(Awaited, Origin)> {
        let begun = lock(&self.begun);
        let mut tasks: Vec<_> = begun.iter().map(|(task, own)| (own.awaited, task)).collect();
        tasks.sort_by_cached_key(|(awaited, task)| (*awaited, task.node.serial.get()));
        tasks.into_iter().map(|(awaited, task)| (awaited, task.origin())).collect()
    }

    /// Wakes the tasks of every scope that has failed, so that they end.
    pub(crate) fn wake_cancelled(&self) {
        let begun = lock(&self.begun);
        let cancelled = begun.iter().filter(|(task, _)| task.scope.failures.has_failed());
        let wakers: Vec<_> = cancelled.map(|(_, own)| own.waker.clone()).collect();
        drop(begun);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Has `waker` woken for the next poll of a task that began at `since`.
    pub(super) fn set_timer(&self, since: Instant, waker: Waker) {
        let now = Instant::now();
        let due = now + LONGEST_BETWEEN_POLLS.min((now - since) / POLL_SHARE);
        let mut timers = lock(&self.timers);
        timers.set.push((due, waker));
        self.has_timers.store(true, Relaxed);
        // The watchdog may be a little late, so that most polls need not wake it.
        if timers.next_look.is_none_or(|look| look > due + 2 * SOON) {
            timers.next_look = Some(due);
            self.sleep.watchdog.unpark();
        }
    }

    /// Wakes the tasks whose polls are due, and returns when the next is.
    fn wake_due(
        &self,
        now: Instant,
        note_next: impl FnOnce(&mut Timers, Option<Instant>),
    ) -> Option<Instant> {
        let mut timers = lock(&self.timers);
        let due: Vec<_> = timers.set.extract_if(.., |(due, _)| *due <= now).collect();
        let next = timers.set.iter().map(|&(due, _)| due).min();
        self.has_timers.store(next.is_some(), Relaxed);
        // A task that is woken now is likely to set its timer again soon.
        note_next(&mut timers, if due.is_empty() { next } else { Some(now) });
        drop(timers);
        for (_, waker) in due {
            waker.wake();
        }
        next
    }

    /// Watchdog: wakes the tasks whose polls are due, and returns when to look again.
    pub(crate) fn look(&self, now: Instant) -> Option<Instant> {
        let mut next_look = None;
        self.wake_due(now, |timers, next| {
            next_look = next.map(|next| next.max(now + SOON));
            timers.next_look = next_look;
        });
        next_look
    }
}

impl Poller for Outside {
    fn is_active(&self) -> bool {
        self.has_timers.load(Relaxed)
    }

    fn poll(&self) -> Progress {
        let now = Instant::now();
        match self.wake_due(now, |_, _| {}) {
            Some(next) if next < now + SOON => Progress::Nothing,
            _ => Progress::Taken,
        }
    }

    fn hand_back(&self) {}
}
