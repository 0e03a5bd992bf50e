//! A future that a callback or another thread resolves.
#![forbid(unsafe_code)]

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use crate::support::error::{Error, ErrorKind};
use crate::support::sync::lock;

/// A future for a [deferred task](crate::DeferredTask::submit_async) to await, and the handle that resolves it.
///
/// If the handle is dropped unused, the future gives an error. If the handle is leaked, the task waits
/// until its scope is cancelled.
pub fn completion<T>() -> (Completer<T>, CompletionFuture<T>) {
    let state = Arc::new(Mutex::new(State { value: None, is_closed: false, waker: None }));
    (Completer(Arc::clone(&state)), CompletionFuture(state))
}

struct State<T> {
    value: Option<T>,
    is_closed: bool,
    waker: Option<Waker>,
}

/// Resolves a [`CompletionFuture`], from any thread and at any time; see [`completion`].
pub struct Completer<T>(Arc<Mutex<State<T>>>);

impl<T> Completer<T> {
    /// Gives the future its value.
    pub fn complete(self, value: T) {
        lock(&self.0).value = Some(value);
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// A value that a [`Completer`] is going to give; see [`completion`].
#[must_use = "a future does nothing unless it is awaited"]
pub struct CompletionFuture<T>(Arc<Mutex<State<T>>>);

impl<T> Future for CompletionFuture<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = lock(&self.0);
        if !state.is_closed {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let dropped =
            || Error::new(ErrorKind::Failed, "its `Completer` was dropped without a value");
        Poll::Ready(state.value.take().ok_or_else(dropped))
    }
}

impl<T> fmt::Debug for Completer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completer").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for CompletionFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionFuture").finish_non_exhaustive()
    }
}
