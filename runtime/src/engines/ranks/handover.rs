//! Decides which thread drives the progress engine, and sees to it that one always does.
//!
//! The engine is behind a lock, and other threads reach it through a queue of commands. The
//! communication thread drives the engine unless a worker does: one that has nothing to run, or has
//! just finished a datum that is to be sent.
//!
//! # States of the communication thread
//! All change under the queue's lock.
//!
//! | state | entered by | meaning |
//! |---|---|---|
//! | awake | the thread, or whoever wakes it | It will look at the queue before it rests. |
//! | napping | the thread, if a worker has polled since it last looked | It waits for a short time, and does not watch the network. |
//! | asleep | the thread, while it holds the engine | It waits for the network or for the waker. |
//!
//! # What must never happen
//! A command or a message waits, and nobody is going to look.
//!
//! - The thread falls asleep only if the queue is empty, and while it holds the engine, whose network
//!   it has just armed. Whoever brings a command later finds the thread asleep, and wakes it.
//! - A worker that takes the engine also wakes a sleeping thread, since its round may use up what the
//!   network was armed for. The thread cannot fall asleep again until that round is over, so it also
//!   sees the commands that the engine has queued for itself.
//! - A nap needs no wake-up, as it always ends. Another follows only if a worker has polled
//!   meanwhile, so a worker that turns to a long task is replaced within two naps.
//!
//! `tests/loom_ranks.rs` checks this file, with a sleep that has no time limit.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::support::sync::Ordering::Relaxed;
use crate::support::sync::{AtomicBool, Mutex, lock};

/// A round takes at most this many commands, so that they do not starve the network's events.
pub(super) const COMMANDS_PER_ROUND: usize = 256;

/// While workers drive the engine, naps double from `FIRST_NAP` to `LONGEST_NAP`. The end of each nap
/// takes a core from a worker for some microseconds.
const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Ends the communication thread's waits.
pub(super) trait Wake {
    /// Ends the present nap or sleep, or else the next.
    fn wake(&self);

    /// Waits for `wake`, but for no longer than `longest`.
    fn nap(&self, longest: Duration);
}

/// What is driven. Every method but `round` and `wants_to_merge` runs on the communication thread.
pub(super) trait Engine {
    type Command;
    /// A wait for the network, which [`Wake::wake`] also ends.
    type Sleep;

    /// Carries out and removes all the `commands`, and then deals with what has arrived.
    fn round(&mut self, commands: &mut Vec<Self::Command>, driver: Driver) -> RoundOutcome;

    /// Whether new sends had better wait for a moment, so that they can leave together.
    fn wants_to_merge(&self) -> bool;

    /// Says what the thread is to do after a `round`. For a sleep, this arms the network.
    fn plan_rest(&mut self, round: RoundOutcome) -> Rest<Self::Sleep>;

    fn sleep(sleep: Self::Sleep) -> Wakeup;

    /// Finds out what caused [`Wakeup::PeerEnded`].
    fn check_peers(&mut self);

    /// Goes on with saying goodbye to the other ranks, and returns whether that is complete.
    fn say_goodbye(&mut self) -> bool;

    fn close(self);
}

/// The kind of thread that drives a round.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Driver {
    CommunicationThread,
    Worker,
}

/// Whether anything happened in a round.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RoundOutcome {
    Idle,
    Busy,
}

/// What the communication thread does between two rounds.
pub(super) enum Rest<S> {
    None,
    /// Gives way to other threads.
    Yield,
    Sleep(S),
}

/// Why a sleep has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wakeup {
    /// The process of another rank has ended, which no worker's round would notice.
    PeerEnded,
    Other,
}

/// How soon the communication thread must look at the queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    /// When its nap ends, unless a worker has looked by then.
    AfterNap,
    Now,
}

#[derive(Clone, Copy, PartialEq)]
enum ThreadState {
    Awake,
    Napping,
    Asleep,
}

/// What the communication thread is to do next.
#[derive(Clone, Copy, PartialEq)]
enum ThreadAction {
    Nap,
    Drive,
    /// Drive, and say goodbye, since the runtime is ending and no command is left.
    Leave,
}

struct Locked<C> {
    commands: VecDeque<C>,
    thread: ThreadState,
    is_leaving: bool,
}

/// The commands that wait for the engine, and the state of the communication thread.
pub(super) struct CommandQueue<C, W> {
    locked: CachePadded<Mutex<Locked<C>>>,
    /// Whether a worker has polled since the thread last looked. Relaxed: a stale value only adds a
    /// nap, or takes one away.
    was_polled: AtomicBool,
    waker: W,
}

impl<C, W: Wake> CommandQueue<C, W> {
    pub(super) fn new(waker: W) -> Self {
        let locked =
            Locked { commands: VecDeque::new(), thread: ThreadState::Awake, is_leaving: false };
        Self {
            locked: CachePadded::new(Mutex::new(locked)),
            was_polled: AtomicBool::new(false),
            waker,
        }
    }

    /// Queues a command, and makes sure that the communication thread will look.
    pub(super) fn push(&self, command: C, urgency: Urgency) {
        self.change_and_wake(urgency, |locked| locked.commands.push_back(command));
    }

    /// Queues a command, and tells nobody. The caller must hold the engine, or else call
    /// [`Handover::flush`] later.
    pub(super) fn push_quietly(&self, command: C) {
        lock(&self.locked).commands.push_back(command);
    }

    /// A worker that has been polling is about to sleep, so the thread must take over at once.
    pub(super) fn hand_back(&self) {
        self.change_and_wake(Urgency::Now, |_| {});
    }

