//! The record of where each of a runtime's buffers lies.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use neardag_schedulers::internal::{Place, PlacementState, Votes};
use rustc_hash::FxHashMap;

/// Where the pieces of one buffer lie.
pub(super) struct BufferPlaces {
    pub(super) bytes: usize,
    pub(super) piece_bytes: usize,
    pub(super) pieces: Vec<Place>,
}

/// A buffer in the table.
pub(super) struct Found<'a> {
    /// The buffer's first address.
    pub(super) start: usize,
    pub(super) record: &'a mut BufferPlaces,
}

#[derive(Default)]
pub(super) struct AllocationTable {
    /// By each buffer's first address. Only a machine with several zones keeps records. The blocks of
    /// a zone's arena never move, and share the record of their chunk.
    pub(super) records: BTreeMap<usize, BufferPlaces>,
    /// The buffers that await their blocks, in the order that they were allocated.
    pub(super) awaiting_blocks: Vec<Range<usize>>,
    /// By each datum's first address, the votes that data had when their last scope ended.
    pub(super) votes: FxHashMap<usize, Votes>,
}

impl BufferPlaces {
    /// Whether `bytes` are too few to have a piece to themselves, and so cannot move.
    pub(super) fn shares_a_piece(&self, bytes: &Range<usize>) -> bool {
        bytes.len() < self.piece_bytes.min(self.bytes)
    }

    /// The pieces that belong to `offsets`: those whose middle is inside the range, and the last
    /// piece if the range reaches the buffer's end. Parts of a buffer thus never claim the same piece.
    pub(super) fn pieces_of(&self, offsets: Range<usize>) -> Range<usize> {
        let nearest = |offset: usize| (offset + self.piece_bytes / 2) / self.piece_bytes;
        let end = if offsets.end >= self.bytes { self.pieces.len() } else { nearest(offsets.end) };
        nearest(offsets.start).min(end)..end
    }
}

impl AllocationTable {
    /// The runtime's buffer that holds all of `bytes`, if there is one.
    pub(super) fn find(&mut self, bytes: &Range<usize>) -> Option<Found<'_>> {
        let (&start, record) = self.records.range_mut(..=bytes.start).next_back()?;
        (bytes.end <= start + record.bytes).then_some(Found { start, record })
    }
}

/// The place of three quarters of `places`, or else `Spread`.
pub(super) fn commonest(places: impl ExactSizeIterator<Item = Place> + Clone) -> Place {
    // Only the middle place is tried: a run of three quarters of the places must include it.
    let middle = places.clone().nth(places.len() / 2).unwrap_or(Place::UNKNOWN);
    let alike = places.clone().filter(|place| place.zone() == middle.zone()).count();
    if 4 * alike >= 3 * places.len() { middle } else { Place::nowhere(PlacementState::Spread) }
}
