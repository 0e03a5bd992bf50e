//! The tables that a shared scope keeps beside its local graph. Only the submitter's thread uses them.

use std::any::TypeId;
use std::cell::{Cell, Ref, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Members, Replicas, ScopeId, Step, mix};
use rustc_hash::{FxHashMap, FxHashSet};

use super::codec::Codec;
use super::command::Command;
use super::description::{Describer, TransferDescription, Verb, hash_text};
use super::direct::DirectPaths;
use super::dropped::DroppedWrites;
use super::kept::{Kept, KeptReplicas};
use super::launch_plan::LaunchPlans;
use super::mailbox::Mailbox;
use super::operation::Operation;
use super::partials::Partials;
use super::parts::{self, Parts};
use super::plan_draft::PlanDraft;
use super::shared_use::{LocalCopy, PartId, SharedDatum};
use super::transfer_task::{self, RepeatedTransfer, TransferJob};
use crate::graph::relations::{self, Traits};
use crate::graph::replay::recording::OpenRecording;
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::graph::{data, family};
use crate::kernel::node::TaskRef;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::{Error, Origin};

/// After this many entries in the audit, the submitter waits until its peers are less than as many
/// behind. That bounds what either side keeps for comparing, at a few megabytes.
const ENTRIES_AHEAD: usize = 1 << 14;

/// Ranks are numbered within the scope's group here.
pub(crate) struct SharedGraph {
    /// Tells the scope from every other of the process.
    pub(crate) id: u64,
    /// This rank's number in the world.
    pub(crate) world_rank: Rank,
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    /// `None` for a group of one.
    engine: Option<EngineHandle>,
    pub(super) replicas: RefCell<Replicas>,
    collections: RefCell<Vec<CollectionInfo>>,
    pub(super) partials: RefCell<Partials>,
    pub(super) parts: RefCell<Parts>,
    pub(super) scratch: RefCell<Scratch>,
    /// The data whose tasks are timed.
    pub(super) timed: RefCell<FxHashSet<Datum>>,
    /// The slots of `LocalCopy::Master`. Most tasks look up no others, and this key is quick to hash.
    pub(super) masters: RefCell<FxHashMap<Datum, SlotPtr>>,
    other_copies: RefCell<FxHashMap<(Datum, LocalCopy), SlotPtr>>,
    pub(super) dropped: RefCell<DroppedWrites>,
    /// The shared data that the tasks of the open recordings change.
    pub(super) recorded_writes: RefCell<Vec<RecordedWrite>>,
    /// An empty list, kept so that it need not be allocated again.
    pub(super) spare_steps: Cell<Vec<Step>>,
    /// How many entries and shares the audit has been given since the last throttle.
    pub(super) audit_entries: Cell<usize>,
    /// How many agreements have been submitted.
    pub(super) epoch: Cell<u32>,
    describer: RefCell<Describer>,
    /// The last result of [`origin_of`](Self::origin_of). The next is often the same.
    last_origin: Cell<Option<Arc<Origin>>>,
    pub(super) kept: RefCell<KeptReplicas>,
    /// What all the scope's plans keep.
    pub(super) planned_bytes: Cell<u64>,
    pub(super) replaying: Cell<Replaying>,
    /// While a tape is being resolved, what its steps have come to so far.
    pub(super) draft: RefCell<Option<Box<PlanDraft>>>,
    pub(super) launch_plans: RefCell<LaunchPlans>,
}

/// Whether the tasks that are being submitted are an iteration of a tape that may be resolved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replaying {
    No,
    /// So far, a plan could do all that the tasks have needed.
    Plannable,
    Unplannable,
}

/// How a submitter reaches the progress engine's side of its scope.
pub(super) struct EngineHandle {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) scope: ScopeId,
    /// The direct paths, if there are any; and the group's members, which its ranks are numbered among.
    pub(super) direct: Option<(DirectPaths, Members)>,
}

/// Makes the master copy of a datum that was not lent, given a slice's length.
pub(crate) type MakeMaster = fn(&Graph, usize) -> SlotPtr;

