//! How many transfers from one peer this rank is ready for, and when the peer is to hear of that.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

/// Says that the receives with these numbers have been submitted, though they may start much later.
#[derive(Clone, Debug)]
pub struct Promise {
    /// The numbers of the transfers.
    pub counts: Range<u64>,
    /// How many of their data may come before their receives have started.
    pub ahead: u64,
}

#[derive(Default)]
pub(super) struct Posted {
    /// Every receive with a lower number has started, and the one with this number has not.
    started: u64,
    /// The higher numbers of receives that have started.
    beyond_gap: FxHashSet<u64>,
    /// In order, those that have receives which have not started.
    promises: VecDeque<Promise>,
    /// The highest count that the peer has been told.
    announced: u64,
}

impl Posted {
    pub(super) fn has_started(&self, count: u64) -> bool {
        count < self.started || !self.beyond_gap.is_empty() && self.beyond_gap.contains(&count)
    }

    pub(super) fn has_announced(&self, count: u64) -> bool {
        count < self.announced
    }

    /// A receive has started. Returns whether the peer must be told.
    pub(super) fn start(&mut self, count: u64) -> bool {
        if count != self.started {
            self.beyond_gap.insert(count);
            return false;
        }
        self.started += 1;
        while !self.beyond_gap.is_empty() && self.beyond_gap.remove(&self.started) {
            self.started += 1;
        }
        while self.promises.front().is_some_and(|promise| promise.counts.end <= self.started) {
            self.promises.pop_front();
        }
        self.is_announcement_due()
    }

    /// Returns whether the peer must be told.
    pub(super) fn promise(&mut self, promise: Promise) -> bool {
        match self.promises.back_mut() {
            Some(last)
                if (last.counts.end, last.ahead) == (promise.counts.start, promise.ahead) =>
            {
                last.counts.end = promise.counts.end;
            }
            _ => self.promises.push_back(promise),
        }
        self.is_announcement_due()
    }

    /// The count that the peer could be told now.
    fn allowed(&self) -> u64 {
        match self.promises.front() {
            Some(Promise { counts, ahead }) if counts.contains(&self.started) => {
                counts.end.min(self.started + ahead)
            }
            _ => self.started,
        }
    }

    /// Whether the peer has used up half of what a promise allows it, or all that it was told.
    fn is_announcement_due(&self) -> bool {
        let allowed = self.allowed();
        self.announced < self.started + (allowed - self.started).div_ceil(2)
    }

    /// The count that the peer is being told now.
    pub(super) fn announce(&mut self) -> u64 {
        self.announced = self.announced.max(self.allowed());
        self.announced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receives_that_start_out_of_order_are_announced_only_without_a_gap() {
        let mut posted = Posted::default();
        assert_eq!([2, 1].map(|count| posted.start(count)), [false; 2]);
        assert_eq!((posted.announce(), posted.has_started(2)), (0, true));
        assert!(posted.start(0));
        assert_eq!(posted.announce(), 3);
    }

    #[test]
    fn a_promise_keeps_the_peer_ahead_with_few_announcements() {
        let mut posted = Posted::default();
        assert!(posted.promise(Promise { counts: 0..1000, ahead: 100 }));
        let mut told = vec![posted.announce()];
        for count in 0..1000 {
            assert!(posted.has_announced(count) && !posted.has_announced(count + 100));
            if posted.start(count) {
                told.push(posted.announce());
            }
        }
        assert!(told.len() <= 20 && told.last() == Some(&1000), "{told:?}");
    }
}
