//! A page of words that one thread appends to, while any other may read what is there so far.
//!
//! The writer fills the words beyond `len`, and then raises `len`. A reader reads `len`, and then
//! only the words before it, which never change again.
//!
//! What must never happen: a reader sees a record of which only a part has been written. Raising
//! `len` is a release and reading it an acquire, so whoever sees the new length sees every word
//! that it covers; and whoever sees the old one does not look at them.
//!
//! We rejected a vector behind a lock: taking it twice per task doubled the cost of tracing.

use crate::support::sync::Ordering::{Acquire, Relaxed, Release};
use crate::support::sync::{AtomicU64, AtomicUsize};

pub(crate) struct Page {
    len: AtomicUsize,
    words: Box<[AtomicU64]>,
}

/// The free part of a page.
#[derive(Clone, Copy)]
pub(crate) struct Room<'p>(&'p [AtomicU64]);

impl Room<'_> {
    /// Writes `words` from `offset` on, if they fit.
    #[inline(always)]
    pub(crate) fn put<const N: usize>(self, offset: usize, words: [u64; N]) {
        if let Some(places) = self.0.get(offset..).and_then(<[_]>::first_chunk::<N>) {
            (0..N).for_each(|index| places[index].store(words[index], Relaxed));
        }
    }
}

impl Page {
    pub(crate) fn new(words: usize) -> Self {
        Self { len: AtomicUsize::new(0), words: (0..words).map(|_| AtomicU64::new(0)).collect() }
    }

    /// Writer: appends what `write` puts, which returns how many words that is. If they do not
    /// fit, nothing is appended, and the error is their number.
    #[inline(always)]
    pub(crate) fn append(&self, write: impl FnOnce(Room<'_>) -> usize) -> Result<(), usize> {
        let len = self.len.load(Relaxed);
        let room = &self.words[len..];
        let words = write(Room(room));
        if words > room.len() {
            return Err(words);
        }
        // Release: pairs with the Acquire in `read`.
        self.len.store(len + words, Release);
        Ok(())
    }

    /// The addresses of its words.
    pub(crate) fn extent(&self) -> std::ops::Range<usize> {
        let words = self.words.as_ptr_range();
        words.start.addr()..words.end.addr()
    }

    /// Everything that has been appended so far.
    pub(crate) fn read(&self) -> impl Iterator<Item = u64> {
        // Acquire: pairs with the Release in `append`.
        self.words[..self.len.load(Acquire)].iter().map(|word| word.load(Relaxed))
    }
}
