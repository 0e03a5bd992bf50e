//! The submitter's record of which data may be on a device, and of the stage that is open.
//!
//! A task with no device body asks this space before it uses such a datum, and a write-back then goes
//! first. If the task only reads, that is needed only when a device may have the newer version.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};

use neardag_device::admission::{AfterWriteBack, StageId};
use rustc_hash::FxHashMap;

use super::manager::DeviceManager;
use super::write_back::{self, Purpose};
use crate::graph::family;
use crate::graph::relations::{self, Traits};
use crate::graph::space::{HostUse, Residue, Space};
use crate::graph::state::Graph;
use crate::graph::submitter::Submitter;
use crate::kernel::access::Use;
use crate::kernel::slot::SlotPtr;
use crate::kernel::task::ExecutorId;

/// How a replica compares with the host's datum, once the tasks submitted so far have run.
#[derive(Clone, Copy, PartialEq)]
enum Coherence {
    Same,
    /// A task may have written the replica since the last write-back.
    MaybeNewer,
    /// The replica may be newer, and the network may read it.
    Settled,
}

#[derive(Clone, Copy)]
struct Resident {
    coherence: Coherence,
    /// Whether the datum is a copy of another rank's, which nobody wants once it is retired.
    is_received: bool,
}

pub(super) struct Residence {
    /// The device manager's id.
    executor: ExecutorId,
    residents: RefCell<FxHashMap<SlotPtr, Resident>>,
    open_stage: Cell<Option<StageId>>,
    stages_begun: Cell<u64>,
}

impl Residence {
    pub(super) fn of<'g>(graph: &'g Graph, manager: &DeviceManager) -> &'g Self {
        graph.spaces.get_or_add(|| Self {
            executor: manager.id,
            residents: RefCell::default(),
            open_stage: Cell::new(None),
            stages_begun: Cell::new(0),
        })
    }

    /// Notes that a task with a device body uses this undivided datum.
    pub(super) fn add(&self, Use { slot, mode, .. }: Use) {
        relations::add_traits(slot, Traits::ELSEWHERE);
        let mut residents = self.residents.borrow_mut();
        let new = Resident { coherence: Coherence::Same, is_received: false };
        let resident = residents.entry(slot).or_insert(new);
        if mode.writes() {
            resident.coherence = Coherence::MaybeNewer;
        }
    }

    /// Notes that a copy of another rank's datum may be received on a device.
    pub(super) fn add_received(&self, slot: SlotPtr) {
        relations::add_traits(slot, Traits::ELSEWHERE);
        let resident = Resident { coherence: Coherence::Settled, is_received: true };
        self.residents.borrow_mut().insert(slot, resident);
    }

    /// Submits whatever must precede the network's reading an undivided datum's newest replica. Returns
    /// whether a replica may be newer than the host's datum.
    pub(super) fn settle(&self, submitter: &Submitter, slot: SlotPtr) -> bool {
        let before = match self.residents.borrow_mut().get_mut(&slot) {
            None | Some(Resident { coherence: Coherence::Same, .. }) => return false,
            Some(resident) => std::mem::replace(&mut resident.coherence, Coherence::Settled),
        };
        if before == Coherence::MaybeNewer {
            write_back::submit(submitter, self.executor, slot, Purpose::Network);
        }
        true
    }

    pub(super) fn open_stage(&self) -> Option<StageId> {
        self.open_stage.get()
    }
}

impl Space for Residence {
    fn write_back(&self, submitter: &Submitter, slot: SlotPtr, host_use: HostUse) -> Residue {
        let Some(Resident { coherence, is_received }) = self.residents.borrow_mut().remove(&slot)
        else {
            return Residue::Nothing;
        };
        let fate = match host_use {
            HostUse::Read => AfterWriteBack::Keep,
            // Nobody can see a retired datum that the scope owns, so it need not be downloaded.
            HostUse::Retire if is_received || relations::has(family::root(slot), Traits::OWNED) => {
                AfterWriteBack::Forget
            }
            HostUse::Write | HostUse::Retire => AfterWriteBack::Free,
        };
        if fate != AfterWriteBack::Keep || coherence != Coherence::Same {
            write_back::submit(submitter, self.executor, slot, Purpose::Host(fate));
        }
        if fate == AfterWriteBack::Keep {
            self.residents
                .borrow_mut()
                .insert(slot, Resident { coherence: Coherence::Same, is_received });
            Residue::Copy
        } else {
            Residue::Nothing
        }
    }

    fn residents(&self) -> Vec<SlotPtr> {
        self.residents.borrow().keys().copied().collect()
    }
}

/// A stage that is being submitted. It ends when this is dropped.
pub(crate) struct OpenStage<'g>(&'g Residence);

impl<'g> OpenStage<'g> {
    /// Returns `None` if there is no device, or if a stage is open already and so takes the tasks.
    pub(crate) fn begin(graph: &'g Graph) -> Option<Self> {
        let manager = DeviceManager::of(graph.submitter.services)?;
        let residence = Residence::of(graph, &manager);
        if residence.open_stage().is_some() {
            return None;
        }
        residence.stages_begun.update(|count| count + 1);
        let scope = graph.submitter.scope().address() as u64;
        residence.open_stage.set(Some(StageId { scope, number: residence.stages_begun.get() }));
        Some(Self(residence))
    }
}

impl Drop for OpenStage<'_> {
    fn drop(&mut self) {
        self.0.open_stage.set(None);
    }
}
