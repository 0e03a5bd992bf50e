//! A model of a nested scope's waiter. `kernel::protocol::nap` has the argument.

use crate::harness::{model, share, spawn};
use crate::kernel::protocol::nap::NapFlag;
use crate::kernel::protocol::parker::Parker;
use crate::support::sync::AtomicUsize;
use crate::support::sync::Ordering::Relaxed;

struct Scope {
    /// Relaxed, and so as weak as any queue can be.
    queued: AtomicUsize,
    flag: NapFlag,
    parker: Parker,
}

/// The model's naps have no time limit, so a task that is missed shows as a deadlock.
#[test]
fn a_waiter_naps_through_no_task() {
    const TASKS: usize = 2;
    model(4, || {
        let scope = share(Scope {
            queued: AtomicUsize::new(0),
            flag: NapFlag::new(),
            parker: Parker::new(),
        });
        let releaser = spawn(&scope, |scope| {
            for task in 1..=TASKS {
                scope.queued.store(task, Relaxed);
                if scope.flag.needs_waking() {
                    scope.parker.unpark();
                }
            }
        });
        let mut seen = 0;
        while seen < TASKS {
            seen = scope.flag.nap(|| {
                let queued = scope.queued.load(Relaxed);
                if queued == seen {
                    scope.parker.park(None);
                }
                queued
            });
        }
        releaser.join().unwrap();
    });
}
