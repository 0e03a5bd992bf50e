//! The state of each datum's copy on one device, and the order in which copies spill.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::DatumId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Absent,
    /// The copy has room, and is being filled by a task or from another rank.
    Loading,
    /// The copy is current and need not be saved: the host has that version, or a dirty copy does.
    Clean,
    /// The copy is newer than the host's version. A datum has at most one that is dirty or saving.
    Dirty,
    /// The copy is on its way to the host. It can be read meanwhile.
    Saving,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeviceCopy {
    pub(super) state: State,
    pub(super) bytes: u64,
    /// How many running tasks use the copy.
    pub(super) running: u32,
    /// How many transfers to another device, or to or from another rank, use the copy.
    pub(super) pins: u32,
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
    /// Whether the copy can be read.
    pub(super) fn is_valid(&self) -> bool {
        !matches!(self.state, State::Absent | State::Loading)
    }

    /// Whether the host lacks this copy's version, and has to get it from here.
    pub(super) fn is_newer(&self) -> bool {
        matches!(self.state, State::Dirty | State::Saving)
    }

    /// Whether the copy takes room that it could give up.
    pub(super) fn is_idle(&self) -> bool {
        self.running == 0 && self.pins == 0 && self.state != State::Absent
    }

    fn resident_bytes(&self) -> u64 {
        if self.state == State::Absent { 0 } else { self.bytes }
    }

    /// The copy's place in the order of spilling; `None` if it is absent or in use.
    fn spill_key(&self, datum: DatumId) -> Option<SpillKey> {
        self.is_idle().then_some(SpillKey {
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
    /// The copies that no running task or transfer has reserved.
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
        let copy = self.all.entry(id).or_default();
        let before = *copy;
        change(copy);
        let after = *copy;
        self.resident_bytes =
            self.resident_bytes - before.resident_bytes() + after.resident_bytes();
        if before.spill_key(id) != after.spill_key(id) {
            if let Some(key) = before.spill_key(id) {
                self.idle.remove(&key);
                self.idle_bytes -= before.bytes;
            }
            if let Some(key) = after.spill_key(id) {
                self.idle.insert(key);
                self.idle_bytes += after.bytes;
            }
        }
        debug_assert!(self.idle_bytes <= self.resident_bytes);
        if after.state == State::Absent && after.expected == 0 {
            self.all.remove(&id);
        }
    }

    pub(super) fn in_spilling_order(&self) -> impl Iterator<Item = DatumId> {
        self.idle.iter().map(|key| key.datum)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}
