//! Tells ThreadSanitizer the ordering that a task's accesses give it, and no more, so that an
//! access which the task does not declare is still reported.
//!
//! A datum has two addresses to synchronise on: one that its writers release, and one for its readers.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::sync::Arc;

use neardag_topology::WorkerId;

use crate::kernel::access::{Mode, Use};
use crate::kernel::observer::{Observer, ScopeEvent, ScopeObserver, ThreadObserver};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::sanitizer::{acquire, release};

pub(crate) struct Sanitizer;

impl Observer for Sanitizer {
    fn for_thread(self: Arc<Self>, _: WorkerId) -> Option<Box<dyn ThreadObserver>> {
        Some(Box::new(OnThread::default()))
    }

    fn for_scope(self: Arc<Self>, scope: Stable<ScopeState>) -> Option<Box<dyn ScopeObserver>> {
        Some(Box::new(OnScope(scope)))
    }
}

fn writers_address(slot: SlotPtr) -> usize {
    slot.address()
}

fn readers_address(slot: SlotPtr) -> usize {
    slot.address() + size_of::<usize>()
}

#[derive(Default)]
struct OnThread {
    /// For each task that has begun and not ended, the addresses that its end releases.
    open: RefCell<Vec<Vec<usize>>>,
}

impl ThreadObserver for OnThread {
    fn task_begins(&self, token: &Token, _: bool) -> bool {
        let task = token.task();
        let mut released = vec![task.scope.address()];
        acquire(task.address());
        token.each_leaf(&mut |Use { slot, mode, .. }| {
            acquire(writers_address(slot));
            if matches!(mode, Mode::Read | Mode::Reduce) {
                released.push(readers_address(slot));
            } else {
                acquire(readers_address(slot));
                released.push(writers_address(slot));
            }
            if mode == Mode::Reduce {
                // A worker's private copies pass between the threads that serve as that worker.
                let own_address = std::ptr::from_ref(self).addr();
                acquire(own_address);
                released.push(own_address);
            }
        });
        self.open.borrow_mut().push(released);
        true
    }

    /// The deferral passes on what is acquired here to the threads that run the body.
    fn defers(&self, token: &Token) {
        acquire(token.task().address());
        token.each_leaf(&mut |Use { slot, mode, .. }| {
            acquire(writers_address(slot));
            if mode.writes() {
                acquire(readers_address(slot));
            }
        });
    }

    fn ends(&self) {
        self.open.borrow_mut().pop().expect("a task has begun").into_iter().for_each(release);
    }
}

struct OnScope(Stable<ScopeState>);

impl ScopeObserver for OnScope {
    fn notice(&self, event: &ScopeEvent) {
        match *event {
            ScopeEvent::TaskMade(task) => release(task.address()),
            ScopeEvent::DatumRead(slot) => {
                // The submitter may also change the datum.
                acquire(writers_address(slot));
                acquire(readers_address(slot));
            }
            ScopeEvent::Drained => acquire(self.0.address()),
            _ => {}
        }
    }

    fn wants_tasks(&self) -> bool {
        true
    }
}
