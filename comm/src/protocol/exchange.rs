//! One rank's side of one scope: events go in, and actions come out.

use std::collections::VecDeque;
use std::fmt::{self, Display};

use rustc_hash::FxHashSet;

use super::agreement::{Agreement, EndMismatch};
use super::audit::{Difference, EntryCycle, EntryRun, TransferAudit};
use super::deadlock::{Counts, Deadlock};
use super::members::Members;
use super::merges::{MergeMismatch, Merges};
use super::message::{ProtocolViolation, ShareId, shorten};
use super::posted::Promise;
use super::transfers::{Incoming, Transfers};
use super::tree::{TreePlace, is_small_group};
use super::{Action, Failure, FailureKind, Frame, Outgoing, Ticket, TransferId, Waiting};
use crate::Rank;

/// The message of a deadlock names at most this many peers.
const MOST_PEERS_NAMED: usize = 4;

/// A submitter that waits for its peers to catch up.
#[derive(Clone, Copy)]
struct Throttle {
    ticket: Ticket,
    /// The ticket is done when no more than this many entries are unmatched.
    entries: usize,
}

/// The protocol of one scope. `D` describes an entry to the user, if it turns out to differ.
pub struct Exchange<B, D> {
    rank: Rank,
    members: Members,
    place: TreePlace,
    transfers: Transfers<B>,
    merges: Merges<D>,
    audit: TransferAudit<D>,
    agreement: Agreement,
    /// The calls that have ended epochs by reading a result, with those epochs, oldest first. Each is kept at least
    /// until its epoch is agreed.
    reads: VecDeque<(u32, D)>,
    deadlock: Deadlock,
    /// The peers that are yet to hear of new receives or entries, some more than once.
    uninformed: Vec<Rank>,
    throttle: Option<Throttle>,
    /// The peers that have been asked for their side of a difference.
    asked: FxHashSet<Rank>,
    /// Whether all of this rank's tasks have finished.
    drained: bool,
    failed: bool,
    /// Whether anything has been handled since the last flush.
    has_news: bool,
    actions: VecDeque<Action<B>>,
}

fn in_words(description: Option<&impl Display>) -> String {
    let none = || "nothing before it next reads a result or ends the scope".into();
    shorten(description.map_or_else(none, |own| format!("{own}")))
}

impl<B, D> fmt::Debug for Exchange<B, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("rank", &self.rank).finish_non_exhaustive()
    }
}

impl<B, D: Display> Exchange<B, D> {
    /// The side of `rank` in the group of `members`.
    pub fn new(rank: Rank, members: Members) -> Self {
        let place = TreePlace::new(rank, members.size());
        Self {
            rank,
            members,
            place,
            transfers: Transfers::new(rank),
            merges: Merges::new(rank),
            audit: TransferAudit::new(),
            agreement: Agreement::new(rank, place),
            reads: VecDeque::new(),
            deadlock: Deadlock::new(place),
            uninformed: Vec::new(),
            throttle: None,
            asked: FxHashSet::default(),
            drained: false,
            failed: false,
            has_news: false,
            actions: VecDeque::new(),
        }
    }

    /// The number of ranks in the group.
    fn size(&self) -> u32 {
        self.members.size()
    }

    /// The world's number for a rank of the group.
    fn in_world(&self, rank: Rank) -> Rank {
        self.members.in_world(rank)
    }

    /// Whether the scope goes on. If it has failed, `ticket` is done at once.
    fn accepts(&mut self, ticket: Ticket) -> bool {
        self.has_news = true;
        if self.failed {
            self.actions.push_back(Action::Done(ticket));
        }
        !self.failed
    }

    /// Has the next flush send `peer` this rank's new entries, and its count of receives.
    fn inform(&mut self, peer: Rank) {
        self.has_news = true;
        if self.uninformed.last() != Some(&peer) {
            self.uninformed.push(peer);
        }
    }

    /// The next thing that concerns both this rank and `peer`, which must give it the same hash.
    pub fn handle_entry(&mut self, peer: Rank, hash: u32, description: D) {
        if !self.failed {
            self.inform(peer);
            let verdict = self.audit.note(peer, hash, description);
            self.report_difference(verdict);
        }
    }

    /// As [`handle_entry`](Self::handle_entry) for each entry of a `cycle`, so many `times` over.
    pub fn handle_entries(&mut self, peer: Rank, cycle: &EntryCycle<D>, times: u64) {
        if !self.failed {
            self.inform(peer);
            let verdict = self.audit.note_cycle(peer, cycle, times);
            self.report_difference(verdict);
        }
    }

    /// Receives from `peer` have been submitted that will start later. None may have started yet.
    pub fn handle_promise(&mut self, peer: Rank, promise: Promise) {
        if !self.failed && self.transfers.promise(peer, promise) {
            self.inform(peer);
        }
    }

