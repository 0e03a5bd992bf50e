//! Submits a task that holds no worker while it waits; see `workers::deferral`.
//!
//! DF1. A deferred task's future holds only its body, the body's own future and views. It is never moved once it has
//!      been polled.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use neardag_topology::WorkerId;

use super::access::{Access, Binder, Lend, Outcome};
use super::draft::Draft;
use super::{prepare, submit};
use crate::kernel::access::{Mode, Use};
use crate::kernel::task::Flags;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error};
use crate::workers::deferral::{BoxFuture, Cue, DeferredJob, Venue};

/// The threads that run a task's body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Runner {
    Workers,
    BlockingPool,
    Submitter,
}

/// A closure that gives a future which may be sent to another thread. It is implemented for every
/// `async` closure that keeps only `Send` values across an `await`.
#[diagnostic::on_unimplemented(
    message = "the body of `submit_async` must be an `async` closure whose future is `Send`",
    note = "write `async move |views| {{ ... }}`, and keep no `Rc`, `RefCell` borrow or lock guard across an `await`"
)]
pub trait AsyncBody<Views, R>: FnOnce(Views) -> Self::Future {
    /// What the closure returns.
    type Future: Future<Output = R> + Send;
}

impl<Views, F: FnOnce(Views) -> Fut, Fut: Future + Send> AsyncBody<Views, Fut::Output> for F {
    type Future = Fut;
}

/// No deferred task has a worker's private copy, so any worker will do for making its views.
const ANY_WORKER: WorkerId = WorkerId(0);

/// Submits a task whose body is called once, by `runner`.
pub(crate) fn call<'s, A: Access<'s>, F, R: Outcome>(
    draft: Draft<'s>,
    runner: Runner,
    access: A,
    body: F,
) where
    F: for<'t> FnOnce(<A as Lend<'t>>::View) -> R + Send + 's,
{
    // SAFETY: V1, as the future is polled only once the task's dependencies are met.
    let start = |access: A| async move { body(unsafe { access.view(ANY_WORKER) }).into_result() };
    // SAFETY: DF1; the body is `Send`.
    unsafe { with_future(draft, runner, Cue::Waker, access, start) }
}

/// Submits a task that ends when the future that its body gives does.
pub(crate) fn future<'s, A: Access<'s>, F, R: Outcome>(
    draft: Draft<'s>,
    runner: Runner,
    access: A,
    body: F,
) where
    F: for<'t> AsyncBody<<A as Lend<'t>>::View, R> + Send + 's,
{
    let start = |access: A| async move {
        // SAFETY: V1, as the future is polled only once the task's dependencies are met.
        let future = body(unsafe { access.view(ANY_WORKER) });
        future.await.into_result()
    };
    // SAFETY: DF1; the body and its future are `Send`.
    unsafe { with_future(draft, runner, Cue::Waker, access, start) }
}

/// Submits a task whose body is called again and again, until it is ready.
pub(crate) fn polled<'s, A: Access<'s>, F, R: Outcome>(
    draft: Draft<'s>,
    runner: Runner,
    access: A,
    mut body: F,
) where
    F: for<'t> FnMut(<A as Lend<'t>>::View) -> Poll<R> + Send + 's,
{
    let team = &draft.graph.submitter.services.team;
    team.outside.first_poll.call_once(|| _ = team.pollers.add(|_| Arc::clone(&team.outside) as _));
    let start = |access: A| {
        // SAFETY: V1, as the future is polled only once the task's dependencies are met, and each call's
        // views end with it.
        std::future::poll_fn(move |_| body(unsafe { access.view(ANY_WORKER) }).map(R::into_result))
    };
    // SAFETY: DF1; the body is `Send`.
    unsafe { with_future(draft, runner, Cue::Timer, access, start) }
}

/// # Safety
/// The future must hold nothing that is not `Send`, but for the views of `access`.
unsafe fn with_future<'s, A: Access<'s>, Fut: Future<Output = Result<(), BoxError>>>(
    draft: Draft<'s>,
    runner: Runner,
    cue: Cue,
    mut access: A,
    start: impl FnOnce(A) -> Fut,
) {
    access.bind(Binder(draft.graph));
    let mut uses = Vec::new();
    access.each_use(&mut |used| uses.push(used));
    submit_erased(draft, runner, cue, uses, Box::pin(SentWithViews(start(access))));
}

/// `future` must borrow only what outlives the draft's scope.
fn submit_erased(
    Draft { graph, spec, .. }: Draft<'_>,
    runner: Runner,
    cue: Cue,
    uses: Vec<Use>,
    future: BoxFuture<'_>,
) {
    let submitter = &graph.submitter;
    let check = || -> Result<(), Error> {
        prepare::admit(graph, spec.location)?;
        if uses.iter().any(|used| used.mode == Mode::Reduce) {
            return Err(spec.misuse(
                &"holds no worker, and so has no worker's copy of a reduction; use `reduce_in_lanes`, a deterministic reduction, or `commute`",
            ));
        }
        if runner == Runner::Submitter && submitter.scope().is_nested() {
            return Err(spec.misuse(
                &"asks for the submitter's thread, which a nested scope cannot keep it on",
            ));
        }
        if runner == Runner::Submitter && submitter.scope().is_expansion() {
            return Err(
                spec.misuse(&"asks for the submitter's thread, which an expanding task gives up")
            );
        }
        Ok(())
    };
    if !submitter.succeeded(check()) {
        return;
    }
    let venue = match runner {
        Runner::Workers => Venue::Workers,
        Runner::BlockingPool => Venue::BlockingPool,
        Runner::Submitter => {
            submitter.renounce_slot();
            submitter.has_tied_tasks.set(true);
            Venue::Submitter(Arc::clone(&submitter.tied))
        }
    };
    let Some(unsealed) = submit::prepare_in_full(graph, &uses, &spec) else { return };
    // SAFETY: A1 for the team. T1, as the task is not sealed; T3 is the caller's promise.
    unsafe {
        let team = Stable::new(&submitter.services.team);
        let job = DeferredJob::new(team, submitter.scope(), future, venue, cue, uses);
        unsealed.task.fill(spec, unsealed.flags | Flags::DEFERRED, job);
        submit::seal(graph, unsealed);
    }
}

/// A future that is `Send` but for a task's views, whose types do not say so.
struct SentWithViews<F>(F);

// SAFETY: DF1; an access is made only to what can be shared or sent as its view would; the rest is the promise of
// `with_future`'s caller.
unsafe impl<F> Send for SentWithViews<F> {}

impl<F: Future> Future for SentWithViews<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: DF1; the future is never moved out of its wrapper.
        unsafe { self.map_unchecked_mut(|own| &mut own.0) }.poll(context)
    }
}
