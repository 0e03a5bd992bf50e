//! Decides which thread drives the progress engine, and sees to it that one always does.
//!
//! The engine is behind a lock, and other threads reach it through a queue of commands. The
//! communication thread drives the engine unless another thread does: a worker that has nothing to run or has
//! just finished a datum that is to be sent, and, while no core is free, a worker between two tasks or the
//! submitter. Such a thread may *claim* the engine, by which it says that it expects to come again soon.
//!
//! # States of the communication thread
//! All change under the queue's lock.
//!
//! | state | entered by | meaning |
//! |---|---|---|
//! | awake | the thread, or whoever wakes it | It will look at the queue before it rests. |
//! | napping | the thread, if the engine has been claimed since it last looked | It waits for a short time, and does not watch the network. |
//! | asleep | the thread, while it holds the engine | It waits for the network or for the waker. |
//!
//! # What must never happen
//! A command or a message waits, and nobody is going to look.
//!
//! - The thread falls asleep only if the queue is empty, and while it holds the engine, whose network
//!   it has just armed. Whoever brings a command later finds the thread asleep, and wakes it; or else
//!   flushes, and so either drives a round or sees that another round has taken the command.
//! - Any other thread that takes the engine also wakes a sleeping thread, since its round may use up what
//!   the network was armed for. The thread cannot fall asleep again until that round is over.
//! - A nap needs no wake-up, as it always ends. Another follows only if the engine has been claimed
//!   meanwhile, so a worker that turns to a long task is replaced within two naps. Each claim comes with
//!   a try for the engine, so claims cannot keep everyone from driving it.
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

/// A submitter that stands in for the thread drives a round for so many commands. Their frames then
/// leave together, and a worker's first flush finds few before its own.
const COMMANDS_PER_BATCH: usize = 64;

/// Ends the communication thread's waits.
pub(super) trait Wake {
    /// Ends the present nap or sleep, or else the next.
    fn wake(&self);

    /// Waits for `wake`, but for no longer than `longest`.
    fn nap(&self, longest: Duration);

    /// Pauses another thread, which has found the engine held so many times in a row.
    fn give_way(&self, tries: u32);
}

/// What the communication thread does while it does not hold the engine.
pub(super) trait Unlocked {
    /// The length of the next nap, given that of the last. The thread `has_driven` if it ran a round in between.
    fn next_nap(&self, last: Duration, has_driven: bool) -> Duration;

    /// Comes after each round that no sleep follows.
    fn between_rounds(&self);
}

/// What is driven. Every method but `round` and `wants_to_merge` runs on the communication thread.
pub(super) trait Engine {
    type Command;
    /// A wait for the network, which [`Wake::wake`] also ends.
    type Sleep;

    /// Carries out and removes all the `commands`, and then deals with what has arrived.
    fn round(&mut self, commands: &mut Vec<Self::Command>, driver: Driver) -> RoundOutcome;

    /// Whether new sends had better wait for a moment, so that they can leave together.
    fn wants_to_merge(&mut self) -> bool;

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
    Other,
}

/// Whether a thread that drives a round keeps the communication thread napping.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Yes,
    No,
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
    /// How many commands have ever been taken.
    taken: u64,
    thread: ThreadState,
    is_leaving: bool,
}

/// The commands that wait for the engine, and the state of the communication thread.
pub(super) struct CommandQueue<C, W> {
    locked: CachePadded<Mutex<Locked<C>>>,
    /// Whether the engine has been claimed since the thread last looked. Relaxed: a stale value only adds a
    /// nap, or takes one away.
    is_claimed: AtomicBool,
    waker: W,
}

impl<C, W: Wake> CommandQueue<C, W> {
    pub(super) fn new(waker: W) -> Self {
        let locked = Locked {
            commands: VecDeque::new(),
            taken: 0,
            thread: ThreadState::Awake,
            is_leaving: false,
        };
        Self {
            locked: CachePadded::new(Mutex::new(locked)),
            is_claimed: AtomicBool::new(false),
            waker,
        }
    }

    /// Queues a command, and makes sure that the communication thread will look.
    pub(super) fn push(&self, command: C, urgency: Urgency) {
        self.change_and_wake(urgency, |locked| locked.commands.push_back(command));
    }

    /// Queues a command, and tells nobody. The caller must call [`Handover::flush`] later, unless it is
    /// the communication thread.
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

    /// Whether the thread was asleep a moment ago, so that any message would wake it.
    pub(super) fn is_thread_asleep(&self) -> bool {
        lock(&self.locked).thread == ThreadState::Asleep
    }

    fn claim(&self) {
        // The test keeps idle workers from passing the cache line between them.
        if !self.is_claimed.load(Relaxed) {
            self.is_claimed.store(true, Relaxed);
        }
    }

