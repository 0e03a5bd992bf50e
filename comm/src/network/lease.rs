//! Lets a sender take back memory that a peer on its host may be reading at that moment.
//!
//! A sender offers a large datum by its address, and the receiver *pulls* it: its kernel copies the
//! bytes out of the sender's memory. Normally the sender keeps the bytes as they are until the
//! receiver answers. But a sender that gives the peer up, as one that has been stopped for a while,
//! hands its buffers back at once, and their owners may overwrite or free them. The peer may then go
//! on, and pull from an offer that it got before.
//!
//! So the offers to one peer stand under a *lease*: a word in the sender's memory, which is `VALID`
//! until the sender revokes it for good. This is a sequence lock with one write.
//!
//! | the sender, on giving up | the receiver, for each part of a datum |
//! |---|---|
//! | S1. stores zero in the word | R1. copies the bytes |
//! | S2. fences with Release | R2. fences with Acquire |
//! | S3. lets the bytes be overwritten | R3. reads the word, and keeps the copy only if it is `VALID` |
//!
//! **What must never happen:** the receiver keeps a byte that was written at S3. If R1 has read such
//! a byte, S2 synchronises with R2, so S1 happens before R3, which sees zero. If R1 has read none,
//! the copy is what was offered, and either answer at R3 is right. A receiver that drops its copy
//! asks for the datum in stripes, and so waits until it hears that it has lost the sender.
//!
//! On x86-64, whose loads are never reordered, R1 and R3 are one system call and R2 is left out.
//!
//! We rejected a `SeqCst` store with no fence. That orders only *earlier* writes before the store:
//! on AArch64 a write of S3 may become visible first. We also rejected waiting for the peer to
//! confirm the revocation, as a peer is given up because it does not answer.
//!
//! `tests/loom.rs` checks this file, and fails without either fence.
#![forbid(unsafe_code)]

use crate::sync::{AtomicU64, Ordering, fence};

/// What a lease's word holds until it is revoked: "standing" in ASCII, which freed or reused memory
/// is unlikely to hold.
pub(crate) const VALID: u64 = 0x7374_616e_6469_6e67;

/// The sender's promise that the memory which it has offered to one peer is unchanged.
pub(crate) struct SendLease {
    /// Boxed, because offers name its address.
    word: Box<AtomicU64>,
}

impl SendLease {
    pub(crate) fn new() -> Self {
        Self { word: Box::new(AtomicU64::new(VALID)) }
    }

    /// The word that the receiver reads at R3.
    pub(crate) fn word(&self) -> &AtomicU64 {
        &self.word
    }

    /// S1 and S2. Afterwards the offered memory may be overwritten or freed.
    pub(crate) fn revoke(&self) {
        self.word.store(0, Ordering::Relaxed);
        // Release: pairs with the Acquire fence in `held_throughout`.
        fence(Ordering::Release);
    }
}

/// A network that is dropped without being closed frees its offered buffers too.
impl Drop for SendLease {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// R2 and R3: whether the bytes that the caller has just copied are the ones that were offered.
/// `read_word` reads the sender's word, and gives `None` if it cannot.
pub(crate) fn held_throughout(read_word: impl FnOnce() -> Option<u64>) -> bool {
    // Acquire: pairs with the Release fence in `SendLease::revoke`.
    fence(Ordering::Acquire);
    read_word() == Some(VALID)
}
