//! What a transfer task stands for.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use neardag_comm::Rank;
use neardag_comm::protocol::{Counter, ShareId, TransferId};
use smallvec::{SmallVec, smallvec};

use super::codec::Codec;
use super::description::TransferDescription;
use super::fill::NearbyDatum;
use super::receive_buffer::ReceiveBuffer;
use super::region::SizedRegion;
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;

pub(super) enum Operation {
    /// The task reads the transfer's slot.
    Send(Transfer),
    /// The task writes the transfer's slot.
    Receive(Transfer),
    /// A send of this rank's total, for which the transfer's peer and count name the share. It goes to
    /// whichever rank has ordered it.
    HandIn(Transfer),
    Gather(Box<Gathering>),
    /// Ends when all ranks have come this far, and have submitted alike. The `last` also waits until
    /// all their tasks have finished.
    Agree {
        last: bool,
        /// The call that reads or changes a datum here, if one does.
        call: Option<TransferDescription>,
    },
    /// Ends when the peers are within so many entries of this rank's audit.
    Throttle {
        entries: usize,
    },
}

/// One datum's way to or from another rank. It is small enough for a task's own block.
pub(super) struct Transfer {
    /// The other rank, by its number in the group.
    pub(super) peer: Rank,
    /// How many transfers in this direction the two ranks have had before.
    pub(super) count: u64,
    /// A hash of what is transferred, which both ranks must agree on.
    pub(super) tag: u32,
    pub(super) slot: SlotPtr,
    /// For a send of a datum that has been split, the undivided data that cover it.
    pub(super) leaves: Option<Box<[SlotPtr]>>,
    /// For a receive, whether the buffer is going to be the datum's for good.
    pub(super) is_final: bool,
    /// Whether the datum may leave from a device, or arrive on one; see `direct`.
    pub(super) may_be_direct: bool,
    pub(super) if_spoiled: IfSpoiled,
    pub(super) codec: &'static Codec,
    /// For a send, the region that goes, unless all of the datum does.
    pub(super) region: Option<Box<SizedRegion>>,
    /// For a receive on a machine with several zones, the other data of the task that needs it.
    pub(super) nearby: Box<[NearbyDatum]>,
    pub(super) description: TransferDescription,
}

impl Transfer {
    pub(super) fn leaves(&self) -> &[SlotPtr] {
        self.leaves.as_deref().unwrap_or(std::slice::from_ref(&self.slot))
    }
}
/// What a send does with a datum that a section's failure has spoiled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfSpoiled {
    /// A notice goes in its place.
    Notify,
    /// The datum is moving, and a notice would lose its only values.
    FailScope,
    /// The scope is ending, and lent memory gets what a local datum would hold.
    Send,
}

/// The totals that have come for one merge, each with its sender.
pub(super) type Inbox = Mutex<Vec<(Rank, ReceiveBuffer)>>;

/// Waits for the totals of the ranks below this one in a merge's tree.
pub(super) struct Gathering {
    pub(super) role: Role,
    /// Stands for the inbox: the task writes it, and a notice spoils it.
    pub(super) slot: SlotPtr,
    pub(super) inbox: Arc<Inbox>,
    /// The datum that the totals are going to be merged into.
    pub(super) nearby: NearbyDatum,
    pub(super) description: TransferDescription,
}

pub(super) enum Role {
    Contributor(ShareId),
    /// The fields are the arguments of `Exchange::handle_merge`.
    Owner {
        epoch: u32,
        tag: u32,
        contributors: Vec<TransferId>,
    },
}

impl Operation {
    /// The task's accesses, to undivided data.
    pub(super) fn uses(&self) -> SmallVec<[Use; 2]> {
        match self {
            Self::Send(transfer) | Self::HandIn(transfer) => {
                transfer.leaves().iter().map(|&leaf| Use::of(leaf, Mode::Read)).collect()
            }
            Self::Receive(transfer) => smallvec![Use::of(transfer.slot, Mode::Write)],
            Self::Gather(gathering) => smallvec![Use::of(gathering.slot, Mode::Write)],
            Self::Agree { .. } | Self::Throttle { .. } => SmallVec::new(),
        }
    }

    /// The numbers that the operation has been given, each with the counter that gave it.
    pub(super) fn counts(&self) -> SmallVec<[(Counter, u64); 1]> {
        match self {
            Self::Send(transfer) => smallvec![(Counter::Sent(transfer.peer), transfer.count)],
            Self::Receive(transfer) => {
                smallvec![(Counter::Received(transfer.peer), transfer.count)]
            }
            Self::HandIn(transfer) => smallvec![(Counter::HandedIn(transfer.peer), transfer.count)],
            Self::Gather(gathering) => match &gathering.role {
                &Role::Contributor((owner, count)) => smallvec![(Counter::HandedIn(owner), count)],
                Role::Owner { contributors, .. } => contributors
                    .iter()
                    .map(|&(peer, count)| (Counter::Collected(peer), count))
                    .collect(),
            },
            Self::Agree { .. } | Self::Throttle { .. } => SmallVec::new(),
        }
    }

    /// `None` unless the operation is a send or a receive.
    pub(super) fn transfer(&self) -> Option<&Transfer> {
        match self {
            Self::Send(transfer) | Self::Receive(transfer) | Self::HandIn(transfer) => {
                Some(transfer)
            }
            Self::Gather(_) | Self::Agree { .. } | Self::Throttle { .. } => None,
        }
    }

    /// `None` for an agreement or a throttle.
    pub(super) fn description(&self) -> Option<&TransferDescription> {
        match self {
            Self::Gather(gathering) => Some(&gathering.description),
            _ => Some(&self.transfer()?.description),
        }
    }
}
