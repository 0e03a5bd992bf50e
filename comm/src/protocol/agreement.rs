//! Finds out, along a tree, that every rank has verified an epoch.
//!
//! A rank sends `Up` to its parent once it has verified the epoch and each child has sent it `Up`.
//! When the root has come that far, `Down` goes back along the tree and ends each rank's agreement.

use std::collections::{BTreeMap, VecDeque};

use super::message::ProtocolViolation;
use super::tree::TreePlace;
use super::{Action, Frame, Ticket};
use crate::Rank;

/// This rank's arrival at the end of an epoch.
#[derive(Clone, Copy)]
struct EpochEnd {
    ticket: Ticket,
    /// Whether the scope ends here.
    last: bool,
}

/// The agreement on one epoch.
#[derive(Default)]
struct Round {
    own: Option<EpochEnd>,
    /// The children that have reported, each with whether the scope ends here for it.
    below: BTreeMap<Rank, bool>,
    /// Whether this rank has reported to its parent.
    reported: bool,
}

/// One rank ends the scope at an agreement at which another only reads a result.
pub(super) struct EndMismatch {
    pub(super) epoch: u32,
    pub(super) ends: Rank,
    pub(super) reads: Rank,
}

pub(super) struct Agreement {
    rank: Rank,
    place: TreePlace,
    /// By epoch.
    rounds: BTreeMap<u32, Round>,
}

impl Agreement {
    pub(super) fn new(rank: Rank, place: TreePlace) -> Self {
        Self { rank, place, rounds: BTreeMap::new() }
    }

    /// This rank has come to the end of `epoch`, which ends the scope if it is the `last`.
    pub(super) fn reach(&mut self, epoch: u32, ticket: Ticket, last: bool) {
        self.rounds.entry(epoch).or_default().own = Some(EpochEnd { ticket, last });
    }

    /// Whether some rank is known to have come to the end of `epoch`, and the ranks have not yet agreed on it.
    pub(super) fn is_pending(&self, epoch: u32) -> bool {
        self.rounds.contains_key(&epoch)
    }

    /// Takes a [`Frame::Up`], which only a child may send, and only once for each epoch.
    pub(super) fn hear_up(
        &mut self,
        from: Rank,
        epoch: u32,
        last: bool,
    ) -> Result<(), ProtocolViolation> {
        if !self.place.has_child(from) {
            return Err(ProtocolViolation::OutOfTurn);
        }
        match self.rounds.entry(epoch).or_default().below.insert(from, last) {
            Some(_) => Err(ProtocolViolation::OutOfTurn),
            None => Ok(()),
        }
    }

    /// Takes a [`Frame::Down`], which only the parent may send, and only after this rank has
    /// reported.
    pub(super) fn hear_down<B>(
        &mut self,
        from: Rank,
        epoch: u32,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), ProtocolViolation> {
        let has_reported = self.rounds.get(&epoch).is_some_and(|round| round.reported);
        if self.place.parent() != Some(from) || !has_reported {
            return Err(ProtocolViolation::OutOfTurn);
        }
        self.conclude(epoch, actions);
        Ok(())
    }

    /// Reports each round that is complete below and that `is_ready`, given its epoch and whether
    /// it is the last. Rounds are reported in the order of their epochs.
    pub(super) fn advance<B>(
        &mut self,
        is_ready: impl Fn(u32, bool) -> bool,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), EndMismatch> {
        if self.rounds.is_empty() {
            return Ok(());
        }
        let mut agreed = Vec::new();
        for (&epoch, round) in self.rounds.iter_mut().filter(|(_, round)| !round.reported) {
            let Some(EpochEnd { last, .. }) = round.own else { break };
            if let Some((&child, _)) = round.below.iter().find(|&(_, &ends)| ends != last) {
                return Err(if last {
                    EndMismatch { epoch, ends: self.rank, reads: child }
                } else {
                    EndMismatch { epoch, ends: child, reads: self.rank }
                });
            }
            if round.below.len() < self.place.children().count() || !is_ready(epoch, last) {
                break;
            }
            round.reported = true;
            match self.place.parent() {
                Some(to) => {
                    actions.push_back(Action::SendFrame { to, frame: Frame::Up { epoch, last } })
                }
                None => agreed.push(epoch),
            }
        }
        for epoch in agreed {
            self.conclude(epoch, actions);
        }
        Ok(())
    }

    /// Every rank has verified `epoch`: tells the children, and ends this rank's agreement.
    fn conclude<B>(&mut self, epoch: u32, actions: &mut VecDeque<Action<B>>) {
        for to in self.place.children() {
            actions.push_back(Action::SendFrame { to, frame: Frame::Down { epoch } });
        }
        if let Some(Round { own: Some(agreement), .. }) = self.rounds.remove(&epoch) {
            actions.push_back(Action::Done(agreement.ticket));
        }
    }

    /// Each of our rounds that is not over, with a rank that it waits for, if it waits for one.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Ticket, Option<Rank>)> {
        self.rounds.values().filter_map(|round| {
            let silent = self.place.children().find(|child| !round.below.contains_key(child));
            Some((round.own?.ticket, if round.reported { self.place.parent() } else { silent }))
        })
    }

    /// Ends every wait for an agreement, although none has been reached.
    pub(super) fn cancel<B>(&mut self, actions: &mut VecDeque<Action<B>>) {
        actions.extend(self.waiting().map(|(ticket, _)| Action::Done(ticket)));
        self.rounds.clear();
    }
}
