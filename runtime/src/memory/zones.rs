//! A runtime's memory: it allocates on zones, and enters each buffer in the allocation table.
//!
//! A block that stays on one zone, as all small scratch data do, takes only that zone's lock. So does large
//! scratch, if its zone has a spare mapping whose record is still true. No page is zeroed or given back to
//! the system under any lock.
//!
//! Z1. [`HeldPages`] are their holder's alone, from `allocate` until `release`. The bytes that were
//!     asked for start as zeros.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use neardag_schedulers::internal::{Dealer, Layout, Place, PlacementState};
use neardag_schedulers::placement::Placement;
use neardag_topology::{Crew, ZoneId};

use super::allocation_table::{AllocationTable, BufferPlaces, commonest};
use super::pages::{ArenaCut, PageArena, Pages};
use super::spare_mappings::{Spare, SpareMappings, SpareRecord};
use super::spill::paging::Spill;
use super::steering::Steering;
use crate::support::platform::{self, HUGE_PAGE_BYTES};
use crate::support::sync::lock;

/// Each block that is placed by itself takes one of the 65,530 mappings that Linux allows a process.
const MOST_MOVABLE_BLOCKS: usize = 1 << 14;

/// Pages in a buffer's hands.
pub(crate) struct HeldPages {
    pub(crate) pages: Pages,
    /// Where the pages were at first. It is unknown on a machine with one zone.
    pub(super) first_place: Place,
    origin: Origin,
}

/// Where pages go back to.
#[derive(Clone, Copy)]
enum Origin {
    ZoneArena(ZoneId),
    MovableArena,
    /// A mapping that was laid on one zone, and can be recycled wherever it ends up.
    WholeMapping {
        huge_bytes: usize,
    },
    /// A spare mapping that a task's scratch has taken, when there had been so many `relocations`.
    RecycledScratch {
        huge_bytes: usize,
        record: SpareRecord,
        relocations: u64,
    },
    OtherMapping,
}

pub(super) struct ZoneMemory {
    /// The bytes that the runtime's buffers may still take. Relaxed: it only steers.
    room: AtomicI64,
    pub(super) arena: Mutex<PageArena>,
    pub(super) spares: Mutex<SpareMappings>,
}

impl Drop for ZoneMemory {
    fn drop(&mut self) {
        let spares = self.spares.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        // SAFETY: Z1; nobody holds a spare mapping.
        unsafe { unmap_all(spares.shrink_to(0)) };
    }
}

/// # Safety
/// Each must be a whole mapping that is never used again.
unsafe fn unmap_all(spares: Vec<Spare>) {
    for Spare { pages, .. } in spares {
        // SAFETY: the caller's promise.
        unsafe { platform::unmap(pages.start, pages.bytes) };
    }
}

pub(crate) struct Zones {
    pub(crate) dealer: Dealer,
    /// By zone, where its data go: the zone itself, and then ever farther ones as each fills up.
    outward: Vec<Vec<ZoneId>>,
    pub(crate) steering: Steering,
    pub(super) by_zone: Vec<CachePadded<ZoneMemory>>,
    /// The arena for blocks that are placed by themselves.
    movable: CachePadded<Mutex<PageArena>>,
    pub(super) table: CachePadded<Mutex<AllocationTable>>,
    /// How often a part of a buffer has been bound by itself.
    pub(super) parts_bound: AtomicUsize,
    /// How often the record of a buffer has been changed. Relaxed: a buffer's own changes come before its release.
    pub(super) relocations: AtomicU64,
    pub(crate) migrations: AtomicU64,
    fork_generation: u64,
    /// Where the program's buffers and scratch lie, if not on the zones.
    pub(crate) spill: Option<Arc<Spill>>,
    /// Whether slots keep their data's addresses, which only placement and paging need.
    tracks_addresses: bool,
}

impl Zones {
    /// `budget_bytes` is the runtime's memory budget, a share of which bounds the spare mappings.
    pub(crate) fn new(crew: &Crew, placement: Placement, budget_bytes: u64) -> Self {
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
        let memory = |zone| ZoneMemory {
            room: AtomicI64::new(room(zone)),
            arena: Mutex::new(PageArena::new(true)),
            spares: Mutex::new(SpareMappings::new(budget_bytes, topology.zones().len())),
        };
        Self {
            dealer: Dealer::new(crew, placement),
            outward: all().map(outward).collect(),
            steering: Steering::new(crew),
            by_zone: all().map(memory).map(CachePadded::new).collect(),
            movable: CachePadded::new(Mutex::new(PageArena::new(false))),
            table: CachePadded::default(),
            parts_bound: AtomicUsize::new(0),
            relocations: AtomicU64::new(0),
            migrations: AtomicU64::new(0),
            fork_generation: platform::fork_generation(),
            spill: None,
            tracks_addresses: topology.zones().len() > 1,
        }
    }

