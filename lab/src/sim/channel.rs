//! A zone's memory or a link, whose rate is shared equally among the tasks that are using it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::timers::NEVER;

/// A channel and the workers whose tasks use it. All users advance alike, so one count of the bytes
/// that each has had serves for all of them.
pub(super) struct Channel {
    rate: f64,
    /// The bytes that each user has had since the channel was last idle, up to the time `as_of`.
    served: f64,
    as_of: f64,
    /// For each user, the value of `served` at which it is done, and its worker. The value is kept
    /// as bits, which sort as positive numbers do.
    users: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Channel {
    pub(super) fn new(rate: f64) -> Self {
        Self { rate, served: 0.0, as_of: 0.0, users: BinaryHeap::new() }
    }

    pub(super) fn add(&mut self, now: f64, worker: usize, bytes: f64) {
        self.served = match self.users.len() {
            0 => 0.0,
            users => self.served + (now - self.as_of) * self.rate / users as f64,
        };
        self.as_of = now;
        self.users.push(Reverse(((self.served + bytes).to_bits(), worker as u32)));
    }

    /// When the first user will be done, unless another comes.
    pub(super) fn next_end(&self) -> f64 {
        self.users.peek().map_or(NEVER, |&Reverse((done, _))| {
            let left = (f64::from_bits(done) - self.served).max(0.0);
            self.as_of + left * self.users.len() as f64 / self.rate
        })
    }

    /// At [`next_end`](Self::next_end): lets the first user go, and returns its worker.
    pub(super) fn end(&mut self, now: f64) -> usize {
        let Reverse((done, worker)) = self.users.pop().expect("a channel with an alarm has a user");
        self.served = self.served.max(f64::from_bits(done));
        self.as_of = now;
        worker as usize
    }
}
