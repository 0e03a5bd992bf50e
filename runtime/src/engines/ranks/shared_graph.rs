//! The tables that a shared scope keeps beside its local graph. Only the submitter's thread uses them.

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Region, Replicas, ScopeId, Step, mix};
use rustc_hash::FxHashMap;

use super::codec::Codec;
use super::command::Command;
use super::dropped::DroppedWrites;
use super::mailbox::Mailbox;
use super::shared_use::SharedDatum;
use super::transfer_task::{self, Operation};
use crate::graph::state::Graph;
use crate::kernel::node::TaskRef;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::Origin;

/// Ranks are numbered within the scope's group here.
pub(crate) struct SharedGraph {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    /// `None` for a group of one.
    engine: Option<EngineHandle>,
    pub(super) replicas: RefCell<Replicas>,
    collections: RefCell<Vec<CollectionInfo>>,
    /// By number, this rank's side of each reduction.
    pub(super) partials: RefCell<Vec<Partial>>,
    /// The slots of `LocalCopy::Master`. Most tasks look up no others, and this key is quick to hash.
    pub(super) masters: RefCell<FxHashMap<Datum, SlotPtr>>,
    other_copies: RefCell<FxHashMap<(Datum, LocalCopy), SlotPtr>>,
    pub(super) dropped: RefCell<DroppedWrites>,
    /// The shared data that the tasks of the open recordings change.
    pub(super) recorded_writes: RefCell<Vec<RecordedWrite>>,
    /// An empty list, kept so that it need not be allocated again.
    pub(super) spare_steps: Cell<Vec<Step>>,
    /// How many entries the audit has been given.
    pub(super) audit_entries: Cell<usize>,
    /// The last result of [`origin_of`](Self::origin_of). The next is often the same.
    last_origin: Cell<Option<HashedOrigin>>,
}

/// How a submitter reaches the progress engine's side of its scope.
pub(super) struct EngineHandle {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) scope: ScopeId,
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
}

/// Which of a datum's copies on this rank.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum LocalCopy {
    /// The owner's one true copy.
    Master,
    /// A copy of the master, or of a region of the master, that is only read.
    Replica(Option<Region>),
    /// What the task that is being submitted writes for another owner.
    Private,
}

/// This rank's side of a shared reduction.
#[derive(Clone, Copy)]
pub(super) struct Partial {
    /// What this rank's tasks have contributed since the owner last merged.
    pub(super) total: SlotPtr,
    pub(super) operator: Stable<dyn Operator>,
    /// Whether the replica protocol has this rank down as a contributor. If so, further contributions
    /// cause no step.
    pub(super) has_contributed: bool,
}

/// A reduction's functions, without their type.
pub(super) trait Operator: Sync {
    /// Merges the value of `from` into that of `into`.
    ///
    /// # Safety
    /// S1, for writing two different slots.
    unsafe fn merge(&self, into: SlotPtr, from: SlotPtr);

    /// Makes the value of `slot` the identity.
    ///
    /// # Safety
    /// S1, for writing the slot.
    unsafe fn reset(&self, slot: SlotPtr);
}

pub(super) struct RecordedWrite {
    pub(super) datum: Datum,
    /// How many recordings were open around the one that has the write.
    pub(super) depth: usize,
}

/// Where a task comes from, with a hash of its name for the audit.
#[derive(Clone)]
pub(super) struct HashedOrigin {
    pub(super) origin: Arc<Origin>,
    pub(super) name_hash: u64,
}

/// A hash that is the same on every rank.
pub(super) fn hash_text(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}

impl SharedGraph {
    pub(super) fn new(rank: Rank, size: u32, engine: Option<EngineHandle>) -> Self {
        Self {
            rank,
            size,
            engine,
            replicas: RefCell::new(Replicas::new(rank)),
            collections: RefCell::default(),
            partials: RefCell::default(),
            masters: RefCell::default(),
            other_copies: RefCell::default(),
            dropped: RefCell::default(),
            recorded_writes: RefCell::default(),
            spare_steps: Cell::default(),
            audit_entries: Cell::new(0),
            last_origin: Cell::new(None),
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
        collections.push(CollectionInfo { name: name.into(), hash, codec, make_master });
        collections.len() as u32 - 1
    }

    pub(super) fn collection_of(&self, datum: Datum) -> Ref<'_, CollectionInfo> {
        Ref::map(self.collections.borrow(), |collections| &collections[datum.collection as usize])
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
        match copy {
            LocalCopy::Master => self.masters.borrow_mut().insert(datum, slot),
            _ => self.other_copies.borrow_mut().insert((datum, copy), slot),
        };
    }

    pub(super) fn remove_slot(&self, datum: Datum, copy: LocalCopy) -> Option<SlotPtr> {
        match copy {
            LocalCopy::Master => self.masters.borrow_mut().remove(&datum),
            _ => self.other_copies.borrow_mut().remove(&(datum, copy)),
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

    pub(super) fn origin_of(&self, spec: &Spec<'_>) -> HashedOrigin {
        let is_same = |HashedOrigin { origin, .. }: &HashedOrigin| {
            std::ptr::eq(origin.location, spec.location) && origin.name == spec.name
        };
        let hashed = self.last_origin.take().filter(is_same).unwrap_or_else(|| HashedOrigin {
            origin: Arc::new(spec.origin()),
            name_hash: hash_text(&spec.name),
        });
        self.last_origin.set(Some(hashed.clone()));
        hashed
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
        Some(transfer_task::submit(graph, engine.mailbox.id, engine.scope, operation))
    }
}

#[cold]
#[track_caller]
fn no_such_rank(rank: usize, size: u32) -> ! {
    panic!("there is no rank {rank} in a group of {size}")
}