    pub(crate) fn with_spill(self, spill: Arc<Spill>) -> Self {
        Self { spill: Some(spill), tracks_addresses: true, ..self }
    }

    #[inline]
    pub(crate) fn tracks_addresses(&self) -> bool {
        self.tracks_addresses
    }

    /// Tells the spill folder, if there is one, that an engine is about to use a datum's bytes on the host.
    #[inline]
    pub(crate) fn page_in(&self, addresses: impl FnOnce() -> Range<usize>, writes: bool) {
        if let Some(spill) = &self.spill {
            spill.touch(addresses(), writes);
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
        if bytes >= HUGE_PAGE_BYTES {
            return self.allocate_mapping(asked, bytes, layout, writer);
        }
        if let Layout::Whole(zone, PlacementState::Fixed) = layout {
            return self.allocate_from_zone(asked, bytes, zone);
        }
        let mut arena = lock(&self.movable);
        if layout != Layout::Interleaved && !arena.can_give(bytes, MOST_MOVABLE_BLOCKS) {
            drop(arena);
            // There are too many movable blocks, so this one stays on one zone for good.
            let zone = if let Layout::Whole(zone, _) = layout { zone } else { self.dealer.deal() };
            return self.allocate_from_zone(asked, bytes, zone);
        }
        let ArenaCut { pages, is_resident } = arena.take(bytes, |_| {}).ok()?;
        drop(arena);
        if is_resident {
            // SAFETY: G1; the block is ours.
            unsafe { pages.zero(asked) };
        }
        let first_place = self.lay_out(pages, asked, platform::page_bytes(), layout);
        Some(HeldPages { pages, first_place, origin: Origin::MovableArena })
    }

    /// Allocates a mapping of `bytes`, of which so many were `asked` for.
    fn allocate_mapping(
        &self,
        asked: usize,
        bytes: usize,
        layout: Layout,
        writer: Option<ZoneId>,
    ) -> Option<HeldPages> {
        // Each zone's share of a huge page would be the whole of it.
        let shares =
            if let Layout::Blocks(_) = layout { 4 * self.dealer.in_use().len() } else { 1 };
        let uses_huge_pages = bytes >= shares * HUGE_PAGE_BYTES && layout != Layout::Interleaved;
        // A last, partly used huge page would take more than the budget has been told.
        let huge_bytes = if uses_huge_pages { asked - asked % HUGE_PAGE_BYTES } else { 0 };
        let mut origin = Origin::OtherMapping;
        if let Layout::Whole(zone, state) = layout {
            origin = Origin::WholeMapping { huge_bytes };
            let spare = lock(&self.by_zone[zone.0].spares).take(bytes, huge_bytes);
            match spare {
                Ok(spare) => {
                    // SAFETY: Z1; nobody holds a spare mapping.
                    unsafe { self.clear_spare(spare.pages, asked, writer) };
                    let record = SpareRecord { bytes: asked, place: Place::on(zone, state) };
                    let first_place = self.enter_spare(&spare, record);
                    if writer.is_some() && self.are_several() {
                        let relocations = self.relocations.load(Relaxed);
                        origin = Origin::RecycledScratch { huge_bytes, record, relocations };
                    }
                    return Some(HeldPages { pages: spare.pages, first_place, origin });
                }
                // SAFETY: Z1; nobody holds a spare mapping.
                Err(surplus) => unsafe { self.unmap_spares(surplus) },
            }
        }
        let pages = Pages { start: platform::map(bytes, huge_bytes).ok()?, bytes };
        let piece_bytes = if uses_huge_pages { HUGE_PAGE_BYTES } else { platform::page_bytes() };
        let first_place = self.lay_out(pages, asked, piece_bytes, layout);
        Some(HeldPages { pages, first_place, origin })
    }

    /// Makes the first `bytes` of a spare mapping read as zeros.
    ///
    /// # Safety
    /// The mapping must be the caller's alone.
    unsafe fn clear_spare(&self, pages: Pages, bytes: usize, writer: Option<ZoneId>) {
        // A buffer with no writer is being made by a thread that may make many. The tasks that first
        // touch them share the zeroing, if the system can be told where the new pages go.
        let leaves_it_to_faults = writer.is_none() && !self.steering.is_refused();
        // SAFETY: the caller's promise.
        unsafe {
            if !(leaves_it_to_faults && platform::forget_pages(pages.start, pages.bytes)) {
                pages.zero(bytes);
            }
        }
    }

    /// Records that a spare mapping has a buffer again, and returns its place.
    fn enter_spare(&self, spare: &Spare, record: SpareRecord) -> Place {
        if !self.are_several() {
            return Place::UNKNOWN;
        }
        let SpareRecord { bytes, place } = record;
        self.add_room(&[place], -(spare.pages.bytes as i64));
        if spare.record != Some(record) {
            let pieces = vec![place; spare.pages.bytes / HUGE_PAGE_BYTES];
            let places = BufferPlaces { bytes, piece_bytes: HUGE_PAGE_BYTES, pieces };
            self.enter(spare.pages, places, place.state());
        }
        place
    }

    /// # Safety
    /// Each must be a whole mapping that is never used again.
    unsafe fn unmap_spares(&self, spares: Vec<Spare>) {
        for spare in spares.iter().filter(|spare| spare.record.is_some()) {
            lock(&self.table).records.remove(&spare.pages.range().start);
        }
        // SAFETY: the caller's promise.
        unsafe { unmap_all(spares) };
    }

    /// Allocates a block of `bytes` that never moves, of which so many were `asked` for. This is the
    /// common case, and takes no system call if a block can be recycled.
    fn allocate_from_zone(&self, asked: usize, bytes: usize, wanted: ZoneId) -> Option<HeldPages> {
        let zone = if self.are_several() { self.reserve(wanted, bytes) } else { wanted };
        let mut first_place = Place::UNKNOWN;
        let on_chunk = |chunk: Pages| self.enter_chunk(chunk, zone);
        let cut = lock(&self.by_zone[zone.0].arena).take(bytes, on_chunk);
        if self.are_several() {
            let place = Place::on(zone, PlacementState::Fixed);
            // If the system refuses to bind the chunk, only a first touch can place new pages.
            let is_there = |&ArenaCut { pages, is_resident }: &ArenaCut| {
                is_resident || !self.steering.is_refused() || self.touch(pages, 0..bytes, &[zone])
            };
            if cut.as_ref().is_ok_and(is_there) {
                first_place = place;
            } else {
                self.add_room(&[place], bytes as i64);
                if let Ok(cut) = &cut
                    && let Some(chunk) = lock(&self.table).find(&cut.pages.range())
                {
                    chunk.record.pieces.fill(Place::UNKNOWN);
                }
            }
        }
        let ArenaCut { pages, is_resident } = cut.ok()?;
        if is_resident {
            // SAFETY: G1; the block is ours.
            unsafe { pages.zero(asked) };
        }
        Some(HeldPages { pages, first_place, origin: Origin::ZoneArena(zone) })
    }

    /// Binds and records a new chunk of a zone's arena.
    fn enter_chunk(&self, chunk: Pages, zone: ZoneId) {
        if self.are_several() {
            self.steering.bind(chunk.range(), &[zone]);
            let pieces = vec![Place::on(zone, PlacementState::Fixed)];
            let record = BufferPlaces { bytes: chunk.bytes, piece_bytes: chunk.bytes, pieces };
            self.enter(chunk, record, PlacementState::Fixed);
        }
    }

    fn enter(&self, pages: Pages, record: BufferPlaces, state: PlacementState) {
        let start = pages.range().start;
        let mut table = lock(&self.table);
        if state == PlacementState::AwaitingBlock {
            table.awaiting_blocks.push(start..start + record.bytes);
        }
        table.records.insert(start, record);
    }

    /// Takes room on `wanted` or, if that zone is full, on the nearest one that has room. Threads that
    /// reserve at once may each take a zone's last room, which its spare tenth absorbs.
    fn reserve(&self, wanted: ZoneId, bytes: usize) -> ZoneId {
        let room = |zone: ZoneId| &self.by_zone[zone.0].room;
        let has_room = |&zone: &ZoneId| room(zone).load(Relaxed) >= bytes as i64;
        let zone = self.outward[wanted.0].iter().copied().find(has_room).unwrap_or(wanted);
        room(zone).fetch_sub(bytes as i64, Relaxed);
        zone
    }

    /// Adds `bytes_each`, which may be negative, to the room on the zone of each of the `pieces`.
    fn add_room(&self, pieces: &[Place], bytes_each: i64) {
        for run in pieces.chunk_by(|left, right| left == right) {
            if let Some(zone) = run[0].zone() {
                self.by_zone[zone.0].room.fetch_add(bytes_each * run.len() as i64, Relaxed);
            }
        }
    }

    /// Touches the new pages at the offsets `part` from `zones`, a page from each in turn. Returns
    /// whether every zone had a core to do that.
    fn touch(&self, pages: Pages, part: Range<usize>, zones: &[ZoneId]) -> bool {
        let page = platform::page_bytes();
        self.steering.touch_from(zones, |index| {
            for offset in part.clone().step_by(page).skip(index).step_by(zones.len()) {
                // SAFETY: Z1; the pages have not been handed out.
                unsafe { pages.touch(offset) };
            }
        })
    }

    /// Places and records the pieces that the first `bytes` of `pages` touch, and returns the place of
    /// most of them.
    fn lay_out(&self, pages: Pages, bytes: usize, piece_bytes: usize, layout: Layout) -> Place {
        if !self.are_several() {
            return Place::UNKNOWN;
        }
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
        let place = commonest(record.pieces.iter().copied());
        self.enter(pages, record, state);
        place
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
        self.add_room(pieces, size as i64);
        let zones: Vec<_> = wanted.iter().map(|&zone| self.reserve(zone, size)).collect();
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
        // The reservations are undone, and each piece is charged to the zone where it really is.
        for zone in &zones {
            self.by_zone[zone.0].room.fetch_add(size as i64, Relaxed);
        }
        self.add_room(pieces, -(size as i64));
    }

    /// # Safety
    /// The pages must never be used again (Z1).
    pub(crate) unsafe fn release(&self, &HeldPages { pages, first_place, origin }: &HeldPages) {
        // In a forked child, a lock may be held by a thread that is not there.
        let may_lock = self.fork_generation == platform::fork_generation();
        let spare = match origin {
            Origin::ZoneArena(_) | Origin::MovableArena if !may_lock => return,
            Origin::ZoneArena(zone) => {
                self.add_room(&[first_place], pages.bytes as i64);
                // SAFETY: the caller's promise.
                return unsafe { put_back(&self.by_zone[zone.0].arena, pages) };
            }
            Origin::MovableArena => {
                self.remove_record(pages);
                // SAFETY: the caller's promise.
                return unsafe { put_back(&self.movable, pages) };
            }
            _ if !may_lock => None,
            Origin::RecycledScratch { huge_bytes, record, relocations }
                if relocations == self.relocations.load(Relaxed) =>
            {
                self.add_room(&[first_place], pages.bytes as i64);
                let spare = Spare { pages, huge_bytes, record: Some(record) };
                first_place.zone().map(|zone| (zone, spare))
            }
            Origin::WholeMapping { huge_bytes } | Origin::RecycledScratch { huge_bytes, .. } => {
                let zone = self.remove_record(pages).filter(|&zone| self.ensure_bound(pages, zone));
                zone.map(|zone| (zone, Spare { pages, huge_bytes, record: None }))
            }
            Origin::OtherMapping => {
                self.remove_record(pages);
                None
            }
        };
        // SAFETY: the caller's promise; and nobody holds a spare mapping (Z1).
        unsafe {
            let Some((zone, spare)) = spare else {
                return platform::unmap(pages.start, pages.bytes);
            };
            let surplus = lock(&self.by_zone[zone.0].spares).keep(spare);
            self.unmap_spares(surplus);
        }
    }

    /// Makes sure that new pages of a mapping which lies on `zone` would go there too, and returns whether they would.
    fn ensure_bound(&self, pages: Pages, zone: ZoneId) -> bool {
        !self.moves_parts_unbound() || self.steering.bind(pages.range(), &[zone])
    }

    /// Forgets the buffer in `pages`, and returns the zone that all of it was on, if there is one.
    fn remove_record(&self, pages: Pages) -> Option<ZoneId> {
        if !self.are_several() {
            return Some(ZoneId(0));
        }
        let start = pages.range().start;
        let mut table = lock(&self.table);
        table.votes.remove(&start);
        if let Some(index) = table.awaiting_blocks.iter().rposition(|bytes| bytes.start == start) {
            table.awaiting_blocks.remove(index);
        }
        let record = table.records.remove(&start)?;
        drop(table);
        self.add_room(&record.pieces, record.piece_bytes as i64);
        let zone = record.pieces.first()?.zone();
        zone.filter(|_| record.pieces.iter().all(|piece| piece.zone() == zone))
    }
}

/// # Safety
/// `pages` must come from `arena`, and never be used again (G1).
unsafe fn put_back(arena: &Mutex<PageArena>, pages: Pages) {
    // SAFETY: the caller's promise; pages that the system has taken read as zeros.
    unsafe {
        let is_kept = lock(arena).try_keep_resident(pages);
        if !is_kept {
            let is_resident = !platform::forget_pages(pages.start, pages.bytes);
            lock(arena).put_back(ArenaCut { pages, is_resident });
        }
    }
}
