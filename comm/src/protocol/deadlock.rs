//! Finds out that every rank waits for another.
//!
//! Ranks that submit different tasks can fill their windows before any pair has a difference to
//! compare. A rank that is idle can be set going only by a frame. So, as in Mattern's four-counter
//! method, the frames that idle ranks have sent and received are added up the tree, in *waves*. A rank
//! reports once in a wave, when it has been idle in that wave and its children have reported. If two
//! waves in a row find the same totals, and those are equal, no rank has been busy in between and no
//! frame is on its way.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::message::ProtocolViolation;
use super::tree::{FAN_OUT, TreePlace};
use super::{Action, Frame};
use crate::Rank;

/// How many frames some ranks have sent and received, other than this module's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    pub(super) sent: u64,
    pub(super) received: u64,
}

impl Counts {
    /// Other ranks' counts must not be able to overflow the sum.
    fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.wrapping_add(other.sent),
            received: self.received.wrapping_add(other.received),
        }
    }
}

/// What a rank has gathered in the present wave.
#[derive(Default)]
struct Wave {
    /// The children that have reported.
    reporters: SmallVec<[Rank; FAN_OUT]>,
    has_been_idle: bool,
    /// Of those children's subtrees and, once it has been idle, of this rank.
    total: Counts,
}

pub(super) struct Deadlock {
    place: TreePlace,
    /// This rank's own counts.
    pub(super) counts: Counts,
    wave: Wave,
    /// On rank 0, the total of the wave before.
    last_total: Option<Counts>,
    /// On rank 0, whether all ranks have been found idle for good.
    pub(super) is_found: bool,
}

impl Deadlock {
    pub(super) fn new(place: TreePlace) -> Self {
        let counts = Counts::default();
        Self { place, counts, wave: Wave::default(), last_total: None, is_found: false }
    }

    /// This rank is idle.
    pub(super) fn idle<B>(&mut self, actions: &mut VecDeque<Action<B>>) {
        if !self.wave.has_been_idle {
            self.wave.has_been_idle = true;
            self.wave.total = self.wave.total.plus(self.counts);
            self.report_if_complete(actions);
        }
    }

    /// Takes a [`Frame::Idle`], which only a child may send, and only once in a wave.
    pub(super) fn hear_report<B>(
        &mut self,
        from: Rank,
        counts: Counts,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), ProtocolViolation> {
        if !self.place.has_child(from) || self.wave.reporters.contains(&from) {
            return Err(ProtocolViolation::OutOfTurn);
        }
        self.wave.reporters.push(from);
        self.wave.total = self.wave.total.plus(counts);
        self.report_if_complete(actions);
        Ok(())
    }

    /// Takes a [`Frame::Probe`], which only the parent may send, and only after this rank has reported.
    pub(super) fn hear_probe<B>(
        &mut self,
        from: Rank,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), ProtocolViolation> {
        if self.place.parent() != Some(from) || !self.is_wave_complete() {
            return Err(ProtocolViolation::OutOfTurn);
        }
        self.begin_wave(actions);
        Ok(())
    }

    fn is_wave_complete(&self) -> bool {
        self.wave.has_been_idle && self.wave.reporters.len() == self.place.children().count()
    }

    fn report_if_complete<B>(&mut self, actions: &mut VecDeque<Action<B>>) {
        if !self.is_wave_complete() {
            return;
        }
        let total @ Counts { sent, received } = self.wave.total;
        if let Some(to) = self.place.parent() {
            actions.push_back(Action::SendFrame { to, frame: Frame::Idle { sent, received } });
        } else if self.last_total.replace(total) == Some(total) && sent == received {
            self.is_found = true;
        } else {
            self.begin_wave(actions);
        }
    }

    fn begin_wave<B>(&mut self, actions: &mut VecDeque<Action<B>>) {
        self.wave = Wave::default();
        for to in self.place.children() {
            actions.push_back(Action::SendFrame { to, frame: Frame::Probe {} });
        }
    }
}
