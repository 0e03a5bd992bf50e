//! Has the saves and restores that a process submits for one folder take turns, in the order of submission.
//!
//! So checkpoints appear in the program's order, and a rank holds the copies of one save at a time.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use neardag::{AnyScope, Data, Submit};

use crate::collect::Reports;

/// The turns that have not ended, oldest first, each with its folder.
static QUEUE: Mutex<Vec<(u64, PathBuf)>> = Mutex::new(Vec::new());

fn queue() -> MutexGuard<'static, Vec<(u64, PathBuf)>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A place in the queue. It ends when the last task that holds it has run, or has been dropped.
pub(crate) struct FolderTicket {
    number: u64,
    folder: PathBuf,
}

impl FolderTicket {
    /// Joins the queue. The tasks that then use `gated` wait until the turn has come.
    #[track_caller]
    pub(crate) fn take<'s>(
        s: AnyScope<'_, 's>,
        folder: &Path,
        gated: Data<'s, Reports>,
    ) -> Arc<Self> {
        static TURNS: AtomicU64 = AtomicU64::new(0);
        let turn = Arc::new(Self { number: TURNS.fetch_add(1, Relaxed), folder: folder.into() });
        queue().push((turn.number, turn.folder.clone()));
        if !turn.has_come() {
            let own = Arc::clone(&turn);
            let wait = s.task("checkpoint: wait for the last").once().deferred();
            wait.submit_polled(gated.write(), move |_| {
                if own.has_come() { Poll::Ready(()) } else { Poll::Pending }
            });
        }
        turn
    }

    fn has_come(&self) -> bool {
        queue()
            .iter()
            .find(|(_, folder)| *folder == self.folder)
            .is_some_and(|&(number, _)| number == self.number)
    }
}

impl Drop for FolderTicket {
    fn drop(&mut self) {
        queue().retain(|&(number, _)| number != self.number);
    }
}
