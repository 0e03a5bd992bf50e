//! The fast path for a shared task that needs nothing of another rank.
//!
//! A task is *at home* if it runs on this rank, and the replica protocol would have no step for it but
//! to run it. That is so if each of its shared accesses is
//!
//! - a read or a write of a datum, or of a part of one, that this rank owns, with no contribution recorded,
//!   nor a replica if it is written; or
//! - a contribution to a reduction that this rank has contributed to since the last merge.
//!
//! This path reports no fault and changes no table. A task that might be refused, or whose master
//! copies have yet to be made, is simply not at home, and so is planned.
#![forbid(unsafe_code)]

use std::any::Any;
use std::cell::Ref;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Replicas};
use rustc_hash::FxHashMap;

use super::operand::{Intent, Operand, SharedRecipe};
use super::partials::{Kind, Partial};
use super::shared_graph::SharedGraph;
use super::shared_use::{PartId, SharedDatum, SlotList};
use crate::graph::state::Graph;
use crate::graph::submitter::Phase;
use crate::kernel::access::{AccessList, Use, Visitor};
use crate::kernel::slot::{SlotPtr, Stamp};

/// Whether a task is at home. If so, its slots have been appended to `slots`; if not, some may have.
/// `chosen_rank` is the rank that the program has told the task to run on.
#[inline(always)]
pub(super) fn find_slots(
    graph: &Graph,
    shared: &SharedGraph,
    chosen_rank: Option<Rank>,
    access: &impl AccessList,
    slots: &mut SlotList,
) -> bool {
    if !accepts_shared_tasks(graph) {
        return false;
    }
    let mut lookup = Lookup {
        shared,
        replicas: shared.replicas.borrow(),
        masters: shared.masters.borrow(),
        stamp: graph.submitter.new_stamp(),
        slots,
        is_at_home: true,
        default_runner: None,
    };
    access.each_access(&mut lookup);
    lookup.is_at_home && chosen_rank.or(lookup.default_runner).unwrap_or(0) == shared.rank
}

/// Whether nothing about the scope itself could refuse a shared task.
#[inline]
pub(super) fn accepts_shared_tasks(graph: &Graph) -> bool {
    graph.submitter.phase.get() == Phase::Submitting
        && !graph.submitter.has_failed()
        && !graph.is_recording()
        && !graph.sections.is_in_own()
        && !graph.is_held_by_host()
}

struct Lookup<'a> {
    shared: &'a SharedGraph,
    replicas: Ref<'a, Replicas>,
    masters: Ref<'a, FxHashMap<Datum, SlotPtr>>,
    /// Marks the slots that the task has named, so as to notice a changed datum that is named twice.
    stamp: Stamp,
    slots: &'a mut SlotList,
    /// Whether each access so far is at home.
    is_at_home: bool,
    /// The rank that the accesses so far would give the task.
    default_runner: Option<Rank>,
}

/// Each `add` method returns whether its access is at home.
impl Lookup<'_> {
    #[inline(always)]
    fn add_at_master(&mut self, target: SharedDatum, writes: bool) -> bool {
        let needs_no_step = if writes {
            self.replicas.is_plain_at_home(target.datum, target.home)
        } else {
            self.replicas.is_readable_at_home(target.datum, target.home)
        };
        if !needs_no_step {
            return false;
        }
        let Some(mut slot) = master_of(&self.masters, target.datum) else { return false };
        if let Some(part) = target.part {
            let Some(known) = part_of(self.shared, part, slot) else { return false };
            slot = known;
        }
        // A read or a write decides the runner before any contribution does.
        self.default_runner = Some(self.shared.rank);
        self.slots.push(slot);
        slot.dependencies.name_once(self.stamp, writes)
    }

    #[inline(always)]
    fn add_contribution(&mut self, target: SharedDatum, reduction: Named) -> bool {
        if self.default_runner.is_none() {
            self.default_runner = Some(self.replicas.owner(target.datum, target.home));
        }
        let Some(slot) = open_total(self.shared, target.datum, reduction, self.stamp) else {
            return false;
        };
        self.slots.push(slot);
        true
    }
}

/// How an access names its reduction.
#[derive(Clone, Copy)]
enum Named {
    Number(u32),
    Operator(&'static SharedRecipe),
}

/// The slot for a contribution, if it is at home. This takes no `Lookup`, which can then stay in registers.
#[inline(never)]
fn open_total(
    shared: &SharedGraph,
    target: Datum,
    reduction: Named,
    stamp: Stamp,
) -> Option<SlotPtr> {
    let is_it = |partial: &Partial| match reduction {
        Named::Operator(recipe) => partial.kind == Kind::Operator((recipe.operator)()),
        Named::Number(number) => number == partial.number,
    };
    let mut partials = shared.partials.borrow_mut();
    let partial = partials.find(target, is_it)?;
    // While the contribution is recorded, no other access to its target is at home but a second
    // contribution to this reduction, which the total's stamp shows.
    let is_at_home =
        partial.has_contributed && partial.total.slot.dependencies.name_once(stamp, true);
    is_at_home.then(|| partial.contribution_slot())
}

#[inline(never)]
fn part_of(shared: &SharedGraph, part: PartId, master: SlotPtr) -> Option<SlotPtr> {
    shared.parts.borrow().known_slot(part, master)
}

/// This is compiled once, and not for each access list.
#[inline(never)]
fn master_of(masters: &FxHashMap<Datum, SlotPtr>, datum: Datum) -> Option<SlotPtr> {
    masters.get(&datum).copied()
}

impl Visitor for Lookup<'_> {
    #[inline(always)]
    fn visit(&mut self, _: Use) {}

    #[inline(always)]
    fn visit_unresolved(&mut self, access: &dyn Any) {
        let &Operand { target, ref intent } = Operand::downcast(access);
        self.is_at_home = self.is_at_home
            && match *intent {
                Intent::Read(None) => self.add_at_master(target, false),
                Intent::Read(Some(_)) => false,
                Intent::Write => self.add_at_master(target, true),
                Intent::ReduceBy(_) if target.part.is_some() => self.add_at_master(target, true),
                Intent::ReduceBy(recipe) => self.add_contribution(target, Named::Operator(recipe)),
                Intent::Reduce(number) => {
                    target.part.is_none() && self.add_contribution(target, Named::Number(number))
                }
            };
    }
}
