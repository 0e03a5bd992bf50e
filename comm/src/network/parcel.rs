//! The memory that UCX is given, which is the caller's cargo or a buffer of ours.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::rc::Rc;

use super::packet::Header;
use crate::{Cargo, Rank};

/// At most this many spare buffers are kept, each of at most this size.
const MOST_SPARES: usize = 16;
const LARGEST_SPARE: usize = 4 << 20;

/// A cargo on its way out.
pub(super) struct Freight<C> {
    pub(super) cargo: C,
    /// Its segments end to end, if they are to go so.
    pub(super) packed: Option<Vec<u8>>,
}

pub(super) enum Parcel<C> {
    Batch(Vec<u8>),
    Out(Freight<C>),
    /// A part of a contiguous freight.
    Stripe(Rc<Freight<C>>, Range<usize>),
    In(C),
    /// Room for the body of a packet that is of no use without it, with the link that it came by.
    Awaited(Box<(Rank, usize, Header)>, Vec<u8>),
}

impl<C> Parcel<C> {
    /// Whether the caller waits to have it back.
    pub(super) fn is_borrowed(&self) -> bool {
        !matches!(self, Self::Batch(_) | Self::Awaited(..))
    }
}

impl<C: Cargo> Freight<C> {
    pub(super) fn segments(&self) -> usize {
        if self.packed.is_some() { 1 } else { self.cargo.segments() }
    }

    pub(super) fn segment(&self, index: usize) -> &[u8] {
        self.packed.as_deref().unwrap_or_else(|| self.cargo.segment(index))
    }
}

impl<C: Cargo> Cargo for Parcel<C> {
    fn segments(&self) -> usize {
        if let Self::Out(freight) = self { freight.segments() } else { 1 }
    }

    fn segment(&self, index: usize) -> &[u8] {
        match self {
            Self::Batch(bytes) | Self::Awaited(_, bytes) => bytes,
            Self::Out(freight) => freight.segment(index),
            Self::Stripe(freight, part) => &freight.segment(0)[part.clone()],
            Self::In(_) => &[],
        }
    }

    fn room(&mut self) -> &mut [u8] {
        match self {
            Self::In(cargo) => cargo.room(),
            Self::Awaited(_, room) => room,
            _ => &mut [],
        }
    }
}

/// Empty buffers for batches and packing.
#[derive(Default)]
pub(super) struct Spares(Vec<Vec<u8>>);

impl Spares {
    pub(super) fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub(super) fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < MOST_SPARES && (1..=LARGEST_SPARE).contains(&buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}