    /// A receive has started.
    pub fn handle_receive(&mut self, ticket: Ticket, from @ (peer, _): TransferId, tag: u32) {
        if self.accepts(ticket) && self.transfers.post(from, ticket, tag, &mut self.actions) {
            self.inform(peer);
        }
    }

    /// This rank has submitted its share in a merge on another rank, which must give it the same `tag`.
    /// [`handle_gather`](Self::handle_gather) and [`handle_total`](Self::handle_total) follow in that order.
    pub fn handle_share(&mut self, share: ShareId, tag: u32, description: D) {
        if !self.failed {
            self.has_news = true;
            let verdict = self.merges.note_share(share, tag, description);
            self.report_merge(verdict);
        }
    }

    /// This rank is ready for the totals that are to be merged into that of its `share`. The ticket is done
    /// when all have been stored.
    pub fn handle_gather(&mut self, ticket: Ticket, share: ShareId) {
        if self.accepts(ticket) {
            self.merges.gather(ticket, share, &mut self.actions);
        }
    }

    /// As [`handle_gather`](Self::handle_gather) on the owner, which submitted the merge in `epoch`. The
    /// `contributors` are the other ranks, in order, each with its count of shares so far.
    pub fn handle_merge(
        &mut self,
        ticket: Ticket,
        epoch: u32,
        tag: u32,
        contributors: &[TransferId],
    ) {
        if self.accepts(ticket) {
            let actions = &mut self.actions;
            self.merges.order_totals(ticket, self.rank, (epoch, tag), contributors, actions);
        }
    }

    /// An [`Action::ReceiveTotal`] is complete.
    pub fn handle_stored(&mut self, ticket: Ticket) {
        self.merges.stored(ticket, &mut self.actions);
    }

    /// The total of a `share` is ready to leave.
    pub fn handle_total(&mut self, ticket: Ticket, share: ShareId, tag: u32) {
        if self.accepts(ticket) {
            self.merges.hand_in(ticket, share, tag, &mut self.actions);
        }
    }

    /// A send's datum is ready.
    pub fn handle_ready(&mut self, send: Outgoing) {
        if self.accepts(send.ticket) {
            self.transfers.ready(send, &mut self.actions);
        }
    }

    /// An [`Action::SendData`] is complete.
    pub fn handle_sent(&mut self, version: u128) {
        self.has_news = true;
        self.transfers.sent(version);
    }

    /// A result is to be read out or, if `last`, nothing more will be submitted. The ticket is done
    /// when every rank has come this far with no difference and, if `last`, has drained.
    pub fn handle_agreement(&mut self, ticket: Ticket, last: bool) {
        if self.accepts(ticket) {
            self.agreement.reach(self.audit.unmatched.epoch(), ticket, last);
            let verdict = self.audit.end_epoch();
            self.report_difference(verdict);
            let verdict = self.merges.end_epoch();
            self.report_merge(verdict);
        }
    }

    /// As [`handle_agreement`](Self::handle_agreement) for a result, whose `call` a mismatch then names.
    pub fn handle_read(&mut self, ticket: Ticket, call: D) {
        while self.reads.front().is_some_and(|&(epoch, _)| !self.agreement.is_pending(epoch)) {
            self.reads.pop_front();
        }
        self.reads.push_back((self.audit.unmatched.epoch(), call));
        self.handle_agreement(ticket, false);
    }

    /// All of this rank's tasks have finished.
    pub fn handle_drained(&mut self) {
        self.has_news = true;
        self.drained = true;
    }

    /// The ticket is done when the peers have caught up to within `entries`. Only one throttle may
    /// wait at a time.
    pub fn handle_throttle(&mut self, ticket: Ticket, entries: usize) {
        if self.accepts(ticket) {
            self.throttle = Some(Throttle { ticket, entries });
        }
    }

    /// Only a frame can give this rank anything to do: its submitter waits, no task is ready or
    /// running, and every action has been taken and is complete. Call this now and then for as long
    /// as the rank stays idle.
    pub fn handle_idle(&mut self) {
        if !self.failed {
            self.has_news = true;
            self.deadlock.idle(&mut self.actions);
        }
    }

    /// Fails the scope for a deadlock, here and below. Each rank tells its own side, as none can know
    /// whose wait came first.
    fn fail_as_stuck(&mut self) {
        for to in self.place.children() {
            self.actions.push_back(Action::SendFrame { to, frame: Frame::Stuck {} });
        }
        let rank = self.in_world(self.rank);
        let mut behind: Vec<_> = self.audit.oldest().chain(self.merges.oldest()).collect();
        behind.sort_by_key(|&(peer, _)| peer);
        let mut text = String::new();
        for (peer, own) in behind.into_iter().take(MOST_PEERS_NAMED) {
            let peer = self.in_world(peer);
            text += &format!("; rank {rank} has {own}, but rank {peer} has not come to that");
        }
        let text =
            format!("every rank waits for another, so they do not submit the same tasks{text}");
        self.fail(Failure { rank, kind: FailureKind::Mismatch {}, text });
    }

