//! The observer seam: who wants to know what happened. With no observer, a task pays one test.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use neardag_topology::{Level, WorkerId};

use super::access::Use;
use super::scope_state::ScopeState;
use super::slot::SlotPtr;
use super::task::TaskPtr;
use super::token::Token;
use crate::support::arena::Stable;

/// Watches a runtime, through a part of its own for each thread and each submitter.
pub(crate) trait Observer: Send + Sync {
    /// `row` is a worker's number or, for an engine's thread, a higher one.
    fn for_thread(self: Arc<Self>, _row: WorkerId) -> Option<Box<dyn ThreadObserver>> {
        None
    }

    /// Whether the observer works out the graph from tasks' accesses and serial numbers, which the points
    /// of a series do not have.
    fn infers_graph(&self) -> bool {
        false
    }

    /// The result serves one scope after another, as `scope` does.
    fn for_scope(self: Arc<Self>, _scope: Stable<ScopeState>) -> Option<Box<dyn ScopeObserver>> {
        None
    }
}

/// What a thread does beside running tasks.
#[derive(Clone, Copy)]
pub(crate) enum Interlude {
    Sleep,
    /// Running the stolen half of a join.
    Join,
    /// Polling a deferred task's future.
    Poll,
}

/// A moment in a join. Those of one thread nest. An `id` tells the join from all others that are under way.
#[derive(Clone, Copy)]
pub(crate) enum JoinEvent {
    Begins,
    FirstHalfEnds,
    /// On the thief's thread, inside its [`Interlude::Join`].
    Stolen {
        id: usize,
    },
    Ends {
        id: usize,
        was_stolen: bool,
    },
}

/// Watches one thread that runs tasks. A method that returns true gets its `ends` call later; such
/// pairs nest.
pub(crate) trait ThreadObserver: Send {
    /// A task's body is about to be run or, unless it `runs`, dropped.
    fn task_begins(&self, task: &Token, runs: bool) -> bool;

    fn interlude_begins(&self, _interlude: Interlude) -> bool {
        false
    }

    /// What began last has ended. For a task, no successor has been released yet.
    fn ends(&self);

    fn stole(&self, _within: Level) {}

    fn joins(&self, _event: JoinEvent) {}

    /// A deferred task's future is about to be polled for the first time.
    fn defers(&self, _task: &Token) {}
}

/// All the observers of one thread.
pub(crate) struct ThreadObservers(Box<[Box<dyn ThreadObserver>]>);

/// A bit for each observer that waits for an `ends` call.
#[derive(Clone, Copy)]
#[must_use = "what has begun must be ended"]
pub(crate) struct Begun(u32);

impl ThreadObservers {
    pub(crate) fn new(observers: &[Arc<dyn Observer>], row: WorkerId) -> Self {
        assert!(observers.len() <= u32::BITS as usize, "`Begun` has a bit for each observer");
        Self(observers.iter().filter_map(|observer| Arc::clone(observer).for_thread(row)).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    fn begin(&self, begins: impl Fn(&dyn ThreadObserver) -> bool) -> Begun {
        if let [only] = &*self.0 {
            return Begun(begins(&**only).into());
        }
        let mut begun = 0;
        for observer in &self.0 {
            begun = begun << 1 | u32::from(begins(&**observer));
        }
        Begun(begun)
    }

    #[inline(always)]
    pub(crate) fn task_begins(&self, task: &Token, runs: bool) -> Begun {
        self.begin(|observer| observer.task_begins(task, runs))
    }

    #[inline(always)]
    pub(crate) fn end(&self, Begun(mut begun): Begun) {
        let mut index = self.0.len();
        while begun != 0 {
            index -= 1;
            if begun & 1 != 0 {
                self.0[index].ends();
            }
            begun >>= 1;
        }
    }

    #[inline]
    pub(crate) fn during(&self, interlude: Interlude, code: impl FnOnce()) {
        let begun = self.begin(|observer| observer.interlude_begins(interlude));
        code();
        self.end(begun);
    }

    pub(crate) fn stole(&self, within: Level) {
        for observer in &self.0 {
            observer.stole(within);
        }
    }

    pub(crate) fn joins(&self, event: JoinEvent) {
        for observer in &self.0 {
            observer.joins(event);
        }
    }

    pub(crate) fn defers(&self, task: &Token) {
        for observer in &self.0 {
            observer.defers(task);
        }
    }
}

/// The serial numbers of the tasks that tie an expansion to the scope outside.
#[derive(Clone)]
pub(crate) struct ExpansionSerials {
    pub(crate) expander: u64,
    pub(crate) end: u64,
    pub(crate) doors: Box<[DoorSerials]>,
}

/// The entry and the exit are outside, and the others inside.
#[derive(Clone, Copy)]
pub(crate) struct DoorSerials {
    pub(crate) entry: u64,
    pub(crate) arrival: u64,
    pub(crate) departure: u64,
    pub(crate) exit: u64,
}

/// What a submitter does.
#[derive(Clone)]
pub(crate) enum ScopeEvent {
    /// The scope has opened, and its first task will have this serial number.
    Opened {
        next_serial: u64,
    },
    /// A new datum has been located.
    DatumAdded(SlotPtr),
    /// A task has been filled, and is still the submitter's (T1). This is sent only on request.
    TaskMade(TaskPtr),
    /// The tasks with these serial numbers, which are not yet sealed, will each run `iterations` times.
    ReplayMade {
        serials: Range<u64>,
        iterations: u64,
    },
    /// The tasks with these serial numbers are the points of a launch, and what those needed first.
    Launched {
        serials: Range<u64>,
        /// Whether the launch would have gone as a whole, had nobody been watching.
        is_whole: bool,
    },
    /// A task that no worker is going to run has been made, with these accesses.
    HandedOver {
        serial: u64,
        uses: Vec<Use>,
    },
    /// The scope is an expansion in `outer`, and has submitted its last task.
    Expanded {
        outer: Stable<ScopeState>,
        serials: ExpansionSerials,
    },
    /// The submitter is about to wait.
    WaitBegins {
        next_serial: u64,
        /// The serial number of the task that the submitter waits for, if it waits for one.
        awaited: Option<u64>,
        /// Whether the scope's closure has returned.
        is_last: bool,
        /// The worker in whose place the submitter has been running.
        in_place_of: Option<WorkerId>,
        /// The row of the worker whose task is the submitter.
        row: Option<WorkerId>,
    },
    WaitEnds {
        next_serial: u64,
    },
    /// The submitter has waited for the writers of this undivided datum, and is about to read it.
    DatumRead(SlotPtr),
    /// Every task has finished.
    Drained,
}

/// Watches one submitter.
pub(crate) trait ScopeObserver: Send {
    fn notice(&self, event: &ScopeEvent);

    /// Whether the observer wants `TaskMade`. It is asked again after each event.
    fn wants_tasks(&self) -> bool {
        false
    }
}
