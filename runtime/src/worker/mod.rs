//! A worker: the right to compute, with its queue. A pool thread has it, or a scope's opener.
//!
//! W1. `CURRENT` is null, or points to the worker that this thread is serving as.

pub(crate) mod bound;
mod execute;
pub(crate) mod join;
pub(crate) mod nest;
pub(crate) mod outside;
pub(crate) mod sanitized;
pub(crate) mod screen;
mod search;
pub(crate) mod seat;

use std::cell::{Cell, RefCell};

use neardag_schedulers::Queue;
use neardag_topology::WorkerId;

use self::execute::Batch;
use self::nest::{Forks, Lineage};
use crate::arena::Stable;
use crate::core::Core;
use crate::numa::site::Site;
use crate::scope::graph::Graph;
use crate::scope::shared::Shared;
use crate::support::float_mode::FloatMode;
use crate::support::sanitizer;
use crate::task::token::Token;
use crate::trace::pen::Pen;
use crate::trace::record::Brief;

/// The policy wants each task's duration.
const TIMED: u32 = 1;
const TRACED: u32 = 2;
const SANITIZED: u32 = 4;

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(std::ptr::null()) };
}

#[repr(align(128))]
pub(crate) struct Worker {
    pub(crate) id: WorkerId,
    core: Stable<Core>,
    queue: RefCell<Box<dyn Queue<Token>>>,
    /// `TIMED`, `TRACED` and `SANITIZED`, as a number that can be or-ed with a task's flags.
    watchers: u32,
    pen: Option<Pen>,
    site: Site,
    context: Context,
    batch: Batch,
    #[expect(clippy::vec_box, reason = "a graph is large, and goes in and out whole")]
    pub(crate) spare_graphs: RefCell<Vec<Box<Graph>>>,
    #[expect(clippy::vec_box, reason = "thieves point to a deque that is in use")]
    spare_forks: RefCell<Vec<Box<Forks>>>,
}

/// What the worker is in the middle of. Helping with other work sets it aside.
#[derive(Default)]
struct Context {
    /// The scope of the batch, for which the thread has been readied. Returning the batch clears it,
    /// since the scope may then end, and its state serve another.
    scope: Cell<Option<Stable<Shared>>>,
    lineage: Cell<Option<Stable<Lineage>>>,
    /// The deque of the running job's joins, while it is in one.
    forks: Cell<*const Forks>,
}

// SAFETY: `forks` is null except while a thread serves as the worker; the rest is `Send`.
unsafe impl Send for Context {}

impl Worker {
    pub(crate) fn new(
        id: WorkerId,
        core: Stable<Core>,
        queue: Box<dyn Queue<Token>>,
        timed: bool,
    ) -> Self {
        Self {
            id,
            core,
            queue: RefCell::new(queue),
            watchers: (u32::from(timed) * TIMED)
                | (u32::from(core.tracer.is_some()) * TRACED)
                | (u32::from(sanitizer::is_present()) * SANITIZED),
            pen: core.tracer.as_ref().map(|tracer| Pen::new(tracer, id)),
            site: Site::new(core, id, core.crew.zone(id)),
            context: Context::default(),
            batch: Batch::default(),
            spare_graphs: RefCell::default(),
            spare_forks: RefCell::default(),
        }
    }

    /// Calls `code` with the worker of `core` that this thread is serving as, if any.
    #[inline]
    pub(crate) fn with_current<R>(core: &Core, code: impl FnOnce(Option<&Self>) -> R) -> R {
        Self::with_any(|worker| code(worker.filter(|w| std::ptr::eq(w.core.as_ptr(), core))))
    }

    #[inline]
    fn with_any<R>(code: impl FnOnce(Option<&Self>) -> R) -> R {
        // SAFETY: W1; `code` returns before this thread stops serving.
        code(unsafe { CURRENT.get().as_ref() })
    }

    /// Serves as this worker during `code`, which must not unwind.
    fn as_current(&self, code: impl FnOnce()) {
        let outer = CURRENT.replace(self);
        crate::error::never_unwind(code);
        CURRENT.set(outer);
    }

    /// Runs `code`, as a span of the trace if there is one.
    fn during(&self, what: Brief, code: impl FnOnce()) {
        let pen = self.pen.as_ref().filter(|pen| pen.begin(what));
        code();
        pen.inspect(|pen| pen.end());
    }

    /// What the running code descends from.
    pub(crate) fn lineage(&self) -> Option<Stable<Lineage>> {
        self.context.lineage.get()
    }

    /// Runs other work, under `lineage`, in the middle of whatever the worker is doing.
    fn aside(&self, lineage: Option<Stable<Lineage>>, code: impl FnOnce()) {
        self.return_batch();
        let context = &self.context;
        let outer_lineage = context.lineage.replace(lineage);
        let outer_forks = context.forks.take();
        let outer_task = self.site.counters.running();
        let tasks_mode = FloatMode::current();
        crate::error::never_unwind(code);
        self.return_batch();
        context.lineage.set(outer_lineage);
        context.forks.set(outer_forks);
        self.site.counters.set_running(outer_task);
        tasks_mode.apply();
    }

    /// Names the task that this thread is in. It neither allocates nor locks.
    pub(crate) fn describe_running_task(out: &mut dyn std::fmt::Write) -> std::fmt::Result {
        let running = Self::with_any(|worker| worker.map(|worker| worker.site.counters.running()));
        // SAFETY: T1; this thread owns the task whose body it is in.
        match running.and_then(|task| unsafe { task.as_ref() }) {
            Some(task) => crate::error::describe(out, task.name(), false, task.location()),
            None => out.write_str("a task"),
        }
    }
}
