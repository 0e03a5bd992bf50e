//! Remembers the local data whose writer this rank dropped, because that task ran on another rank.
//!
//! Each rank has its own local data, so a shared task that writes some changes one rank's copy.
//! That suits a workspace or a count on each rank. It does not suit a value that other ranks' tasks
//! go on to read. So a rank refuses a shared task that only reads a local datum, if the rank has
//! dropped every shared task that wrote the datum. A later write by one of the rank's own tasks makes
//! the datum the rank's own again.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::Rank;
use rustc_hash::FxHashMap;

use crate::graph::family;
use crate::graph::relations::{self, Split};
use crate::kernel::access::Use;
use crate::kernel::slot::SlotPtr;
use crate::support::error::Origin;

/// A shared task that another rank runs.
#[derive(Clone)]
pub(super) struct DroppedWriter {
    pub(super) origin: Arc<Origin>,
    pub(super) runner: Rank,
    /// The serial number of this rank's newest task when the writer was dropped.
    pub(super) after_serial: u64,
}

impl DroppedWriter {
    /// Why a task on `rank` may not use what the writer wrote. The text continues a sentence whose
    /// subject is that task.
    pub(super) fn fault(&self, rank: Rank) -> String {
        let Self { origin, runner, .. } = self;
        format!(
            "uses local data on rank {rank}, but {origin} wrote them only on rank {runner}; make the \
             data shared, or have every rank run that task (in Rust, submit it to `local()`)"
        )
    }
}

/// What shared tasks have written of one local datum.
struct Writes {
    /// The generation of the datum, whose slot may since have served others.
    generation: u32,
    /// The last writer that was dropped; or `None` once this rank has run a shared task that writes
    /// the datum.
    dropped: Option<DroppedWriter>,
}

#[derive(Default)]
pub(super) struct DroppedWrites {
    by_datum: FxHashMap<SlotPtr, Writes>,
    /// By split, the last part at any depth in that split to have had a writer dropped.
    parts: FxHashMap<Split, SlotPtr>,
    /// Whether any writer has been dropped. Until one has, a read needs no look-up.
    has_any: bool,
}

impl DroppedWrites {
    pub(super) fn note_dropped(&mut self, written: Use, writer: DroppedWriter) {
        let Use { slot, generation, .. } = written;
        let is_written_here =
            |writes: &Writes| writes.generation == generation && writes.dropped.is_none();
        if self.by_datum.get(&slot).is_some_and(is_written_here) {
            return;
        }
        self.has_any = true;
        self.by_datum.insert(slot, Writes { generation, dropped: Some(writer) });
        self.parts.extend(family::ancestors(slot).map(|split| (split, slot)));
    }

    /// Notes an access of a shared task that runs here, and returns the writer that the task would miss.
    pub(super) fn note_run(&mut self, used: Use) -> Option<DroppedWriter> {
        if used.mode.writes() {
            self.by_datum.insert(used.slot, Writes { generation: used.generation, dropped: None });
            return None;
        }
        if !self.has_any {
            return None;
        }
        // The datum shares bytes with each whole above it, and may with parts of those wholes' other splits.
        let missed = self.missed_around(used.slot, None).or_else(|| {
            family::ancestors(used.slot)
                .find_map(|split| self.missed_around(split.whole, Some(split.partition)))
        });
        missed.cloned()
    }

    /// A missed writer of `whole`, or of a part from any of its partitions but `spared`.
    fn missed_around(&self, whole: SlotPtr, spared: Option<usize>) -> Option<&DroppedWriter> {
        let partitions = relations::get(whole, |relations| relations.partitions.len());
        let others = (0..partitions).filter(|&partition| Some(partition) != spared);
        let parts = others.filter_map(|partition| self.parts.get(&Split { whole, partition }));
        parts.chain([&whole]).find_map(|&slot| self.missed(slot))
    }

    /// The dropped writer of a datum, unless this rank has written all of the datum since.
    fn missed(&self, slot: SlotPtr) -> Option<&DroppedWriter> {
        let writes = self.by_datum.get(&slot)?;
        if writes.generation != slot.dependencies.generation() {
            return None;
        }
        let writer = writes.dropped.as_ref()?;
        let is_rewritten =
            |leaf: &SlotPtr| leaf.dependencies.history.has_changed_since(writer.after_serial);
        if family::leaves(slot).iter().all(is_rewritten) { None } else { Some(writer) }
    }
}
