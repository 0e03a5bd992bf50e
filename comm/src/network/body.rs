//! The memory that UCX is given for a packet, which is the caller's buffer or one of ours.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::rc::Rc;

use super::packet::Arrival;
use crate::{DeviceRange, TransferBuffer};

/// The pool keeps at most this many buffers.
const MOST_POOLED: usize = 16;
/// The pool keeps no buffer that is larger than this.
const LARGEST_POOLED_BYTES: usize = 4 << 20;

/// The caller's buffer on its way out.
pub(super) struct SendBuffer<B> {
    pub(super) buffer: B,
    /// A copy of the buffer's segments end to end, if they are to go in one piece.
    pub(super) packed: Option<Vec<u8>>,
}

/// The memory that one packet's body is sent from, or fetched into. A caller's buffer is boxed, so that a
/// batch is cheap to move.
pub(super) enum PacketBody<B> {
    Batch(Vec<u8>),
    /// A whole datum that is being sent.
    Send(Box<SendBuffer<B>>),
    /// A part of a contiguous datum that is being sent. The datum's last stripe gives it back.
    Stripe(Rc<SendBuffer<B>>, Range<usize>),
    /// The caller's buffer, which a datum is being fetched into.
    Receive(Box<B>),
    /// Room for the body of a packet that cannot be unpacked until its body has been fetched.
    Awaited(Box<Arrival>, Vec<u8>),
}

impl<B> PacketBody<B> {
    /// Whether the caller waits to have this memory back.
    pub(super) fn is_borrowed(&self) -> bool {
        !matches!(self, Self::Batch(_) | Self::Awaited(..))
    }
}

impl<B: TransferBuffer> SendBuffer<B> {
    pub(super) fn segments(&self) -> usize {
        if self.packed.is_some() { 1 } else { self.buffer.segments() }
    }

    pub(super) fn segment(&self, index: usize) -> &[u8] {
        self.packed.as_deref().unwrap_or_else(|| self.buffer.segment(index))
    }
}

impl<B: TransferBuffer> TransferBuffer for PacketBody<B> {
    fn segments(&self) -> usize {
        if let Self::Send(send) = self { send.segments() } else { 1 }
    }

    fn segment(&self, index: usize) -> &[u8] {
        match self {
            Self::Batch(bytes) | Self::Awaited(_, bytes) => bytes,
            Self::Send(send) => send.segment(index),
            Self::Stripe(send, part) => &send.segment(0)[part.clone()],
            Self::Receive(_) => &[],
        }
    }

    fn on_device(&self) -> Option<DeviceRange> {
        match self {
            Self::Send(send) => send.buffer.on_device(),
            Self::Receive(buffer) => buffer.on_device(),
            _ => None,
        }
    }

    fn room(&mut self) -> &mut [u8] {
        match self {
            Self::Receive(buffer) => buffer.room(),
            Self::Awaited(_, room) => room,
            _ => &mut [],
        }
    }
}

/// Empty buffers for batches and packing.
#[derive(Default)]
pub(super) struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    pub(super) fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub(super) fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < MOST_POOLED && (1..=LARGEST_POOLED_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}
