//! Finds out, along a tree, that every rank has verified an epoch.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{Action, Frame, Ticket};
use crate::Rank;

const FAN_OUT: u32 = 4;

fn parent(rank: Rank) -> Option<Rank> {
    Some(rank.checked_sub(1)? / FAN_OUT)
}

fn children(rank: Rank, size: u32) -> Range<Rank> {
    (FAN_OUT * rank + 1).min(size)..(FAN_OUT * rank + 1 + FAN_OUT).min(size)
}

/// The ranks next to `rank` in the tree. If each rank watches these, every loss is noticed.
pub fn neighbours(rank: Rank, size: u32) -> impl Iterator<Item = Rank> {
    parent(rank).into_iter().chain(children(rank, size))
}

#[derive(Default)]
struct Round {
    /// Our own ticket, and whether this is the scope's end.
    own: Option<(Ticket, bool)>,
    /// The same of the children that have reported.
    below: BTreeMap<Rank, bool>,
    reported: bool,
}

pub(super) struct Agreement {
    rank: Rank,
    size: u32,
    rounds: BTreeMap<u32, Round>,
}

impl Agreement {
    pub(super) fn new(rank: Rank, size: u32) -> Self {
        Self { rank, size, rounds: BTreeMap::new() }
    }

    pub(super) fn reach(&mut self, epoch: u32, ticket: Ticket, last: bool) {
        self.rounds.entry(epoch).or_default().own = Some((ticket, last));
    }

    /// Returns whether the sender had any business to send this.
    pub(super) fn hear_up(&mut self, from: Rank, epoch: u32, last: bool) -> bool {
        parent(from) == Some(self.rank)
            && self.rounds.entry(epoch).or_default().below.insert(from, last).is_none()
    }

    /// The same.
    pub(super) fn hear_down<B>(
        &mut self,
        from: Rank,
        epoch: u32,
        actions: &mut VecDeque<Action<B>>,
    ) -> bool {
        let due = parent(self.rank) == Some(from)
            && self.rounds.get(&epoch).is_some_and(|round| round.reported);
        due.then(|| self.conclude(epoch, actions)).is_some()
    }

    /// Reports each round that is complete below and that `is_ready`, given its epoch and whether
    /// it is the last. An error is a child that ends the scope where this rank does not, or the
    /// reverse, and whether it is the child that ends it.
    pub(super) fn advance<B>(
        &mut self,
        is_ready: impl Fn(u32, bool) -> bool,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), (Rank, bool)> {
        let mut agreed = Vec::new();
        for (&epoch, round) in self.rounds.iter_mut().filter(|(_, round)| !round.reported) {
            let Some((_, last)) = round.own else { break };
            if let Some((&child, &ends)) = round.below.iter().find(|&(_, &ends)| ends != last) {
                return Err((child, ends));
            }
            if round.below.len() < children(self.rank, self.size).len() || !is_ready(epoch, last) {
                break;
            }
            round.reported = true;
            match parent(self.rank) {
                Some(to) => actions.push_back(Action::Say { to, frame: Frame::Up { epoch, last } }),
                None => agreed.push(epoch),
            }
        }
        agreed.into_iter().for_each(|epoch| self.conclude(epoch, actions));
        Ok(())
    }

    fn conclude<B>(&mut self, epoch: u32, actions: &mut VecDeque<Action<B>>) {
        actions.extend(
            children(self.rank, self.size)
                .map(|to| Action::Say { to, frame: Frame::Down { epoch } }),
        );
        let own = self.rounds.remove(&epoch).and_then(|round| round.own);
        actions.extend(own.map(|(ticket, _)| Action::Done(ticket)));
    }

    /// Each of our rounds that is not over, with a rank that it waits for, if it waits for one.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Ticket, Option<Rank>)> {
        self.rounds.values().filter_map(|round| {
            let silent =
                children(self.rank, self.size).find(|child| !round.below.contains_key(child));
            Some((round.own?.0, if round.reported { parent(self.rank) } else { silent }))
        })
    }

    pub(super) fn cancel<B>(&mut self, actions: &mut VecDeque<Action<B>>) {
        actions.extend(self.waiting().map(|(ticket, _)| Action::Done(ticket)));
        self.rounds.clear();
    }
}
