//! Model-checks the shipped source of `src/network/lease.rs`, with loom's atomics in place of the
//! real.

#[path = "../src/network/lease.rs"]
mod lease;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicU64, Ordering, fence};
}

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::lease::SendLease;
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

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
