//! A runtime's memory: it allocates on zones, and enters each buffer in the books.
//!
//! Z1. A lease's pages are its holder's alone, from `allocate` until `release`.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use neardag_schedulers::placement::{Dealer, Layout, Place, Placement, Tenure};
use neardag_topology::{Crew, ZoneId};

use super::books::{Books, Record, give_back};
use super::pages::{PageArena, Pages};
use super::steering::Steering;
use crate::platform::{self, HUGE_PAGE_BYTES};
use crate::sync::lock;

/// Each block that is placed by itself takes one of the 65,530 mappings that Linux allows a process.
const MOST_MOVABLE_BLOCKS: usize = 1 << 14;

/// Pages in a buffer's hands.
pub(crate) struct Lease {
    pub(crate) pages: Pages,
    /// The arena that they go back to, unless they are a mapping of their own.
    arena: Option<usize>,
}

pub(crate) struct Zones {
    pub(crate) dealer: Dealer,
    /// By zone, where its data spill: itself, and then ever farther.
    outward: Vec<Vec<ZoneId>>,
    pub(crate) steering: Steering,
    /// One per zone, and one for blocks that are placed by themselves.
    arenas: Vec<Mutex<PageArena>>,
    pub(super) books: Mutex<Books>,
    /// How often a part of a buffer has been bound by itself.
    pub(super) parts_bound: AtomicUsize,
    pub(crate) migrations: AtomicU64,
    fork_generation: u64,
}

impl Zones {
    pub(crate) fn new(crew: &Crew, placement: Placement) -> Self {
        let topology = crew.topology();
        let all = || (0..topology.zones().len()).map(ZoneId);
        let outward = |from: ZoneId| {
            let mut zones: Vec<_> = all()
                .filter(|&zone| zone == from || !topology.zones()[zone.0].cores.is_empty())
                .collect();
            zones.sort_unstable_by_key(|&zone| (zone != from, topology.distance(from, zone), zone));
            zones
        };
        // A tenth is left, since the kernel starts to spill before a zone is quite full.
        let room =
            |zone| topology.free_bytes(zone).map_or(i64::MAX / 2, |free| (free / 10 * 9) as i64);
        Self {
            dealer: Dealer::new(crew, placement),
            outward: all().map(outward).collect(),
            steering: Steering::new(crew),
            arenas: all()
                .map(|_| true)
                .chain([false])
                .map(PageArena::new)
                .map(Mutex::new)
                .collect(),
            books: Mutex::new(Books { room: all().map(room).collect(), ..Books::default() }),
            parts_bound: AtomicUsize::new(0),
            migrations: AtomicU64::new(0),
            fork_generation: platform::fork_generation(),
        }
    }

    #[inline]
    pub(crate) fn are_several(&self) -> bool {
        self.outward.len() > 1
    }

    /// Zeroed pages for at least `bytes`, or `None` if the system has none.
    pub(crate) fn allocate(
        &self,
        bytes: usize,
        own: Option<Placement>,
        writer: Option<ZoneId>,
    ) -> Option<Lease> {
        let (layout, asked, bytes) =
            (self.dealer.layout(bytes as u64, own, writer), bytes, Pages::round(bytes)?);
        if let (Layout::Whole(zone, Tenure::Fixed), ..HUGE_PAGE_BYTES) = (&layout, bytes) {
            return self.allocate_from_zone(bytes, *zone);
        }
        // Each zone's share of a huge page would be the whole of it.
        let shares =
            if let Layout::Blocks(_) = layout { 4 * self.dealer.in_use().len() } else { 1 };
        let huge = bytes >= shares * HUGE_PAGE_BYTES && !matches!(layout, Layout::Interleaved);
        // A last, partly used huge page would take more than the budget has been told.
        let huge_bytes = usize::from(huge) * (asked - asked % HUGE_PAGE_BYTES);
        let lease = if bytes >= HUGE_PAGE_BYTES {
            Lease {
                pages: Pages { start: platform::map(bytes, huge_bytes).ok()?, bytes },
                arena: None,
            }
        } else {
            let arena = self.arenas.len() - 1;
            if !matches!(layout, Layout::Interleaved)
                && !lock(&self.arenas[arena]).can_give(bytes, MOST_MOVABLE_BLOCKS)
            {
                let zone =
                    if let Layout::Whole(zone, _) = layout { zone } else { self.dealer.deal() };
                return self.allocate_from_zone(bytes, zone);
            }
            Lease {
                pages: lock(&self.arenas[arena]).take(bytes, |_| {}).ok()?.0,
                arena: Some(arena),
            }
        };
        if self.are_several() {
            self.lay_out(
                lease.pages,
                asked,
                if huge { HUGE_PAGE_BYTES } else { platform::page_bytes() },
                layout,
            );
        }
        Some(lease)
    }

