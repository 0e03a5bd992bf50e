//! Standard output and standard error.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use neardag_support::bytes_text;
use serde_json::{Value, json};

use crate::failure::Failure;

/// A launcher kills the job when any rank fails, so the others give rank 0 this long to print why.
const LINGER: std::time::Duration = std::time::Duration::from_millis(500);

static QUIET: AtomicBool = AtomicBool::new(false);

/// Sets whether this process leaves the printing of results to another rank.
pub(crate) fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Relaxed);
}

fn is_quiet() -> bool {
    QUIET.load(Relaxed)
}

/// Prints a result. A reader that has gone, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    if is_quiet() {
        return Ok(());
    }
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::job(format!("cannot write to standard output: {error}")).after_result())
        }
        _ => Ok(()),
    }
}

pub(crate) fn print_json(value: &Value) -> Result<(), Failure> {
    print(&format!("{value:#}"))
}

/// Prints why the command failed, and returns the process's exit status.
pub(crate) fn report_failure(failure: &Failure, json: bool) -> ExitCode {
    note(&format!("error: {}", failure.message));
    if json && !failure.reported {
        _ = print_json(&json!({ "error": failure.message }));
    }
    if json && is_quiet() {
        std::thread::sleep(LINGER);
    }
    ExitCode::from(failure.status)
}

/// Prints a line on standard error.
pub(crate) fn note(text: &str) {
    // The line goes out in one write, as several ranks may share the stream.
    _ = io::stderr().write_all(format!("neardag: {text}\n").as_bytes());
}

/// "1 zone" or "2 zones".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
