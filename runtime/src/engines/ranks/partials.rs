//! This rank's side of each shared reduction.

use std::any::TypeId;
use std::sync::{Arc, Weak};

use neardag_comm::protocol::Datum;
use rustc_hash::FxHashMap;

use crate::graph::reduction::Lanes;
use crate::kernel::slot::{AnyPointer, SlotPtr};

/// An operator's reductions have numbers from here on, and declared ones those below.
pub(super) const FIRST_OF_OPERATORS: u32 = 1 << 31;

/// A reduction's functions, without their type.
pub(super) trait Functions: Send + Sync {
    /// Merges the value at `from` into that of `into`.
    ///
    /// # Safety
    /// S1, for writing the slot. `from` must point to another value of its type, which nothing is changing.
    unsafe fn merge(&self, into: SlotPtr, from: AnyPointer);

    /// Makes the value of `slot` the identity.
    ///
    /// # Safety
    /// S1, for writing the slot.
    unsafe fn reset(&self, slot: SlotPtr);
}

/// What this rank's tasks have contributed since the owner last merged.
pub(crate) struct Total {
    pub(super) slot: SlotPtr,
    /// The slot's contents keep these, so that they are dropped while the scope lasts.
    pub(super) functions: Weak<dyn Functions>,
}

pub(super) struct Partial {
    /// Names the reduction on every rank.
    pub(super) number: u32,
    pub(super) kind: Kind,
    pub(super) total: Total,
    /// Whether the replica protocol has this rank down as a contributor. If so, further contributions
    /// cause no step.
    pub(super) has_contributed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Operator(TypeId),
    Declared {
        /// The functions' types, if they capture nothing.
        functions: Option<TypeId>,
        lanes: Lanes,
        /// Of the local reduction into the total.
        first_copy: SlotPtr,
    },
}

impl Partial {
    pub(super) fn functions(&self) -> Arc<dyn Functions> {
        self.total.functions.upgrade().expect("a total is listed only until it is retired")
    }

    /// The slot that a contribution names.
    #[inline]
    pub(super) fn contribution_slot(&self) -> SlotPtr {
        match self.kind {
            Kind::Operator(_) => self.total.slot,
            Kind::Declared { first_copy, .. } => first_copy,
        }
    }
}

#[derive(Default)]
pub(super) struct Partials {
    /// Oldest first.
    pub(super) by_target: FxHashMap<Datum, Vec<Partial>>,
    /// How many reductions have been declared.
    pub(super) declared: u32,
}

impl Partials {
    #[inline]
    pub(super) fn find(
        &mut self,
        target: Datum,
        is_it: impl Fn(&Partial) -> bool,
    ) -> Option<&mut Partial> {
        self.by_target.get_mut(&target)?.iter_mut().rfind(|partial| is_it(partial))
    }

    #[inline]
    pub(super) fn numbered(&mut self, target: Datum, number: u32) -> Option<&mut Partial> {
        self.find(target, |partial| partial.number == number)
    }

    /// Takes out the reductions into `target` for which `is_ending` holds, and gives their totals.
    pub(super) fn remove(
        &mut self,
        target: Datum,
        is_ending: impl Fn(&Partial) -> bool,
    ) -> Vec<SlotPtr> {
        let Some(list) = self.by_target.get_mut(&target) else { return Vec::new() };
        let totals = list
            .extract_if(.., |partial| is_ending(partial))
            .map(|partial| partial.total.slot)
            .collect();
        if list.is_empty() {
            self.by_target.remove(&target);
        }
        totals
    }
}
