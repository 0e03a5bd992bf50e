//! Values that keep their address, and the pointers that the runtime holds to them.
//!
//! Task blocks, data records and scope states point at each other and cross threads, so no
//! lifetime describes them. They are reached through [`Stable`], under one rule:
//!
//! A1. A value outlives every use of a `Stable` that points to it. A scope clears its arenas only
//!     after all its tasks have been returned; scope states last as long as the runtime's
//!     services, which outlast its threads and scopes.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr::NonNull;

/// A shared reference whose lifetime is A1.
pub(crate) struct Stable<T: ?Sized>(NonNull<T>);

// SAFETY: A1, so a `Stable` acts as `&T`.
unsafe impl<T: ?Sized + Sync> Send for Stable<T> {}
// SAFETY: A1, so a `Stable` acts as `&T`.
unsafe impl<T: ?Sized + Sync> Sync for Stable<T> {}

impl<T: ?Sized> Stable<T> {
    /// # Safety
    /// `value` must stay where it is for as long as the result, or a copy, is used (A1).
    pub(crate) unsafe fn new(value: &T) -> Self {
        Self(NonNull::from(value))
    }

    /// # Safety
    /// `pointer` must be null or come from [`Stable::as_ptr`].
    #[inline]
    pub(crate) unsafe fn from_ptr(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// # Safety
    /// The value must be the start of a `U`, and this pointer made from one to all of that `U`.
    #[inline]
    pub(crate) unsafe fn cast<U>(self) -> Stable<U> {
        Stable(self.0.cast())
    }

    pub(crate) fn as_ptr(self) -> *mut T {
        self.0.as_ptr()
    }

    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }
}

impl<T: ?Sized> Deref for Stable<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: A1.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> Clone for Stable<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Stable<T> {}

impl<T: ?Sized> PartialEq for Stable<T> {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl<T: ?Sized> Eq for Stable<T> {}

impl<T: ?Sized> Hash for Stable<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

/// The first chunk is small because every level of nested scopes has arenas of its own.
const FIRST_CHUNK: usize = 8;
const LARGEST_CHUNK: usize = 1024;

/// A growing store whose values never move.
pub(crate) struct Arena<T> {
    /// No chunk is ever filled beyond its capacity.
    chunks: RefCell<Vec<Vec<T>>>,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { chunks: RefCell::default() }
    }
}

impl<T> Arena<T> {
    pub(crate) fn add(&self, value: T) -> Stable<T> {
        let mut chunks = self.chunks.borrow_mut();
        if chunks.last().is_none_or(|chunk| chunk.len() == chunk.capacity()) {
            let capacity = chunks.last().map_or(FIRST_CHUNK, |last| last.len() * 2);
            chunks.push(Vec::with_capacity(capacity.min(LARGEST_CHUNK)));
        }
        let chunk = chunks.last_mut().expect("a chunk with room was just ensured");
        chunk.push(value);
        // SAFETY: A1, as a chunk never moves; this one is not empty, so the pointer is to its last value.
        Stable(unsafe { NonNull::new_unchecked(chunk.as_mut_ptr().add(chunk.len() - 1)) })
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.borrow().iter().map(Vec::len).sum()
    }

    /// How many more values the allocated chunks have room for than a first chunk has.
    pub(crate) fn extra_room(&self) -> usize {
        self.chunks.borrow().iter().map(Vec::capacity).sum::<usize>().saturating_sub(FIRST_CHUNK)
    }

    /// Drops every value, keeping the largest chunk for later values.
    ///
    /// # Safety
    /// No `Stable` that points into this arena may be used again (A1).
    pub(crate) unsafe fn clear(&self) {
        let mut chunks = self.chunks.borrow_mut();
        if chunks.len() > 1 {
            let smaller = chunks.len() - 1;
            chunks.drain(..smaller);
        }
        if let Some(kept) = chunks.last_mut() {
            kept.clear();
        }
    }
}
