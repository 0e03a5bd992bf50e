//! Puts a limit on calls to a launcher, which would wait for ever for a rank that has exited.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use crate::Error;

/// Set once a call has been left waiting. Relaxed: it guards no memory.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

/// Whether a call to the launcher has never returned, so that no other may be made.
pub(super) fn is_stuck() -> bool {
    IS_STUCK.load(Relaxed)
}

/// Makes a `call` on a thread of its own, and leaves it there if it takes longer than `patience`.
pub(super) fn within<T: Send + 'static>(
    patience: Duration,
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if is_stuck() {
        return Err(Error::RanksMissing { patience });
    }
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("neardag-launch".into());
    let thread = thread
        .spawn(move || _ = sender.send(call()))
        .map_err(|cause| Error::System { action: "start a thread", cause: cause.to_string() })?;
    let Ok(result) = receiver.recv_timeout(patience) else {
        IS_STUCK.store(true, Relaxed);
        return Err(Error::RanksMissing { patience });
    };
    _ = thread.join();
    result
}
