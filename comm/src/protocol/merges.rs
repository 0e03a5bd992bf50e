//! Brings the ranks' totals of a reduction to its owner along a tree, in a group that is not small.
//!
//! Only the owner knows who has contributed. So it sends an *order* down a tree of just those ranks,
//! which tells each whose totals to wait for, and whom to hand their sum to. Each subtree is a run of
//! the contributors, so the totals are merged in the order of their ranks.
//!
//! A contributor's side of one merge is its *share*. The order stands in for the audit's entries, which
//! would connect the owner to every contributor: an order that meets no share, or another one, is a
//! difference. A rank passes an order on only once it is ready for the totals, so none comes early.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::epochs::Unverified;
use super::message::{Order, ProtocolViolation, ShareId};
use super::transfers::NOTICE_BITS;
use super::tree::runs;
use super::{Action, Frame, Ticket, TransferId, Waiting};
use crate::Rank;

/// This rank's side of a merge, from its submission until its total has left.
struct Share<D> {
    epoch: u32,
    tag: u32,
    description: D,
    /// The rank that the total goes to, once the order has come.
    parent: Option<Rank>,
    /// The contributors below this rank, until they have been sent their orders.
    below: Vec<TransferId>,
    /// The task that waits for their totals, if it is ready before the order has come.
    gathering: Option<Ticket>,
}

/// A total that has been ordered, and has not come.
#[derive(Clone, Copy)]
struct OrderedTotal {
    ticket: Ticket,
    tag: u32,
}

/// An owner and this rank disagree on a merge.
pub(super) struct MergeMismatch {
    pub(super) share: ShareId,
}

pub(super) struct Merges<D> {
    rank: Rank,
    shares: FxHashMap<ShareId, Share<D>>,
    /// The shares whose orders have not come.
    pub(super) unordered: Unverified,
    /// The orders that have come ahead of their shares, each with its sender.
    early: FxHashMap<ShareId, (Rank, Order)>,
    /// By the child and its share.
    ordered: FxHashMap<(Rank, ShareId), OrderedTotal>,
    /// By gathering task, how many of its totals have not been stored.
    missing: FxHashMap<Ticket, usize>,
}

impl<D> Merges<D> {
    pub(super) fn new(rank: Rank) -> Self {
        Self {
            rank,
            shares: FxHashMap::default(),
            unordered: Unverified::new(),
            early: FxHashMap::default(),
            ordered: FxHashMap::default(),
            missing: FxHashMap::default(),
        }
    }

    /// This rank has submitted a share.
    pub(super) fn note_share(
        &mut self,
        id: ShareId,
        tag: u32,
        description: D,
    ) -> Result<(), MergeMismatch> {
        let epoch = self.unordered.epoch();
        self.unordered.add(1);
        let share =
            Share { epoch, tag, description, parent: None, below: Vec::new(), gathering: None };
        self.shares.insert(id, share);
        match self.early.remove(&id) {
            Some((from, order)) => self.accept(from, order),
            None => Ok(()),
        }
    }

    /// Joins an order to its share, which must exist.
    fn accept(&mut self, from: Rank, order: Order) -> Result<(), MergeMismatch> {
        let id = (order.owner, order.count);
        let share = self.shares.get_mut(&id).expect("the share has been submitted");
        if (share.epoch, share.tag, share.parent) != (order.epoch, order.tag, None) {
            return Err(MergeMismatch { share: id });
        }
        share.parent = Some(from);
        share.below = order.below;
        self.unordered.remove(share.epoch);
        Ok(())
    }

    /// Takes a [`Frame::Order`].
    pub(super) fn hear_order<B>(
        &mut self,
        from: Rank,
        order: Order,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), MergeMismatch> {
        let id = (order.owner, order.count);
        let Some(share) = self.shares.get_mut(&id) else {
            if order.epoch < self.unordered.epoch() {
                return Err(MergeMismatch { share: id });
            }
            self.early.insert(id, (from, order));
            return Ok(());
        };
        let gathering = share.gathering;
        self.accept(from, order)?;
        if let Some(ticket) = gathering {
            self.gather(ticket, id, actions);
        }
        Ok(())
    }

    /// Ends the epoch. An order of it that has met no share is then a difference.
    pub(super) fn end_epoch(&mut self) -> Result<(), MergeMismatch> {
        self.unordered.end_epoch();
        let stale =
            self.early.iter().filter(|(_, (_, order))| order.epoch < self.unordered.epoch());
        stale.map(|(&share, _)| share).min().map_or(Ok(()), |share| Err(MergeMismatch { share }))
    }

