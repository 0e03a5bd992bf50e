//! Tasks that keep their data while they wait for the outside world, and hold no worker meanwhile.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::future::Future;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll, ready};

use neardag::internal::untyped::{AccessVec, Granted};
use neardag::internal::{sanitizer_acquire, sanitizer_release};
use neardag::{Completer, DeferredTask};

use super::body::{NO_BODY, Run, TaskBody};
use super::context::{Awaited, Function, Outcome, Returned, Setting, context_of};
use super::header::{self, Header};
use crate::enter::with_call;
use crate::lines::CallLine;
use crate::object::Object;
use crate::runtime::{lock, new_number, remove_from};
use crate::status::{
    Failure, NEARDAG_CANCELLED, NEARDAG_PENDING, call_back, entry_point, misuse, store_result, text,
};
use crate::types::{neardag_call, neardag_cleanup, neardag_scope, neardag_task};

/// Workers run the body, which must not block.
pub const NEARDAG_BY_WORKERS: c_int = 0;
/// The body may block, as on a file. It runs on one of a few threads apart from the workers.
pub const NEARDAG_BY_BLOCKING_THREAD: c_int = 1;
/// Only the submitter's thread runs the body, whenever it waits in this scope; and it runs no other tasks from then on.
pub const NEARDAG_BY_SUBMITTER: c_int = 2;

/// What ends a deferred task whose body has returned.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_completer {
    /// Private.
    pub id: u64,
}

/// The completers that have been given out, and whose tasks still wait.
static COMPLETERS: Mutex<BTreeMap<usize, Completer<Result<(), String>>>> =
    Mutex::new(BTreeMap::new());

/// What ThreadSanitizer synchronises a completion on.
fn completers_address() -> usize {
    (&raw const COMPLETERS).addr()
}

/// One run of a deferred body.
#[derive(Clone)]
struct Deferred {
    run: Run,
    function: Function,
    abandon: neardag_cleanup,
    /// Whether the body has started something that has not ended.
    is_pending: bool,
}

impl Deferred {
    fn call<'a>(&self, granted: Granted<'a, Object>, setting: Setting<'a>) -> Returned {
        let invocation = self.run.invocation(self.function);
        // SAFETY: F1.
        call_back(|| unsafe { invocation.call_on_host(granted, &[], |_| setting) })
    }

    fn poll(&mut self, granted: Granted<'_, Object>) -> Poll<Outcome> {
        let returned = self.call(granted, Setting::Host(granted));
        self.is_pending = returned.status == NEARDAG_PENDING;
        if self.is_pending && !returned.has_fault() {
            Poll::Pending
        } else {
            Poll::Ready(returned.outcome())
        }
    }

    fn start(mut self, granted: Granted<'_, Object>) -> Ending {
        let awaited = Cell::new(None);
        let outcome = self.call(granted, Setting::Deferred(granted, &awaited)).outcome();
        let awaited = awaited.into_inner();
        self.is_pending = awaited.is_some() && outcome.is_ok();
        Ending { deferred: self, outcome: Some(outcome), awaited }
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        if let Some(abandon) = self.abandon.filter(|_| self.is_pending) {
            let argument = self.run.invocation(self.function).argument;
            // SAFETY: F1.
            call_back(|| unsafe { abandon(argument) });
        }
    }
}

/// The rest of a task whose body has returned.
struct Ending {
    deferred: Deferred,
    /// The body's own, until it is given.
    outcome: Option<Outcome>,
    awaited: Option<Awaited>,
}

impl Future for Ending {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Outcome> {
        let Self { deferred, outcome, awaited } = &mut *self;
        let Some((_, completion)) = awaited.as_mut().filter(|_| deferred.is_pending) else {
            return Poll::Ready(outcome.take().unwrap_or(Ok(())));
        };
        let completed = ready!(Pin::new(completion).poll(context));
        sanitizer_acquire(completers_address());
        deferred.is_pending = false;
        Poll::Ready(Ok(completed??))
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        if let Some((number, _)) = self.awaited.take() {
            // A completer that is gone has been used, so whatever was started has ended.
            let unused = remove_from(&mut lock(&COMPLETERS), number);
            sanitizer_acquire(completers_address());
            self.deferred.is_pending &= unused.is_some();
        }
    }
}

type Finish = fn(DeferredTask<'_, 'static>, AccessVec<Object>, Deferred);

