//! One rank's side of one scope: events go in, and actions come out.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::{self, Display};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::agreement::Agreement;
use super::audit::{Audit, Difference};
use super::deadlock::Deadlock;
use super::message::shorten;
use super::transfers::Transfers;
use super::{Failure, FailureKind, Frame, Outgoing, Stop, Ticket, Tickets};
use crate::Rank;

/// What the caller is to do. `B` is a message's body.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Action<B> {
    /// Send a frame.
    Say { to: Rank, frame: Frame },
    /// Send a frame with the bytes of any of `tickets`, which are all done once that is complete.
    /// Then pass the `version`, if there is one, to [`Exchange::handle_sent`].
    Transmit { to: Rank, frame: Frame, tickets: Tickets, version: Option<u128> },
    /// Take the body, which completes the receive `ticket`, and send it on with each of `relays`.
    Land { ticket: Ticket, body: B, relays: Vec<(Rank, Frame)> },
    /// Drop the body.
    Decline(B),
    /// An agreement has been reached or, after a failure, anything at all is over.
    Done(Ticket),
    /// The scope has failed. This comes once, before the tickets that it ends.
    Fail(Failure),
}

/// What a ticket waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// A datum from this rank.
    ToReceive(Rank),
    /// That this rank submits the task that needs its datum.
    ToSend(Rank),
    /// That this rank, and those beyond it, come to the same point.
    ToAgree(Rank),
}

