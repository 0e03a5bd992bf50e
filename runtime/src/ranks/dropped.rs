//! Remembers the local data whose writer this rank dropped, because that task ran on another.
//!
//! Each rank has its own local data, so a shared task that writes some changes one rank's copy.
//! That suits a workspace or a count on each rank. It does not suit a value that other ranks' tasks
//! go on to read, and so a shared task is refused on a rank that dropped every shared task that wrote
//! local data that this one only reads. A later write by one of the rank's own tasks makes the datum
//! the rank's own again.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::Rank;
use rustc_hash::FxHashMap;

use crate::data::family;
use crate::data::slot::{SlotPtr, Use};
use crate::error::Origin;

/// A shared task that another rank runs.
#[derive(Clone)]
pub(super) struct DroppedWriter {
    pub(super) origin: Arc<Origin>,
    pub(super) runner: Rank,
    /// The serial number of this rank's newest task at the time.
    pub(super) after_serial: u64,
}

#[derive(Default)]
pub(super) struct DroppedWrites {
    /// By datum, the generation that the entry is about, and its last dropped writer. That is `None`
    /// once this rank has run a shared task that writes the datum.
    writers: FxHashMap<SlotPtr, (u32, Option<DroppedWriter>)>,
    /// By whole and split, the last part there to have had a writer dropped.
    parts: FxHashMap<(SlotPtr, usize), SlotPtr>,
}

impl DroppedWrites {
    pub(super) fn note_dropped(&mut self, written: Use, writer: DroppedWriter) {
        let has_run_one = matches!(self.writers.get(&written.slot), Some(&(generation, None)) if generation == written.generation);
        if has_run_one {
            return;
        }
        self.writers.insert(written.slot, (written.generation, Some(writer)));
        self.parts.extend(family::ancestors(written.slot).map(|split| (split, written.slot)));
    }

    /// Notes an access of a shared task that runs here, and returns the writer that it would miss.
    pub(super) fn note_run(&mut self, used: Use) -> Option<DroppedWriter> {
        if used.mode.writes() {
            self.writers.insert(used.slot, (used.generation, None));
            return None;
        }
        self.overlapping(used.slot).find_map(|slot| self.missed(slot)).cloned()
    }

    /// The datum itself, the wholes that it is a part of, and parts that may share its bytes.
    fn overlapping(&self, slot: SlotPtr) -> impl Iterator<Item = SlotPtr> {
        let wholes = family::ancestors(slot).map(|(whole, split)| (whole, Some(split)));
        std::iter::once((slot, None)).chain(wholes).flat_map(move |(whole, own_split)| {
            let splits = 0..whole.ledger.get(|unusual| unusual.partitions.len());
            let others = splits.filter(move |&split| Some(split) != own_split);
            others.filter_map(move |split| self.parts.get(&(whole, split)).copied()).chain([whole])
        })
    }

    /// The dropped writer of a datum, unless this rank has written all of the datum since.
    fn missed(&self, slot: SlotPtr) -> Option<&DroppedWriter> {
        let (generation, writer) = self.writers.get(&slot)?;
        let writer = writer.as_ref().filter(|_| *generation == slot.ledger.generation())?;
        let is_rewritten = |leaf: &SlotPtr| leaf.ledger.history.last_write() > writer.after_serial;
        (!family::leaves(slot).iter().all(is_rewritten)).then_some(writer)
    }
}