    /// A contributor is ready for the totals of those below it.
    pub(super) fn gather<B>(
        &mut self,
        ticket: Ticket,
        id @ (owner, _): ShareId,
        actions: &mut VecDeque<Action<B>>,
    ) {
        let share = self.shares.get_mut(&id).expect("a share is noted before its tasks start");
        if share.parent.is_none() {
            share.gathering = Some(ticket);
            return;
        }
        share.gathering = None;
        let Share { epoch, tag, .. } = *share;
        let below = std::mem::take(&mut share.below);
        self.order_totals(ticket, owner, (epoch, tag), &below, actions);
    }

    /// Orders the totals of `contributors`, who are in the order of their ranks, for a merge on `owner`
    /// that has this epoch and tag.
    pub(super) fn order_totals<B>(
        &mut self,
        ticket: Ticket,
        owner: Rank,
        (epoch, tag): (u32, u32),
        contributors: &[TransferId],
        actions: &mut VecDeque<Action<B>>,
    ) {
        // The owner's own total lies between two subtrees, and never inside one.
        let halves = runs(0..contributors.len()).flat_map(|run| {
            let run = &contributors[run];
            <[_; 2]>::from(run.split_at(run.partition_point(|&(rank, _)| rank < self.rank)))
        });
        let mut children = 0;
        for (&(to, count), below) in halves.filter_map(<[_]>::split_first) {
            let order = Order { owner, count, epoch, tag, below: below.to_vec() };
            actions.push_back(Action::SendFrame { to, frame: Frame::Order { order } });
            self.ordered.insert((to, (owner, count)), OrderedTotal { ticket, tag });
            children += 1;
        }
        if children == 0 {
            actions.push_back(Action::Done(ticket));
        } else {
            self.missing.insert(ticket, children);
        }
    }

    /// Takes a [`Frame::Total`].
    pub(super) fn arrive<B>(
        &mut self,
        from: Rank,
        share: ShareId,
        their_tag: u32,
        body: B,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), ProtocolViolation> {
        match self.ordered.remove(&(from, share)) {
            Some(OrderedTotal { ticket, tag }) if [0, NOTICE_BITS].contains(&(tag ^ their_tag)) => {
                let is_notice = tag != their_tag;
                actions.push_back(Action::ReceiveTotal { ticket, from, share, body, is_notice });
                Ok(())
            }
            _ => {
                actions.push_back(Action::Decline(body));
                Err(ProtocolViolation::OutOfTurn)
            }
        }
    }

    /// One of the totals of a gathering task has been stored.
    pub(super) fn stored<B>(&mut self, ticket: Ticket, actions: &mut VecDeque<Action<B>>) {
        // After a failure, the task has been finished already.
        let Some(missing) = self.missing.get_mut(&ticket) else { return };
        *missing -= 1;
        if *missing == 0 {
            self.missing.remove(&ticket);
            actions.push_back(Action::Done(ticket));
        }
    }

    /// The total of a share is ready, with those below it merged in.
    pub(super) fn hand_in<B>(
        &mut self,
        ticket: Ticket,
        id @ (owner, count): ShareId,
        tag: u32,
        actions: &mut VecDeque<Action<B>>,
    ) {
        let parent = self.shares.remove(&id).and_then(|share| share.parent);
        actions.push_back(Action::SendData {
            to: parent.expect("a total is ready only after its order has come"),
            frame: Frame::Total { owner, count, tag },
            tickets: smallvec![ticket],
            version: None,
        });
    }

    /// The description of a share that has not been handed in.
    pub(super) fn own(&self, share: ShareId) -> Option<&D> {
        Some(&self.shares.get(&share)?.description)
    }

    /// The owner and the description of the oldest share whose order has not come.
    pub(super) fn oldest(&self) -> Option<(Rank, &D)> {
        let unordered = self.shares.iter().filter(|(_, share)| share.parent.is_none());
        let (&(owner, _), share) = unordered.min_by_key(|&(id, share)| (share.epoch, id))?;
        Some((owner, &share.description))
    }

    /// The gathering tasks, once for each rank that they wait for.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Ticket, Waiting)> {
        let for_orders = self
            .shares
            .iter()
            .filter_map(|(&(owner, _), share)| Some((share.gathering?, Waiting::ToSend(owner))));
        let for_totals = self.ordered.iter();
        for_orders
            .chain(for_totals.map(|(&(child, _), total)| (total.ticket, Waiting::ToReceive(child))))
    }

    /// Ends every gathering task.
    pub(super) fn cancel<B>(&mut self, actions: &mut VecDeque<Action<B>>) {
        let for_orders = self.shares.drain().filter_map(|(_, share)| share.gathering);
        let for_totals = self.missing.drain().map(|(ticket, _)| ticket);
        actions.extend(for_orders.chain(for_totals).map(Action::Done));
        self.ordered.clear();
        self.early.clear();
    }
}
