//! What a scope's handles stand for. A handle is a place in this table and a number that is checked
//! there, so that one which has ended, or is another scope's, is an error.
#![forbid(unsafe_code)]

use std::rc::Rc;

use neardag::ranks::{SharedReduction, SharedTicket};
use neardag::{Data, Read, Reduction, Ticket};

use crate::replay::Recording;
use crate::runtime::new_number;
use crate::shared::{Collection, Region};
use crate::status::{Result, misuse};

pub(crate) enum Entry {
    Ended,
    Local {
        data: Data<'static, [u8]>,
        bytes: usize,
        parts: Vec<u64>,
        is_part: bool,
    },
    ReadOnly(Read<'static, [u8]>),
    Reduction(Reduction<'static, [u8]>),
    /// Its data are told apart by the keys of their handles.
    Collection(Collection),
    Region(Collection, Region),
    SharedReduction(SharedReduction<'static, [u8]>),
    Recording(Rc<Recording>),
    Ticket(Ticket<'static, Vec<u8>>),
    SharedTicket(SharedTicket<'static, Vec<u8>>),
}

#[derive(Default)]
pub(crate) struct Table {
    entries: Vec<(u64, Entry)>,
    free: Vec<u32>,
}

impl Table {
    pub(crate) fn add(&mut self, entry: Entry) -> u64 {
        let place = self.free.pop().unwrap_or_else(|| {
            self.entries.push((0, Entry::Ended));
            self.entries.len() as u32 - 1
        });
        let id = (new_number() as u64) << 32 | u64::from(place);
        self.entries[place as usize] = (id, entry);
        id
    }

    #[inline]
    pub(crate) fn find(&self, id: u64) -> Option<&Entry> {
        self.entries.get(id as u32 as usize).filter(|(own, _)| *own == id).map(|(_, entry)| entry)
    }

    pub(crate) fn get(&self, id: u64) -> Result<&Entry> {
        let entry = self.find(id).filter(|entry| !matches!(entry, Entry::Ended));
        entry.ok_or_else(|| {
            misuse("the handle has ended, belongs to another scope, or was never set")
        })
    }

    /// The handles of a local datum's parts.
    pub(crate) fn parts(&mut self, id: u64) -> Option<&mut Vec<u64>> {
        self.find(id)?;
        if let Entry::Local { parts, .. } = &mut self.entries[id as u32 as usize].1 {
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
        self.free.push(id as u32);
        std::mem::replace(&mut self.entries[id as u32 as usize], (0, Entry::Ended)).1
    }
}
