//! Runs a child process to its end, or to a deadline.

use std::fmt;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use crate::Result;

/// A measurement was stopped at its deadline, or not begun because the deadline had passed.
#[derive(Debug)]
pub(crate) struct OutOfTime;

impl fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its share of the time ran out")
    }
}

impl std::error::Error for OutOfTime {}

/// The standard output of `command`. If the command fails, the error has its standard error.
pub(crate) fn output(
    name: &str,
    mut command: Command,
    deadline: Option<Instant>,
) -> Result<String> {
    if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
        return Err(OutOfTime.into());
    }
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|cause| format!("cannot run {}: {cause}", command.get_program().display()))?;
    let out = read_in_background(child.stdout.take().expect("standard output is piped"));
    let err = read_in_background(child.stderr.take().expect("standard error is piped"));
    let (Some(out), Some(err)) = (receive(&out, deadline), receive(&err, deadline)) else {
        child.kill()?;
        child.wait()?;
        return Err(OutOfTime.into());
    };
    let status = child.wait()?;
    if !status.success() {
        // A program of tests says on its standard output which have failed.
        let failed: String = out?.lines().filter(|line| line.ends_with("FAILED")).collect();
        return Err(format!("{name} failed ({status}): {failed}{}", err?.trim()).into());
    }
    Ok(out?)
}

/// Reads a pipe on a thread that sleeps meanwhile, and so disturbs no timing.
fn read_in_background(mut pipe: impl Read + Send + 'static) -> Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let text = pipe.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into());
        _ = sender.send(text);
    });
    receiver
}

/// What the reader sends, or `None` if the deadline comes first.
fn receive<T>(reader: &Receiver<T>, deadline: Option<Instant>) -> Option<T> {
    let Some(deadline) = deadline else { return reader.recv().ok() };
    reader.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
}
