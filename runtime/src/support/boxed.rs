//! A value in an allocation of its own.
//!
//! BX1. The pointer came from `Box::into_raw`, and a `Boxed` owns its value as that box would.

/// Unlike a `Box`, a `Boxed` can be moved and borrowed without disturbing a pointer to its value.
pub(crate) struct Boxed<T> {
    value: *mut T,
}

// SAFETY: BX1; and the value is `Send`.
unsafe impl<T: Send> Send for Boxed<T> {}

impl<T> Boxed<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Box::into_raw(Box::new(value)) }
    }

    pub(crate) fn as_raw(&self) -> *mut T {
        self.value
    }

    pub(crate) fn into_inner(self) -> T {
        // SAFETY: BX1; and `drop` does not run.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).value) }
    }
}

impl<T> Drop for Boxed<T> {
    fn drop(&mut self) {
        // SAFETY: BX1; and this is the pointer's last use.
        drop(unsafe { Box::from_raw(self.value) });
    }
}
