//! The launches of a series that are not yet complete, and which of them may open.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::launch::Launch;
use crate::support::boxed::Boxed;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Some task that the launch follows has not ended.
    Blocked,
    Free,
    Complete,
}

/// Launches are numbered from zero.
#[derive(Default)]
pub(super) struct Schedule {
    /// Oldest first.
    launches: VecDeque<Entry>,
    /// The number of the oldest.
    first: u64,
    /// How many have been opened in all.
    opened: u64,
}

struct Entry {
    launch: Boxed<Launch>,
    lead: usize,
    stage: Stage,
}

pub(super) type Ended = SmallVec<[Boxed<Launch>; 2]>;

impl Schedule {
    pub(super) fn push(&mut self, launch: Launch, stage: Stage) {
        self.launches.push_back(Entry { lead: launch.lead, launch: Boxed::new(launch), stage });
    }

    /// The launch is named by the low bits of its number, and must not have ended.
    pub(super) fn set_stage(&mut self, number: u32, stage: Stage) {
        self.launches[number.wrapping_sub(self.first as u32) as usize].stage = stage;
    }

    /// Takes out the oldest launches, as far as they are complete. Once a scope `has_failed` and no launch is
    /// open, the others are taken out too, since a million points need not be skipped one by one.
    pub(super) fn take_ended(&mut self, has_failed: bool) -> Ended {
        let mut ended = Ended::new();
        while let Some(oldest) = self.launches.front() {
            let is_given_up =
                has_failed && self.opened <= self.first && oldest.stage == Stage::Free;
            if oldest.stage != Stage::Complete && !is_given_up {
                break;
            }
            ended.extend(self.launches.pop_front().map(|entry| entry.launch));
            self.first += 1;
        }
        ended
    }

    /// Opens the next launch if it may open, and returns it with its number.
    pub(super) fn open_next(&mut self) -> Option<(u64, *mut Launch)> {
        let incomplete = self.opened.checked_sub(self.first)? as usize;
        let next = self.launches.get(incomplete)?;
        if next.stage == Stage::Blocked || incomplete >= next.lead {
            return None;
        }
        self.opened += 1;
        Some((self.opened - 1, next.launch.as_raw()))
    }
}
