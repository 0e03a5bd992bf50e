//! Turns what the replica protocol decides into local data, chores and errands.

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Freight, Region, Replicas, ScopeId, Step, Stop, mix};

use rustc_hash::FxHashMap;

use super::SharedScope;
use super::access::Claim;
use super::codec::Codec;
use super::collection::Slice;
use super::deed::Deed;
use super::dropped::DroppedWrites;
use super::errand::Errand;
use super::landing;
use super::mailbox::{Command, Mailbox, Purpose, Transfer, Weighed};
use crate::arena::Stable;
use crate::data::slot::{AnyPointer, Mode, SlotPtr, Use};
use crate::error::Origin;
use crate::scope::wait::Until;
use crate::task::block::{Spec, TaskRef, flag};
use crate::{Error, ErrorKind, Scope};

/// After this many entries, the submitter waits until its peers are less than as many behind. That
/// bounds what either side keeps for comparing, at a few megabytes.
const ENTRIES_AHEAD: usize = 1 << 14;

/// Makes an owner's copy of a datum that was not lent, given a slice's length.
pub(super) type Make = for<'s, 'env> fn(&'s Scope<'s, 'env>, usize) -> SlotPtr;

/// A collection, without its type.
pub(super) struct Kind {
    pub(super) name: Arc<str>,
    pub(super) hash: u64,
    pub(super) codec: &'static Codec,
    pub(super) make: Make,
}

/// Merges the second slot into the first or, if there is no first, makes it the identity (S1).
pub(super) type PartialOps<'s> = dyn Fn(Option<SlotPtr>, SlotPtr) + Sync + 's;

/// This rank's side of a reduction.
#[derive(Clone, Copy)]
pub(super) struct Partial {
    pub(super) total: SlotPtr,
    pub(super) ops: Stable<PartialOps<'static>>,
}

/// Which of a datum's copies on this rank.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Master,
    Replica(Option<Region>),
    /// What the task that is being submitted writes for another owner.
    Private,
}

/// The submitter's side of a shared scope.
pub(super) struct State {
    pub(super) rank: Rank,
    pub(super) size: u32,
    /// `None` for a group of one.
    pub(super) link: Option<(Arc<Mailbox>, ScopeId)>,
    pub(super) replicas: RefCell<Replicas>,
    pub(super) kinds: RefCell<Vec<Kind>>,
    pub(super) partials: RefCell<Vec<Partial>>,
    pub(super) slots: RefCell<FxHashMap<(Datum, Part), SlotPtr>>,
    pub(super) dropped: RefCell<DroppedWrites>,
    /// The shared data that the recordings being made change, each with its recording's depth.
    pub(super) recorded_writes: RefCell<Vec<(usize, Datum)>>,
    steps: Cell<Vec<Step>>,
    entries: Cell<usize>,
    /// The last task that had an entry, with a hash of its name. The next is often the same.
    origin: Cell<Option<(Arc<Origin>, u64)>>,
}

impl State {
    pub(super) fn new(rank: Rank, size: u32, link: Option<(Arc<Mailbox>, ScopeId)>) -> Self {
        let (kinds, partials, slots, steps, entries, origin) = Default::default();
        Self {
            rank,
            size,
            link,
            replicas: RefCell::new(Replicas::new(rank)),
            kinds,
            partials,
            slots,
            dropped: RefCell::default(),
            recorded_writes: RefCell::default(),
            steps,
            entries,
            origin,
        }
    }

    pub(super) fn owner(&self, datum: Datum, home: Rank) -> Rank {
        self.replicas.borrow().owner(datum, home)
    }

    pub(super) fn post(&self, command: Command) {
        if let Some((mailbox, scope)) = &self.link {
            mailbox.post(*scope, command);
        }
    }

    fn kind(&self, datum: Datum) -> Ref<'_, Kind> {
        Ref::map(self.kinds.borrow(), |kinds| &kinds[datum.collection as usize])
    }

    pub(super) fn origin(&self, spec: &Spec<'_>) -> (Arc<Origin>, u64) {
        let same = self.origin.take().filter(|(origin, _)| {
            std::ptr::eq(origin.location, spec.location) && origin.name == spec.name
        });
        let origin = same.unwrap_or_else(|| (Arc::new(spec.origin()), hash_text(&spec.name)));
        self.origin.set(Some(origin.clone()));
        origin
    }

    fn slot(&self, datum: Datum, part: Part) -> SlotPtr {
        self.slots.borrow()[&(datum, part)]
    }
}

