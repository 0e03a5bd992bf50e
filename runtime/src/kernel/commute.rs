//! Keeps commuting tasks from running on one datum at the same time.
//!
//! A ready task takes the commute locks of all its data at once, or none: it looks at them in order
//! of address, and if one is held it joins that one's waiters. So no task holds a lock while it waits
//! for another, and no worker blocks. Whoever gives a lock up tries again for its waiters, until the
//! lock is held or none is left; so a task waits only while someone holds that lock or is about to
//! serve its waiters.

use smallvec::SmallVec;

use super::slot::SlotPtr;
use super::task::TaskPtr;
use super::token::Token;
use crate::support::sync::lock;

/// Gives the token back if its task has all its locks; otherwise the task waits for one.
#[inline]
pub(crate) fn acquire(token: Token) -> Option<Token> {
    let task = token.task();
    let rare = task.rare();
    if rare.holds_locks.get() {
        return Some(token);
    }
    let mut slots = rare.commuted.borrow_mut();
    let &[slot] = &slots[..] else {
        slots.sort_unstable_by_key(|slot| slot.address());
        let sorted = SmallVec::from_slice(&slots[..]);
        drop(slots);
        return acquire_several(token, sorted);
    };
    // The borrow must end before another thread can find the task among the waiters.
    drop(slots);
    let mut state = lock(&slot.commute_lock);
    if state.is_held {
        state.add_waiter(task.as_node());
        return None;
    }
    state.is_held = true;
    rare.holds_locks.set(true);
    Some(token)
}

#[inline(never)]
fn acquire_several(token: Token, slots: SmallVec<[SlotPtr; 4]>) -> Option<Token> {
    let mut states: SmallVec<[_; 4]> = slots.iter().map(|slot| lock(&slot.commute_lock)).collect();
    if let Some(held) = states.iter_mut().find(|state| state.is_held) {
        held.add_waiter(token.task().as_node());
        return None;
    }
    for state in &mut states {
        state.is_held = true;
    }
    token.task().rare().holds_locks.set(true);
    Some(token)
}

/// Gives up the locks of `task`, and calls `ready` with each task that thereby gets all of its own.
#[inline]
pub(crate) fn release(task: TaskPtr, ready: &mut dyn FnMut(Token)) {
    let rare = task.rare();
    debug_assert!(rare.holds_locks.get());
    rare.holds_locks.set(false);
    let mut slots = rare.commuted.borrow_mut();
    let mut has_waiters = false;
    // All are freed first, since a waiter may need several of them.
    for slot in slots.iter() {
        let mut state = lock(&slot.commute_lock);
        state.is_held = false;
        has_waiters |= state.has_waiters();
    }
    if has_waiters {
        for &slot in slots.iter() {
            serve_waiters(slot, ready);
        }
    }
    slots.clear();
}

#[inline(never)]
fn serve_waiters(slot: SlotPtr, ready: &mut dyn FnMut(Token)) {
    loop {
        let mut state = lock(&slot.commute_lock);
        let waiter = if state.is_held { None } else { state.take_waiter() };
        drop(state);
        let Some(waiter) = waiter else { return };
        // SAFETY: T1; the lock owned its waiter, which was ready and had not run.
        if let Some(token) = acquire(unsafe { Token::new(waiter.as_task()) }) {
            ready(token);
        }
    }
}
