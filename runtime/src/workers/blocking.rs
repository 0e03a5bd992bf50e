//! The threads, apart from the workers, on which a body may block.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use crate::kernel::machine::Machine;
use crate::support::arena::Stable;
use crate::support::sanitizer::SanitizerRegion;
use crate::support::sync::lock;
use crate::support::{blas, platform};

/// Runs a task's body, or as much of it as can run now. It does not unwind.
pub(crate) type Resume = Box<dyn FnOnce() + Send>;

/// Bodies that wait for one particular thread.
#[derive(Default)]
pub(crate) struct BodyQueue(Mutex<VecDeque<Resume>>);

impl BodyQueue {
    pub(super) fn push(&self, resume: Resume) {
        lock(&self.0).push_back(resume);
    }

    pub(crate) fn pop(&self) -> Option<Resume> {
        lock(&self.0).pop_front()
    }
}

/// The size of the pool, unless the program chooses. Enough for a few files at once; not tuned.
pub(crate) const DEFAULT_THREADS: usize = 4;

/// The threads for bodies that may block. Each thread starts when it is needed.
pub(crate) struct BlockingPool {
    most_threads: usize,
    stack_bytes: usize,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Resume>,
    threads: Vec<JoinHandle<()>>,
    /// How many of the threads are in a body.
    busy: usize,
    is_shut: bool,
}

impl BlockingPool {
    pub(crate) fn new(most_threads: usize, stack_bytes: usize) -> Self {
        Self { most_threads, stack_bytes, state: Mutex::default(), has_work: Condvar::new() }
    }

    /// Has a thread call `resume`. This fails only if the pool has no thread, and the system refuses one.
    pub(super) fn push(
        self: &Arc<Self>,
        machine: Stable<Machine>,
        resume: Resume,
    ) -> std::io::Result<()> {
        let mut state = lock(&self.state);
        let count = state.threads.len();
        if state.busy + state.queue.len() >= count && count < self.most_threads {
            let pool = Arc::clone(self);
            let thread = std::thread::Builder::new()
                .name(format!("neardag-io-{count}"))
                .stack_size(self.stack_bytes)
                .spawn(move || pool.serve(machine));
            match thread {
                Ok(thread) => state.threads.push(thread),
                Err(cause) if count == 0 => return Err(cause),
                Err(_) => {}
            }
        }
        state.queue.push_back(resume);
        self.has_work.notify_one();
        Ok(())
    }

    fn serve(&self, machine: Stable<Machine>) {
        let _ours = SanitizerRegion::in_library();
        platform::mark_as_runtime_thread();
        // The thread has the mask of the worker that started it. If the kernel refuses, the workers say so.
        let topology = machine.crew.topology();
        _ = topology.bind_this_thread(&topology.cpus());
        let mut state = lock(&self.state);
        while !state.is_shut {
            let Some(resume) = state.queue.pop_front() else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.busy += 1;
            drop(state);
            blas::limit_this_thread();
            resume();
            state = lock(&self.state);
            state.busy -= 1;
        }
    }

    /// Ends the threads. No scope may be open.
    pub(crate) fn shut(&self) {
        let mut state = lock(&self.state);
        state.is_shut = true;
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.has_work.notify_all();
        for thread in threads {
            _ = thread.join();
        }
    }
}