/// A collection, without its type.
pub(super) struct CollectionInfo {
    pub(super) name: Arc<str>,
    /// Of the name and the size of a value, for the audit.
    pub(super) hash: u64,
    pub(super) codec: &'static Codec,
    make_master: MakeMaster,
    pub(super) is_scratch: bool,
}

/// The shared data that belong to no collection of the program's.
#[derive(Default)]
pub(super) struct Scratch {
    /// By type, the collection that such data have their keys in.
    pub(super) collections: FxHashMap<TypeId, u32>,
    /// The scratch data that have not been discarded. No key is used twice.
    pub(super) alive: FxHashSet<Datum>,
    pub(super) made: u64,
    /// The data that recordings discarded, which have since been freed.
    pub(super) abandoned: Arc<Mutex<Vec<Datum>>>,
}

pub(super) struct RecordedWrite {
    pub(super) datum: Datum,
    /// The number of the recording, which may have been finished since.
    pub(super) recording: u64,
}

impl SharedGraph {
    /// The tables of a scope that only this process has.
    pub(crate) fn alone() -> Self {
        Self::new(0, 1, 0, None)
    }

    pub(super) fn new(
        rank: Rank,
        size: u32,
        world_rank: Rank,
        engine: Option<EngineHandle>,
    ) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            world_rank,
            parts: RefCell::default(),
            scratch: RefCell::default(),
            timed: RefCell::default(),
            rank,
            size,
            engine,
            replicas: RefCell::new(Replicas::new(rank, size)),
            collections: RefCell::default(),
            partials: RefCell::default(),
            masters: RefCell::default(),
            other_copies: RefCell::default(),
            dropped: RefCell::default(),
            recorded_writes: RefCell::default(),
            spare_steps: Cell::default(),
            audit_entries: Cell::new(0),
            epoch: Cell::new(0),
            describer: RefCell::default(),
            last_origin: Cell::new(None),
            kept: RefCell::default(),
            planned_bytes: Cell::new(0),
            replaying: Cell::new(Replaying::No),
            draft: RefCell::default(),
            launch_plans: RefCell::default(),
        }
    }

    /// # Panics
    /// If the group has no such rank.
    #[inline]
    #[track_caller]
    pub(crate) fn checked_rank(&self, rank: usize) -> Rank {
        if rank >= self.size as usize {
            no_such_rank(rank, self.size);
        }
        rank as Rank
    }

    /// As [`checked_rank`](Self::checked_rank), for the rank that a collection's function has given `datum`.
    #[inline]
    #[track_caller]
    pub(crate) fn checked_owner(&self, datum: Datum, rank: usize) -> Rank {
        if rank >= self.size as usize {
            no_such_owner(rank, self.size, &self.collection_of(datum).name, datum.key);
        }
        rank as Rank
    }

    /// The rank that owns a datum now.
    pub(crate) fn owner(&self, target: SharedDatum) -> Rank {
        self.replicas.borrow().owner(target.datum, target.home)
    }

    /// Whether this rank owns a datum now.
    pub(super) fn owns(&self, target: SharedDatum) -> bool {
        self.owner(target) == self.rank
    }

    /// Adds a collection, and returns its number.
    pub(crate) fn add_collection(
        &self,
        name: &str,
        codec: &'static Codec,
        make_master: MakeMaster,
    ) -> u32 {
        let hash = mix(hash_text(name), codec.value_bytes.unwrap_or(0) as u64);
        let mut collections = self.collections.borrow_mut();
        collections.push(CollectionInfo {
            name: name.into(),
            hash,
            codec,
            make_master,
            is_scratch: false,
        });
        collections.len() as u32 - 1
    }

    /// As [`add_collection`](Self::add_collection), for one whose keys are only those in `Scratch::alive`.
    pub(super) fn add_scratch_collection(
        &self,
        codec: &'static Codec,
        make_master: MakeMaster,
    ) -> u32 {
        let number = self.add_collection("scratch", codec, make_master);
        self.collections.borrow_mut()[number as usize].is_scratch = true;
        number
    }

    /// Refuses scratch data that have been discarded. The error continues a sentence whose subject is a task.
    pub(super) fn check_alive(&self, target: SharedDatum) -> Result<(), &'static str> {
        if self.has_discarded(target.datum) {
            return Err("uses shared scratch data that were discarded");
        }
        Ok(())
    }

    /// Whether `datum` is scratch that has been discarded.
    pub(super) fn has_discarded(&self, datum: Datum) -> bool {
        self.collection_of(datum).is_scratch && !self.scratch.borrow().alive.contains(&datum)
    }

    /// The slot of a part of this rank's `copy` of a datum. The error is as for `check_alive`.
    pub(super) fn part_slot(
        &self,
        graph: &Graph,
        datum: Datum,
        part: Option<PartId>,
        copy: SlotPtr,
    ) -> Result<SlotPtr, &'static str> {
        let Some(part) = part else { return Ok(copy) };
        let codec = self.collection_of(datum).codec;
        parts::slot_of(graph, &self.parts, codec, part, copy)
            .ok_or("uses a part beyond its datum, whose collection has given two lengths for it")
    }

    pub(super) fn collection_of(&self, datum: Datum) -> Ref<'_, CollectionInfo> {
        Ref::map(self.collections.borrow(), |collections| &collections[datum.collection as usize])
    }

    /// What messages call a datum, such as `x[3]`.
    pub(crate) fn name_of(&self, datum: Datum) -> String {
        format!("{}[{}]", self.collection_of(datum).name, datum.key)
    }

    /// The slot of a copy, if this rank has that copy.
    pub(super) fn find_slot(&self, datum: Datum, copy: LocalCopy) -> Option<SlotPtr> {
        match copy {
            LocalCopy::Master => self.masters.borrow().get(&datum).copied(),
            _ => self.other_copies.borrow().get(&(datum, copy)).copied(),
        }
    }

    /// The slot of a copy that this rank must have.
    pub(super) fn slot(&self, datum: Datum, copy: LocalCopy) -> SlotPtr {
        self.find_slot(datum, copy).expect("an earlier step has made the copy")
    }

    pub(super) fn insert_slot(&self, datum: Datum, copy: LocalCopy, slot: SlotPtr) {
        if copy == LocalCopy::Master && self.timed.borrow().contains(&datum) {
            start_timing(slot);
        }
        match copy {
            LocalCopy::Master => self.masters.borrow_mut().insert(datum, slot),
            _ => self.other_copies.borrow_mut().insert((datum, copy), slot),
        };
    }

    /// Forgets a copy, if this rank has it, and frees it after its last use; unless a plan keeps its slot.
    pub(super) fn retire(&self, graph: &Graph, datum: Datum, copy: LocalCopy) {
        let slot = match copy {
            LocalCopy::Master => self.masters.borrow_mut().remove(&datum),
            _ => self.other_copies.borrow_mut().remove(&(datum, copy)),
        };
        if let Some(slot) = slot.filter(|&slot| self.kept.borrow().slot(datum, copy) != Some(slot))
        {
            data::retire(graph, slot);
        }
    }

    /// Frees a slot that no plan keeps any more, unless it has the present version of its replica.
    pub(super) fn retire_unkept(&self, graph: &Graph, Kept { datum, copy, slot, .. }: Kept) {
        if self.find_slot(datum, copy) != Some(slot) {
            data::retire(graph, slot);
        }
    }

    /// Takes a datum's replicas away from the plans that keep them, so that they can be freed.
    pub(super) fn stop_keeping(&self, graph: &Graph, datum: Datum) {
        let evicted = self.kept.borrow_mut().evict(datum);
        for kept in evicted {
            self.retire_unkept(graph, kept);
        }
    }

    /// Whether tasks are being recorded for a plan, and not submitted.
    #[inline]
    pub(super) fn is_resolving(&self) -> bool {
        self.draft.borrow().is_some()
    }

    /// A task has needed something that a plan cannot repeat.
    pub(super) fn note_unplannable(&self) {
        if self.replaying.get() == Replaying::Plannable {
            self.replaying.set(Replaying::Unplannable);
        }
    }

    /// Gives this rank a master copy of a datum, unless it has one.
    pub(super) fn ensure_master(&self, graph: &Graph, SharedDatum { datum, len, .. }: SharedDatum) {
        if self.find_slot(datum, LocalCopy::Master).is_none() {
            // No table may be borrowed during the call, which runs users' code and may wait.
            let make_master = self.collection_of(datum).make_master;
            self.insert_slot(datum, LocalCopy::Master, make_master(graph, len));
        }
    }

    pub(super) fn origin_of(&self, spec: &Spec<'_>) -> Arc<Origin> {
        let is_same = |origin: &Arc<Origin>| {
            origin.location.is_same_word(spec.location) && spec.has_name(&origin.name)
        };
        let origin =
            self.last_origin.take().filter(is_same).unwrap_or_else(|| Arc::new(spec.origin()));
        self.last_origin.set(Some(Arc::clone(&origin)));
        origin
    }

    pub(super) fn describe(
        &self,
        spec: &Spec<'_>,
        verb: Verb,
        datum: Datum,
    ) -> TransferDescription {
        self.describer.borrow_mut().describe(spec, verb, datum, || {
            let collection = self.collection_of(datum);
            (Arc::clone(&collection.name), collection.hash)
        })
    }

    /// Gives the progress engine a command. In a group of one, this does nothing.
    pub(super) fn post(&self, command: Command) {
        if let Some(engine) = &self.engine {
            engine.mailbox.post(engine.scope, command);
        }
    }

    /// Submits a transfer task. In a group of one, this does nothing and returns `None`.
    pub(super) fn submit_transfer(&self, graph: &Graph, operation: Operation) -> Option<TaskRef> {
        let engine = self.engine.as_ref()?;
        if let Operation::Agree { .. } = operation {
            self.epoch.update(|epoch| epoch + 1);
        }
        let job = TransferJob { scope: engine.scope, operation };
        Some(transfer_task::submit(graph, engine.mailbox.id, job))
    }

    #[inline]
    pub(super) fn direct_paths(&self) -> Option<&(DirectPaths, Members)> {
        self.engine.as_ref()?.direct.as_ref()
    }

    /// Records a transfer task for the plan that is being drafted, whose group must have several ranks.
    pub(super) fn record_transfer(
        &self,
        recording: OpenRecording<'_>,
        operation: Operation,
    ) -> Stable<RepeatedTransfer> {
        let engine = self.engine.as_ref().expect("a group of one has no transfers");
        transfer_task::record(
            recording,
            engine.mailbox.id,
            TransferJob { scope: engine.scope, operation },
        )
    }

    /// Waits until the peers are not far behind in the audit, if many entries have been made since this last did.
    #[inline]
    pub(super) fn throttle_audit(&self, graph: &Graph) -> Result<(), Error> {
        if self.audit_entries.get() < ENTRIES_AHEAD {
            return Ok(());
        }
        self.audit_entries.set(0);
        match self.submit_transfer(graph, Operation::Throttle { entries: ENTRIES_AHEAD }) {
            Some(throttle) => wait::until(&graph.submitter, Until::Finished(throttle)),
            None => Ok(()),
        }
    }
}

/// Has the time of the tasks that write a datum, or its parts, added up from now on.
pub(super) fn start_timing(whole: SlotPtr) {
    for slot in family::descendants(whole).into_iter().chain([whole]) {
        slot.busy_nanoseconds.store(0, Relaxed);
        relations::add_traits(slot, Traits::TIMED);
    }
}

#[cold]
#[track_caller]
fn no_such_rank(rank: usize, size: u32) -> ! {
    panic!("there is no rank {rank} in a group of {size}")
}

#[cold]
#[track_caller]
pub(crate) fn no_such_owner(rank: usize, size: u32, collection: &str, key: u64) -> ! {
    panic!("there is no rank {rank} in a group of {size}, to own {collection}[{key}]")
}
