//! The launches of a series that are not yet complete, and which of them may open.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::launch::Launch;
use crate::support::boxed::Boxed;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Readiness {
    /// Some task that the launch follows has not ended.
    Blocked,
    Free,
    Complete,
}

/// Launches are numbered from zero.
#[derive(Default)]
pub(super) struct Schedule {
    /// Oldest first.
    launches: VecDeque<Scheduled>,
    /// The number of the oldest.
    first: u64,
    /// How many have been opened in all.
    opened: u64,
}

struct Scheduled {
    launch: Boxed<Launch>,
    lead: usize,
    readiness: Readiness,
}

pub(super) type Ended = SmallVec<[Boxed<Launch>; 2]>;

impl Schedule {
    pub(super) fn push(&mut self, launch: Launch, readiness: Readiness) {
        self.launches.push_back(Scheduled {
            lead: launch.lead,
            launch: Boxed::new(launch),
            readiness,
        });
    }

    /// The launch is named by the low bits of its number, and must not have ended.
    pub(super) fn set_readiness(&mut self, number: u32, readiness: Readiness) {
        self.launches[number.wrapping_sub(self.first as u32) as usize].readiness = readiness;
    }

    /// Takes out the oldest launches, as far as they are complete. Once a scope `has_failed` and no launch is
    /// open, the others are taken out too, since a million points need not be skipped one by one.
    pub(super) fn take_ended(&mut self, has_failed: bool) -> Ended {
        let mut ended = Ended::new();
        while let Some(oldest) = self.launches.front() {
            let is_given_up =
                has_failed && self.opened <= self.first && oldest.readiness == Readiness::Free;
            if oldest.readiness != Readiness::Complete && !is_given_up {
                break;
            }
            ended.extend(self.launches.pop_front().map(|scheduled| scheduled.launch));
            self.first += 1;
        }
        ended
    }

    /// Opens the next launch if it may open, and returns it with its number.
    pub(super) fn open_next(&mut self) -> Option<(u64, *mut Launch)> {
        let incomplete = self.opened.checked_sub(self.first)? as usize;
        let next = self.launches.get(incomplete)?;
        if next.readiness == Readiness::Blocked || incomplete >= next.lead {
            return None;
        }
        self.opened += 1;
        Some((self.opened - 1, next.launch.as_raw()))
    }
}
