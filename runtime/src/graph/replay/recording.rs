//! Collects the tasks of a recording, and frees the recordings that the program has dropped.
//!
//! TP1. A tape is dropped before its scope ends, and goes only where the scope's submitter does.
//! TP2. A value that a tape holds outlives the tape's entries and their tasks, and nothing else uses it.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::plan::{RecordedStep, StepKind};
use super::resolver::{Pass, Resolver};
use super::tape::{Draining, Entry, OpenTape, Tape, TapeHandle};
use crate::graph::access::{Access, Binder, Lend, Outcome};
use crate::graph::draft::Draft;
use crate::graph::relations::{self, Traits};
use crate::graph::state::Graph;
use crate::graph::submitter::Phase;
use crate::graph::{data, family, prepare};
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::recurrence::Repeatable;
use crate::kernel::spec::Spec;
use crate::kernel::task::ExecutorId;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error, ErrorKind, catch};
use crate::support::sync::lock;

/// Looking for the unfinished tasks of abandoned tapes visits every block, so it waits for this many.
const ABANDONED_BATCH: usize = 64;

/// Calls `submit` with a recording open, and returns the recording.
pub(crate) fn record(graph: &Graph, submit: &mut dyn FnMut(OpenRecording<'_>)) -> TapeHandle {
    graph.submitter.assert_not_ending();
    if graph.submitter.phase.get() == Phase::Submitting && !graph.is_recording() {
        free_abandoned(graph);
    }
    keep(graph, fill(graph, submit))
}

/// Calls `submit` with a recording open, and closes it.
pub(super) fn fill(graph: &Graph, submit: &mut dyn FnMut(OpenRecording<'_>)) -> FilledTape {
    struct AbandonOnPanic<'g>(&'g Graph);
    impl Drop for AbandonOnPanic<'_> {
        fn drop(&mut self) {
            keep(self.0, finish(self.0));
        }
    }
    let recordings = &graph.recordings;
    graph.submitter.room_until.set(0);
    recordings.last_number.update(|number| number + 1);
    recordings
        .open
        .borrow_mut()
        .push(OpenTape { number: recordings.last_number.get(), ..OpenTape::default() });
    let depth = recordings.depth.replace(recordings.depth() + 1);
    let guard = AbandonOnPanic(graph);
    submit(OpenRecording { graph, depth });
    std::mem::forget(guard);
    finish(graph)
}

pub(super) struct FilledTape {
    number: u64,
    pub(super) tape: Box<Tape>,
}

fn finish(graph: &Graph) -> FilledTape {
    let recordings = &graph.recordings;
    let open = recordings.open.borrow_mut().pop().expect("a recording is open");
    recordings.depth.update(|depth| depth - 1);
    let OpenTape { number, mut tape, temporaries, .. } = open;
    tape.entries.retain(|entry| match entry {
        // A resolved tape has the renewals of the tape that it comes from, and no temporaries of its own.
        Entry::Renew(write) => temporaries.get(&write.slot).is_none_or(|temporary| {
            temporary.is_renewed && temporary.generation == write.generation
        }),
        _ => true,
    });
    let mut is_plannable = true;
    let mut needs_resolving = false;
    let mut released_bytes = 0_u64;
    for entry in &tape.entries {
        match entry {
            Entry::Task(task) => tape.data.extend(&task.uses),
            Entry::Call(_) => is_plannable = false,
            Entry::Resolvable(_) => needs_resolving = true,
            Entry::Renew(write) => tape.data.push(*write),
            Entry::Release(write) => {
                released_bytes = released_bytes.saturating_add(write.slot.bytes())
            }
        }
    }
    // A plan keeps all its temporaries at once, where submitting keeps only those in use.
    is_plannable &= released_bytes <= graph.submitter.scope().budget.report().budget_bytes / 4;
    tape.is_plannable.set(is_plannable && !needs_resolving);
    tape.is_resolvable.set(is_plannable && needs_resolving);
    tape.data.sort_unstable_by_key(|used| {
        (used.slot.address(), used.generation, std::cmp::Reverse(used.mode))
    });
    tape.data.dedup_by_key(|used| (used.slot, used.generation));
    FilledTape { number, tape: Box::new(tape) }
}

/// Enters a tape in its scope's table, for as long as the result lives.
fn keep(graph: &Graph, FilledTape { number, tape }: FilledTape) -> TapeHandle {
    let recordings = &graph.recordings;
    let handle = TapeHandle {
        number,
        tasks: tape.tasks,
        iterations: AtomicU64::new(0),
        abandoned: Arc::clone(recordings.abandoned.borrow_mut().get_or_insert_default()),
    };
    recordings.finished.borrow_mut().insert(handle.number, tape);
    handle
}

