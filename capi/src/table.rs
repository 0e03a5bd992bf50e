//! What a scope's handles stand for. A handle is a slot in this table and a number that is checked
//! there, so that a handle which has ended, or is another scope's, is an error.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::rc::Rc;

use neardag::internal::untyped::{self, AccessMode, PackedCopy, Strided};
use neardag::{AnyReduction, AnySection, AnyTicket, Recording};

use crate::collection::Collection;
use crate::datum::{Access, Cut, Datum, Form, LocalAccess, Place};
use crate::object::Object;
use crate::runtime::new_number;
use crate::status::{Result, misuse};
use crate::types::{
    NEARDAG_COMMUTE, NEARDAG_READ, NEARDAG_REDUCE, NEARDAG_WRITE, neardag_access, neardag_data,
};

/// What one handle stands for.
pub(crate) enum Entry {
    /// The slot is free.
    Ended,
    Datum(Datum),
    /// A collection, whose data are told apart by the keys of their handles.
    Collection(Box<Collection>),
    /// A region, and how many times it has been asked for and not discarded.
    Region(Region, usize),
    Reduction(Reduction),
    Recording(Rc<Recording<'static>>),
    Ticket(AnyTicket<'static, 'static, PackedCopy>),
    Grid(Grid),
    Section(AnySection<'static, 'static>),
}

/// Some runs of a shared datum. In a collection, the key of the region's handle says which datum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Region {
    /// The id of the datum or its collection.
    pub(crate) within: u64,
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) runs: usize,
    pub(crate) stride: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub(crate) typed: TypedReduction,
    pub(crate) target: neardag_data,
}

