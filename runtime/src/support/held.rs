//! The values that a scope holds until it ends, such as a collection's functions.
//!
//! H1. A held value stays where it is until `HeldValues::drop_all` reaches it, and `drop_all` is
//!     called only when the scope has no task left. A destructor may still use the scope's handles,
//!     so anything but a task reaches a held value through `HeldValues::get`.

use std::cell::{Cell, RefCell};

use super::arena::Stable;
use super::boxed::Boxed;

#[derive(Default)]
pub(crate) struct HeldValues {
    values: RefCell<Vec<Box<dyn Send>>>,
    /// How many values have been dropped, or are being dropped.
    dropped: Cell<usize>,
}

/// A value in a scope's `HeldValues`.
pub(crate) struct Held<T: ?Sized> {
    value: Stable<T>,
    index: usize,
}

impl<T: ?Sized> Clone for Held<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Held<T> {}

impl<T: ?Sized> Held<T> {
    /// The held value as another type, such as a trait object. The value must not have been dropped.
    pub(crate) fn map<U: ?Sized>(self, convert: impl FnOnce(&T) -> &U) -> Held<U> {
        // SAFETY: H1; the result borrows from the value, and so lasts as long.
        Held { value: unsafe { Stable::new(convert(&self.value)) }, index: self.index }
    }

    /// A pointer that only the scope's tasks may follow (H1).
    pub(crate) fn for_tasks(self) -> Stable<T> {
        self.value
    }
}

impl HeldValues {
    /// # Safety
    /// Whatever `value` borrows must outlive the call of `drop_all`.
    pub(crate) unsafe fn add<'a, T: Send + 'a>(&self, value: T) -> Held<T> {
        let boxed = Boxed::new(value);
        let mut values = self.values.borrow_mut();
        // SAFETY: H1 for the pointer; the caller answers for the lifetime that is erased.
        unsafe {
            let value = Stable::from_ptr(boxed.as_raw()).expect("a box is never null");
            values.push(std::mem::transmute::<Box<dyn Send + 'a>, Box<dyn Send>>(Box::new(boxed)));
            Held { value, index: values.len() - 1 }
        }
    }

    /// # Panics
    /// If the value has been dropped.
    #[inline]
    #[track_caller]
    pub(crate) fn get<'a, T: ?Sized>(&self, held: &'a Held<T>) -> &'a T {
        assert!(held.index >= self.dropped.get(), "a scope was used while it dropped its data");
        &held.value
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.values.borrow().is_empty()
    }

    /// Gives each value to `drop_value`, oldest first. No value may be added meanwhile.
    pub(crate) fn drop_all(&self, mut drop_value: impl FnMut(Box<dyn Send>)) {
        for value in self.values.borrow_mut().drain(..) {
            self.dropped.update(|count| count + 1);
            drop_value(value);
        }
    }

    /// Readies the list for another scope, once no destructor of the present scope is left to run.
    pub(crate) fn reset(&self) {
        self.dropped.set(0);
    }
}
