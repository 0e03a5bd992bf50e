//! What the protocol of a scope asks of its caller, and what it tells the caller it is waiting for.

use super::message::{Failure, Frame, ShareId};
use crate::Rank;

/// The caller's name for something that it waits for: a send, a receive, some totals, an agreement or a throttle.
pub type Ticket = u64;

/// The tickets that end together. Mostly there is one.
pub type Tickets = smallvec::SmallVec<[Ticket; 2]>;

/// What the caller is to do. `B` is a message's body.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Action<B> {
    /// Send a frame that has no body.
    SendFrame { to: Rank, frame: Frame },
    /// Send a frame with the bytes of any of `tickets`, which are all done once the send is complete.
    /// Then pass the `version`, if there is one, to [`handle_sent`](super::Exchange::handle_sent).
    SendData { to: Rank, frame: Frame, tickets: Tickets, version: Option<u128> },
    /// Take the body, which completes the receive `ticket`, and send it on with each of `relays`. If it
    /// `is_notice`, the body says why the sender has no datum to give.
    Receive { ticket: Ticket, body: B, is_notice: bool, relays: Vec<(Rank, Frame)> },
    /// Take the body, which is the total `from` one of the ranks that the gathering task `ticket` waits for,
    /// or else a notice. Then call [`handle_stored`](super::Exchange::handle_stored).
    ReceiveTotal { ticket: Ticket, from: Rank, share: ShareId, body: B, is_notice: bool },
    /// Drop the body.
    Decline(B),
    /// The ticket's agreement has been reached, its throttle lifted or its totals stored. After a failure,
    /// every ticket ends this way.
    Done(Ticket),
    /// The scope has failed. This action comes once, before the tickets that the failure ends.
    Fail(Failure),
}

/// What a ticket waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// A receive waits for a datum from this rank.
    ToReceive(Rank),
    /// A send waits for this rank to submit the task that needs the datum.
    ToSend(Rank),
    /// An agreement waits for this rank, and those beyond it in the tree, to come to the same point.
    ToAgree(Rank),
}
