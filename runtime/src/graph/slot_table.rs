//! A scope's slots: those in use, those of discarded data, and those kept from earlier scopes.

use std::cell::{Cell, RefCell};

use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::{Slot, SlotPtr};
use crate::support::arena::Arena;
use crate::support::sync::lock;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A scope with up to this many slots leaves them for the next, to which making one anew would matter.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct SlotTable {
    /// Zero, unless the table is [lasting](Self::lasting).
    pub(super) id: u32,
    arena: Arena<Slot>,
    /// Every slot of the arena. The first `used` are this scope's, and the rest are as new.
    all: RefCell<Vec<SlotPtr>>,
    used: Cell<usize>,
    /// Slots of discarded data that no task uses any more.
    free: RefCell<Vec<SlotPtr>>,
    /// Whether the scope has retired a slot. Until then none can be free.
    pub(super) has_retired: Cell<bool>,
}

/// The lasting tables that no scope has.
static SPARE: Mutex<Vec<SlotTable>> = Mutex::new(Vec::new());

impl SlotTable {
    /// A table for a scope whose handles can outlive it, or reach another scope. Its slots are never
    /// freed, never serve another table, and never return to an earlier generation. So any handle can
    /// be checked, by its slot's table and then by its generation. The table must be
    /// [put back](Self::put_back) or leaked.
    pub(super) fn lasting() -> Self {
        static LAST_ID: AtomicU32 = AtomicU32::new(0);
        let spare = lock(&SPARE).pop();
        spare.unwrap_or_else(|| Self { id: LAST_ID.fetch_add(1, Relaxed) + 1, ..Self::default() })
    }

    /// Leaves a lasting table, which has been cleared, for another scope.
    pub(super) fn put_back(self) {
        lock(&SPARE).push(self);
    }

    /// A slot that no task uses.
    #[inline]
    pub(super) fn take(&self, scope: &ScopeState) -> SlotPtr {
        if self.has_retired.get() { self.freed_or_never_used(scope) } else { self.never_used() }
    }

    /// A slot that this scope has not used.
    #[inline]
    fn never_used(&self) -> SlotPtr {
        let index = self.used.replace(self.used.get() + 1);
        let kept = self.all.borrow().get(index).copied();
        kept.unwrap_or_else(|| self.add())
    }

    #[inline(never)]
    fn add(&self) -> SlotPtr {
        let slot = self.arena.add(Slot::new(self.id));
        self.all.borrow_mut().push(slot);
        slot
    }

    #[inline(never)]
    fn freed_or_never_used(&self, scope: &ScopeState) -> SlotPtr {
        let mut free = self.free.borrow_mut();
        if free.is_empty() {
            std::mem::swap(&mut *free, &mut *lock(&scope.freed));
        }
        match free.pop() {
            Some(slot) if !slot.dependencies.is_worn_out() => {
                slot.forget_location();
                slot
            }
            _ => self.never_used(),
        }
    }

    /// How many slots the table has room for, beyond the few that its first slot came with.
    pub(super) fn extra_room(&self) -> usize {
        self.arena.extra_room()
    }

    /// Visits each of the scope's slots. `visit` must not take one.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(&Slot)) {
        for slot in &self.all.borrow()[..self.used.get()] {
            visit(slot);
        }
    }

    /// Readies the table for another scope. Every slot's history and contents must be empty.
    ///
    /// # Safety
    /// No task may be left; nor, unless the table is lasting, anything that holds a handle (A1).
    #[inline]
    pub(super) unsafe fn clear(&self, scope: &ScopeState) {
        if self.has_retired.take() {
            self.free.borrow_mut().clear();
            lock(&scope.freed).clear();
        }
        if self.id != 0 {
            self.for_each(|slot| slot.renew(slot.dependencies.generation() + 1));
            self.forget_worn_out();
        } else if self.used.get() <= MOST_KEPT {
            self.for_each(|slot| slot.renew(0));
        } else {
            self.all.take();
            // SAFETY: the caller's promise.
            unsafe { self.arena.clear() };
        }
        self.used.set(0);
    }

    fn forget_worn_out(&self) {
        let mut all = self.all.borrow_mut();
        for index in (0..self.used.get()).rev() {
            if all[index].dependencies.is_worn_out() {
                all.swap_remove(index);
            }
        }
    }
}