pub(super) fn hash_text(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}

/// The task, or other call, that steps are taken for.
pub(super) struct Context<'a> {
    pub(super) spec: &'a Spec<'a>,
    pub(super) claims: &'a [Claim],
    /// Its data that are here already, with their weights.
    pub(super) beside: &'a dyn Fn() -> Weighed,
}

struct Stepper<'a, 's> {
    scope: SharedScope<'s, 's>,
    context: &'a Context<'a>,
}

impl<'s> SharedScope<'s, '_> {
    /// Takes the steps that `decide` causes, unless the scope has failed, or until it does.
    pub(super) fn carry_out(
        self,
        context: &Context<'_>,
        decide: &dyn Fn(&mut Replicas),
        run: &mut dyn FnMut(),
    ) {
        let (graph, state) = (self.local.graph, self.state);
        if graph.enter(context.spec.location).is_err() || self.local.has_failed() {
            return;
        }
        if graph.is_in_section_or_inspection() {
            let fault =
                "uses shared data inside a section or an inspection, which cannot span ranks";
            return graph.fail(Error::of_task(ErrorKind::Misuse, context.spec.origin(), fault));
        }
        let owned = context
            .claims
            .iter()
            .filter(|c| state.owner(c.request.datum, c.request.home) == state.rank);
        owned.for_each(|&claim| self.make_master(claim));
        let mut steps = state.steps.take();
        decide(&mut state.replicas.borrow_mut());
        state.replicas.borrow_mut().take_steps(&mut steps);
        let stepper = Stepper { scope: self.narrowed(), context };
        for step in steps.drain(..) {
            let taken = match step {
                Step::Run => graph.shared.failures.check().map(|()| run()),
                _ => graph.admit(context.spec.location).and_then(|()| stepper.take(step)),
            };
            if !graph.succeeded(taken) {
                break;
            }
        }
        state.steps.set(steps);
    }

    pub(super) fn make_master(self, claim: Claim) {
        let key = (claim.request.datum, Part::Master);
        if !self.state.slots.borrow().contains_key(&key) {
            let make = self.state.kind(key.0).make;
            let slot = make(self.local, claim.len);
            self.state.slots.borrow_mut().insert(key, slot);
        }
    }

    /// Submits an errand, unless there is nobody to run one for.
    pub(super) fn errand(self, purpose: Purpose, datum: Option<Use>) -> Option<TaskRef> {
        let (mailbox, scope) = self.state.link.clone()?;
        Some(self.local.graph.errand(Errand { mailbox, scope, purpose }, datum))
    }
}

impl Stepper<'_, '_> {
    fn take(&self, step: Step) -> Result<(), Error> {
        let state = self.scope.state;
        match step {
            Step::Send { peer, count, datum, kind: freight } => {
                self.send((peer, count), datum, freight)
            }
            Step::Receive { peer, count, datum, kind: freight } => {
                self.receive((peer, count), datum, freight)
            }
            Step::Expire { peer, held, datum, region } => {
                let tag = mix(Freight::Replica(region).tag(datum), 1);
                peer.map_or(Ok(()), |peer| {
                    self.enter(peer, !held, datum, tag, "outdates a replica of").map(drop)
                })?;
                held.then(|| self.forget(datum, Part::Replica(region)));
                Ok(())
            }
            Step::Contribute { peer, datum, reduction } => {
                // A contribution is entered as coming from the lower rank, which both can tell.
                let tag = mix(Freight::Partial(reduction).tag(datum), 1);
                self.enter(peer, state.rank < peer, datum, tag, "contributes to").map(drop)
            }
            Step::Gather { datum, region } => {
                self.copy(datum, Part::Master, Some(region), Part::Replica(Some(region)))
            }
            Step::Borrow { datum } => self.copy(datum, Part::Replica(None), None, Part::Private),
            Step::Merge { datum, reduction } => {
                let (Partial { total, ops }, master) =
                    (self.partial(reduction), state.slot(datum, Part::Master));
                self.chore("merge", &[(master, Mode::Write), (total, Mode::Write)], move || {
                    ops(Some(master), total);
                    ops(None, total);
                })
            }
            Step::Run => Ok(()),
        }
    }

