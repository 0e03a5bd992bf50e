//! A count of tasks, shown only on a terminal.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use neardag::Runtime;

const REFRESH: Duration = Duration::from_millis(100);

/// Runs `job`, showing how many tasks the runtime has started.
pub(crate) fn show<R>(rt: &Runtime, label: &'static str, job: impl FnOnce() -> R) -> R {
    let bar = ProgressBar::no_length().with_message(label);
    if bar.is_hidden() {
        return job();
    }
    let style = ProgressStyle::with_template("{msg}: {human_pos} tasks in {elapsed}");
    bar.set_style(style.expect("the template is well formed"));
    let before = rt.stats().tasks;
    thread::scope(|threads| {
        // The channel closes when `job` returns or panics, which ends the drawing thread.
        let (_running, ended) = mpsc::channel::<()>();
        threads.spawn(move || {
            while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                bar.set_position(rt.stats().tasks - before);
            }
            bar.finish_and_clear();
        });
        job()
    })
}
