//! Finds out that every rank waits for another.
//!
//! Ranks that submit different tasks can fill their windows before any pair has a difference to
//! compare. A rank that is idle can be set going only by a frame. So, as in Mattern's four-counter
//! method, each idle rank tells rank 0 how many frames it has sent and received. If the totals are
//! equal, rank 0 asks again, in a new *wave*; and if no count has changed, no rank has been busy in
//! between and no frame is on its way.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Action, Frame};
use crate::Rank;

/// How many frames a rank has sent and received, other than this module's.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Counts {
    pub(super) sent: u64,
    pub(super) received: u64,
}

/// What an idle rank tells rank 0. Of one rank's reports, the newer is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct IdleReport {
    pub(super) wave: u64,
    pub(super) counts: Counts,
}

#[derive(Default)]
pub(super) struct Deadlock {
    pub(super) counts: Counts,
    /// The newest wave that has been asked for.
    wave: u64,
    last_report: Option<IdleReport>,
    /// On rank 0, each rank's newest report.
    reports: FxHashMap<Rank, IdleReport>,
    /// On rank 0, the counts that the newest wave is to confirm.
    suspected: Vec<Counts>,
}

impl Deadlock {
    /// Rank 0 has asked for the reports of `wave`.
    pub(super) fn hear_probe(&mut self, wave: u64) {
        self.wave = self.wave.max(wave);
    }

    pub(super) fn hear_report(&mut self, from: Rank, report: IdleReport) {
        let newest = self.reports.entry(from).or_insert(report);
        *newest = report.max(*newest);
    }

    /// This rank is idle. Returns whether all ranks are idle for good, which only rank 0 can tell.
    pub(super) fn idle<B>(
        &mut self,
        rank: Rank,
        size: u32,
        actions: &mut VecDeque<Action<B>>,
    ) -> bool {
        let wave = self.wave;
        let own = IdleReport { wave, counts: self.counts };
        if rank > 0 {
            if self.last_report != Some(own) {
                self.last_report = Some(own);
                let frame =
                    Frame::Idle { wave, sent: own.counts.sent, received: own.counts.received };
                actions.push_back(Action::SendFrame { to: 0, frame });
            }
            return false;
        }
        self.hear_report(0, own);
        let in_wave = self.reports.values().filter(|report| report.wave == wave);
        let all: Vec<_> = in_wave.map(|report| report.counts).collect();
        // The counts come from other ranks, and must not be able to overflow the sum.
        let in_flight = all
            .iter()
            .fold(0_u64, |sum, counts| sum.wrapping_add(counts.sent).wrapping_sub(counts.received));
        if all.len() < size as usize || in_flight != 0 {
            return false;
        }
        if all == self.suspected {
            return true;
        }
        self.suspected = all;
        self.wave += 1;
        for to in 1..size {
            actions.push_back(Action::SendFrame { to, frame: Frame::Probe { wave: self.wave } });
        }
        false
    }
}
