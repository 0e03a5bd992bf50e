//! The calls that submit a task which holds no worker while it waits.
#![forbid(unsafe_code)]

use std::task::Poll;

use super::any::scope::Route;
use super::any::task::{AcceptsBody, AnyTask, FnBody, FnOnceBody, Ranks, View};
use super::ranks::access::SharedAccess;
use super::ranks::record::SharedRecordedTask;
use super::ranks::task::SharedTask;
use super::record::RecordedTask;
use super::task::TaskBuilder;
use crate::graph::access::Outcome;
use crate::graph::deferred::{self, AsyncBody, Runner};

/// A task that keeps its accesses while it waits for the outside world, and holds no worker meanwhile.
///
/// A builder's `deferred`, `blocking` or `on_submitter` says which threads run the body. One of the
/// methods here then says when the task ends. Each body returns `()` or a `Result<(), E>`.
///
/// ```
/// use std::sync::mpsc::channel;
/// use std::task::Poll;
///
/// let rt = neardag::Runtime::builder().workers(1).build()?;
/// let (sender, receiver) = channel();
/// let mut x = 0;
/// rt.scope(|s| {
///     let x = s.lend(&mut x);
///     // This task comes first, and would hold the only worker if it blocked.
///     s.task("receive").deferred().submit_polled(x.write(), move |x| match receiver.try_recv() {
///         Ok(value) => {
///             *x = value;
///             Poll::Ready(())
///         }
///         Err(_) => Poll::Pending,
///     });
///     s.submit((), move |()| sender.send(7).unwrap());
///     s.task("save").blocking().submit(x.read(), |x| std::fs::write("/dev/null", x.to_string()));
/// })?;
/// assert_eq!(x, 7);
/// # Ok::<(), neardag::Error>(())
/// ```
///
/// If the scope fails or is cancelled, a body that is waiting is dropped, on a thread that would have run
/// it; so its destructor must end whatever still uses the task's data, such as a request of MPI. A
/// blocking body that has begun runs to its end. A stall report names the tasks that wait.
///
/// It can contribute only to a deterministic reduction, as by [`Data::reduce_in_lanes`](crate::Data::reduce_in_lanes).
#[derive(Debug)]
#[must_use = "a task does nothing until it is submitted"]
pub struct DeferredTask<'a, 's, Body = FnBody> {
    task: AnyTask<'a, 's, Body>,
    runner: Runner,
}

/// Gives a builder the three methods that lead to a [`DeferredTask`].
macro_rules! deferrable {
    ([$($generics:tt)*] $builder:ty => $deferred:ty, |$this:ident| $task:expr) => {
        impl<$($generics)*> $builder {
            /// Goes on to a [`DeferredTask`] whose body the workers run. It must not block.
            pub fn deferred(self) -> $deferred {
                let $this = self;
                DeferredTask { task: $task, runner: Runner::Workers }
            }

            /// Goes on to a [`DeferredTask`] whose body may block, as on a file. It runs on one of
            /// [a few threads](crate::Builder::blocking_threads) apart from the workers.
            pub fn blocking(self) -> $deferred {
                let $this = self;
                DeferredTask { task: $task, runner: Runner::BlockingPool }
            }

            /// Goes on to a [`DeferredTask`] whose body only the submitter's thread runs, as MPI needs under
            /// `MPI_THREAD_FUNNELED`. That thread does so whenever it waits in this scope, and runs no other
            /// tasks from then on. A nested scope fails.
            pub fn on_submitter(self) -> $deferred {
                let $this = self;
                DeferredTask { task: $task, runner: Runner::Submitter }
            }
        }
    };
}
deferrable!(['a, 's, Body] AnyTask<'a, 's, Body> => DeferredTask<'a, 's, Body>, |task| task);
deferrable!(['s] TaskBuilder<'s> => DeferredTask<'s, 's, FnOnceBody>, |builder| {
    AnyTask::new(builder.draft, Route::default(), Ranks::ByDataOrEach)
});
deferrable!(['s] SharedTask<'s> => DeferredTask<'s, 's, FnOnceBody>, |builder| builder.task);
deferrable!(['r, 's] RecordedTask<'r, 's, '_> => DeferredTask<'r, 's>, |builder| builder.task);
deferrable!(['r, 's] SharedRecordedTask<'r, 's> => DeferredTask<'r, 's>, |builder| builder.task);

impl<'s, Body> DeferredTask<'_, 's, Body> {
    /// Submits a task that ends when its body returns.
    pub fn submit<A: SharedAccess<'s>, F, R: Outcome>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> R + Send + 's,
        Body: AcceptsBody<F>,
    {
        let Self { task, runner } = self;
        task.submit_cloning(access, body, Body::DUPLICATE, move |draft, local, body| {
            deferred::call(draft, runner, local, body);
        });
    }

    /// Submits a task that ends when its body's future resolves. The future may keep its views across an `await`.
    ///
    /// The runtime polls the future itself, so it needs no executor; and any executor, thread or callback
    /// may wake it. To use an executor's own timers or sockets, spawn on that executor and await the result.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut x = 0;
    /// rt.scope(|s| {
    ///     s.task("ask").deferred().submit_async(s.lend(&mut x).write(), async |x| {
    ///         let (completer, answer) = neardag::completion();
    ///         std::thread::spawn(move || completer.complete(42));
    ///         answer.await.map(|answer| *x = answer)
    ///     });
    /// })?;
    /// assert_eq!(x, 42);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    pub fn submit_async<A: SharedAccess<'s>, F, R: Outcome>(self, access: A, body: F)
    where
        F: for<'t> AsyncFnOnce(View<'s, 't, A>) -> R
            + for<'t> AsyncBody<View<'s, 't, A>, R>
            + Send
            + 's,
        Body: AcceptsBody<F>,
    {
        let Self { task, runner } = self;
        task.submit_cloning(access, body, Body::DUPLICATE, move |draft, local, body| {
            deferred::future::<A::Local, F, R>(draft, runner, local, body);
        });
    }

    /// Submits a task that ends when its body says so, as with `MPI_Test`. The data stay where they are
    /// from the first call to the last.
    ///
    /// The body is called again after a sixteenth of the time that the task has waited, and at least every
    /// 10 ms, as long as a thread is free to call it.
    pub fn submit_polled<A: SharedAccess<'s>, F, R: Outcome>(self, access: A, body: F)
    where
        F: for<'t> FnMut(View<'s, 't, A>) -> Poll<R> + Send + 's,
        Body: AcceptsBody<F>,
    {
        let Self { task, runner } = self;
        task.submit_cloning(access, body, Body::DUPLICATE, move |draft, local, body| {
            deferred::polled(draft, runner, local, body);
        });
    }
}
