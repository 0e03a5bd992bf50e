//! A short list that only grows, and can be read with no lock. Upper layers plug into seams through it.
#![forbid(unsafe_code)]

use std::sync::OnceLock;

pub(crate) struct Registry<T> {
    first: OnceLock<Box<Entry<T>>>,
}

struct Entry<T> {
    value: T,
    rest: Registry<T>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { first: OnceLock::new() }
    }
}

impl<T> Registry<T> {
    /// Appends the value that `make` gives for its own index, and returns the value.
    pub(crate) fn add(&self, make: impl FnOnce(usize) -> T) -> &T {
        let mut make = Some(make);
        let mut rest = self;
        let mut index = 0;
        loop {
            let entry = rest.first.get_or_init(|| {
                let make = make.take().expect("the loop ends once the value is made");
                Box::new(Entry { value: make(index), rest: Self::default() })
            });
            // If `make` is still there, this place in the list had been taken already.
            if make.is_none() {
                return &entry.value;
            }
            rest = &entry.rest;
            index += 1;
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.first.get(), |entry| entry.rest.first.get())
            .map(|entry| &entry.value)
    }
}
