//! Keeps commuting tasks from running on one datum at the same time.
//!
//! A ready task takes the turns of all its commuting data at once, or none: it locks them in order
//! of address, and if one is taken it joins that one's line. So no task holds a turn while it
//! waits for another, and no worker blocks. Whoever gives a turn up tries again for those in its
//! line, until the turn is taken or the line is empty; so a task is in a line only while someone
//! holds that turn or is about to serve the line.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use smallvec::SmallVec;

use super::slot::{Mode, SlotPtr};
use crate::sync::lock;
use crate::task::block::TaskPtr;
use crate::task::token::Token;

#[derive(Default)]
pub(crate) struct Turn(Mutex<State>);

#[derive(Default)]
struct State {
    taken: bool,
    line: VecDeque<Token>,
}

fn state(slot: &SlotPtr) -> MutexGuard<'_, State> {
    lock(&slot.turn.get().expect("the submitter made the turn").0)
}

/// The data that `task` commutes on, in order of address.
fn data(task: TaskPtr) -> SmallVec<[SlotPtr; 4]> {
    let uses = task.rare().uses.borrow();
    uses.iter().filter(|used| used.mode == Mode::Commute).map(|used| used.slot).collect()
}

/// Gives the token back if its task has all its turns; otherwise it waits in a line.
pub(crate) fn acquire(token: Token) -> Option<Token> {
    let task = token.task();
    if task.rare().holds_turns.get() {
        return Some(token);
    }
    let slots = data(task);
    let mut states: SmallVec<[_; 4]> = slots.iter().map(state).collect();
    if let Some(busy) = states.iter_mut().find(|state| state.taken) {
        busy.line.push_back(token);
        return None;
    }
    states.iter_mut().for_each(|state| state.taken = true);
    task.rare().holds_turns.set(true);
    Some(token)
}

/// Gives up the turns of `task`, and calls `ready` with each task that thereby gets all of its.
pub(crate) fn release(task: TaskPtr, mut ready: impl FnMut(Token)) {
    task.rare().holds_turns.set(false);
    let slots = data(task);
    slots.iter().for_each(|slot| state(slot).taken = false);
    for slot in &slots {
        let next_in_line = || Some(state(slot)).filter(|state| !state.taken)?.line.pop_front();
        std::iter::from_fn(next_in_line).filter_map(acquire).for_each(&mut ready);
    }
}