/// The protocol of one scope. `D` describes an entry to the user, if it turns out to differ.
pub struct Exchange<B, D> {
    rank: Rank,
    /// By rank in the group, the rank in the world.
    members: Arc<[Rank]>,
    transfers: Transfers<B>,
    audit: Audit<D>,
    agreement: Agreement,
    deadlock: Deadlock,
    /// The peers that are yet to hear of new receives or entries.
    uninformed: BTreeSet<Rank>,
    /// A ticket that is done when no more than so many entries are unmatched.
    throttle: Option<(Ticket, usize)>,
    /// The peers that have been asked for their side of a difference.
    asked: FxHashSet<Rank>,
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
    /// For the group's `rank`, of those whose ranks in the world are `members`.
    pub fn new(rank: Rank, members: Arc<[Rank]>) -> Self {
        Self {
            rank,
            transfers: Transfers::new(rank),
            audit: Audit::new(),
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

    /// Whether the scope goes on. If not, `ticket` is done.
    fn accepts(&mut self, ticket: Ticket) -> bool {
        self.actions.extend(self.failed.then_some(Action::Done(ticket)));
        !self.failed
    }

    /// The next thing that concerns both this rank and `peer`, which must give it the same hash.
    pub fn handle_entry(&mut self, peer: Rank, hash: u32, description: D) {
        if !self.failed {
            self.uninformed.insert(peer);
            let verdict = self.audit.note(peer, hash, description);
            self.judge(verdict);
        }
    }

    /// A receive has been submitted. Those from one peer must come in the order of their numbers.
    pub fn handle_receive(&mut self, ticket: Ticket, from: Stop, tag: u32) {
        if self.accepts(ticket) {
            self.uninformed.insert(from.0);
            self.transfers.post(from, ticket, tag, &mut self.actions);
        }
    }

    /// A send's datum is ready.
    pub fn handle_ready(&mut self, send: Outgoing) {
        if self.accepts(send.ticket) {
            self.transfers.ready(send, &mut self.actions);
        }
    }

    /// An [`Action::Transmit`] is complete.
    pub fn handle_sent(&mut self, version: u128) {
        self.transfers.sent(version);
    }

    /// A result is to be read out or, if `last`, nothing more will be submitted. The ticket is done
    /// when every rank has come this far with no difference and, if `last`, has drained.
    pub fn handle_checkpoint(&mut self, ticket: Ticket, last: bool) {
        if self.accepts(ticket) {
            let (epoch, verdict) = self.audit.turn();
            self.agreement.reach(epoch, ticket, last);
            self.judge(verdict);
        }
    }

    /// All of this rank's tasks have finished.
    pub fn handle_drained(&mut self) {
        self.drained = true;
    }

    /// The ticket is done when the peers have caught up to within `entries`. One at a time.
    pub fn handle_throttle(&mut self, ticket: Ticket, entries: usize) {
        self.throttle = self.accepts(ticket).then_some((ticket, entries));
    }

    /// Only a frame can give this rank anything to do: its submitter waits, no task is ready or
    /// running, and every action has been taken and is complete. Call it now and then while that lasts.
    pub fn handle_idle(&mut self) {
        let size = self.members.len() as u32;
        if !self.failed && self.deadlock.idle(self.rank, size, &mut self.actions) {
            self.actions.extend((1..size).map(|to| Action::Say { to, frame: Frame::Stuck {} }));
            self.stuck();
        }
    }

    /// Each rank tells its own side, as none can know whose wait came first.
    fn stuck(&mut self) {
        let (rank, mut text) = (self.members[self.rank as usize], String::new());
        for (peer, own) in self.audit.oldest().take(4) {
            text += &format!(
                "; rank {rank} has {own}, but rank {} has not come to that",
                self.members[peer as usize]
            );
        }
        let text =
            format!("every rank waits for another, so they do not submit the same tasks{text}");
        self.fail(Failure { rank, kind: FailureKind::Mismatch {}, text });
    }

    /// The scope has failed here. Every other rank is told.
    pub fn handle_failure(&mut self, failure: Failure) {
        let failure = Failure { text: shorten(failure.text), ..failure };
        let (rank, ranks) = (self.rank, if self.failed { 0 } else { self.members.len() as Rank });
        self.fail_and_tell((0..ranks).filter(|&to| to != rank), failure);
    }

    fn fail_and_tell(&mut self, others: impl Iterator<Item = Rank>, failure: Failure) {
        let tell = |to| Action::Say { to, frame: Frame::Failed { failure: failure.clone() } };
        self.actions.extend(others.map(tell));
        self.fail(failure);
    }

    fn fail(&mut self, failure: Failure) {
        if !std::mem::replace(&mut self.failed, true) {
            self.actions.push_back(Action::Fail(failure));
            self.transfers.cancel(&mut self.actions);
            self.agreement.cancel(&mut self.actions);
            self.actions.extend(self.throttle.take().map(|(ticket, _)| Action::Done(ticket)));
        }
    }

    /// A frame from another rank of the group, with its body and the size of that.
    pub fn handle_frame(&mut self, from: Rank, frame: Frame, body: B, bytes: u64) {
        self.deadlock.counts.1 += u64::from(frame.is_counted());
        let is_peer = |rank: Rank| rank != self.rank && (rank as usize) < self.members.len();
        let verdict = match frame {
            Frame::Data { origin, count, tag, beyond }
                if !self.failed && is_peer(origin) && beyond.iter().all(|stop| is_peer(stop.0)) =>
            {
                self.transfers.arrive(
                    (origin, count),
                    tag,
                    &beyond,
                    (body, bytes),
                    &mut self.actions,
                )
            }
            frame => {
                self.actions.push_back(Action::Decline(body));
                (self.failed || self.hear(from, frame))
                    .then_some(())
                    .ok_or("sent a frame out of turn")
            }
        };
        if let Err(fault) = verdict {
            let rank = self.members[from as usize];
            self.handle_failure(Failure {
                rank,
                kind: FailureKind::Lost {},
                text: format!("rank {rank} {fault}"),
            });
        }
    }

    /// Returns whether the frame makes sense.
    fn hear(&mut self, from: Rank, frame: Frame) -> bool {
        match frame {
            Frame::Progress { posted, first, entries } => {
                self.transfers.hear(from, posted);
                let verdict = self.audit.hear(from, first, entries);
                self.judge(verdict);
            }
            Frame::Differs { index, own } => {
                let mut sides = [(self.rank, self.describe(from, index)), (from, own)]
                    .map(|(rank, deed)| (self.members[rank as usize], deed));
                sides.sort_unstable();
                let [(a, a_does), (b, b_does)] = sides;
                let nth = index.saturating_add(1);
                self.mismatch(format!(
                    "ranks {a} and {b} do not submit the same tasks; they first differ at step {nth} \
                     of those that concern both, where rank {a} has {a_does}, and rank {b} has {b_does}"
                ));
            }
            Frame::Up { epoch, last } => return self.agreement.hear_up(from, epoch, last),
            Frame::Down { epoch } => {
                return self.agreement.hear_down(from, epoch, &mut self.actions);
            }
            Frame::Idle { wave, counts } => self.deadlock.hear_report(from, (wave, counts)),
            Frame::Probe { wave } => self.deadlock.hear_probe(wave),
            Frame::Stuck {} => self.stuck(),
            Frame::Failed { failure } => {
                // Its sender may end before it has reached everyone.
                let others = super::neighbours(self.rank, self.members.len() as u32);
                self.fail_and_tell(others.filter(|&to| to != from), failure);
            }
            Frame::Data { .. } => return false,
        }
        true
    }

    fn describe(&self, peer: Rank, index: u64) -> String {
        let none = || "nothing before it next reads a result or ends the scope".into();
        shorten(self.audit.own(peer, index).map_or_else(none, |own| format!("{own}")))
    }

    /// The peer has the other half of the story, so it is the one to tell it.
    fn judge(&mut self, verdict: Result<(), Difference>) {
        if let Some((to, index)) = verdict.err().filter(|&(peer, _)| self.asked.insert(peer)) {
            let frame = Frame::Differs { index, own: self.describe(to, index) };
            self.actions.push_back(Action::Say { to, frame });
        }
    }

    fn mismatch(&mut self, text: String) {
        let rank = self.members[self.rank as usize];
        self.handle_failure(Failure { rank, kind: FailureKind::Mismatch {}, text });
    }

    /// The next action. Whatever has collected since there last was none goes out together.
    pub fn poll(&mut self) -> Option<Action<B>> {
        if self.actions.is_empty() && !self.failed {
            self.flush();
        }
        let action = self.actions.pop_front()?;
        self.deadlock.counts.0 += match &action {
            Action::Say { frame, .. } | Action::Transmit { frame, .. } => frame.is_counted().into(),
            Action::Land { relays, .. } => relays.len() as u64,
            _ => 0,
        };
        Some(action)
    }

    fn flush(&mut self) {
        self.transfers.flush(&mut self.actions);
        while let Some(to) = self.uninformed.pop_first() {
            let (posted, mut frames) = (self.transfers.posted(to), self.audit.take_unsent(to));
            frames.resize_with(frames.len().max(1), Default::default);
            let progress = |(first, entries)| Action::Say {
                to,
                frame: Frame::Progress { posted, first, entries },
            };
            self.actions.extend(frames.into_iter().map(progress));
        }
        let caught_up = self.throttle.take_if(|(_, entries)| self.audit.unmatched() <= *entries);
        self.actions.extend(caught_up.map(|(ticket, _)| Action::Done(ticket)));
        let is_ready = |epoch, last: bool| {
            self.asked.is_empty() && self.audit.has_verified(epoch) && (self.drained || !last)
        };
        if let Err((child, child_ends)) = self.agreement.advance(is_ready, &mut self.actions) {
            let [ends, reads] = if child_ends { [child, self.rank] } else { [self.rank, child] }
                .map(|rank| self.members[rank as usize]);
            self.mismatch(format!("rank {ends} ends the scope where rank {reads} reads a result; every rank must read each"));
        }
    }

    /// The tickets that wait for other ranks.
    pub fn waiting(&self) -> impl Iterator<Item = (Ticket, Waiting)> {
        let transfers = self.transfers.waiting().map(|(ticket, peer, sends)| {
            (ticket, if sends { Waiting::ToSend(peer) } else { Waiting::ToReceive(peer) })
        });
        transfers.chain(
            self.agreement
                .waiting()
                .filter_map(|(ticket, peer)| Some((ticket, Waiting::ToAgree(peer?)))),
        )
    }
}