#[derive(Clone, Copy)]
pub(crate) enum TypedReduction {
    Bytes(AnyReduction<'static, Strided>),
    Object(AnyReduction<'static, Object>),
}

pub(crate) struct Grid {
    pub(crate) grid: untyped::Grid<Object>,
    pub(crate) dimensions: usize,
    pub(crate) members: Box<[neardag_data]>,
    pub(crate) has_const: bool,
    /// Whether every member is bytes with no shape.
    pub(crate) has_only_bytes: bool,
}

impl Reduction {
    fn access(self) -> Access {
        match self.typed {
            TypedReduction::Bytes(reduction) => Access::reducing_bytes(reduction),
            TypedReduction::Object(reduction) => Access::reducing_value(reduction),
        }
    }
}

/// An access of local data, made in advance so that submitting a task only has to copy it.
#[derive(Clone, Copy)]
#[repr(C)]
struct CachedAccess {
    access: LocalAccess,
    /// The sum of the handle and the mode that ask for the access. Its lower half is the index of
    /// this entry, so one comparison checks both the handle and the mode.
    tag: u64,
    /// Makes the size a power of two.
    padding: u64,
}

/// No look-up matches this, because the lower half of its tag is beyond any index.
const NOT_CACHED: CachedAccess =
    CachedAccess { access: LocalAccess::ABSENT, tag: u64::MAX, padding: 0 };
/// A handle's lower half is its slot times this, so that adding a mode gives an index in the cache. Modes
/// start at one, so the cache's first entry is no slot's.
const MODES: usize = 4;
/// A small scope's table never has to move.
const FIRST_SLOTS: usize = 4;

#[derive(Default)]
pub(crate) struct Table {
    /// Each slot's handle and entry.
    entries: Vec<(u64, Entry)>,
    cache: Vec<CachedAccess>,
    /// The slots whose handles have ended.
    free: Vec<usize>,
    /// The parts that each datum has been split into, by each cut.
    parts: BTreeMap<neardag_data, BTreeMap<Cut, Vec<neardag_data>>>,
    /// The id of each region. Asking for one again gives the same, so that a loop need not discard it.
    regions: BTreeMap<Region, u64>,
}

#[inline(always)]
fn slot_of(id: u64) -> usize {
    id as u32 as usize / MODES
}

#[inline(always)]
fn mode_of(mode: c_int) -> Result<AccessMode> {
    match mode {
        NEARDAG_READ => Ok(AccessMode::Read),
        NEARDAG_WRITE => Ok(AccessMode::Write),
        NEARDAG_COMMUTE => Ok(AccessMode::Commute),
        NEARDAG_REDUCE => Err(misuse(WRONG_HANDLE)),
        _ => Err(misuse(format_args!("{mode} is no mode of access"))),
    }
}

const WRONG_HANDLE: &str =
    "NEARDAG_REDUCE goes with a reduction's handle, and any other mode with a datum's";
pub(crate) const ONLY_READ: &str = "a region, or memory that was lent as const, can only be read";

impl Table {
    /// Enters something in the table, and returns its new handle.
    #[inline]
    pub(crate) fn add(&mut self, entry: Entry) -> u64 {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        let id = (new_number() as u64) << 32 | (slot * MODES) as u64;
        let mut allow = |mode: c_int, access: Access| {
            if let Some(access) = access.local() {
                self.cache[slot * MODES + mode as usize] =
                    CachedAccess { access, tag: id + mode as u64, padding: 0 };
            }
        };
        match &entry {
            Entry::Datum(Datum { data, is_const, .. }) => {
                allow(NEARDAG_READ, data.access(AccessMode::Read));
                if !is_const {
                    allow(NEARDAG_WRITE, data.access(AccessMode::Write));
                    allow(NEARDAG_COMMUTE, data.access(AccessMode::Commute));
                }
            }
            Entry::Reduction(reduction) => allow(NEARDAG_REDUCE, reduction.access()),
            _ => {}
        }
        self.entries[slot] = (id, entry);
        id
    }

    #[inline(never)]
    fn grow(&mut self) -> usize {
        assert!(self.entries.len() < 1 << 29, "a scope cannot have 2^29 handles at once");
        if self.entries.is_empty() {
            self.entries.reserve_exact(FIRST_SLOTS);
            self.cache.reserve_exact(1 + FIRST_SLOTS * MODES);
        }
        self.entries.push((0, Entry::Ended));
        self.cache.resize(1 + self.entries.len() * MODES, NOT_CACHED);
        self.entries.len() - 1
    }

    /// Enters a datum, and returns its new handle.
    #[inline]
    pub(crate) fn add_datum(&mut self, datum: Datum) -> neardag_data {
        neardag_data { id: self.add(Entry::Datum(datum)), key: 0 }
    }

    /// Enters the parts of a split, which end with their `whole`. A split that is repeated keeps its handles.
    pub(crate) fn add_parts(
        &mut self,
        (whole, cut): (neardag_data, Cut),
        parts: impl Iterator<Item = Datum>,
    ) -> &[neardag_data] {
        if !self.parts.get(&whole).is_some_and(|splits| splits.contains_key(&cut)) {
            let handles = parts.map(|part| self.add_datum(part)).collect();
            self.parts.entry(whole).or_default().insert(cut, handles);
        }
        &self.parts[&whole][&cut]
    }

    /// The id of a region, which is entered unless it is there.
    pub(crate) fn add_region(&mut self, region: Region) -> u64 {
        let id = self
            .regions
            .get(&region)
            .copied()
            .unwrap_or_else(|| self.add(Entry::Region(region, 0)));
        self.regions.insert(region, id);
        if let Entry::Region(_, count) = &mut self.entries[slot_of(id)].1 {
            *count += 1;
        }
        id
    }

    /// Looks up an access of local data that is in order. It is never absent.
    #[inline(always)]
    pub(crate) fn local(&self, access: &neardag_access) -> Option<&LocalAccess> {
        let tag = access.data.id.wrapping_add((access.mode as u32).into());
        self.cache
            .get(tag as u32 as usize)
            .filter(|cached| cached.tag == tag)
            .map(|cached| &cached.access)
    }

    /// The runtime's access for a handle and a mode.
    #[inline(always)]
    pub(crate) fn access(&self, access: &neardag_access) -> Result<Access> {
        if let Some(&local) = self.local(access) {
            return Ok(local.into());
        }
        let mut place = MaybeUninit::uninit();
        self.write_access(access, &mut place).copied()
    }

    /// As [`access`](Self::access), but it moves the result only once.
    #[inline(always)]
    pub(crate) fn write_access<'a>(
        &self,
        access: &neardag_access,
        place: &'a mut MaybeUninit<Access>,
    ) -> Result<&'a mut Access> {
        match (self.get(access.data.id)?, access.mode) {
            (Entry::Collection(collection), NEARDAG_READ) => {
                collection.with_key(access.data.key, |known| place.write(known.read))
            }
            (Entry::Collection(collection), NEARDAG_WRITE) => {
                collection.with_key(access.data.key, |known| place.write(known.write))
            }
            (entry, _) => Ok(place.write(self.other_access(entry, access)?)),
        }
    }