    fn partial(&self, reduction: u32) -> Partial {
        self.scope.state.partials.borrow()[reduction as usize]
    }

    fn slice(&self, datum: Datum, region: Option<Region>) -> Option<Slice> {
        Some(Slice(region?, self.scope.state.kind(datum).codec.value_bytes?))
    }

    /// Tells the audit of something that goes to `peer` or comes from it.
    fn enter(
        &self,
        peer: Rank,
        outward: bool,
        datum: Datum,
        tag: u64,
        verb: &'static str,
    ) -> Result<Deed, Error> {
        let (state, kind) = (self.scope.state, self.scope.state.kind(datum));
        let (origin, name) = state.origin(self.context.spec);
        let source = if outward { state.rank } else { peer };
        let hash = [kind.hash, name, source.into()].into_iter().fold(tag, mix) as u32;
        let deed = Deed { origin, verb, collection: Arc::clone(&kind.name), key: datum.key };
        drop(kind);
        state.post(Command::Entry { peer, hash, deed: deed.clone() });
        if state.entries.replace(state.entries.get() + 1) % ENTRIES_AHEAD == ENTRIES_AHEAD - 1 {
            let throttle = self.scope.errand(Purpose::Throttle { entries: ENTRIES_AHEAD }, None);
            throttle.map_or(Ok(()), |task| self.scope.local.graph.wait(Until::Finished(task)))?;
        }
        Ok(deed)
    }

    fn transfer(
        &self,
        stop: Stop,
        outward: bool,
        datum: Datum,
        freight: Freight,
        slot: SlotPtr,
    ) -> Result<Transfer, Error> {
        let verb = match freight {
            Freight::Replica(None) => "needs",
            Freight::Replica(Some(_)) => "needs a region of",
            Freight::Written => "writes",
            Freight::Moved => "moves",
            Freight::Partial(_) => "needs the contributions to",
        };
        let (tag, codec) = (freight.tag(datum), self.scope.state.kind(datum).codec);
        let deed = self.enter(stop.0, outward, datum, tag, verb)?;
        Ok(Transfer {
            stop,
            tag: tag as u32,
            slot,
            codec,
            slice: None,
            beside: Weighed::new(),
            deed,
        })
    }