    /// The scope has failed here. Every other rank is told.
    pub fn handle_failure(&mut self, failure: Failure) {
        if self.failed {
            return;
        }
        let failure = Failure { text: shorten(failure.text), ..failure };
        let rank = self.rank;
        if is_small_group(self.size()) {
            // No rank then depends on another's having opened the scope.
            self.fail_and_tell((0..self.size()).filter(|&to| to != rank), failure);
        } else {
            self.fail_and_tell(self.place.neighbours(), failure);
        }
    }

    fn fail_and_tell(&mut self, others: impl Iterator<Item = Rank>, failure: Failure) {
        for to in others {
            let frame = Frame::Failed { failure: failure.clone() };
            self.actions.push_back(Action::SendFrame { to, frame });
        }
        self.fail(failure);
    }

    /// Reports the scope's first failure, and ends every ticket that waits.
    fn fail(&mut self, failure: Failure) {
        if self.failed {
            return;
        }
        self.failed = true;
        self.actions.push_back(Action::Fail(failure));
        self.transfers.cancel(&mut self.actions);
        self.merges.cancel(&mut self.actions);
        self.agreement.cancel(&mut self.actions);
        if let Some(throttle) = self.throttle.take() {
            self.actions.push_back(Action::Done(throttle.ticket));
        }
    }

    /// A frame from another rank of the group, with its body and the body's size.
    pub fn handle_frame(&mut self, from: Rank, frame: Frame, body: B, bytes: u64) {
        self.has_news = true;
        if frame.is_counted() {
            self.deadlock.counts.received += 1;
        }
        let is_peer = |rank: Rank| rank != self.rank && rank < self.size();
        let verdict = match frame {
            Frame::Data { origin, count, tag, beyond }
                if !self.failed && is_peer(origin) && beyond.iter().all(|&(to, _)| is_peer(to)) =>
            {
                let datum = Incoming { tag, body, bytes, beyond };
                self.transfers.arrive((origin, count), datum, &mut self.actions)
            }
            Frame::Total { owner, count, tag } if !self.failed => {
                self.merges.arrive(from, (owner, count), tag, body, &mut self.actions)
            }
            frame => {
                self.actions.push_back(Action::Decline(body));
                if self.failed { Ok(()) } else { self.hear(from, frame) }
            }
        };
        if let Err(violation) = verdict {
            let rank = self.in_world(from);
            let text = format!("rank {rank} {violation}");
            self.handle_failure(Failure { rank, kind: FailureKind::Lost {}, text });
        }
    }

    /// Acts on a frame that brings no datum for this rank.
    fn hear(&mut self, from: Rank, frame: Frame) -> Result<(), ProtocolViolation> {
        match frame {
            Frame::Progress { posted, first, entries } => {
                self.transfers.hear(from, posted);
                let verdict = self.audit.hear(from, EntryRun { first, entries });
                self.report_difference(verdict);
            }
            Frame::Differs { index, own } => {
                let mut sides = [
                    (self.in_world(self.rank), self.describe(from, index)),
                    (self.in_world(from), own),
                ];
                // The lower rank comes first, so that the message is the same whichever side writes
                // it.
                sides.sort_unstable();
                let [(a, a_does), (b, b_does)] = sides;
                let nth = index.saturating_add(1);
                self.mismatch(format!(
                    "ranks {a} and {b} do not submit the same tasks; they first differ at step {nth} \
                     of those that concern both, where rank {a} has {a_does}, and rank {b} has {b_does}"
                ));
            }
            Frame::Up { epoch, last } => self.agreement.hear_up(from, epoch, last)?,
            Frame::Down { epoch } => self.agreement.hear_down(from, epoch, &mut self.actions)?,
            Frame::Order { order } => {
                let is_peer = |rank: Rank| rank != self.rank && rank < self.size();
                if !is_peer(order.owner) || !order.below.iter().all(|&(rank, _)| is_peer(rank)) {
                    return Err(ProtocolViolation::OutOfTurn);
                }
                let verdict = self.merges.hear_order(from, order, &mut self.actions);
                self.report_merge(verdict);
            }
            Frame::Idle { sent, received } => {
                self.deadlock.hear_report(from, Counts { sent, received }, &mut self.actions)?;
            }
            Frame::Probe {} => self.deadlock.hear_probe(from, &mut self.actions)?,
            Frame::Stuck {} => self.fail_as_stuck(),
            Frame::Failed { failure } => {
                self.fail_and_tell(self.place.neighbours().filter(|&to| to != from), failure);
            }
            Frame::Data { .. } | Frame::Total { .. } => return Err(ProtocolViolation::OutOfTurn),
        }
        Ok(())
    }

