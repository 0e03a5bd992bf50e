//! Tells a simulation which shared memory a policy's push or pop touches.
//!
//! Each built-in policy passes every such step to [`Sealed::observe`] of its type of task. For the
//! runtime's tokens that function is empty, and the calls compile to nothing.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Keeps programs from implementing [`Task`](crate::Task). The runtime and the simulator implement both.
#[doc(hidden)]
pub trait Sealed {
    /// Hears of each step that a built-in policy makes on shared memory, in order, on the thread
    /// that pushes or pops. The simulator charges for them.
    #[inline(always)]
    fn observe(_: Operation)
    where
        Self: Sized,
    {
    }
}

/// One step on a queue, a summary word or a lock that several threads can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// Equal for two steps on one object, and so on one cache line, while the scheduler lives. It is
    /// an address, so its value and its order differ from run to run.
    pub object: usize,
    /// What is done to the object.
    pub kind: OperationKind,
}

/// What a policy does to a shared object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationKind {
    /// Loads a word, or tests whether a queue is empty. Readers share the line.
    Read,
    /// Stores or atomically changes a word, or pushes to or takes from a lock-free queue.
    Modify,
    /// Takes a lock, works on the queue or heap behind it, and lets go.
    Lock,
}

/// The calls by which a policy reports its steps to its type of task.
pub(crate) trait Observe: Sealed + Sized {
    /// Reports that `object` is about to be read.
    #[inline(always)]
    fn reading<O>(object: &O) -> &O {
        Self::observe(operation(object, OperationKind::Read));
        object
    }

    /// Reports that `object` is about to be changed.
    #[inline(always)]
    fn modifying<O>(object: &O) -> &O {
        Self::observe(operation(object, OperationKind::Modify));
        object
    }

    /// Locks a policy's queue, even if a thread panicked while holding it: its tasks must still run.
    #[inline(always)]
    fn lock<O>(mutex: &Mutex<O>) -> MutexGuard<'_, O> {
        Self::observe(operation(mutex, OperationKind::Lock));
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Sealed> Observe for T {}

#[inline(always)]
fn operation<O>(object: &O, kind: OperationKind) -> Operation {
    Operation { object: std::ptr::from_ref(object).addr(), kind }
}
