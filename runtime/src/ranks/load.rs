//! The memory of a transfer, as the network holds it.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::protocol::{Frame, ScopeId, Ticket, Tickets};
use neardag_comm::{Cargo, Rank};
use neardag_topology::ZoneId;

use super::collection::Slice;
use super::pool::Landed;

/// Bytes that stay as they are for as long as this is held.
#[derive(Clone)]
pub(super) enum Bytes {
    /// A datum's own, or a region of them, which an unfinished errand reads.
    Lent(&'static [u8], Option<Box<Slice>>),
    Packed(Arc<Vec<u8>>),
    Arrived(Arc<Landed>),
}

pub(super) struct Load {
    pub(super) scope: ScopeId,
    /// When it set out, by the trace's clock.
    pub(super) start: u64,
    pub(super) way: Way,
}

pub(super) enum Way {
    Out {
        bytes: Bytes,
        tickets: Tickets,
        version: Option<u128>,
    },
    In {
        buffer: Landed,
        zone: ZoneId,
        ticket: Ticket,
        relays: Vec<(Rank, Frame)>,
        holder: Option<Rank>,
    },
}

impl Bytes {
    pub(super) fn len(&self) -> usize {
        if let Self::Lent(_, Some(slice)) = self { slice.bytes() } else { self.segment(0).len() }
    }

    fn segment(&self, index: usize) -> &[u8] {
        match self {
            Self::Lent(whole, Some(slice)) => slice.run(whole, index),
            Self::Lent(bytes, None) => bytes,
            Self::Packed(bytes) => bytes,
            Self::Arrived(bytes) => bytes,
        }
    }
}

impl Cargo for Load {
    fn segments(&self) -> usize {
        if let Way::Out { bytes: Bytes::Lent(_, Some(slice)), .. } = &self.way {
            slice.0.runs
        } else {
            1
        }
    }

    fn segment(&self, index: usize) -> &[u8] {
        match &self.way {
            Way::Out { bytes, .. } => bytes.segment(index),
            Way::In { buffer, .. } => buffer,
        }
    }

    fn bytes(&self) -> usize {
        match &self.way {
            Way::Out { bytes, .. } => bytes.len(),
            Way::In { buffer, .. } => buffer.len(),
        }
    }

    fn room(&mut self) -> &mut [u8] {
        if let Way::In { buffer, .. } = &mut self.way { buffer } else { &mut [] }
    }
}