/// Retires the hidden data of the tapes whose handles have been dropped, and frees what it can of those.
fn free_abandoned(graph: &Graph) {
    let recordings = &graph.recordings;
    let Some(abandoned) = recordings.abandoned.borrow().clone() else { return };
    if !graph.submitter.scope().machine.is_in_own_process() {
        return;
    }
    let numbers = std::mem::take(&mut *lock(&abandoned));
    for number in numbers {
        let Some(tape) = recordings.finished.borrow_mut().remove(&number) else { continue };
        if let Some(resolver) = &tape.resolver {
            resolver.forget();
        }
        let wholes = tape.hidden.iter().filter(|used| !relations::has(used.slot, Traits::PART));
        for whole in wholes.copied().collect::<Vec<_>>() {
            data::retire(graph, whole.slot);
        }
        recordings.unused.borrow_mut().push(tape);
    }
    free_unused(graph);
}

/// Drops the bodies of the unused tapes whose tasks have all finished.
pub(super) fn free_unused(graph: &Graph) {
    let recordings = &graph.recordings;
    if recordings.unused.borrow().len() >= ABANDONED_BATCH || !graph.submitter.scope().has_tasks() {
        let tapes = recordings.unused.take();
        let oldest = tapes.iter().filter_map(|tape| tape.replayed_after.get()).min();
        let tasks = oldest.map(|serial| graph.submitter.pool.unfinished_after(serial));
        recordings.draining.borrow_mut().push(Draining { tapes, tasks: tasks.unwrap_or_default() });
    }
    let is_drained = |draining: &mut Draining| {
        while draining.tasks.pop_if(|task| task.is_finished()).is_some() {}
        draining.tasks.is_empty()
    };
    let drained: Vec<_> = recordings.draining.borrow_mut().extract_if(.., is_drained).collect();
    // A stall report may still be reading the tasks' names.
    drop(lock(&graph.submitter.scope().blocks));
    for tape in drained.into_iter().flat_map(|drained| drained.tapes) {
        tape.drop_held(|value| {
            if let Err(panic) = catch(|| drop(value)) {
                let cause = format!("dropping a recorded body panicked: {panic}");
                graph.submitter.fail(Error::new(ErrorKind::Panicked, cause));
            }
        });
    }
}

/// A recording that is being made.
#[derive(Clone, Copy)]
pub(crate) struct OpenRecording<'g> {
    pub(crate) graph: &'g Graph,
    /// How many recordings were open already.
    pub(crate) depth: usize,
}

impl<'g> OpenRecording<'g> {
    /// The open recording of this `depth`.
    pub(crate) fn at(graph: &'g Graph, depth: usize) -> Self {
        Self { graph, depth }
    }

    pub(crate) fn innermost(graph: &'g Graph) -> Option<Self> {
        Some(Self { graph, depth: graph.recordings.depth().checked_sub(1)? })
    }

    /// The recording to which an entry adds its tasks in [`Pass::Resolving`].
    pub(crate) fn of_resolved(graph: &'g Graph) -> Self {
        Self::innermost(graph).expect("a tape is being resolved")
    }

    fn change<R>(self, change: impl FnOnce(&mut OpenTape) -> R) -> R {
        change(&mut self.graph.recordings.open.borrow_mut()[self.depth])
    }

    pub(crate) fn number(self) -> u64 {
        self.change(|open| open.number)
    }

    /// The number of tasks so far.
    pub(crate) fn len(self) -> usize {
        self.change(|open| open.tape.tasks)
    }

    /// Counts tasks whose accesses are like those of one that is [accepted](Self::accept).
    pub(crate) fn count_tasks(self, tasks: usize) {
        self.change(|open| open.tape.tasks = open.tape.tasks.saturating_add(tasks));
    }

    /// Moves `value` to where it stays for as long as the tape, or any of its tasks.
    ///
    /// # Safety
    /// What the value borrows must outlive the scope, and only the tape's entries and their tasks may
    /// use the result.
    pub(crate) unsafe fn hold<T: Send>(self, value: T) -> Stable<T> {
        // SAFETY: the caller's promise; a scope drops its tapes before it ends.
        self.change(|open| unsafe { open.tape.held.add(value) }.for_tasks())
    }

