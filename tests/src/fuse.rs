//! A failure that strikes after some number of tasks.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use neardag::{Canceller, ErrorKind};

/// Fails one task after some number of them. The default fuse never blows.
#[derive(Debug)]
pub struct Fuse(AtomicI64, ErrorKind);

impl Default for Fuse {
    fn default() -> Self {
        Self::new(i64::MAX, ErrorKind::Panicked)
    }
}

impl Fuse {
    /// After `tasks` tasks, one panics; or cancels its scope, if that is the `kind`.
    pub fn new(tasks: i64, kind: ErrorKind) -> Self {
        Self(tasks.into(), kind)
    }

    /// Counts a task, and fails it if the fuse is due to blow. Each task calls this method.
    pub fn burn(&self, scope: &Canceller) {
        match (self.0.fetch_sub(1, Relaxed), self.1) {
            (0, ErrorKind::Cancelled) => scope.cancel(),
            // Unlike `panic!`, `resume_unwind` runs no hook that would print the panic.
            (0, _) => std::panic::resume_unwind(Box::new("an injected panic")),
            _ => {}
        }
    }

    /// The kind of failure that the fuse has caused, if it has blown.
    pub fn blown(&self) -> Option<ErrorKind> {
        (self.0.load(Relaxed) < 0).then_some(self.1)
    }
}