    /// This rank's entry with `peer` at `index`, in words.
    fn describe(&self, peer: Rank, index: u64) -> String {
        match self.audit.missed_epoch(peer).and_then(|epoch| self.read_that_ends(epoch)) {
            Some(call) => shorten(format!("nothing more before {call}")),
            None => in_words(self.audit.own(peer, index)),
        }
    }

    /// The call that ended `epoch` on this rank, if one is known to have read a result there.
    fn read_that_ends(&self, epoch: u32) -> Option<&D> {
        self.reads.iter().find(|&&(ended, _)| ended == epoch).map(|(_, call)| call)
    }

    fn report_merge(&mut self, verdict: Result<(), MergeMismatch>) {
        let Err(MergeMismatch { share: share @ (owner, count) }) = verdict else { return };
        let rank = self.in_world(self.rank);
        let owner = self.in_world(owner);
        let nth = count.saturating_add(1);
        let own = in_words(self.merges.own(share));
        self.mismatch(format!(
            "ranks {owner} and {rank} do not submit the same tasks; they first differ at merge {nth} of \
             those in which rank {owner} takes a total from rank {rank}, where rank {rank} has {own}"
        ));
    }

    /// Sends this rank's side of a difference to the peer, once. The peer then has both sides, and
    /// fails the scope with a message that names them.
    fn report_difference(&mut self, verdict: Result<(), Difference>) {
        if let Err(Difference { peer: to, index }) = verdict
            && self.asked.insert(to)
        {
            let frame = Frame::Differs { index, own: self.describe(to, index) };
            self.actions.push_back(Action::SendFrame { to, frame });
        }
    }

    /// Fails the scope because the ranks do not submit the same tasks.
    fn mismatch(&mut self, text: String) {
        let rank = self.in_world(self.rank);
        self.handle_failure(Failure { rank, kind: FailureKind::Mismatch {}, text });
    }

    /// The next action. Whatever has collected since there last was none goes out together.
    #[inline]
    pub fn poll(&mut self) -> Option<Action<B>> {
        if self.actions.is_empty() && std::mem::take(&mut self.has_news) && !self.failed {
            self.flush();
        }
        let action = self.actions.pop_front()?;
        self.deadlock.counts.sent += match &action {
            Action::SendFrame { frame, .. } | Action::SendData { frame, .. } => {
                frame.is_counted().into()
            }
            Action::Receive { relays, .. } => relays.len() as u64,
            _ => 0,
        };
        Some(action)
    }

    /// Turns what has collected into actions: sends, news for peers, and the ends of waits.
    fn flush(&mut self) {
        self.transfers.flush(&mut self.actions);
        self.uninformed.sort_unstable();
        self.uninformed.dedup();
        for to in self.uninformed.drain(..) {
            let posted = self.transfers.announce(to);
            self.audit.take_unsent(to, |EntryRun { first, entries }| {
                let frame = Frame::Progress { posted, first, entries };
                self.actions.push_back(Action::SendFrame { to, frame });
            });
        }
        if self.deadlock.is_found {
            return self.fail_as_stuck();
        }
        if let Some(Throttle { ticket, entries }) = self.throttle
            && self.audit.unmatched.total() + self.merges.unordered.total() <= entries
        {
            self.throttle = None;
            self.actions.push_back(Action::Done(ticket));
        }
        let is_ready = |epoch, last: bool| {
            self.asked.is_empty()
                && self.audit.unmatched.has_verified(epoch)
                && self.merges.unordered.has_verified(epoch)
                && (self.drained || !last)
        };
        if let Err(mismatch) = self.agreement.advance(is_ready, &mut self.actions) {
            self.report_end(mismatch);
        }
    }

    fn report_end(&mut self, EndMismatch { epoch, ends, reads }: EndMismatch) {
        let ends = self.in_world(ends);
        let reads = self.in_world(reads);
        let call = self
            .read_that_ends(epoch)
            .map(|call| format!("; the last such call on rank {reads} is {call}"));
        self.mismatch(format!(
            "rank {ends} ends the scope where rank {reads} reads a result; every rank must read each{}",
            call.unwrap_or_default()
        ));
    }

    /// The tickets that wait for other ranks.
    pub fn waiting(&self) -> impl Iterator<Item = (Ticket, Waiting)> {
        let agreements = self
            .agreement
            .waiting()
            .filter_map(|(ticket, peer)| Some((ticket, Waiting::ToAgree(peer?))));
        self.transfers.waiting().chain(self.merges.waiting()).chain(agreements)
    }
}
