//! Keeps the tokens of the tasks that a policy holds, so that a task can be taken back from the policy.
//!
//! What must never happen: a token is given out twice. Both a worker and an audit may hold its key.
//! A token leaves the table under the table's lock, so only one of them gets it. A key carries its
//! entry's generation, so a late holder cannot take the entry's next token either.
//!
//! A token is *in transit* from before it enters the table until the policy's `push` has returned.
//! No search can be expected to find it in that time; `audit` says how that is allowed for.

use crate::support::sync::Ordering::{Acquire, Relaxed, Release};
use crate::support::sync::{AtomicUsize, Mutex, lock};

/// Names one token in a table.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    index: usize,
    generation: u64,
}

/// The tokens that one worker, or all the threads that are no workers, have pushed to the policy.
pub(crate) struct TokenTable<T> {
    entries: Mutex<TokenEntries<T>>,
    /// How many of the tokens are in transit.
    in_transit: AtomicUsize,
}

struct TokenEntries<T> {
    all: Vec<Entry<T>>,
    /// The indices of the entries that have no token.
    free: Vec<usize>,
}

struct Entry<T> {
    /// How many tokens the entry has had.
    generation: u64,
    token: Option<T>,
}

impl<T> TokenEntries<T> {
    fn current(&mut self, key: Key) -> Option<&mut Entry<T>> {
        Some(&mut self.all[key.index]).filter(|entry| entry.generation == key.generation)
    }
}

impl<T> TokenTable<T> {
    pub(crate) fn new() -> Self {
        let entries = TokenEntries { all: Vec::new(), free: Vec::new() };
        Self { entries: Mutex::new(entries), in_transit: AtomicUsize::new(0) }
    }

    /// Keeps `token`, and calls `push` to give its key to the policy. `push` must not unwind.
    pub(crate) fn insert_and_push<R>(&self, token: T, push: impl FnOnce(Key) -> R) -> R {
        // Relaxed: whoever sees the token has taken the lock after this.
        self.in_transit.fetch_add(1, Relaxed);
        let result = push(self.insert(token));
        // Release: pairs with the Acquire in `settled_key`, so that later searches see the push.
        self.in_transit.fetch_sub(1, Release);
        result
    }

    fn insert(&self, token: T) -> Key {
        let mut entries = lock(&self.entries);
        let index = entries.free.pop().unwrap_or(entries.all.len());
        if index == entries.all.len() {
            entries.all.push(Entry { generation: 0, token: None });
        }
        let entry = &mut entries.all[index];
        debug_assert!(entry.token.is_none());
        entry.generation += 1;
        entry.token = Some(token);
        Key { index, generation: entry.generation }
    }

    /// Takes a token out, unless someone else has done so.
    pub(crate) fn remove(&self, key: Key) -> Option<T> {
        let mut entries = lock(&self.entries);
        let token = entries.current(key)?.token.take()?;
        entries.free.push(key.index);
        Some(token)
    }

    /// Calls `read` under the table's lock, if the token is still there.
    pub(crate) fn read<R>(&self, key: Key, read: impl FnOnce(&T) -> R) -> Option<R> {
        lock(&self.entries).current(key)?.token.as_ref().map(read)
    }

    /// The keys of the tokens that `is_wanted` accepts.
    pub(crate) fn keys(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Key> {
        let mut keys = Vec::new();
        for (index, entry) in lock(&self.entries).all.iter().enumerate() {
            if entry.token.as_ref().is_some_and(&is_wanted) {
                keys.push(Key { index, generation: entry.generation });
            }
        }
        keys
    }

    /// The key of some token that has reached the policy. `None` while any token is in transit.
    pub(crate) fn settled_key(&self) -> Option<Key> {
        // The key is read first. Its token was counted before it was inserted, so a count of zero
        // afterwards means that its push has returned.
        let key = self.keys(|_| true).pop()?;
        // Acquire: pairs with the Release in `insert_and_push`.
        if self.in_transit.load(Acquire) == 0 { Some(key) } else { None }
    }
}
