//! Finds out that every rank waits for another.
//!
//! Ranks that submit different tasks can fill their windows before any pair has a difference to
//! compare. A rank that is idle can be set going only by a frame. So, as in Mattern's four-counter
//! method, each idle rank tells rank 0 how many frames it has sent and received. If the totals are
//! equal, rank 0 asks again; and if no count has changed, no rank has been busy in between and no
//! frame is on its way.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Action, Frame};
use crate::Rank;

/// Frames sent and received, other than this module's.
type Counts = (u64, u64);

#[derive(Default)]
pub(super) struct Deadlock {
    pub(super) counts: Counts,
    /// The newest wave that has been asked for, and what was last reported.
    wave: u64,
    reported: Option<(u64, Counts)>,
    /// On rank 0, each rank's newest report; and the counts that the newest wave is to confirm.
    reports: FxHashMap<Rank, (u64, Counts)>,
    suspected: Vec<Counts>,
}

impl Deadlock {
    pub(super) fn hear_probe(&mut self, wave: u64) {
        self.wave = self.wave.max(wave);
    }

    pub(super) fn hear_report(&mut self, from: Rank, report: (u64, Counts)) {
        let newest = self.reports.entry(from).or_insert(report);
        *newest = report.max(*newest);
    }

    /// This rank is idle. Returns whether all are, for good, which only rank 0 can tell.
    pub(super) fn idle<B>(
        &mut self,
        rank: Rank,
        size: u32,
        actions: &mut VecDeque<Action<B>>,
    ) -> bool {
        let (wave, counts) = (self.wave, self.counts);
        if rank > 0 {
            let is_news = self.reported.replace((wave, counts)) != Some((wave, counts));
            actions.extend(
                is_news.then_some(Action::Say { to: 0, frame: Frame::Idle { wave, counts } }),
            );
            return false;
        }
        self.hear_report(0, (wave, counts));
        let all: Vec<_> = self
            .reports
            .values()
            .filter(|report| report.0 == wave)
            .map(|report| report.1)
            .collect();
        let balance = all
            .iter()
            .fold(0_u64, |sum, (sent, received)| sum.wrapping_add(*sent).wrapping_sub(*received));
        if all.len() < size as usize || balance != 0 {
            return false;
        }
        if all == self.suspected {
            return true;
        }
        (self.suspected, self.wave) = (all, wave + 1);
        actions
            .extend((1..size).map(|to| Action::Say { to, frame: Frame::Probe { wave: wave + 1 } }));
        false
    }
}
