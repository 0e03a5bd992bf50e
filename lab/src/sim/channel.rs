//! A zone's memory or a link, whose rate is shared equally among the tasks that are using it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::timers::NEVER;

/// All users advance alike, so one count of the bytes that each has had serves for all of them.
pub(super) struct Channel {
    rate: f64,
    served: f64,
    as_of: f64,
    /// The count at which each user is done, as bits that sort like it, and its worker.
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
        let Reverse((done, worker)) = self.users.pop().expect("its alarm was set");
        (self.served, self.as_of) = (self.served.max(f64::from_bits(done)), now);
        worker as usize
    }
}
