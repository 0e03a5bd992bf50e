//! The record of where each of a runtime's buffers lies.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use neardag_schedulers::placement::Votes;
use neardag_schedulers::placement::{Place, Tenure};

/// Where the pieces of one buffer lie.
pub(super) struct Record {
    pub(super) bytes: usize,
    pub(super) piece_bytes: usize,
    pub(super) pieces: Vec<Place>,
}

#[derive(Default)]
pub(super) struct Books {
    /// By start. Only a machine with several zones keeps them.
    pub(super) records: BTreeMap<usize, Record>,
    /// By zone, what our buffers may still take.
    pub(super) room: Vec<i64>,
    /// The buffers that await their blocks, in the order that they were allocated.
    pub(super) awaiting_blocks: Vec<Range<usize>>,
    /// By start, the votes that data had when their last scope ended.
    pub(super) votes: FxHashMap<usize, Votes>,
}

impl Record {
    /// Whether `bytes` are too few to have a piece to themselves, and so cannot move.
    pub(super) fn shares_a_piece(&self, bytes: &Range<usize>) -> bool {
        bytes.len() < self.piece_bytes.min(self.bytes)
    }

    /// The pieces that belong to `offsets`: those whose middle is inside, and the last if
    /// they reach the end. Parts of a buffer thus never claim the same piece.
    pub(super) fn pieces_of(&self, offsets: Range<usize>) -> Range<usize> {
        let nearest = |offset: usize| (offset + self.piece_bytes / 2) / self.piece_bytes;
        let end = if offsets.end >= self.bytes { self.pieces.len() } else { nearest(offsets.end) };
        nearest(offsets.start).min(end)..end
    }
}

/// The buffer of ours that holds `bytes`, with its start.
pub(super) fn find<'a>(
    books: &'a mut Books,
    bytes: &Range<usize>,
) -> Option<(usize, &'a mut Record)> {
    let (&start, record) = books.records.range_mut(..=bytes.start).next_back()?;
    (bytes.end <= start + record.bytes).then_some((start, record))
}

pub(super) fn give_back(books: &mut Books, pieces: &[Place], bytes_each: i64) {
    pieces
        .iter()
        .filter_map(|piece| piece.zone())
        .for_each(|zone| books.room[zone.0] += bytes_each);
}

/// The place of three quarters of `places`, or else `Spread`.
pub(super) fn commonest(places: impl ExactSizeIterator<Item = Place> + Clone) -> Place {
    let middle = places.clone().nth(places.len() / 2).unwrap_or(Place::UNKNOWN);
    let alike = places.clone().filter(|place| place.zone() == middle.zone()).count();
    if 4 * alike >= 3 * places.len() { middle } else { Place::nowhere(Tenure::Spread) }
}
