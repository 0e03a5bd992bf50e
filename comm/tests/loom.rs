//! Model-checks the shipped source of `src/network/lease.rs` and `src/siblings/core_word.rs`, with
//! loom's atomics in place of the real.

#[path = "../src/siblings/core_word.rs"]
mod core_word;
#[path = "../src/network/lease.rs"]
mod lease;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
}

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::core_word::{CoreWord, Tag};
use crate::lease::SendLease;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU32, AtomicU64};

const OFFERED: u64 = 1;
const OVERWRITTEN: u64 = 2;

/// The receiver's kernel reads the sender's memory with no ordering of its own, so the datum is a
/// relaxed atomic here, and the lease's word is loaded as one.
#[test]
fn a_pull_never_accepts_bytes_written_after_the_lease_was_revoked() {
    static HAS_ACCEPTED: AtomicBool = AtomicBool::new(false);
    loom::model(|| {
        let lease = Arc::new(SendLease::new());
        let datum = Arc::new(AtomicU64::new(OFFERED));
        let sender = loom::thread::spawn({
            let lease = Arc::clone(&lease);
            let datum = Arc::clone(&datum);
            move || {
                lease.revoke();
                datum.store(OVERWRITTEN, Relaxed);
            }
        });
        let copy = datum.load(Relaxed);
        if lease::held_throughout(|| Some(lease.word().load(Relaxed))) {
            assert_eq!(copy, OFFERED);
            HAS_ACCEPTED.store(true, Relaxed);
        }
        sender.join().unwrap();
    });
    assert!(HAS_ACCEPTED.load(Relaxed), "no interleaving has accepted the copy");
}

fn lent_core() -> Arc<AtomicU32> {
    let word = Arc::new(AtomicU32::new(0));
    CoreWord(&word).lend();
    word
}

#[test]
fn one_of_two_borrowers_gets_a_lent_core() {
    loom::model(|| {
        let word = lent_core();
        let borrowers = [0, 1].map(|borrower| {
            let word = Arc::clone(&word);
            loom::thread::spawn(move || CoreWord(&word).try_borrow(Tag::new(borrower)))
        });
        let [first, second] = borrowers.map(|borrower| borrower.join().unwrap());
        assert!(first != second && CoreWord(&word).is_held_by(Tag::new(second.into())));
    });
}

#[test]
fn a_late_borrower_neither_lends_an_owned_core_nor_ends_anothers_loan() {
    for is_lent_again in [false, true] {
        loom::model(move || {
            let word = lent_core();
            let late = loom::thread::spawn({
                let word = Arc::clone(&word);
                move || {
                    CoreWord(&word).try_borrow(Tag::new(0))
                        && CoreWord(&word).give_back(Tag::new(0))
                }
            });
            let core = CoreWord(&word);
            core.reclaim();
            let mut is_borrowed = false;
            if is_lent_again {
                core.lend();
                is_borrowed = core.try_borrow(Tag::new(1));
            }
            late.join().unwrap();
            assert_eq!(core.is_lent(), is_lent_again && !is_borrowed);
            assert_eq!(core.is_held_by(Tag::new(1)), is_borrowed);
        });
    }
}
