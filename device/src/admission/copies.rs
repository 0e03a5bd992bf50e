//! The state of each datum's copy on the device, and the order in which copies spill.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::DatumId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Absent,
    /// A task has room for it, and is filling that.
    Loading,
    /// It equals the host's.
    Clean,
    /// It is newer than the host's.
    Dirty,
    /// It is on its way to the host. It can be read meanwhile.
    Saving,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Replica {
    pub(super) state: State,
    pub(super) bytes: u64,
    /// The tasks that use it and are running; that are ready; and that have been submitted.
    pub(super) running: u32,
    pub(super) waiting: u32,
    pub(super) expected: u32,
    pub(super) last_use: u64,
}

/// The least spills first: what no task is known to want, then what no ready task wants; among
/// those, what costs no transfer; and then what has lain longest.
type Rank = (bool, bool, bool, u64, DatumId);

impl Replica {
    fn resident_bytes(&self) -> u64 {
        if self.state == State::Absent { 0 } else { self.bytes }
    }

    fn rank(&self, id: DatumId) -> Option<Rank> {
        let idle = self.running == 0 && self.state != State::Absent;
        idle.then_some((
            self.expected > 0,
            self.waiting > 0,
            self.state != State::Clean,
            self.last_use,
            id,
        ))
    }
}

#[derive(Debug, Default)]
pub(super) struct Copies {
    all: FxHashMap<DatumId, Replica>,
    /// Those that no running task has reserved.
    idle: BTreeSet<Rank>,
    pub(super) resident_bytes: u64,
    pub(super) idle_bytes: u64,
}

impl Copies {
    pub(super) fn get(&self, id: DatumId) -> Replica {
        self.all.get(&id).copied().unwrap_or_default()
    }

    /// The only way to change a copy, so that the totals and the order always follow.
    pub(super) fn change(&mut self, id: DatumId, change: impl FnOnce(&mut Replica)) {
        let mut copy = self.all.remove(&id).unwrap_or_default();
        self.resident_bytes -= copy.resident_bytes();
        if copy.rank(id).is_some_and(|rank| self.idle.remove(&rank)) {
            self.idle_bytes -= copy.bytes;
        }
        change(&mut copy);
        self.resident_bytes += copy.resident_bytes();
        if copy.rank(id).is_some_and(|rank| self.idle.insert(rank)) {
            self.idle_bytes += copy.bytes;
        }
        if copy.state != State::Absent || copy.expected > 0 {
            self.all.insert(id, copy);
        }
    }

    pub(super) fn in_spilling_order(&self) -> impl Iterator<Item = DatumId> {
        self.idle.iter().map(|&(.., id)| id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}
