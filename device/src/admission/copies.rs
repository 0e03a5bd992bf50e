//! The state of each datum's copy on the device, and the order in which copies spill.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::DatumId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Absent,
    /// A task has room for the copy, and is filling it.
    Loading,
    /// The copy equals the host's version.
    Clean,
    /// The copy is newer than the host's version.
    Dirty,
    /// The copy is on its way to the host. It can be read meanwhile.
    Saving,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeviceCopy {
    pub(super) state: State,
    pub(super) bytes: u64,
    /// How many running tasks use the datum.
    pub(super) running: u32,
    /// How many ready tasks wait to use the datum.
    pub(super) waiting: u32,
    /// How many submitted tasks will use the datum, the waiting and running ones included.
    pub(super) expected: u32,
    /// The admission's clock when the last task let go of the copy.
    pub(super) last_use: u64,
}

/// The copy with the least key spills first: what no task is known to want, then what no ready task
/// wants; among those, what costs no transfer; and then what has lain longest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SpillKey {
    is_expected: bool,
    is_awaited: bool,
    needs_saving: bool,
    last_use: u64,
    datum: DatumId,
}

impl DeviceCopy {
    fn resident_bytes(&self) -> u64 {
        if self.state == State::Absent { 0 } else { self.bytes }
    }

    /// The copy's place in the order of spilling; `None` if it is absent or in use.
    fn spill_key(&self, datum: DatumId) -> Option<SpillKey> {
        let idle = self.running == 0 && self.state != State::Absent;
        idle.then_some(SpillKey {
            is_expected: self.expected > 0,
            is_awaited: self.waiting > 0,
            needs_saving: self.state != State::Clean,
            last_use: self.last_use,
            datum,
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct CopyTable {
    all: FxHashMap<DatumId, DeviceCopy>,
    /// The copies that no running task has reserved.
    idle: BTreeSet<SpillKey>,
    pub(super) resident_bytes: u64,
    pub(super) idle_bytes: u64,
}

impl CopyTable {
    pub(super) fn get(&self, id: DatumId) -> DeviceCopy {
        self.all.get(&id).copied().unwrap_or_default()
    }

    /// The only way to change a copy, so that the totals and the order always follow.
    pub(super) fn change(&mut self, id: DatumId, change: impl FnOnce(&mut DeviceCopy)) {
        let mut copy = self.all.remove(&id).unwrap_or_default();
        self.resident_bytes -= copy.resident_bytes();
        if let Some(key) = copy.spill_key(id) {
            self.idle.remove(&key);
            self.idle_bytes -= copy.bytes;
        }
        change(&mut copy);
        self.resident_bytes += copy.resident_bytes();
        if let Some(key) = copy.spill_key(id) {
            self.idle.insert(key);
            self.idle_bytes += copy.bytes;
        }
        debug_assert!(self.idle_bytes <= self.resident_bytes);
        if copy.state != State::Absent || copy.expected > 0 {
            self.all.insert(id, copy);
        }
    }

    pub(super) fn in_spilling_order(&self) -> impl Iterator<Item = DatumId> {
        self.idle.iter().map(|key| key.datum)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}