/// The body of the exported function `name`, which has `finish` submit the task.
unsafe fn defer(
    scope: *mut neardag_scope,
    name: &'static str,
    task: *const neardag_task,
    runner: c_int,
    abandon: neardag_cleanup,
    finish: Finish,
) -> c_int {
    // SAFETY: F1.
    let body = unsafe { TaskBody::of(task) };
    with_call(scope, name, CallLine::take(), move |call| {
        let s = call.scope;
        let body = body?;
        let function = body.function().ok_or_else(|| misuse(NO_BODY))?;
        if !(NEARDAG_BY_WORKERS..=NEARDAG_BY_SUBMITTER).contains(&runner) {
            return Err(misuse(format!("{runner} names no threads to run a body")));
        }
        // SAFETY: F1; a task that has a body is not null.
        let (header, accesses) = unsafe {
            header::note_if_recorded(s, &*task)?;
            (Header::of(s, &*task, call.line())?, header::access_list(s, &*task)?)
        };
        let deferred = Deferred { run: Run::new(body), function, abandon, is_pending: false };
        s.now_or_recorded(move |to| {
            let task = header.builder(to);
            let task = match runner {
                NEARDAG_BY_WORKERS => task.deferred(),
                NEARDAG_BY_BLOCKING_THREAD => task.blocking(),
                _ => task.on_submitter(),
            };
            finish(task, accesses, deferred);
        });
        Ok(())
    })
}

/// Submits a task whose body is called again for as long as it returns `NEARDAG_PENDING`: after a sixteenth of the time that it has waited,
/// and at least every 10 ms. It can keep its state in a copied argument. `runner` is `NEARDAG_BY_WORKERS`, `NEARDAG_BY_BLOCKING_THREAD` or
/// `NEARDAG_BY_SUBMITTER`. If the scope fails meanwhile, one of those threads calls `abandon` with the argument, unless it is NULL. That must
/// end whatever still uses the task's data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_submit_polled(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    runner: c_int,
    abandon: neardag_cleanup,
) -> c_int {
    let finish: Finish = |task, accesses, mut deferred| {
        task.submit_polled(accesses, move |granted| deferred.poll(granted))
    };
    // SAFETY: F1.
    unsafe { defer(scope, "neardag_submit_polled", task, runner, abandon, finish) }
}

/// As `neardag_submit_polled`, for a body that is called once. The task ends when that returns; or, if it has called
/// `neardag_completer_of` and returns zero, with `neardag_complete`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_submit_deferred(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    runner: c_int,
    abandon: neardag_cleanup,
) -> c_int {
    let finish: Finish = |task, accesses, deferred| {
        task.submit_async(accesses, move |granted: Granted<'_, Object>| deferred.start(granted))
    };
    // SAFETY: F1.
    unsafe { defer(scope, "neardag_submit_deferred", task, runner, abandon, finish) }
}

/// In a body of `neardag_submit_deferred`: gives what is to end its task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_completer_of(
    call: *const neardag_call,
    completer: *mut neardag_completer,
) -> c_int {
    let make = || {
        // SAFETY: F1.
        let Some(Setting::Deferred(_, awaited)) =
            unsafe { context_of(call) }.map(|(_, context)| &context.setting)
        else {
            return Err(misuse(
                "neardag_completer_of: only a body of neardag_submit_deferred has a completer",
            ));
        };
        let (number, completion) = awaited.take().unwrap_or_else(|| {
            let (completer, completion) = neardag::completion();
            let number = new_number();
            lock(&COMPLETERS).insert(number, completer);
            (number, completion)
        });
        awaited.set(Some((number, completion)));
        Ok(neardag_completer { id: number as u64 })
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(completer, make) })
}

/// Ends a deferred task, from any thread. `failure` is NULL, or else the message that the task fails with. The status is
/// `NEARDAG_CANCELLED` if the task has ended already, as when its scope has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_complete(
    completer: neardag_completer,
    failure: *const c_char,
) -> c_int {
    entry_point(|| {
        sanitizer_release(completers_address());
        let completer = remove_from(&mut lock(&COMPLETERS), completer.id as usize);
        let completer = completer
            .ok_or_else(|| Failure::new(NEARDAG_CANCELLED, "the completer's task has ended"))?;
        completer.complete(if failure.is_null() {
            Ok(())
        } else {
            // SAFETY: F1.
            Err(unsafe { text(failure) }.into_owned())
        });
        Ok(())
    })
}