    /// Gives `spec` a name that each replay can copy for nothing. The result is for an entry of this tape.
    pub(crate) fn hold_name<'s>(self, spec: Spec<'s>) -> Spec<'s> {
        let Cow::Owned(name) = spec.name else { return spec };
        // SAFETY: H1; a string borrows nothing, and its text stays where it is.
        let name = unsafe { &*self.hold(name).as_ptr() };
        Spec { name: Cow::Borrowed(name.as_str()), ..spec }
    }

    /// Checks the local accesses of a recorded task, and notes them so that the submitter cannot read
    /// what the task is to write. Returns false if the scope fails.
    pub(crate) fn accept(self, uses: &[Use], spec: &Spec<'_>) -> bool {
        let checked = prepare::check_alone(self.graph, uses, spec)
            .and_then(|()| prepare::check_writable(uses, spec));
        if !self.graph.submitter.succeeded(checked) {
            return false;
        }
        self.change(|open| {
            open.tape.tasks = open.tape.tasks.saturating_add(1);
            for &write in uses.iter().filter(|used| used.mode.writes()) {
                open.writes.push(write);
                if !open.temporaries.is_empty()
                    && let Some(temporary) = open.temporaries.get_mut(&family::subject(write).slot)
                {
                    temporary.is_written = true;
                }
            }
        });
        true
    }

    /// Records a task for the workers, on local data.
    pub(crate) fn add<'s, A, F, R>(self, draft: Draft<'s>, mut access: A, body: F)
    where
        A: Access<'s>,
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> R + Send + Sync + 's,
        R: Outcome,
    {
        access.bind(Binder(self.graph));
        // SAFETY: TP2 and T3; the accesses and the body outlive `'s`, within which a draft's scope ends.
        unsafe {
            let body = self.hold(Repeated { access, body });
            self.add_erased(draft.spec, &*body.as_ptr());
        }
    }

    /// # Safety
    /// The tape must hold `body`, and what `spec` borrows must outlive the scope.
    unsafe fn add_erased<'s>(self, spec: Spec<'s>, body: &(dyn Repeatable + 's)) {
        let mut uses = Vec::new();
        body.each_use(&mut |used| uses.push(used));
        if !self.accept(&uses, &spec) {
            return;
        }
        // SAFETY: the caller's promise; only a lifetime changes.
        let step = unsafe {
            let body = Stable::new(body);
            let step =
                RecordedStep { spec: self.hold_name(spec), body, uses, kind: StepKind::Task };
            std::mem::transmute::<RecordedStep<'s>, RecordedStep<'static>>(step)
        };
        self.add_entry(Entry::Task(step));
    }

    /// Records a task of the runtime's own, which goes to `executor` if there is one. The result is for that
    /// task, and for the tape's resolver until it forgets the tape.
    pub(crate) fn add_internal<B: Repeatable + 'static>(
        self,
        name: &'static str,
        executor: Option<ExecutorId>,
        body: B,
    ) -> Stable<B> {
        let mut uses = Vec::new();
        body.each_use(&mut |used| uses.push(used));
        // SAFETY: the body borrows nothing, and the tape holds it for as long as the step (H1).
        let (held, body) = unsafe {
            let held = self.hold(body);
            (held, Stable::new(&*held.as_ptr() as &dyn Repeatable))
        };
        let kind = StepKind::Internal(executor);
        self.add_entry(Entry::Task(RecordedStep { spec: Spec::named(name), body, uses, kind }));
        held
    }

    pub(super) fn add_entry(self, entry: Entry) {
        self.change(|open| open.tape.entries.push(entry));
    }

    /// Calls `change` with the tape's resolver, which `make` gives if the tape has none yet.
    pub(crate) fn with_resolver<R: Resolver>(
        self,
        make: impl FnOnce() -> R,
        change: impl FnOnce(&mut R),
    ) {
        self.change(|open| {
            let resolver: &mut dyn Any =
                &mut **open.tape.resolver.get_or_insert_with(|| Box::new(make()));
            change(resolver.downcast_mut().expect("only one engine resolves tapes"));
        });
    }

    /// As [`add_call`](Self::add_call), for a call that the tape's resolver knows of.
    ///
    /// # Safety
    /// As for [`add_call`](Self::add_call).
    pub(crate) unsafe fn add_resolvable<'s>(self, call: Box<dyn Fn(Pass) + 's>) {
        // SAFETY: the caller's promise.
        let call = unsafe {
            std::mem::transmute::<Box<dyn Fn(Pass) + 's>, Box<dyn Fn(Pass) + Send>>(call)
        };
        self.add_entry(Entry::Resolvable(call));
    }

    /// Has each iteration call `submit` with its number.
    ///
    /// # Safety
    /// What `submit` borrows must outlive the scope. It must be fit to go wherever the scope's
    /// submitter does, and dropping it must run none of users' code.
    pub(crate) unsafe fn add_call<'s>(self, submit: Box<dyn Fn(u64) + 's>) {
        // SAFETY: the caller's promise.
        let submit = unsafe {
            std::mem::transmute::<Box<dyn Fn(u64) + 's>, Box<dyn Fn(u64) + Send>>(submit)
        };
        self.add_entry(Entry::Call(submit));
    }
}

struct Repeated<A, F> {
    access: A,
    body: F,
}

impl<A, F, R: Outcome> Repeatable for Repeated<A, F>
where
    A: for<'t> Lend<'t> + Send + Sync,
    F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> R + Send + Sync,
{
    unsafe fn run(&self, context: &ExecutionContext, iteration: u64) -> Result<(), BoxError> {
        context.visit(&self.access);
        // SAFETY: V1 is the caller's promise.
        (self.body)(unsafe { self.access.view(context.worker) }, iteration).into_result()
    }

    fn each_use(&self, mut visit: &mut dyn FnMut(Use)) {
        self.access.each_use(&mut visit);
    }
}
