//! A model of how the stolen half of a join tells its owner that it has finished.

use loom::cell::Cell;

use crate::harness::{model, share, spawn};
use crate::kernel::protocol::latch::Latch;
use crate::kernel::protocol::parker::Parker;

struct Join {
    latch: Latch,
    owner: Parker,
    result: Cell<u32>,
}

#[test]
fn the_owner_of_a_join_wakes_and_sees_the_stolen_result() {
    model(4, || {
        let join = share(Join { latch: Latch::new(), owner: Parker::new(), result: Cell::new(0) });
        let thief = spawn(&join, |join| {
            join.result.set(7);
            // SAFETY: the `Arc` keeps the latch.
            unsafe { Latch::set(&join.latch, &join.owner) };
        });
        while !join.latch.is_set() {
            join.owner.park(None);
        }
        assert_eq!(join.result.get(), 7);
        thief.join().unwrap();
    });
}
