//! A model of how finished blocks go back to their submitter.

use loom::cell::Cell;

use crate::harness::{join_all, model, pointer_to, share, spawn};
use crate::kernel::protocol::parker::Parker;
use crate::kernel::protocol::returns::Returns;

struct Scope {
    returns: Returns<u8>,
    submitter: Parker,
    /// For each block, the address of the next in the stack.
    links: [Cell<usize>; 2],
}

#[test]
fn a_submitter_sleeping_for_blocks_is_woken_and_finds_them_all() {
    model(3, || {
        let links = [0, 1].map(|_| Cell::new(0));
        let scope = share(Scope { returns: Returns::new(), submitter: Parker::new(), links });
        let workers = [0, 1].map(|block| {
            spawn(&scope, move |scope| {
                let link = |next: *mut u8| scope.links[block].set(next.addr());
                if scope.returns.give(pointer_to(block), 1, link) {
                    scope.submitter.unpark();
                }
            })
        });
        scope.returns.wake_at(2);
        while scope.returns.count() < 2 {
            scope.submitter.park(None);
        }
        let block_at = |address: usize| address.checked_sub(1);
        let first = block_at(scope.returns.take().addr());
        let chain = std::iter::successors(first, |&block| block_at(scope.links[block].get()));
        assert_eq!(chain.map(|block| 1 << block).sum::<u32>(), 0b11);
        join_all(workers);
    });
}
