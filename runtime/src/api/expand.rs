//! The call that submits an expanding task.

use super::any::scope::Route;
use super::any::task::{AcceptsBody, AnyTask, FnBody, FnOnceBody, Ranks};
use super::ranks::access::SharedAccess;
use super::ranks::record::SharedRecordedTask;
use super::ranks::task::SharedTask;
use super::record::RecordedTask;
use super::scope::Scope;
use super::task::TaskBuilder;
use crate::graph::access::Outcome;
use crate::graph::expansion::handles::{Aliases, Expandable};
use crate::graph::expansion::outside;
use crate::graph::state::Graph;
use crate::kernel::access::AccessList;
use crate::kernel::slot::SlotPtr;

/// What the body of an expanding task gets for the access list `A`.
type Handles<'s, 'e, A> = <<A as SharedAccess<'s>>::Local as Expandable<'s>>::Handles<'e>;

struct HeldScope<'e, 's>(Scope<'e, 's>);

// SAFETY: H1; another thread only drops the value, which does nothing.
unsafe impl Send for HeldScope<'_, '_> {}

impl<'s, Body> AnyTask<'_, 's, Body> {
    /// Submits a task that submits tasks. Its body gets a scope of its own, and a handle there for each
    /// access. The result is as if the body's tasks had been submitted here, in its place.
    ///
    /// The body touches no data, so a worker runs it at once, while the submitter goes on. Its tasks wait
    /// only for the earlier accesses to their own data. A later task waits only for the last of them on its
    /// data, and not for the whole expansion.
    ///
    /// ```
    /// let mut x = [1; 64];
    /// let mut total = 0;
    /// neardag::Runtime::new()?.scope(|s| {
    ///     let total = s.lend(&mut total);
    ///     let x = s.lend(&mut x[..]);
    ///     for half in s.split(x, 32) {
    ///         s.task("double").expand(half.write(), |e, half| {
    ///             for part in e.split(half, 4) {
    ///                 e.submit(part.write(), |part| part.iter_mut().for_each(|x| *x *= 2));
    ///             }
    ///         });
    ///     }
    ///     s.submit((x.read(), total.write()), |(x, total)| *total = x.iter().sum());
    /// })?;
    /// assert_eq!(total, 128);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// The body returns `()` or a `Result<(), E>`. It may expand further, but it cannot wait: `inspect`,
    /// `modify`, a ticket's `wait` and `section` fail the scope. So does writing a datum that the task
    /// only reads, or discarding one that it names. What the body makes is freed after its last task.
    pub fn expand<A, F, R: Outcome>(self, access: A, body: F)
    where
        A: SharedAccess<'s, Local: Expandable<'s>>,
        F: for<'e> FnOnce(&'e Scope<'e, 's>, Handles<'s, 'e, A>) -> R + Send + 's,
        Body: AcceptsBody<F>,
    {
        self.submit_cloning(access, body, Body::DUPLICATE, |draft, local, body| {
            let mut named = Vec::new();
            local.each_use(&mut |used| named.push(used));
            let body = move |graph: &Graph, aliases: &[SlotPtr]| {
                // SAFETY: T3 and H1; the expansion ends within `'s`. The body works for any `'e`, so its tasks can
                // borrow only what outlives that, and no handle leaves it. The scope's value is held for as long as
                // they run, since one may have kept a reference to it.
                let scope = unsafe {
                    &*graph.hold(HeldScope(Scope::new(graph, None))).for_tasks().as_ptr()
                };
                body(&scope.0, local.handles(&mut Aliases(aliases.iter()))).into_result()
            };
            outside::submit(draft, named, Box::new(body));
        });
    }
}

/// Gives a builder for one kind of scope the method `expand`.
macro_rules! expandable {
    ([$($generics:tt)*] $builder:ty, $kind:ty, |$this:ident| $task:expr) => {
        impl<$($generics)*> $builder {
            /// As [`AnyTask::expand`].
            pub fn expand<A, F, R: Outcome>(self, access: A, body: F)
            where
                A: SharedAccess<'s, Local: Expandable<'s>>,
                F: for<'e> FnOnce(&'e Scope<'e, 's>, Handles<'s, 'e, A>) -> R + Send + 's,
                $kind: AcceptsBody<F>,
            {
                let $this = self;
                let task: AnyTask<'_, 's, $kind> = $task;
                task.expand(access, body);
            }
        }
    };
}
expandable!(['s] TaskBuilder<'s>, FnOnceBody, |builder| {
    AnyTask::new(builder.draft, Route::default(), Ranks::ByDataOrEach)
});
expandable!(['s] SharedTask<'s>, FnOnceBody, |builder| builder.task);
expandable!(['s] RecordedTask<'_, 's, '_>, FnBody, |builder| builder.task);
expandable!(['s] SharedRecordedTask<'_, 's>, FnBody, |builder| builder.task);
