//! Model-checks the hand-over of the progress engine. Its shipped source is compiled here, against a
//! `support::sync` that has loom's atomics and locks.
//!
//! The model's sleep has no time limit, and each model waits until all that it sent has been handled.
//! So a command or a message that nobody is going to look at shows as a deadlock.

#[path = "../src/engines/ranks/handover.rs"]
#[allow(dead_code, reason = "the model's engine never spins")]
mod handover;

mod support {
    pub(crate) mod sync {
        pub(crate) use loom::sync::atomic::{AtomicBool, Ordering};
        pub(crate) use loom::sync::{Condvar, Mutex};

        pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }
    }
}

use std::sync::Arc;
use std::time::Duration;

use loom::thread;

use crate::handover::{
    Claim, CommandQueue, Driver, Engine, Handover, Rest, RoundOutcome, Unlocked, Urgency, Wake,
    Wakeup,
};
use crate::support::sync::{Condvar, Mutex, lock};

/// A value, and a way to wait until it is as wanted.
#[derive(Default)]
struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Monitor<T> {
    fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut lock(&self.value));
        self.changed.notify_all();
        result
    }

    fn wait_until(&self, mut is_ready: impl FnMut(&mut T) -> bool) {
        let mut value = lock(&self.value);
        while !is_ready(&mut value) {
            value = self.changed.wait(value).unwrap();
        }
    }
}

#[derive(Default)]
struct NetworkState {
    unread_messages: usize,
    /// Whether the next message is to end a sleep. Any round undoes this, as it may in UCX.
    is_armed: bool,
    /// Whether a message has come while the network was armed.
    has_signalled: bool,
    /// Whether the waker has been used since a wait last ended.
    is_woken: bool,
}

#[derive(Clone, Default)]
struct Network(Arc<Monitor<NetworkState>>);

impl Network {
    fn deliver_message(&self) {
        self.0.change(|state| {
            state.unread_messages += 1;
            state.has_signalled |= state.is_armed;
        });
    }
}

impl Wake for Network {
    fn wake(&self) {
        self.0.change(|state| state.is_woken = true);
    }

    /// A nap ends by itself, and loom tries each moment at which it could.
    fn nap(&self, _: Duration) {
        lock(&self.0.value).is_woken = false;
    }

    fn give_way(&self, _: u32) {
        thread::yield_now();
    }
}

/// A communication thread with no copying to do.
struct NoCopies;

impl Unlocked for NoCopies {
    fn next_nap(&self, last: Duration, _: bool) -> Duration {
        last
    }

    fn between_rounds(&self) {}
}

struct Command;

struct ModelEngine {
    network: Network,
    /// How many commands and messages have been handled.
    handled: Arc<Monitor<usize>>,
    wants_to_merge: bool,
}

impl Engine for ModelEngine {
    type Command = Command;
    type Sleep = Network;

    fn round(&mut self, commands: &mut Vec<Command>, _: Driver) -> RoundOutcome {
        let mut count = commands.drain(..).count();
        let mut network = lock(&self.network.0.value);
        count += std::mem::take(&mut network.unread_messages);
        network.is_armed = false;
        network.has_signalled = false;
        drop(network);
        if count == 0 {
            return RoundOutcome::Idle;
        }
        self.handled.change(|handled| *handled += count);
        RoundOutcome::Busy
    }

    fn wants_to_merge(&mut self) -> bool {
        self.wants_to_merge
    }

    /// The model tries to sleep even after a busy round, which is the harder case.
    fn plan_rest(&mut self, _: RoundOutcome) -> Rest<Network> {
        let mut network = lock(&self.network.0.value);
        if network.unread_messages > 0 {
            return Rest::None;
        }
        network.is_armed = true;
        Rest::Sleep(self.network.clone())
    }

    fn sleep(network: Network) -> Wakeup {
        network.0.wait_until(|state| std::mem::take(&mut state.is_woken) || state.has_signalled);
        Wakeup::Other
    }

    fn check_peers(&mut self) {}

    fn say_goodbye(&mut self) -> bool {
        true
    }

    fn close(self) {}
}

/// One rank, with its communication thread running.
struct Rank {
    handover: Arc<Handover<ModelEngine, Network>>,
    network: Network,
    handled: Arc<Monitor<usize>>,
    communication_thread: thread::JoinHandle<()>,
}

impl Rank {
    fn start(wants_to_merge: bool) -> Self {
        let network = Network::default();
        let handled = Arc::new(Monitor::default());
        let queue = Arc::new(CommandQueue::new(network.clone()));
        let handover = Arc::new(Handover::new(queue));
        let engine =
            ModelEngine { network: network.clone(), handled: Arc::clone(&handled), wants_to_merge };
        let served = Arc::clone(&handover);
        let communication_thread = thread::spawn(move || served.serve(engine, &NoCopies));
        Self { handover, network, handled, communication_thread }
    }

    fn spawn_worker(
        &self,
        work: impl FnOnce(&Handover<ModelEngine, Network>) + 'static,
    ) -> thread::JoinHandle<()> {
        let handover = Arc::clone(&self.handover);
        thread::spawn(move || work(&handover))
    }

    /// Leaves only once `count` things have been handled, since asking to leave wakes the thread.
    fn leave_after(self, count: usize) {
        self.handled.wait_until(|handled| *handled == count);
        self.leave();
    }

    /// Returns how many things were handled.
    fn leave(self) -> usize {
        self.handover.queue.ask_to_leave();
        self.communication_thread.join().unwrap();
        *lock(&self.handled.value)
    }
}

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

#[test]
fn a_submitters_command_is_taken_though_a_worker_polls_and_goes_away() {
    for urgency in [Urgency::AfterNap, Urgency::Now] {
        model(3, move || {
            let rank = Rank::start(false);
            let worker = rank.spawn_worker(|handover| _ = handover.poll());
            rank.handover.queue.push(Command, urgency);
            worker.join().unwrap();
            rank.leave_after(1);
        });
    }
}

#[test]
fn a_message_is_seen_though_a_workers_round_disarms_the_network() {
    model(3, || {
        let rank = Rank::start(false);
        let worker = rank.spawn_worker(|handover| _ = handover.poll());
        rank.network.deliver_message();
        worker.join().unwrap();
        rank.leave_after(1);
    });
}

#[test]
fn a_flushed_command_is_taken_whoever_drives() {
    for (wants_to_merge, claim) in [(false, Claim::Yes), (false, Claim::No), (true, Claim::Yes)] {
        model(3, move || {
            let rank = Rank::start(wants_to_merge);
            rank.handover.queue.push_quietly(Command);
            rank.handover.flush(claim);
            rank.leave_after(1);
        });
    }
}

#[test]
fn a_command_of_a_batch_that_never_fills_is_taken() {
    model(3, || {
        let rank = Rank::start(false);
        rank.handover.push_in_batch(Command);
        rank.leave_after(1);
    });
}

#[test]
fn a_message_is_seen_after_a_worker_hands_the_engine_back() {
    model(3, || {
        let rank = Rank::start(false);
        rank.handover.poll();
        rank.handover.queue.hand_back();
        rank.network.deliver_message();
        rank.leave_after(1);
    });
}

#[test]
fn the_thread_leaves_when_asked_but_not_before_the_last_command() {
    model(3, || {
        let rank = Rank::start(false);
        rank.handover.poll();
        rank.handover.queue.push(Command, Urgency::AfterNap);
        assert_eq!(rank.leave(), 1);
    });
}
