//! The slots of replicas that plans keep from one version to the next.
//!
//! A plan's tasks name their slots once and for all. So such a slot is not freed when its replica goes out of
//! date: the next version is received into it. Plans that need the same replica share its slot.
#![forbid(unsafe_code)]

use neardag_comm::protocol::Datum;
use rustc_hash::FxHashMap;

use super::shared_use::LocalCopy;
use crate::kernel::slot::SlotPtr;

/// One plan's hold on a slot.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kept {
    pub(super) datum: Datum,
    pub(super) copy: LocalCopy,
    pub(super) slot: SlotPtr,
    /// Tells this use of the slot from any after an eviction.
    generation: u32,
}

struct Entry {
    kept: Kept,
    holds: usize,
}

#[derive(Default)]
pub(super) struct KeptReplicas {
    by_datum: FxHashMap<Datum, FxHashMap<LocalCopy, Entry>>,
}

impl KeptReplicas {
    #[inline]
    pub(super) fn slot(&self, datum: Datum, copy: LocalCopy) -> Option<SlotPtr> {
        if self.by_datum.is_empty() {
            return None;
        }
        Some(self.by_datum.get(&datum)?.get(&copy)?.kept.slot)
    }

    /// Adds a hold on `slot`, which must be the one that is kept for this copy, if any is.
    pub(super) fn hold(&mut self, datum: Datum, copy: LocalCopy, slot: SlotPtr) -> Kept {
        let kept = Kept { datum, copy, slot, generation: slot.dependencies.generation() };
        let entries = self.by_datum.entry(datum).or_default();
        let entry = entries.entry(copy).or_insert(Entry { kept, holds: 0 });
        debug_assert!(entry.kept == kept, "one slot is kept for a copy");
        entry.holds += 1;
        kept
    }

    /// Ends a hold, and returns whether it was the slot's last. After an eviction it is not.
    pub(super) fn release(&mut self, kept: Kept) -> bool {
        let Some(entries) = self.by_datum.get_mut(&kept.datum) else { return false };
        let entry = entries.get_mut(&kept.copy).filter(|entry| entry.kept == kept);
        let Some(entry) = entry else { return false };
        entry.holds -= 1;
        if entry.holds > 0 {
            return false;
        }
        entries.remove(&kept.copy);
        if entries.is_empty() {
            self.by_datum.remove(&kept.datum);
        }
        true
    }

    /// Ends every hold on the replicas of a datum, and gives their slots.
    pub(super) fn evict(&mut self, datum: Datum) -> impl Iterator<Item = Kept> + use<> {
        self.by_datum.remove(&datum).into_iter().flatten().map(|(_, entry)| entry.kept)
    }
}
