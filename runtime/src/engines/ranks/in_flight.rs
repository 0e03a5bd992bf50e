//! The memory of a send or a receive, for as long as the network holds it.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::protocol::{Frame, ScopeId, ShareId, Ticket, Tickets};
use neardag_comm::{Body, DeviceRange, Rank, TransferBuffer};
use neardag_topology::ZoneId;

use super::receive_buffer::ReceiveBuffer;
use super::region::SizedRegion;
use crate::graph::direct_space::{Lent, Room};

/// Bytes that stay as they are for as long as this is held.
#[derive(Clone)]
pub(super) enum SendBuffer {
    /// A plain datum's own bytes, or a region of them, which an unfinished transfer task reads.
    InPlace { whole: &'static [u8], region: Option<Box<SizedRegion>> },
    /// A copy: of a `Payload`, a region, a notice or a small replica.
    Packed(Arc<Vec<u8>>),
    /// A replica that has arrived, and goes on down a broadcast's tree.
    Relayed(Arc<ReceiveBuffer>),
    /// A datum's replica on a device.
    OnDevice(Lent),
}

impl SendBuffer {
    pub(super) fn in_place(whole: &'static [u8], region: Option<SizedRegion>) -> Self {
        match region {
            Some(region) if region.region.runs == 1 => {
                Self::InPlace { whole: region.run(whole, 0), region: None }
            }
            _ => Self::InPlace { whole, region: region.map(Box::new) },
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::InPlace { region: Some(region), .. } => region.bytes(),
            Self::OnDevice(lent) => lent.range.bytes(),
            _ => self.segment(0).len(),
        }
    }

    fn segments(&self) -> usize {
        match self {
            Self::InPlace { region: Some(sized), .. } => sized.region.runs,
            _ => 1,
        }
    }

    fn segment(&self, index: usize) -> &[u8] {
        match self {
            Self::InPlace { whole, region: Some(region) } => region.run(whole, index),
            Self::InPlace { whole, region: None } => whole,
            Self::Packed(bytes) => bytes,
            Self::Relayed(bytes) => bytes,
            Self::OnDevice(_) => unreachable!("only UCX reads a device's memory"),
        }
    }
}

pub(super) struct InFlight {
    pub(super) scope: ScopeId,
    pub(super) direction: Direction,
}

pub(super) enum Direction {
    Send(SendInFlight),
    /// Boxed, since small data need none, and every send would be slower to move.
    Receive(Box<ReceiveInFlight>),
}

pub(super) struct SendInFlight {
    pub(super) buffer: SendBuffer,
    /// The transfer tasks that end with this send. A relay has none.
    pub(super) tickets: Tickets,
    /// The version to report to the exchange when the send is complete, if it has asked for that.
    pub(super) version: Option<u128>,
}

pub(super) struct ReceiveInFlight {
    pub(super) buffer: ReceiveBuffer,
    /// Where the bytes go in place of the buffer, which is then only the datum's place on the host.
    pub(super) room: Option<Box<dyn Room>>,
    /// The zone that was chosen for the buffer.
    pub(super) zone: ZoneId,
    pub(super) ticket: Ticket,
    /// Whether the bytes are a `Notice`, and not the datum.
    pub(super) is_notice: bool,
    pub(super) purpose: Purpose,
    /// The world's rank that the bytes have yet to be fetched from, if they have.
    pub(super) holder: Option<Rank>,
}

pub(super) enum Purpose {
    /// The bytes are a receive's datum, and go on to these ranks, each with its frame.
    Datum {
        relays: Vec<(Rank, Frame)>,
    },
    Total(Total),
}

/// The bytes are the total of a `share`, `from` a rank of the group.
#[derive(Clone, Copy)]
pub(super) struct Total {
    pub(super) from: Rank,
    pub(super) share: ShareId,
    /// When it came, by the trace's clock.
    pub(super) came_at: u64,
}

impl TransferBuffer for InFlight {
    fn segments(&self) -> usize {
        match &self.direction {
            Direction::Send(send) => send.buffer.segments(),
            Direction::Receive(_) => 1,
        }
    }

    fn segment(&self, index: usize) -> &[u8] {
        match &self.direction {
            Direction::Send(send) => send.buffer.segment(index),
            Direction::Receive(receive) => &receive.buffer,
        }
    }

    fn bytes(&self) -> usize {
        match &self.direction {
            Direction::Send(send) => send.buffer.bytes(),
            Direction::Receive(receive) => receive.buffer.len(),
        }
    }

    fn on_device(&self) -> Option<DeviceRange> {
        match &self.direction {
            Direction::Send(SendInFlight { buffer: SendBuffer::OnDevice(lent), .. }) => {
                Some(lent.range)
            }
            Direction::Send(_) => None,
            Direction::Receive(receive) => receive.room.as_ref().map(|room| room.range()),
        }
    }

    fn room(&mut self) -> &mut [u8] {
        match &mut self.direction {
            Direction::Send(_) => &mut [],
            Direction::Receive(receive) => &mut receive.buffer,
        }
    }
}

/// A body that the exchange has matched with a task.
pub(super) struct Arrival {
    pub(super) ticket: Ticket,
    pub(super) body: Body,
    /// Whether the body is a `Notice`, and not the datum.
    pub(super) is_notice: bool,
}

/// A receive that waits for its turn; see `read_ahead`.
pub(super) struct WaitingPull {
    pub(super) scope: ScopeId,
    pub(super) arrival: Arrival,
}
