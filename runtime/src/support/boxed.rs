//! A value in an allocation of its own.

/// Unlike a `Box`, a `Boxed` can be moved and borrowed without disturbing a pointer to its value.
pub(crate) struct Boxed<T> {
    value: *mut T,
}

// SAFETY: a `Boxed` owns its value, as a `Box` would.
unsafe impl<T: Send> Send for Boxed<T> {}

impl<T> Boxed<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Box::into_raw(Box::new(value)) }
    }

    pub(crate) fn as_raw(&self) -> *mut T {
        self.value
    }

    pub(crate) fn into_inner(self) -> T {
        // SAFETY: the pointer came from `Box::into_raw`, and `drop` does not run.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).value) }
    }
}

impl<T> Drop for Boxed<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`.
        drop(unsafe { Box::from_raw(self.value) });
    }
}
