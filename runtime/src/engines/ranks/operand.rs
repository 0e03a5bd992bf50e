//! An access to a shared datum as the program wrote it, without its type.
#![forbid(unsafe_code)]

use std::any::{Any, TypeId};

use neardag_comm::protocol::Region;
use smallvec::SmallVec;

use super::partials::Total;
use super::shared_use::SharedDatum;
use crate::graph::state::Graph;
use crate::kernel::access::{AccessList, Use, Visitor};

/// An operator and a target's type, with both erased.
pub(crate) struct SharedRecipe {
    pub(super) operator: fn() -> TypeId,
    /// Gives a name that is the same on every rank.
    pub(super) name: fn() -> &'static str,
    /// Makes a rank's total, for a target of so many bytes.
    pub(super) make_total: fn(&Graph, u64) -> Total,
}

impl PartialEq for SharedRecipe {
    fn eq(&self, other: &Self) -> bool {
        (self.operator)() == (other.operator)()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// Of everything, or of a region of the datum or part.
    Read(Option<Region>),
    /// A write, or a commuting access.
    Write,
    /// A contribution to the declared reduction of this number.
    Reduce(u32),
    ReduceBy(&'static SharedRecipe),
}

/// An access list gives this to `Visitor::visit_unresolved`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Operand {
    pub(crate) target: SharedDatum,
    pub(crate) intent: Intent,
}

impl Operand {
    /// Gets back what an access list gave a visitor. When this is inlined, the test costs nothing.
    #[inline(always)]
    pub(crate) fn downcast(access: &dyn Any) -> &Self {
        access.downcast_ref().expect("a `SharedAccess` has no other unresolved accesses")
    }

    pub(super) fn changes(self) -> bool {
        !matches!(self.intent, Intent::Read(_))
    }
}

/// All the accesses of a task, without their types. Each list is in the program's order.
#[derive(Default)]
pub(crate) struct ListedAccesses {
    pub(crate) shared: SmallVec<[Operand; 4]>,
    pub(crate) local: SmallVec<[Use; 4]>,
}

impl ListedAccesses {
    #[inline]
    pub(crate) fn of(access: &impl AccessList) -> Self {
        let mut listed = Self::default();
        listed.add(access);
        listed
    }

    #[inline(never)]
    pub(super) fn add(&mut self, access: &impl AccessList) {
        access.each_access(self);
    }

    pub(crate) fn of_operand(operand: Operand) -> Self {
        Self { shared: SmallVec::from_slice(&[operand]), local: SmallVec::new() }
    }
}

impl Visitor for ListedAccesses {
    fn visit(&mut self, used: Use) {
        self.local.push(used);
    }

    fn visit_unresolved(&mut self, access: &dyn Any) {
        self.shared.push(*Operand::downcast(access));
    }
}

/// Whether a list names any shared datum. For most types of list the compiler can tell.
#[inline(always)]
pub(crate) fn names_shared_data(access: &impl AccessList) -> bool {
    struct Search(bool);
    impl Visitor for Search {
        #[inline(always)]
        fn visit(&mut self, _: Use) {}

        #[inline(always)]
        fn visit_unresolved(&mut self, _: &dyn Any) {
            self.0 = true;
        }
    }
    let mut search = Search(false);
    access.each_access(&mut search);
    search.0
}