    fn send(&self, stop: Stop, datum: Datum, freight: Freight) -> Result<(), Error> {
        let state = self.scope.state;
        let (slot, region) = match freight {
            Freight::Replica(region) => (state.slot(datum, Part::Master), region),
            Freight::Moved => (state.slot(datum, Part::Master), None),
            Freight::Written => (state.slot(datum, Part::Private), None),
            Freight::Partial(reduction) => (self.partial(reduction).total, None),
        };
        let mut transfer = self.transfer(stop, true, datum, freight, slot)?;
        transfer.slice = self.slice(datum, region).map(Box::new);
        if transfer.slice.as_ref().is_some_and(|slice| slice.end_bytes() as u64 > slot.bytes()) {
            let fault =
                "reads a region beyond its datum, whose collection has given two lengths for it";
            return Err(Error::of_task(ErrorKind::Misuse, self.context.spec.origin(), fault));
        }
        self.scope.local.graph.prepare(&[Use::of(slot, Mode::Read)], self.context.spec)?;
        self.scope.errand(Purpose::Send(transfer), Some(Use::of(slot, Mode::Read)));
        match freight {
            Freight::Written => self.forget(datum, Part::Private),
            // A datum's home keeps its memory, which may be the program's.
            Freight::Moved if self.context.claims.iter().all(|c| c.request.home != state.rank) => {
                self.forget(datum, Part::Master)
            }
            Freight::Partial(reduction) => {
                let ops = self.partial(reduction).ops;
                self.chore("merge", &[(slot, Mode::Write)], move || ops(None, slot))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A slot for a copy of a datum or a region, with room in the budget if its size is known.
    fn reserve(&self, datum: Datum, region: Option<Region>) -> Result<SlotPtr, Error> {
        let (graph, state) = (self.scope.local.graph, self.scope.state);
        let whole = |size: usize| match self
            .context
            .claims
            .iter()
            .find(|claim| claim.request.datum == datum)
        {
            Some(claim) => claim.len.saturating_mul(size) as u64,
            None => state.slot(datum, Part::Master).bytes(),
        };
        let bytes = self.slice(datum, region).map(|slice| slice.bytes() as u64);
        let bytes = bytes.or(state.kind(datum).codec.value_bytes.map(whole)).unwrap_or(0);
        graph.wait_for_budget(|| bytes.max(1), self.context.spec)?;
        graph.shared.budget.charge(bytes);
        let slot = graph.new_slot(bytes);
        slot.charged_bytes.store(bytes, Relaxed);
        // SAFETY: D2, as no task names the slot. D3 holds because the first task to name it fills
        // it, or else fails the scope.
        unsafe { slot.point_to(AnyPointer::UNSET) };
        Ok(slot)
    }

    fn receive(&self, stop: Stop, datum: Datum, freight: Freight) -> Result<(), Error> {
        let state = self.scope.state;
        let slot = self
            .reserve(datum, if let Freight::Replica(region) = freight { region } else { None })?;
        let mut transfer = self.transfer(stop, false, datum, freight, slot)?;
        let master = || state.slot(datum, Part::Master);
        transfer.beside = if let Freight::Replica(_) = freight {
            (self.context.beside)()
        } else {
            [(master(), 1)].into_iter().collect()
        };
        let codec = transfer.codec;
        self.scope.errand(Purpose::Receive(transfer), Some(Use::of(slot, Mode::Write)));
        let ops = match freight {
            Freight::Replica(region) => {
                return Ok(
                    _ = state.slots.borrow_mut().insert((datum, Part::Replica(region)), slot)
                );
            }
            Freight::Partial(reduction) => Some(self.partial(reduction).ops),
            Freight::Written | Freight::Moved => None,
        };
        let master = master();
        self.chore("install", &[(master, Mode::Write), (slot, Mode::Write)], move || match ops {
            Some(ops) => ops(Some(master), slot),
            None => {
                // SAFETY: S1; this chore writes both.
                assert!(unsafe { (codec.assign)(master, slot) }, "a slice has changed its length")
            }
        })?;
        self.scope.local.graph.retire([slot].into_iter().collect(), &[slot]);
        Ok(())
    }

    /// Copies one part of a datum, or a region of that, to a new one.
    fn copy(
        &self,
        datum: Datum,
        from: Part,
        region: Option<Region>,
        to: Part,
    ) -> Result<(), Error> {
        let state = self.scope.state;
        let (from, slot) = (state.slot(datum, from), self.reserve(datum, region)?);
        let (codec, slice, scope) =
            (state.kind(datum).codec, self.slice(datum, region), self.scope.local.graph.shared);
        state.slots.borrow_mut().insert((datum, to), slot);
        self.chore("copy", &[(from, Mode::Read), (slot, Mode::Write)], move || {
            // SAFETY: S1; this chore reads the one and writes the other.
            let copied = unsafe { landing::copy(&scope, codec, from, slice, slot) };
            copied.unwrap_or_else(|error| scope.failures.fail(error));
        })
    }

    fn forget(&self, datum: Datum, part: Part) {
        let slot = self.scope.state.slots.borrow_mut().remove(&(datum, part));
        slot.inspect(|&slot| self.scope.local.graph.retire([slot].into_iter().collect(), &[slot]));
    }

    fn chore(
        &self,
        name: &'static str,
        data: &[(SlotPtr, Mode)],
        chore: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let (graph, uses) =
            (self.scope.local.graph, data.iter().map(|&(slot, mode)| Use::of(slot, mode)));
        graph.prepare(&uses.clone().collect::<Vec<_>>(), self.context.spec)?;
        graph.chore(name, flag::CAREFUL, uses, chore);
        Ok(())
    }
}
