//! What a scope's handles stand for. A handle is a place in this table and a number that is checked
//! there, so that one which has ended, or is another scope's, is an error.
#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::rc::Rc;

use neardag::ranks::{SharedReduction, SharedTicket};
use neardag::{AnyAccess, Data, Read, Reduction, Ticket};

use crate::data::neardag_data;
use crate::replay::Recording;
use crate::runtime::new_number;
use crate::shared::{Collection, Region};
use crate::status::{Result, misuse};
use crate::task::{NEARDAG_COMMUTE, NEARDAG_READ, NEARDAG_WRITE, neardag_access};

pub(crate) enum Entry {
    Ended,
    Local {
        data: Data<'static, [u8]>,
        bytes: usize,
        /// For a part, the handle of its outermost whole, and where it starts there.
        within: Option<(u64, usize)>,
        parts: Vec<u64>,
    },
    ReadOnly(Read<'static, [u8]>),
    /// With its target.
    Reduction(Reduction<'static, [u8]>, neardag_data),
    /// Its data are told apart by the keys of their handles.
    Collection(Collection),
    Region(Collection, Region),
    SharedReduction(SharedReduction<'static, [u8]>, neardag_data),
    Recording(Rc<Recording>),
    Ticket(Ticket<'static, Vec<u8>>),
    SharedTicket(SharedTicket<'static, Vec<u8>>),
}

/// Some bytes of a datum that is no part of another.
pub(crate) struct Bytes {
    whole: (u64, u64),
    range: std::ops::Range<usize>,
}

impl Bytes {
    pub(crate) fn overlap(&self, other: &Self) -> bool {
        self.whole == other.whole
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

/// An access of local data, ready for a task; and the sum of the handle and the mode that ask for it.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Shortcut(Option<AnyAccess<'static, [u8]>>, u64);

/// No sum that leads here can be this.
const NO_SHORTCUT: Shortcut = Shortcut(None, u64::MAX);
/// A handle's lower half is its place times this, so that adding a mode gives a shortcut's.
const MODES: usize = 4;

#[derive(Default)]
pub(crate) struct Table {
    entries: Vec<(u64, Entry)>,
    shortcuts: Vec<Shortcut>,
    free: Vec<usize>,
}

fn place_of(id: u64) -> usize {
    id as u32 as usize / MODES
}

impl Table {
    pub(crate) fn add(&mut self, entry: Entry) -> u64 {
        let place = self.free.pop().unwrap_or_else(|| {
            self.entries.push((0, Entry::Ended));
            self.shortcuts.extend([NO_SHORTCUT; MODES]);
            self.entries.len() - 1
        });
        assert!(place < 1 << 29, "a scope cannot have 2^29 handles at once");
        let id = (new_number() as u64) << 32 | (place * MODES) as u64;
        let mut allow = |mode: c_int, access| {
            self.shortcuts[place * MODES + mode as usize] = Shortcut(Some(access), id + mode as u64)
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
        self.entries[place] = (id, entry);
        id
    }

    /// A read, a write or a commuting access of local data. What this points to is always there.
    #[inline(always)]
    pub(crate) fn plain(
        &self,
        access: &neardag_access,
    ) -> Option<&Option<AnyAccess<'static, [u8]>>> {
        let sum = access.data.id.wrapping_add((access.mode as u32).into());
        self.shortcuts
            .get(sum as u32 as usize)
            .filter(|shortcut| shortcut.1 == sum)
            .map(|shortcut| &shortcut.0)
    }

    fn find(&self, id: u64) -> Option<&Entry> {
        self.entries.get(place_of(id)).filter(|(own, _)| *own == id).map(|(_, entry)| entry)
    }

    pub(crate) fn get(&self, id: u64) -> Result<&Entry> {
        let entry = self.find(id).filter(|entry| !matches!(entry, Entry::Ended));
        entry.ok_or_else(|| {
            misuse("the handle has ended, belongs to another scope, or was never set")
        })
    }

    /// The bytes that tasks can change through a handle, if any.
    pub(crate) fn bytes(&self, handle: neardag_data) -> Option<Bytes> {
        match *self.find(handle.id)? {
            Entry::Local { bytes, within, .. } => {
                let (whole, start) = within.unwrap_or((handle.id, 0));
                Some(Bytes { whole: (whole, 0), range: start..start + bytes })
            }
            Entry::Collection(_) => {
                Some(Bytes { whole: (handle.id, handle.key), range: 0..usize::MAX })
            }
            Entry::Reduction(_, target) | Entry::SharedReduction(_, target) => self.bytes(target),
            _ => None,
        }
    }

    /// The handles of a local datum's parts.
    pub(crate) fn parts(&mut self, id: u64) -> Option<&mut Vec<u64>> {
        self.find(id)?;
        if let Entry::Local { parts, .. } = &mut self.entries[place_of(id)].1 {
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

    pub(crate) fn remove(&mut self, id: u64) -> Entry {
        self.remove_parts(id);
        self.free.push(place_of(id));
        self.shortcuts[place_of(id) * MODES..][..MODES].fill(NO_SHORTCUT);
        std::mem::replace(&mut self.entries[place_of(id)], (0, Entry::Ended)).1
    }
}