    #[inline(never)]
    fn other_access(
        &self,
        entry: &Entry,
        &neardag_access { data, mode }: &neardag_access,
    ) -> Result<Access> {
        if let (Entry::Reduction(reduction), NEARDAG_REDUCE) = (entry, mode) {
            return Ok(reduction.access());
        }
        match (entry, mode_of(mode)?) {
            (Entry::Region(region, _), AccessMode::Read) => self.read_of(region, data.key),
            (Entry::Region(..) | Entry::Datum(Datum { is_const: true, .. }), _) => {
                Err(misuse(ONLY_READ))
            }
            (Entry::Datum(datum), mode) => Ok(datum.data.access(mode)),
            (Entry::Collection(collection), mode) => {
                Ok(collection.datum(data.key)?.data.access(mode))
            }
            _ => Err(misuse(WRONG_HANDLE)),
        }
    }

    /// The access that reads a region of the datum of `key`.
    pub(crate) fn read_of(
        &self,
        &Region { within, start, bytes, runs, stride }: &Region,
        key: u64,
    ) -> Result<Access> {
        let whole = neardag_data { id: within, key };
        let data = self.datum(whole)?.data;
        data.read_runs(start, bytes, runs, stride).ok_or_else(|| match self.datum(whole) {
            Ok(Datum { form: form @ (Form::Bytes(_) | Form::Array { .. }), .. }) if data.is_shared() => misuse(format!(
                "{runs} runs of {bytes} bytes from {start}, {stride} apart, overlap or leave a datum of {}",
                form.shape().bytes()
            )),
            _ => misuse("a region must be of shared bytes or a shared array; split a local datum"),
        })
    }

    /// What a handle stands for. A handle that is not live in this table is an error.
    #[inline(always)]
    pub(crate) fn get(&self, id: u64) -> Result<&Entry> {
        match self.entries.get(slot_of(id)) {
            Some((own, entry)) if *own == id && id != 0 => Ok(entry),
            _ => Err(misuse("the handle has ended, belongs to another scope, or was never set")),
        }
    }

    /// The local or shared datum that a handle stands for. Any other handle is an error.
    pub(crate) fn datum(&self, handle: neardag_data) -> Result<Datum> {
        match self.get(handle.id)? {
            Entry::Datum(datum) => Ok(*datum),
            Entry::Collection(collection) => collection.datum(handle.key),
            _ => Err(misuse("this needs a datum's handle, and not a region's or a reduction's")),
        }
    }

    /// What a body sees through a handle that a task may have.
    pub(crate) fn form(&self, handle: neardag_data) -> Result<Form> {
        match self.get(handle.id)? {
            Entry::Region(region, _) => Ok(Form::Bytes(region.bytes * region.runs)),
            Entry::Reduction(reduction) => self.form(reduction.target),
            _ => Ok(self.datum(handle)?.form),
        }
    }

    /// What tasks can change through a handle, if anything.
    pub(crate) fn place(&self, handle: neardag_data) -> Option<Place> {
        match self.get(handle.id).ok()? {
            Entry::Reduction(reduction) => self.place(reduction.target),
            _ => Some(self.datum(handle).ok()?.place(handle)),
        }
    }

    /// Ends the handles of a datum's parts, at any depth.
    #[inline]
    pub(crate) fn remove_parts(&mut self, whole: neardag_data) {
        if self.parts.is_empty() {
            return;
        }
        for part in self.parts.remove(&whole).unwrap_or_default().into_values().flatten() {
            self.remove(part.id);
        }
    }

    /// Undoes one [`add_region`](Self::add_region).
    pub(crate) fn remove_region(&mut self, id: u64) {
        let Entry::Region(region, count) = &mut self.entries[slot_of(id)].1 else { return };
        *count -= 1;
        if *count == 0 {
            self.regions.remove(region);
            self.remove(id);
        }
    }

    /// Ends a live handle and those of its parts, and returns what it stood for.
    pub(crate) fn remove(&mut self, id: u64) -> Entry {
        debug_assert!(self.get(id).is_ok());
        self.remove_parts(neardag_data { id, key: 0 });
        self.free.push(slot_of(id));
        for cached in &mut self.cache[1 + slot_of(id) * MODES..][..MODES] {
            cached.tag = NOT_CACHED.tag;
        }
        std::mem::replace(&mut self.entries[slot_of(id)], (0, Entry::Ended)).1
    }
}