    /// The common case, which takes no system call if a block can be recycled.
    fn allocate_from_zone(&self, bytes: usize, wanted: ZoneId) -> Option<Lease> {
        let zone = if self.are_several() {
            self.reserve(&mut lock(&self.books), wanted, bytes)
        } else {
            wanted
        };
        let bind = |chunk: Pages| _ = self.steering.bind(chunk.range(), &[zone]);
        let (pages, placed) = lock(&self.arenas[zone.0]).take(bytes, bind).ok()?;
        if self.are_several() {
            let refused = self.steering.is_refused();
            let there = placed || !refused || self.touch(pages, 0..bytes, &[zone]);
            let mut books = lock(&self.books);
            books.room[zone.0] += if there { 0 } else { bytes as i64 };
            let pieces = vec![if there { Place::on(zone, Tenure::Fixed) } else { Place::UNKNOWN }];
            books.records.insert(pages.range().start, Record { bytes, piece_bytes: bytes, pieces });
        }
        Some(Lease { pages, arena: Some(zone.0) })
    }

    /// Takes room on `wanted` or, if that is full, on the nearest zone that is not.
    fn reserve(&self, books: &mut Books, wanted: ZoneId, bytes: usize) -> ZoneId {
        let roomy = self.outward[wanted.0].iter().find(|zone| books.room[zone.0] >= bytes as i64);
        let zone = roomy.copied().unwrap_or(wanted);
        books.room[zone.0] -= bytes as i64;
        zone
    }

    /// Touches new pages from their zones, in turn.
    fn touch(&self, pages: Pages, part: Range<usize>, zones: &[ZoneId]) -> bool {
        let page = platform::page_bytes();
        self.steering.touch_from(zones, |turn| {
            let own = part.clone().step_by(page).skip(turn).step_by(zones.len());
            // SAFETY: Z1; the lease has not been handed out.
            own.for_each(|offset| unsafe { pages.touch(offset) });
        })
    }

    /// Places and records the pieces that the first `bytes` of `pages` touch.
    fn lay_out(&self, pages: Pages, bytes: usize, piece_bytes: usize, layout: Layout) {
        let (start, count) = (pages.range().start, bytes.div_ceil(piece_bytes));
        let steer = |part: Range<usize>, zones: &[ZoneId]| {
            self.steering.bind(start + part.start..start + part.end, zones)
                || self.steering.is_refused() && self.touch(pages, part, zones)
        };
        let everywhere = |tenure| vec![Place::nowhere(tenure); count];
        let (wanted, tenure) = match layout {
            Layout::Whole(zone, tenure) => (vec![zone; count], tenure),
            Layout::Blocks(tenure) => (self.dealer.in_runs(&vec![1; count]), tenure),
            Layout::Interleaved if steer(0..pages.bytes, self.dealer.in_use()) => {
                (Vec::new(), Tenure::Spread)
            }
            Layout::Untouched if !self.steering.is_refused() => (Vec::new(), Tenure::Untouched),
            _ => (Vec::new(), Tenure::Unknown),
        };
        let mut record = Record { bytes, piece_bytes, pieces: everywhere(Tenure::Unknown) };
        if wanted.is_empty() {
            record.pieces = everywhere(tenure);
        }
        self.assign(&mut record, &wanted, tenure, steer);
        let mut books = lock(&self.books);
        books
            .awaiting_blocks
            .extend((tenure == Tenure::AwaitingBlock).then_some(start..start + bytes));
        books.records.insert(start, record);
    }

    /// Sends the first pieces to the `wanted` zones, or where there is room, by calling
    /// `steer` with each run's offsets. A run that cannot be steered stays as it was.
    pub(super) fn assign(
        &self,
        record: &mut Record,
        wanted: &[ZoneId],
        tenure: Tenure,
        steer: impl Fn(Range<usize>, &[ZoneId]) -> bool,
    ) {
        let (size, pieces) = (record.piece_bytes, &mut record.pieces[..wanted.len()]);
        let mut books = lock(&self.books);
        give_back(&mut books, pieces, size as i64);
        let zones: Vec<_> =
            wanted.iter().map(|&zone| self.reserve(&mut books, zone, size)).collect();
        drop(books);
        let mut done = 0;
        for run in zones.chunk_by(|a, b| a == b) {
            let (places, offset) = (&mut pieces[done..done + run.len()], done * size);
            let there = places.iter().all(|place| place.zone() == Some(run[0]));
            if there || steer(offset..offset + run.len() * size, &run[..1]) {
                places.fill(Place::on(run[0], tenure));
            }
            done += run.len();
        }
        let mut books = lock(&self.books);
        zones.iter().for_each(|zone| books.room[zone.0] += size as i64);
        give_back(&mut books, pieces, -(size as i64));
    }

    /// # Safety
    /// The lease's pages must never be used again (Z1).
    pub(crate) unsafe fn release(&self, &Lease { pages, arena }: &Lease) {
        // In a forked child, a lock may be held by a thread that is not there.
        let usable = self.fork_generation == platform::fork_generation();
        if usable && self.are_several() {
            let mut books = lock(&self.books);
            let start = pages.range().start;
            books.votes.remove(&start);
            books
                .awaiting_blocks
                .iter()
                .rposition(|bytes| bytes.start == start)
                .map(|at| books.awaiting_blocks.remove(at));
            if let Some(record) = books.records.remove(&pages.range().start) {
                give_back(&mut books, &record.pieces, record.piece_bytes as i64);
            }
        }
        match arena {
            // SAFETY: the caller's promise.
            Some(arena) if usable => unsafe { lock(&self.arenas[arena]).put_back(pages) },
            Some(_) => {}
            // SAFETY: the caller's promise.
            None => unsafe { platform::unmap(pages.start, pages.bytes) },
        }
    }
}
