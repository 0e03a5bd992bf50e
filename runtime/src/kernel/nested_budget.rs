//! The one memory budget that a runtime's nested scopes share.
//!
//! A nested scope that wants much memory becomes a *member*. A member may take more if all members
//! together then fit in the budget. The oldest member never waits for the others, and so always ends;
//! nor does the oldest of those inside it, and so on.
#![forbid(unsafe_code)]

use std::sync::Mutex;

use super::ancestry::Ancestry;
use super::budget::Budget;
use crate::support::arena::Stable;
use crate::support::sync::lock;

/// A nested scope, until it [leaves](NestedBudget::leave).
#[derive(Clone, Copy)]
pub(crate) struct BudgetedScope {
    pub(crate) budget: Stable<Budget>,
    pub(crate) ancestry: Stable<Ancestry>,
}

#[derive(Default)]
pub(crate) struct NestedBudget {
    /// Oldest first.
    members: Mutex<Vec<BudgetedScope>>,
}

impl NestedBudget {
    /// Whether `scope` may take `bytes` more. If so, those count as its own until it next charges.
    pub(super) fn grant(&self, scope: BudgetedScope, bytes: u64) -> bool {
        let mut members = lock(&self.members);
        if scope.budget.join() {
            members.push(scope);
        }
        let others = members.iter().filter(|member| member.budget != scope.budget);
        let held = others.map(|member| member.budget.claimed()).fold(0, u64::saturating_add);
        let is_granted =
            scope.budget.has_room(held.saturating_add(bytes)) || never_waits(&members, scope);
        if is_granted {
            scope.budget.promise(bytes);
        }
        is_granted
    }

    /// Lets a member go ahead of all others from now on.
    pub(crate) fn put_first(&self, budget: &Budget) {
        let mut members = lock(&self.members);
        if let Some(place) = members.iter().position(|member| std::ptr::eq(&*member.budget, budget))
        {
            members[..=place].rotate_right(1);
        }
    }

    /// Forgets a scope that is ending, if it is a member.
    #[inline]
    pub(crate) fn leave(&self, budget: &Budget) {
        if budget.is_member() {
            lock(&self.members).retain(|member| !std::ptr::eq(&*member.budget, budget));
        }
    }
}

fn never_waits(members: &[BudgetedScope], scope: BudgetedScope) -> bool {
    let mut innermost: Option<BudgetedScope> = None;
    for &member in members {
        if innermost.is_none_or(|outer| member.ancestry.is_within(&outer.ancestry)) {
            if member.budget == scope.budget {
                return true;
            }
            innermost = Some(member);
        }
    }
    false
}
