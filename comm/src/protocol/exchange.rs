//! One rank's side of one scope: events go in, and actions come out.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::{self, Display};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::agreement::{Agreement, EndMismatch, neighbours};
use super::audit::{Difference, EntryRun, TransferAudit};
use super::deadlock::{Counts, Deadlock, IdleReport};
use super::message::{ProtocolViolation, shorten};
use super::transfers::{Incoming, Transfers};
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
    /// By rank in the group, the rank in the world.
    members: Arc<[Rank]>,
    transfers: Transfers<B>,
    audit: TransferAudit<D>,
    agreement: Agreement,
    deadlock: Deadlock,
    /// The peers that are yet to hear of new receives or entries.
    uninformed: BTreeSet<Rank>,
    throttle: Option<Throttle>,
    /// The peers that have been asked for their side of a difference.
    asked: FxHashSet<Rank>,
    /// Whether all of this rank's tasks have finished.
    drained: bool,
    failed: bool,
    actions: VecDeque<Action<B>>,
}

impl<B, D> fmt::Debug for Exchange<B, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("rank", &self.rank).finish_non_exhaustive()
    }
}

impl<B, D: Display> Exchange<B, D> {
    /// The side of `rank` in the group whose ranks in the world are `members`.
    pub fn new(rank: Rank, members: Arc<[Rank]>) -> Self {
        Self {
            rank,
            transfers: Transfers::new(rank),
            audit: TransferAudit::new(),
            agreement: Agreement::new(rank, members.len() as u32),
            deadlock: Deadlock::default(),
            members,
            uninformed: BTreeSet::new(),
            throttle: None,
            asked: FxHashSet::default(),
            drained: false,
            failed: false,
            actions: VecDeque::new(),
        }
    }

    /// The number of ranks in the group.
    fn size(&self) -> u32 {
        self.members.len() as u32
    }

    /// The world's number for a rank of the group.
    fn in_world(&self, rank: Rank) -> Rank {
        self.members[rank as usize]
    }

    /// Whether the scope goes on. If it has failed, `ticket` is done at once.
    fn accepts(&mut self, ticket: Ticket) -> bool {
        if self.failed {
            self.actions.push_back(Action::Done(ticket));
        }
        !self.failed
    }

    /// The next thing that concerns both this rank and `peer`, which must give it the same hash.
    pub fn handle_entry(&mut self, peer: Rank, hash: u32, description: D) {
        if !self.failed {
            self.uninformed.insert(peer);
            let verdict = self.audit.note(peer, hash, description);
            self.report_difference(verdict);
        }
    }

    /// A receive has been submitted. Those from one peer must come in the order of their numbers.
    pub fn handle_receive(&mut self, ticket: Ticket, from: TransferId, tag: u32) {
        if self.accepts(ticket) {
            let (peer, _) = from;
            self.uninformed.insert(peer);
            self.transfers.post(from, ticket, tag, &mut self.actions);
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
        self.transfers.sent(version);
    }

    /// A result is to be read out or, if `last`, nothing more will be submitted. The ticket is done
    /// when every rank has come this far with no difference and, if `last`, has drained.
    pub fn handle_checkpoint(&mut self, ticket: Ticket, last: bool) {
        if self.accepts(ticket) {
            self.agreement.reach(self.audit.epoch(), ticket, last);
            let verdict = self.audit.end_epoch();
            self.report_difference(verdict);
        }
    }

    /// All of this rank's tasks have finished.
    pub fn handle_drained(&mut self) {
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
        if !self.failed && self.deadlock.idle(self.rank, self.size(), &mut self.actions) {
            for to in 1..self.size() {
                self.actions.push_back(Action::SendFrame { to, frame: Frame::Stuck {} });
            }
            self.fail_as_stuck();
        }
    }

    /// Fails the scope for a deadlock. Each rank tells its own side, as none can know whose wait
    /// came first.
    fn fail_as_stuck(&mut self) {
        let rank = self.in_world(self.rank);
        let mut text = String::new();
        for (peer, own) in self.audit.oldest().take(MOST_PEERS_NAMED) {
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
        self.fail_and_tell((0..self.size()).filter(|&to| to != rank), failure);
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
        self.agreement.cancel(&mut self.actions);
        if let Some(throttle) = self.throttle.take() {
            self.actions.push_back(Action::Done(throttle.ticket));
        }
    }

    /// A frame from another rank of the group, with its body and the body's size.
    pub fn handle_frame(&mut self, from: Rank, frame: Frame, body: B, bytes: u64) {
        if frame.is_counted() {
            self.deadlock.counts.received += 1;
        }
        let is_peer = |rank: Rank| rank != self.rank && rank < self.size();
        let verdict = match frame {
            Frame::Data { origin, count, tag, beyond }
                if !self.failed && is_peer(origin) && beyond.iter().all(|&(to, _)| is_peer(to)) =>
            {
                let datum = Incoming { tag, body, bytes };
                self.transfers.arrive((origin, count), datum, &beyond, &mut self.actions)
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
            Frame::Idle { wave, sent, received } => {
                self.deadlock
                    .hear_report(from, IdleReport { wave, counts: Counts { sent, received } });
            }
            Frame::Probe { wave } => self.deadlock.hear_probe(wave),
            Frame::Stuck {} => self.fail_as_stuck(),
            Frame::Failed { failure } => {
                // The failure is passed on, as its sender may end before it has reached every rank.
                let others = neighbours(self.rank, self.size());
                self.fail_and_tell(others.filter(|&to| to != from), failure);
            }
            Frame::Data { .. } => return Err(ProtocolViolation::OutOfTurn),
        }
        Ok(())
    }

    /// This rank's entry with `peer` at `index`, in words.
    fn describe(&self, peer: Rank, index: u64) -> String {
        let none = || "nothing before it next reads a result or ends the scope".into();
        shorten(self.audit.own(peer, index).map_or_else(none, |own| format!("{own}")))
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
    pub fn poll(&mut self) -> Option<Action<B>> {
        if self.actions.is_empty() && !self.failed {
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
        while let Some(to) = self.uninformed.pop_first() {
            let posted = self.transfers.posted(to);
            let mut runs = self.audit.take_unsent(to);
            // With no new entries, the peer must still hear of new receives.
            if runs.is_empty() {
                runs.push(EntryRun::default());
            }
            for EntryRun { first, entries } in runs {
                let frame = Frame::Progress { posted, first, entries };
                self.actions.push_back(Action::SendFrame { to, frame });
            }
        }
        if let Some(Throttle { ticket, entries }) = self.throttle
            && self.audit.unmatched() <= entries
        {
            self.throttle = None;
            self.actions.push_back(Action::Done(ticket));
        }
        let is_ready = |epoch, last: bool| {
            self.asked.is_empty() && self.audit.has_verified(epoch) && (self.drained || !last)
        };
        if let Err(EndMismatch { ends, reads }) =
            self.agreement.advance(is_ready, &mut self.actions)
        {
            let ends = self.in_world(ends);
            let reads = self.in_world(reads);
            self.mismatch(format!(
                "rank {ends} ends the scope where rank {reads} reads a result; every rank must read each"
        ));
        }
    }

    /// The tickets that wait for other ranks.
    pub fn waiting(&self) -> impl Iterator<Item = (Ticket, Waiting)> {
        let checkpoints = self
            .agreement
            .waiting()
            .filter_map(|(ticket, peer)| Some((ticket, Waiting::ToAgree(peer?))));
        self.transfers.waiting().chain(checkpoints)
    }
}
