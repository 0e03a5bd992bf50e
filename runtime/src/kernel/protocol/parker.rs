//! A place for one thread at a time to wait. A wake-up that comes early is kept for the next wait.

use std::sync::PoisonError;
use std::time::Duration;

use crate::support::sync::{Condvar, Mutex, lock};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    Parked,
    Woken,
}

pub(crate) struct Parker {
    state: Mutex<State>,
    changed: Condvar,
}

impl Parker {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::new(State::Empty), changed: Condvar::new() }
    }

    /// Waits for `unpark`, or for `limit` if there is one. It may also return for no reason.
    pub(crate) fn park(&self, limit: Option<Duration>) {
        let mut state = lock(&self.state);
        if *state == State::Empty {
            *state = State::Parked;
            state = match limit {
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(limit) => {
                    self.changed
                        .wait_timeout(state, limit)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
            };
        }
        *state = State::Empty;
    }

    /// Whether a thread waits here and has not been woken.
    pub(crate) fn is_parked(&self) -> bool {
        *lock(&self.state) == State::Parked
    }

    pub(crate) fn unpark(&self) {
        let before = std::mem::replace(&mut *lock(&self.state), State::Woken);
        // Notifying is a system call even when no one waits.
        if before == State::Parked {
            self.changed.notify_one();
        }
    }
}