    /// Makes a change, and wakes the thread unless it naps and may go on.
    fn change_and_wake(&self, urgency: Urgency, change: impl FnOnce(&mut Locked<C>)) {
        let mut locked = lock(&self.locked);
        change(&mut locked);
        match urgency {
            Urgency::AfterNap if locked.thread == ThreadState::Napping => return,
            Urgency::AfterNap => {}
            // Otherwise the thread would wake only to take another nap.
            Urgency::Now => self.is_claimed.store(false, Relaxed),
        }
        let before = std::mem::replace(&mut locked.thread, ThreadState::Awake);
        drop(locked);
        if before != ThreadState::Awake {
            self.waker.wake();
        }
    }

    /// Takes the commands for one round, and returns whether that is all of them. The caller must hold the engine.
    fn take(&self, into: &mut Vec<C>) -> bool {
        let mut locked = lock(&self.locked);
        while into.len() < COMMANDS_PER_ROUND
            && let Some(command) = locked.commands.pop_front()
        {
            into.push(command);
        }
        locked.taken += into.len() as u64;
        let is_all = locked.commands.is_empty();
        // A worker's round may disarm the network, after which no message would end the sleep.
        if locked.thread == ThreadState::Asleep {
            locked.thread = ThreadState::Awake;
            drop(locked);
            self.waker.wake();
        }
        is_all
    }

    /// Whether the commands up to `end` have been taken. The first call sets `end` to the queue's present end.
    fn has_taken(&self, end: &mut Option<u64>) -> bool {
        let locked = lock(&self.locked);
        *end.get_or_insert(locked.taken + locked.commands.len() as u64) <= locked.taken
    }

    /// The thread calls this before each nap or round.
    fn next_action(&self) -> ThreadAction {
        let mut locked = lock(&self.locked);
        if self.is_claimed.swap(false, Relaxed) && !locked.is_leaving {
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

    /// Claims the engine, and drives a round. The result is `None` if another thread holds the engine.
    pub(super) fn poll(&self) -> Option<RoundOutcome> {
        self.queue.claim();
        let mut held = self.running.try_lock().ok()?;
        Some(self.round(held.as_mut()?, Driver::Other))
    }

    /// Queues a submitter's command that can wait for a nap. The submitter drives the engine now and then, so that the
    /// thread need not take its core for each command. Returns whether it may have done so.
    pub(super) fn push_in_batch(&self, command: E::Command) -> bool {
        let mut locked = lock(&self.queue.locked);
        locked.commands.push_back(command);
        let is_asleep = locked.thread == ThreadState::Asleep;
        let is_due = is_asleep || locked.commands.len() >= COMMANDS_PER_BATCH;
        drop(locked);
        if is_due && self.poll().is_none() && is_asleep {
            // The thread may hold the engine, and be on its way to sleep.
            self.queue.change_and_wake(Urgency::AfterNap, |_| {});
        }
        is_due
    }

    /// Returns once the commands that have been pushed quietly are with the engine, unless that wants them
    /// to wait. Mostly the caller drives a round for them. It must not hold the engine.
    pub(super) fn flush(&self, claim: Claim) {
        if claim == Claim::Yes {
            self.queue.claim();
        }
        let mut end = None;
        for tries in 0.. {
            if let Ok(mut held) = self.running.try_lock() {
                let running = held.as_mut();
                let Some(running) =
                    running.and_then(|own| (!own.engine.wants_to_merge()).then_some(own))
                else {
                    drop(held);
                    return self.queue.change_and_wake(Urgency::AfterNap, |_| {});
                };
                let is_all = self.queue.take(&mut running.commands);
                running.engine.round(&mut running.commands, Driver::Other);
                if is_all {
                    return;
                }
            }
            if self.queue.has_taken(&mut end) {
                return;
            }
            self.queue.waker.give_way(tries);
        }
    }

    /// The communication thread's loop. It returns once the thread has been asked to leave, and has.
    pub(super) fn serve(&self, engine: E, unlocked: &impl Unlocked) {
        *lock(&self.running) = Some(Running { engine, commands: Vec::new() });
        let mut nap = Duration::ZERO;
        let mut has_driven = false;
        let mut wakeup = Wakeup::Other;
        loop {
            let action = self.queue.next_action();
            if action == ThreadAction::Nap && wakeup != Wakeup::PeerEnded {
                nap = unlocked.next_nap(nap, std::mem::take(&mut has_driven));
                self.queue.waker.nap(nap);
                continue;
            }
            has_driven = true;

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
                Rest::Sleep(sleep) => {
                    if self.queue.try_to_fall_asleep(action) {
                        drop(held);
                        wakeup = E::sleep(sleep);
                    }
                }
                rest => {
                    drop(held);
                    unlocked.between_rounds();
                    if let Rest::Yield = rest {
                        std::thread::yield_now();
                    }
                }
            }
        }
    }
}