    /// Makes the thread say goodbye to the other ranks and end, once the queue is empty.
    pub(super) fn ask_to_leave(&self) {
        self.change_and_wake(Urgency::Now, |locked| locked.is_leaving = true);
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.locked).commands.is_empty()
    }

    /// Makes a change, and wakes the thread unless it naps and may go on. Returns the thread's new state.
    fn change_and_wake(
        &self,
        urgency: Urgency,
        change: impl FnOnce(&mut Locked<C>),
    ) -> ThreadState {
        let mut locked = lock(&self.locked);
        change(&mut locked);
        match urgency {
            Urgency::AfterNap if locked.thread == ThreadState::Napping => {
                return ThreadState::Napping;
            }
            Urgency::AfterNap => {}
            // Otherwise the thread would wake only to take another nap.
            Urgency::Now => self.was_polled.store(false, Relaxed),
        }
        let before = std::mem::replace(&mut locked.thread, ThreadState::Awake);
        drop(locked);
        if before != ThreadState::Awake {
            self.waker.wake();
        }
        ThreadState::Awake
    }

    /// Takes the commands for one round. The caller must hold the engine.
    fn take(&self, into: &mut Vec<C>) {
        let mut locked = lock(&self.locked);
        let count = COMMANDS_PER_ROUND.min(locked.commands.len());
        into.extend(locked.commands.drain(..count));
        // A worker's round may disarm the network, after which no message would end the sleep.
        if locked.thread == ThreadState::Asleep {
            locked.thread = ThreadState::Awake;
            drop(locked);
            self.waker.wake();
        }
    }

    /// The thread calls this before each nap or round.
    fn next_action(&self) -> ThreadAction {
        let mut locked = lock(&self.locked);
        if self.was_polled.swap(false, Relaxed) && !locked.is_leaving {
            locked.thread = ThreadState::Napping;
            return ThreadAction::Nap;
        }
        locked.thread = ThreadState::Awake;
        if locked.is_leaving && locked.commands.is_empty() {
            ThreadAction::Leave
        } else {
            ThreadAction::Drive
        }
    }

    /// Marks the thread as asleep, unless something has come since it chose its `action`. Returns
    /// whether it may sleep. The caller must hold the engine.
    fn try_to_fall_asleep(&self, action: ThreadAction) -> bool {
        let mut locked = lock(&self.locked);
        let has_missed_leaving = locked.is_leaving && action != ThreadAction::Leave;
        let may_sleep = locked.commands.is_empty() && !has_missed_leaving;
        locked.thread = if may_sleep { ThreadState::Asleep } else { ThreadState::Awake };
        may_sleep
    }
}

/// An engine, and the threads' turns at driving it.
pub(super) struct Handover<E: Engine, W> {
    pub(super) queue: Arc<CommandQueue<E::Command, W>>,
    /// `None` before the communication thread starts, and once it has left.
    running: CachePadded<Mutex<Option<Running<E>>>>,
}

struct Running<E: Engine> {
    engine: E,
    /// Empty between rounds; it is kept so that a round allocates nothing.
    commands: Vec<E::Command>,
}

impl<E: Engine, W: Wake> Handover<E, W> {
    pub(super) fn new(queue: Arc<CommandQueue<E::Command, W>>) -> Self {
        Self { queue, running: CachePadded::new(Mutex::new(None)) }
    }

    fn round(&self, running: &mut Running<E>, driver: Driver) -> RoundOutcome {
        self.queue.take(&mut running.commands);
        let round = running.engine.round(&mut running.commands, driver);
        debug_assert!(running.commands.is_empty());
        round
    }

    /// An idle worker drives a round. The result is `None` if another thread holds the engine.
    pub(super) fn poll(&self) -> Option<RoundOutcome> {
        // The test keeps idle workers from passing the cache line between them.
        if !self.queue.was_polled.load(Relaxed) {
            self.queue.was_polled.store(true, Relaxed);
        }
        let mut held = self.running.try_lock().ok()?;
        Some(self.round(held.as_mut()?, Driver::Worker))
    }

    /// A worker gets going the commands that it has pushed quietly. If the thread naps, the worker
    /// drives a round itself, which is quicker than waking the thread.
    pub(super) fn flush(&self) {
        if self.queue.change_and_wake(Urgency::AfterNap, |_| {}) == ThreadState::Napping
            && let Ok(mut held) = self.running.try_lock()
            && let Some(running) = held.as_mut()
            && !running.engine.wants_to_merge()
        {
            self.round(running, Driver::Worker);
        }
    }

    /// The communication thread's loop. It returns once the thread has been asked to leave, and has.
    pub(super) fn serve(&self, engine: E) {
        *lock(&self.running) = Some(Running { engine, commands: Vec::new() });
        let mut nap = FIRST_NAP;
        let mut wakeup = Wakeup::Other;
        loop {
            let action = self.queue.next_action();
            if action == ThreadAction::Nap && wakeup != Wakeup::PeerEnded {
                self.queue.waker.nap(nap);
                nap = LONGEST_NAP.min(2 * nap);
                continue;
            }
            nap = FIRST_NAP;

            let mut held = lock(&self.running);
            let running = held.as_mut().expect("only this thread takes the engine away");
            if std::mem::replace(&mut wakeup, Wakeup::Other) == Wakeup::PeerEnded {
                running.engine.check_peers();
            }
            let round = self.round(running, Driver::CommunicationThread);
            if action == ThreadAction::Leave && running.engine.say_goodbye() {
                return held.take().expect("the engine has just run").engine.close();
            }

            match running.engine.plan_rest(round) {
                Rest::None => {}
                Rest::Yield => {
                    drop(held);
                    std::thread::yield_now();
                }
                Rest::Sleep(sleep) => {
                    if self.queue.try_to_fall_asleep(action) {
                        drop(held);
                        wakeup = E::sleep(sleep);
                    }
                }
            }
        }
    }
}
