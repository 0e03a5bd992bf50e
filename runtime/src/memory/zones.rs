//! A runtime's memory: it allocates on zones, and enters each buffer in the allocation table.
//!
//! Z1. A lease's pages are its holder's alone, from `allocate` until `release`.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use neardag_schedulers::internal::{Dealer, Layout, Place, PlacementState};
use neardag_schedulers::placement::Placement;
use neardag_topology::{Crew, ZoneId};

use super::allocation_table::{AllocationTable, BufferPlaces};
use super::pages::{ArenaCut, PageArena, Pages};
use super::steering::Steering;
use crate::support::platform::{self, HUGE_PAGE_BYTES};
use crate::support::sync::lock;

/// Each block that is placed by itself takes one of the 65,530 mappings that Linux allows a process.
const MOST_MOVABLE_BLOCKS: usize = 1 << 14;

/// Pages in a buffer's hands.
pub(crate) struct HeldPages {
    pub(crate) pages: Pages,
    /// The arena that the pages go back to, unless they are a mapping of their own.
    arena: Option<usize>,
}

pub(crate) struct Zones {
    pub(crate) dealer: Dealer,
    /// By zone, where its data go: the zone itself, and then ever farther ones as each fills up.
    outward: Vec<Vec<ZoneId>>,
    pub(crate) steering: Steering,
    /// One arena per zone, and a last one for blocks that are placed by themselves.
    arenas: Vec<Mutex<PageArena>>,
    pub(super) table: Mutex<AllocationTable>,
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
        // A tenth is left, since the system starts to spill before a zone is quite full.
        let room =
            |zone| topology.free_bytes(zone).map_or(i64::MAX / 2, |free| (free / 10 * 9) as i64);
        let arenas = all().map(|_| PageArena::new(true)).chain([PageArena::new(false)]);
        Self {
            dealer: Dealer::new(crew, placement),
            outward: all().map(outward).collect(),
            steering: Steering::new(crew),
            arenas: arenas.map(Mutex::new).collect(),
            table: Mutex::new(AllocationTable {
                room: all().map(room).collect(),
                ..AllocationTable::default()
            }),
            parts_bound: AtomicUsize::new(0),
            migrations: AtomicU64::new(0),
            fork_generation: platform::fork_generation(),
        }
    }

    #[inline]
    pub(crate) fn are_several(&self) -> bool {
        self.outward.len() > 1
    }

    /// Zeroed pages for at least `bytes`, or `None` if the system has none. `own` is the buffer's own
    /// placement, and `writer` the zone of the task that needs the pages.
    pub(crate) fn allocate(
        &self,
        bytes: usize,
        own: Option<Placement>,
        writer: Option<ZoneId>,
    ) -> Option<HeldPages> {
        let layout = self.dealer.layout(bytes as u64, own, writer);
        let asked = bytes;
        let bytes = Pages::round(bytes)?;
        if let (Layout::Whole(zone, PlacementState::Fixed), ..HUGE_PAGE_BYTES) = (&layout, bytes) {
            return self.allocate_from_zone(bytes, *zone);
        }
        // Each zone's share of a huge page would be the whole of it.
        let shares =
            if let Layout::Blocks(_) = layout { 4 * self.dealer.in_use().len() } else { 1 };
        let is_interleaved = matches!(layout, Layout::Interleaved);
        let uses_huge_pages = bytes >= shares * HUGE_PAGE_BYTES && !is_interleaved;
        let lease = if bytes >= HUGE_PAGE_BYTES {
            // A last, partly used huge page would take more than the budget has been told.
            let huge_bytes = if uses_huge_pages { asked - asked % HUGE_PAGE_BYTES } else { 0 };
            let start = platform::map(bytes, huge_bytes).ok()?;
            HeldPages { pages: Pages { start, bytes }, arena: None }
        } else {
            let arena = self.arenas.len() - 1;
            if !is_interleaved && !lock(&self.arenas[arena]).can_give(bytes, MOST_MOVABLE_BLOCKS) {
                // There are too many movable blocks, so this one stays on one zone for good.
                let zone =
                    if let Layout::Whole(zone, _) = layout { zone } else { self.dealer.deal() };
                return self.allocate_from_zone(bytes, zone);
            }
            let block = lock(&self.arenas[arena]).take(bytes, |_| {}).ok()?;
            HeldPages { pages: block.pages, arena: Some(arena) }
        };
        if self.are_several() {
            let piece_bytes =
                if uses_huge_pages { HUGE_PAGE_BYTES } else { platform::page_bytes() };
            self.lay_out(lease.pages, asked, piece_bytes, layout);
        }
        Some(lease)
    }

    /// Allocates a block that never moves. This is the common case, and takes no system call if a block can be recycled.
    fn allocate_from_zone(&self, bytes: usize, wanted: ZoneId) -> Option<HeldPages> {
        let zone = if self.are_several() {
            self.reserve(&mut lock(&self.table), wanted, bytes)
        } else {
            wanted
        };
        let bind = |chunk: Pages| _ = self.steering.bind(chunk.range(), &[zone]);
        let ArenaCut { pages, is_resident } = lock(&self.arenas[zone.0]).take(bytes, bind).ok()?;
        if self.are_several() {
            // If the system refuses to bind the chunk, only a first touch can place new pages.
            let is_there =
                is_resident || !self.steering.is_refused() || self.touch(pages, 0..bytes, &[zone]);
            let mut table = lock(&self.table);
            if !is_there {
                table.room[zone.0] += bytes as i64;
            }
            let pieces = vec![if is_there {
                Place::on(zone, PlacementState::Fixed)
            } else {
                Place::UNKNOWN
            }];
            table
                .records
                .insert(pages.range().start, BufferPlaces { bytes, piece_bytes: bytes, pieces });
        }
        Some(HeldPages { pages, arena: Some(zone.0) })
    }

    /// Takes room on `wanted` or, if that zone is full, on the nearest one that has room.
    fn reserve(&self, table: &mut AllocationTable, wanted: ZoneId, bytes: usize) -> ZoneId {
        let roomy = self.outward[wanted.0].iter().find(|zone| table.room[zone.0] >= bytes as i64);
        let zone = roomy.copied().unwrap_or(wanted);
        table.room[zone.0] -= bytes as i64;
        zone
    }

    /// Touches the new pages at the offsets `part` from `zones`, a page from each in turn. Returns
    /// whether every zone had a core to do that.
    fn touch(&self, pages: Pages, part: Range<usize>, zones: &[ZoneId]) -> bool {
        let page = platform::page_bytes();
        self.steering.touch_from(zones, |index| {
            for offset in part.clone().step_by(page).skip(index).step_by(zones.len()) {
                // SAFETY: Z1; the lease has not been handed out.
                unsafe { pages.touch(offset) };
            }
        })
    }

    /// Places and records the pieces that the first `bytes` of `pages` touch.
    fn lay_out(&self, pages: Pages, bytes: usize, piece_bytes: usize, layout: Layout) {
        let start = pages.range().start;
        let count = bytes.div_ceil(piece_bytes);
        let steer = |part: Range<usize>, zones: &[ZoneId]| {
            self.steering.bind(start + part.start..start + part.end, zones)
                || self.steering.is_refused() && self.touch(pages, part, zones)
        };
        // `wanted` gives a zone for each piece, or is empty if the pieces have no zones of their own.
        let (wanted, state) = match layout {
            Layout::Whole(zone, state) => (vec![zone; count], state),
            Layout::Blocks(state) => (self.dealer.in_runs(&vec![1; count]), state),
            Layout::Interleaved if steer(0..pages.bytes, self.dealer.in_use()) => {
                (Vec::new(), PlacementState::Spread)
            }
            Layout::Untouched if !self.steering.is_refused() => {
                (Vec::new(), PlacementState::Untouched)
            }
            _ => (Vec::new(), PlacementState::Unknown),
        };
        // A piece that wants a zone is nowhere that is known, until `assign` has put it there.
        let initial =
            Place::nowhere(if wanted.is_empty() { state } else { PlacementState::Unknown });
        let mut record = BufferPlaces { bytes, piece_bytes, pieces: vec![initial; count] };
        self.assign(&mut record, &wanted, state, steer);
        let mut table = lock(&self.table);
        if state == PlacementState::AwaitingBlock {
            table.awaiting_blocks.push(start..start + bytes);
        }
        table.records.insert(start, record);
    }

    /// Sends the first pieces to the `wanted` zones, or where there is room, by calling
    /// `steer` with each run's offsets. A run that cannot be steered stays as it was.
    pub(super) fn assign(
        &self,
        record: &mut BufferPlaces,
        wanted: &[ZoneId],
        state: PlacementState,
        steer: impl Fn(Range<usize>, &[ZoneId]) -> bool,
    ) {
        let size = record.piece_bytes;
        let pieces = &mut record.pieces[..wanted.len()];
        let mut table = lock(&self.table);
        table.add_room(pieces, size as i64);
        let zones: Vec<_> =
            wanted.iter().map(|&zone| self.reserve(&mut table, zone, size)).collect();
        drop(table);
        let mut done = 0;
        for run in zones.chunk_by(|a, b| a == b) {
            let places = &mut pieces[done..done + run.len()];
            let offset = done * size;
            let is_there = places.iter().all(|place| place.zone() == Some(run[0]));
            if is_there || steer(offset..offset + run.len() * size, &run[..1]) {
                places.fill(Place::on(run[0], state));
            }
            done += run.len();
        }
        let mut table = lock(&self.table);
        // The reservations are undone, and each piece is charged to the zone where it really is.
        for zone in &zones {
            table.room[zone.0] += size as i64;
        }
        table.add_room(pieces, -(size as i64));
    }

    /// # Safety
    /// The lease's pages must never be used again (Z1).
    pub(crate) unsafe fn release(&self, &HeldPages { pages, arena }: &HeldPages) {
        // In a forked child, a lock may be held by a thread that is not there.
        let may_lock = self.fork_generation == platform::fork_generation();
        if may_lock && self.are_several() {
            let mut table = lock(&self.table);
            let start = pages.range().start;
            table.votes.remove(&start);
            if let Some(index) =
                table.awaiting_blocks.iter().rposition(|bytes| bytes.start == start)
            {
                table.awaiting_blocks.remove(index);
            }
            if let Some(record) = table.records.remove(&start) {
                table.add_room(&record.pieces, record.piece_bytes as i64);
            }
        }
        match arena {
            // SAFETY: the caller's promise.
            Some(arena) if may_lock => unsafe { lock(&self.arenas[arena]).put_back(pages) },
            Some(_) => {}
            // SAFETY: the caller's promise.
            None => unsafe { platform::unmap(pages.start, pages.bytes) },
        }
    }
}
