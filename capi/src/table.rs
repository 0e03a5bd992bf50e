//! What a scope's handles stand for. A handle is a slot in this table and a number that is checked
//! there, so that a handle which has ended, or is another scope's, is an error.
#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::rc::Rc;

use neardag::{AnyAccess, AnyReduction, AnyTicket, Data, Read, Recording};

use crate::collection::{Collection, Region};
use crate::runtime::new_number;
use crate::status::{Result, misuse};
use crate::types::{NEARDAG_COMMUTE, NEARDAG_READ, NEARDAG_WRITE, neardag_access, neardag_data};

/// What one handle stands for.
pub(crate) enum Entry {
    /// The slot is free.
    Ended,
    Local {
        data: Data<'static, [u8]>,
        bytes: usize,
        part_of: Option<PartOf>,
        /// The handles of the parts that the datum has been split into.
        parts: Vec<u64>,
    },
    ReadOnly(Read<'static, [u8]>),
    /// A reduction, with the handle of its target.
    Reduction(AnyReduction<'static, [u8]>, neardag_data),
    /// A collection, whose data are told apart by the keys of their handles.
    Collection(Collection),
    Region(Collection, Region),
    Recording(Rc<Recording<'static>>),
    Ticket(AnyTicket<'static, 'static, Vec<u8>>),
}

/// Where a part of a split lies.
#[derive(Clone, Copy)]
pub(crate) struct PartOf {
    /// The handle of the outermost whole.
    pub(crate) root: u64,
    /// The part's first byte in that whole.
    pub(crate) offset: usize,
}

/// Some bytes of a datum that is no part of another.
pub(crate) struct ByteRange {
    root: neardag_data,
    range: std::ops::Range<usize>,
}

impl ByteRange {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.root.id == other.root.id
            && self.root.key == other.root.key
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

/// An access of local data, made in advance so that submitting a task only has to copy it.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct CachedAccess {
    access: Option<AnyAccess<'static, [u8]>>,
    /// The sum of the handle and the mode that ask for the access. Its lower half is the index of
    /// this entry, so one comparison checks both the handle and the mode.
    tag: u64,
}

/// No look-up matches this, because the lower half of its tag is beyond any index.
const NOT_CACHED: CachedAccess = CachedAccess { access: None, tag: u64::MAX };
/// A handle's lower half is its slot times this, so that adding a mode gives an index in the cache.
const MODES: usize = 4;

#[derive(Default)]
pub(crate) struct Table {
    /// Each slot's handle and entry.
    entries: Vec<(u64, Entry)>,
    /// `MODES` accesses for each slot.
    cache: Vec<CachedAccess>,
    /// The slots whose handles have ended.
    free: Vec<usize>,
}

fn slot_of(id: u64) -> usize {
    id as u32 as usize / MODES
}

impl Table {
    /// Enters something in the table, and returns its new handle.
    pub(crate) fn add(&mut self, entry: Entry) -> u64 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.entries.push((0, Entry::Ended));
            self.cache.extend([NOT_CACHED; MODES]);
            self.entries.len() - 1
        });
        assert!(slot < 1 << 29, "a scope cannot have 2^29 handles at once");
        let id = (new_number() as u64) << 32 | (slot * MODES) as u64;
        let mut allow = |mode: c_int, access| {
            self.cache[slot * MODES + mode as usize] =
                CachedAccess { access: Some(access), tag: id + mode as u64 };
        };
        match entry {
            Entry::Local { data, .. } => {
                allow(NEARDAG_READ, data.read().into());
                allow(NEARDAG_WRITE, data.write().into());
                allow(NEARDAG_COMMUTE, data.commute().into());
            }
            Entry::ReadOnly(read) => allow(NEARDAG_READ, read.into()),
            _ => {}
        }
        self.entries[slot] = (id, entry);
        id
    }

    /// Looks up a read, a write or a commuting access of local data. The inner option is always
    /// `Some`; it is left wrapped so that the caller copies it without a test.
    #[inline(always)]
    pub(crate) fn plain(
        &self,
        access: &neardag_access,
    ) -> Option<&Option<AnyAccess<'static, [u8]>>> {
        let tag = access.data.id.wrapping_add((access.mode as u32).into());
        self.cache
            .get(tag as u32 as usize)
            .filter(|cached| cached.tag == tag)
            .map(|cached| &cached.access)
    }

    fn find(&self, id: u64) -> Option<&Entry> {
        self.entries.get(slot_of(id)).filter(|(own, _)| *own == id).map(|(_, entry)| entry)
    }

    /// What a handle stands for. A handle that is not live in this table is an error.
    pub(crate) fn get(&self, id: u64) -> Result<&Entry> {
        let entry = self.find(id).filter(|entry| !matches!(entry, Entry::Ended));
        entry.ok_or_else(|| {
            misuse("the handle has ended, belongs to another scope, or was never set")
        })
    }

    /// The bytes that tasks can change through a handle, if any.
    pub(crate) fn bytes(&self, handle: neardag_data) -> Option<ByteRange> {
        match *self.find(handle.id)? {
            Entry::Local { bytes, part_of, .. } => {
                let PartOf { root, offset } =
                    part_of.unwrap_or(PartOf { root: handle.id, offset: 0 });
                let root = neardag_data { id: root, key: 0 };
                Some(ByteRange { root, range: offset..offset + bytes })
            }
            Entry::Collection(_) => Some(ByteRange { root: handle, range: 0..usize::MAX }),
            Entry::Reduction(_, target) => self.bytes(target),
            _ => None,
        }
    }

    /// The handles of a local datum's parts.
    pub(crate) fn parts(&mut self, id: u64) -> Option<&mut Vec<u64>> {
        self.find(id)?;
        if let Entry::Local { parts, .. } = &mut self.entries[slot_of(id)].1 {
            Some(parts)
        } else {
            None
        }
    }

    /// Ends the handles of a datum's parts, at any depth.
    pub(crate) fn remove_parts(&mut self, id: u64) {
        for part in self.parts(id).map(std::mem::take).unwrap_or_default() {
            self.remove(part);
        }
    }

    /// Ends a live handle and those of its parts, and returns what it stood for.
    pub(crate) fn remove(&mut self, id: u64) -> Entry {
        debug_assert!(self.find(id).is_some());
        self.remove_parts(id);
        self.free.push(slot_of(id));
        self.cache[slot_of(id) * MODES..][..MODES].fill(NOT_CACHED);
        std::mem::replace(&mut self.entries[slot_of(id)], (0, Entry::Ended)).1
    }
}
