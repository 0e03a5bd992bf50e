//! Tells the owner of a stolen half of a `join` that it has finished.
//!
//! The thief sets the flag and then unparks the owner; the owner parks only after it has seen
//! the flag clear. The parker keeps an early wake-up, so the owner cannot miss it. The latch lives
//! on the owner's stack and may be gone as soon as it is set, so the thief reaches the parker by
//! another way and touches the latch through a raw pointer.

use super::parker::Parker;
use crate::support::sync::{AtomicBool, Ordering};

pub(crate) struct Latch(AtomicBool);

impl Latch {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn is_set(&self) -> bool {
        // Acquire: pairs with `set`, to make the result visible.
        self.0.load(Ordering::Acquire)
    }

    /// # Safety
    /// `latch` must be live when this is called. It need not be when this returns.
    pub(crate) unsafe fn set(latch: *const Self, owner: &Parker) {
        // SAFETY: J1; the owner keeps the latch until it has seen this store.
        unsafe { (*latch).0.store(true, Ordering::Release) };
        owner.unpark();
    }
}
