//! Counts, by epoch, the things that are yet to be checked against another rank.

use std::collections::VecDeque;

pub(super) struct Unverified {
    /// The oldest epoch that has something unverified; or else the present one.
    oldest: u32,
    /// From the oldest epoch to the present one.
    counts: VecDeque<usize>,
    total: usize,
}

impl Unverified {
    pub(super) fn new() -> Self {
        Self { oldest: 0, counts: VecDeque::from([0]), total: 0 }
    }

    /// The present epoch.
    pub(super) fn epoch(&self) -> u32 {
        self.oldest + (self.counts.len() - 1) as u32
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }

    /// Counts so many more in the present epoch.
    pub(super) fn add(&mut self, count: usize) {
        *self.counts.back_mut().expect("the present epoch has a count") += count;
        self.total += count;
    }

    /// One thing of `epoch` has been verified.
    pub(super) fn remove(&mut self, epoch: u32) {
        self.counts[(epoch - self.oldest) as usize] -= 1;
        self.total -= 1;
        self.forget_verified();
    }

    pub(super) fn end_epoch(&mut self) {
        self.counts.push_back(0);
        self.forget_verified();
    }

    fn forget_verified(&mut self) {
        while self.counts.len() > 1 && self.counts[0] == 0 {
            self.counts.pop_front();
            self.oldest += 1;
        }
    }

    /// Whether `epoch` has ended, and everything up to its end has been verified.
    pub(super) fn has_verified(&self, epoch: u32) -> bool {
        epoch < self.oldest
    }
}
