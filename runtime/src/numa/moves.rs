//! Finds where data lie, and moves them.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::placement::{Place, Tenure, Votes};
use neardag_topology::ZoneId;

use super::books::{Record, commonest, find};
use super::zones::Zones;
use crate::sync::lock;

/// Smaller foreign data are not worth a system call each.
const SMALLEST_FOREIGN_BYTES: usize = 64 << 10;
/// After this many, only a part's existing pages are moved, and later ones go where its whole's do.
const MOST_BOUND_PARTS: usize = 1 << 13;
/// We never learn that foreign memory has been freed, so its votes must not pile up.
const MOST_KEPT_VOTES: usize = 1 << 16;

impl Zones {
    /// Locates a datum that a scope is about to use, first placing what was waiting for that.
    /// `contiguous` is whether the datum has all of `bytes`, and so could move by itself.
    pub(crate) fn take_up(&self, bytes: Range<usize>, contiguous: bool) -> Place {
        let mut books = lock(&self.books);
        let Some((start, record)) = find(&mut books, &bytes) else {
            drop(books);
            return if contiguous { self.locate(bytes) } else { self.locate(bytes).fixed() };
        };
        let stuck = !contiguous || record.shares_a_piece(&bytes);
        let (first, whole) = (
            record.pieces[(bytes.start - start) / record.piece_bytes % record.pieces.len()],
            start..start + record.bytes,
        );
        let piece_bytes = record.piece_bytes;
        let awaiting = (first.tenure() == Tenure::AwaitingBlock)
            .then(|| std::mem::take(&mut books.awaiting_blocks));
        drop(books);
        match (awaiting, first.tenure()) {
            (Some(buffers), _) => self.place_in_runs(&buffers),
            // No part can take its pages along, so each zone gets a block of the whole. Only the
            // first part decides this, since the last of any split can be short.
            (_, Tenure::Provisional | Tenure::Untouched) if stuck && bytes.start == start => {
                let pieces = whole
                    .clone()
                    .step_by(piece_bytes)
                    .map(|at| at..whole.end.min(at + piece_bytes));
                self.place_in_runs(&pieces.collect::<Vec<_>>());
            }
            _ => {}
        }
        if stuck { self.locate(bytes).fixed() } else { self.locate(bytes) }
    }

    /// Gives each zone one run of `items` for good or, if they are too few, leaves them as dealt.
    fn place_in_runs(&self, items: &[Range<usize>]) {
        let sizes: Vec<_> = items.iter().map(|item| item.len() as u64).collect();
        let placed: Vec<_> = items.iter().zip(self.dealer.in_runs(&sizes)).collect();
        for run in placed
            .chunk_by(|a, b| a.1 == b.1 && a.0.end == b.0.start && self.are_one_buffer(a.0, b.0))
        {
            let bytes = run[0].0.start..run[run.len() - 1].0.end;
            let dealt = || self.locate(bytes.clone()).zone().unwrap_or_else(|| self.dealer.deal());
            let zone = if items.len() < self.dealer.in_use().len() { dealt() } else { run[0].1 };
            self.relocate(bytes, zone, Tenure::Fixed);
        }
    }

    fn are_one_buffer(&self, first: &Range<usize>, second: &Range<usize>) -> bool {
        find(&mut lock(&self.books), &(first.start..second.end)).is_some()
    }

    /// Keeps the votes of the datum at `start` for its next scope.
    pub(crate) fn keep_votes(&self, start: usize, votes: Votes) {
        let kept = &mut lock(&self.books).votes;
        if kept.len() >= MOST_KEPT_VOTES {
            kept.clear();
        }
        kept.insert(start, votes);
    }

    pub(crate) fn take_votes(&self, start: usize) -> Votes {
        lock(&self.books).votes.remove(&start).unwrap_or_default()
    }

    /// Where some bytes lie: from our own records or, for large foreign memory, from the kernel.
    pub(crate) fn locate(&self, bytes: Range<usize>) -> Place {
        if (bytes.len() as u64) < SMALLEST_LOCATED_BYTES {
            return Place::UNKNOWN;
        }
        let mut books = lock(&self.books);
        if let Some((start, record)) = find(&mut books, &bytes) {
            let own = record.pieces_of(bytes.start - start..bytes.end - start);
            let middle =
                record.pieces[(bytes.start + bytes.len() / 2 - start) / record.piece_bytes];
            return if record.shares_a_piece(&bytes) || own.is_empty() {
                middle.fixed()
            } else {
                commonest(record.pieces[own].iter().copied())
            };
        }
        drop(books);
        match (bytes.len() >= SMALLEST_FOREIGN_BYTES).then(|| self.steering.sample(bytes)).flatten()
        {
            None => Place::UNKNOWN,
            Some(zones) if zones.is_empty() => Place::nowhere(Tenure::Untouched),
            Some(zones) => {
                commonest(zones.into_iter().map(|zone| Place::on(zone, Tenure::Movable)))
            }
        }
    }

    /// Moves some bytes to `zone`, as far as that can be done, and returns where they now are.
    pub(crate) fn relocate(&self, bytes: Range<usize>, zone: ZoneId, tenure: Tenure) -> Place {
        let mut books = lock(&self.books);
        let Some((start, record)) = find(&mut books, &bytes) else {
            drop(books);
            let moved = self.steering.move_foreign(bytes.clone(), zone);
            return if moved { Place::on(zone, tenure) } else { self.locate(bytes).fixed() };
        };
        // The pieces are worked on in a copy, so that the books stay open while pages move.
        let own = record.pieces_of(bytes.start - start..bytes.end - start);
        let partial = own.len() < record.pieces.len();
        let mut part = Record { pieces: record.pieces[own.clone()].to_vec(), ..*record };
        drop(books);
        let base = start + own.start * part.piece_bytes;
        // Binding a part cuts a mapping in three, and a process has only so many.
        let binds = !partial || self.parts_bound.fetch_add(1, Relaxed) < MOST_BOUND_PARTS;
        let steer = |run: Range<usize>, zones: &[ZoneId]| {
            let run = base + run.start..base + run.end;
            if binds {
                self.steering.bind(run, zones)
            } else {
                self.steering.move_foreign(run, zones[0])
            }
        };
        self.assign(&mut part, &vec![zone; own.len()], tenure, steer);
        if let Some((_, record)) = find(&mut lock(&self.books), &bytes) {
            record.pieces[own].copy_from_slice(&part.pieces);
        }
        // What could not be moved is not tried again.
        let now = self.locate(bytes);
        if now.tenure() == tenure { now } else { now.fixed() }
    }
}
