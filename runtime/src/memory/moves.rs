//! Finds where data lie, and moves them.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::internal::{Place, PlacementState, Votes};
use neardag_topology::ZoneId;

use super::allocation_table::{BufferPlaces, Found, commonest};
use super::zones::Zones;
use crate::support::sync::lock;

/// Smaller foreign data are not worth a system call each.
const SMALLEST_FOREIGN_BYTES: usize = 64 << 10;
/// Once this many parts have been bound, only a part's existing pages are moved. Its later pages go
/// where those of its whole do.
const MOST_BOUND_PARTS: usize = 1 << 13;
/// We never learn that foreign memory has been freed, so its votes must not pile up.
const MOST_KEPT_VOTES: usize = 1 << 16;

impl Zones {
    /// Locates a datum that a scope is about to use, first placing any buffer that was waiting for its
    /// first use. `contiguous` is whether the datum has all of `bytes`, and so could move by itself.
    pub(crate) fn take_up(&self, bytes: Range<usize>, contiguous: bool) -> Place {
        let mut table = lock(&self.table);
        let Some(Found { start, record }) = table.find(&bytes) else {
            drop(table);
            return if contiguous { self.locate(bytes) } else { self.locate(bytes).fixed() };
        };
        let is_stuck = !contiguous || record.shares_a_piece(&bytes);
        let first = record.pieces[(bytes.start - start) / record.piece_bytes % record.pieces.len()];
        let whole = start..start + record.bytes;
        let piece_bytes = record.piece_bytes;
        let state = first.state();
        if state == PlacementState::AwaitingBlock {
            let buffers = std::mem::take(&mut table.awaiting_blocks);
            drop(table);
            self.place_in_runs(&buffers);
        } else {
            drop(table);
            let is_unplaced =
                matches!(state, PlacementState::Provisional | PlacementState::Untouched);
            // No part can take its pages along, so each zone gets a block of the whole. Only the
            // first part decides this, since the last of any split can be short.
            if is_unplaced && is_stuck && bytes.start == start {
                let piece_at = |at: usize| at..whole.end.min(at + piece_bytes);
                let pieces: Vec<_> = whole.clone().step_by(piece_bytes).map(piece_at).collect();
                self.place_in_runs(&pieces);
            }
        }
        if is_stuck { self.locate(bytes).fixed() } else { self.locate(bytes) }
    }

    /// Gives each zone one run of `items` for good or, if the items are fewer than the zones, leaves
    /// them where they were dealt.
    fn place_in_runs(&self, items: &[Range<usize>]) {
        let sizes: Vec<_> = items.iter().map(|item| item.len() as u64).collect();
        let placed: Vec<_> = items.iter().zip(self.dealer.in_runs(&sizes)).collect();
        // Neighbours in one buffer that go to one zone are moved by one call.
        let runs = placed.chunk_by(|(left, left_zone), (right, right_zone)| {
            left_zone == right_zone && left.end == right.start && self.are_one_buffer(left, right)
        });
        for run in runs {
            let (first, run_zone) = run[0];
            let (last, _) = run[run.len() - 1];
            let bytes = first.start..last.end;
            let dealt = || self.locate(bytes.clone()).zone().unwrap_or_else(|| self.dealer.deal());
            let zone = if items.len() < self.dealer.in_use().len() { dealt() } else { run_zone };
            self.relocate(bytes, zone, PlacementState::Fixed);
        }
    }

    fn are_one_buffer(&self, first: &Range<usize>, second: &Range<usize>) -> bool {
        lock(&self.table).find(&(first.start..second.end)).is_some()
    }

    /// Keeps the votes of the datum at `start` for its next scope.
    pub(crate) fn keep_votes(&self, start: usize, votes: Votes) {
        let kept = &mut lock(&self.table).votes;
        if kept.len() >= MOST_KEPT_VOTES {
            kept.clear();
        }
        kept.insert(start, votes);
    }

    pub(crate) fn take_votes(&self, start: usize) -> Votes {
        lock(&self.table).votes.remove(&start).unwrap_or_default()
    }

    /// Where some bytes lie: from our own records or, for large foreign memory, from the
    /// operating system.
    pub(crate) fn locate(&self, bytes: Range<usize>) -> Place {
        self.locate_from(bytes, SMALLEST_FOREIGN_BYTES)
    }

    /// As [`locate`](Self::locate), for bytes that many tasks are going to use, and that are worth a
    /// system call however few they are.
    pub(crate) fn locate_any_size(&self, bytes: Range<usize>) -> Place {
        self.locate_from(bytes, 0)
    }

    fn locate_from(&self, bytes: Range<usize>, smallest_foreign_bytes: usize) -> Place {
        if (bytes.len() as u64) < SMALLEST_LOCATED_BYTES {
            return Place::UNKNOWN;
        }
        let mut table = lock(&self.table);
        if let Some(Found { start, record }) = table.find(&bytes) {
            let own = record.pieces_of(bytes.start - start..bytes.end - start);
            let middle =
                record.pieces[(bytes.start + bytes.len() / 2 - start) / record.piece_bytes];
            return if record.shares_a_piece(&bytes) || own.is_empty() {
                middle.fixed()
            } else {
                commonest(record.pieces[own].iter().copied())
            };
        }
        drop(table);
        if bytes.len() < smallest_foreign_bytes {
            return Place::UNKNOWN;
        }
        match self.steering.sample(bytes) {
            None => Place::UNKNOWN,
            Some(zones) if zones.is_empty() => Place::nowhere(PlacementState::Untouched),
            Some(zones) => {
                commonest(zones.into_iter().map(|zone| Place::on(zone, PlacementState::Movable)))
            }
        }
    }

    /// Whether some part may have been moved without being bound to its new zone.
    pub(super) fn moves_parts_unbound(&self) -> bool {
        self.parts_bound.load(Relaxed) > MOST_BOUND_PARTS
    }

    /// Moves some bytes to `zone`, as far as that can be done, and returns where they now are.
    pub(crate) fn relocate(
        &self,
        bytes: Range<usize>,
        zone: ZoneId,
        state: PlacementState,
    ) -> Place {
        let mut table = lock(&self.table);
        let Some(Found { start, record }) = table.find(&bytes) else {
            drop(table);
            let moved = self.steering.move_foreign(bytes.clone(), zone);
            return if moved {
                Place::on(zone, state)
            } else {
                self.locate_any_size(bytes).fixed()
            };
        };
        // The pieces are worked on in a copy, so that the table is not locked while pages move.
        let own = record.pieces_of(bytes.start - start..bytes.end - start);
        let is_partial = own.len() < record.pieces.len();
        let mut part = BufferPlaces { pieces: record.pieces[own.clone()].to_vec(), ..*record };
        drop(table);
        self.relocations.fetch_add(1, Relaxed);
        let base = start + own.start * part.piece_bytes;
        // Binding a part cuts a mapping in three, and a process has only so many.
        let binds = !is_partial || self.parts_bound.fetch_add(1, Relaxed) < MOST_BOUND_PARTS;
        let steer = |run: Range<usize>, zones: &[ZoneId]| {
            let run = base + run.start..base + run.end;
            if binds {
                self.steering.bind(run, zones)
            } else {
                self.steering.move_foreign(run, zones[0])
            }
        };
        self.assign(&mut part, &vec![zone; own.len()], state, steer);
        if let Some(Found { record, .. }) = lock(&self.table).find(&bytes) {
            record.pieces[own].copy_from_slice(&part.pieces);
        }
        // What could not be moved is not tried again.
        let now = self.locate(bytes);
        if now.state() == state { now } else { now.fixed() }
    }
}
