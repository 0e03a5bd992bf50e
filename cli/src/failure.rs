//! How a command fails, and the exit status for each way.

use std::fmt::Display;
use std::process::ExitCode;

use neardag::ErrorKind;
use serde_json::json;

use crate::output;

/// A launcher kills the job when any rank fails, so the others give rank 0 this long to print why.
const LINGER: std::time::Duration = std::time::Duration::from_millis(500);

pub(crate) struct Failure {
    status: u8,
    message: String,
    /// Whether standard output has had its one JSON object.
    reported: bool,
}

impl Failure {
    /// Bad usage or input.
    pub(crate) fn input(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string(), reported: false }
    }

    /// The input was well formed, but the job failed.
    pub(crate) fn job(message: impl Display) -> Self {
        Self { status: 1, ..Self::input(message) }
    }

    /// The same failure, of a command that has printed its result already.
    pub(crate) fn after_result(self) -> Self {
        Self { reported: true, ..self }
    }

    /// Its status and message, for another rank.
    pub(crate) fn pack(&self) -> Vec<u8> {
        [self.status].into_iter().chain(self.message.bytes()).collect()
    }

    pub(crate) fn unpack(packed: &[u8], rank: usize) -> Option<Self> {
        let (&status, message) = packed.split_first()?;
        Some(Self {
            status,
            ..Self::input(format!("on rank {rank}, {}", String::from_utf8_lossy(message)))
        })
    }

    pub(crate) fn report(self, json: bool) -> ExitCode {
        output::note(&format!("error: {}", self.message));
        if json && !self.reported {
            _ = output::print_json(&json!({ "error": self.message }));
        }
        if json && output::is_quiet() {
            std::thread::sleep(LINGER);
        }
        ExitCode::from(self.status)
    }
}

impl From<neardag::Error> for Failure {
    fn from(error: neardag::Error) -> Self {
        match (error.kind(), error.downcast_ref::<neardag_linalg::Error>()) {
            (ErrorKind::Config, _) => Self::input(error),
            // Which of our tasks noticed is of no use to the user.
            (_, Some(cause)) => Self::job(cause),
            _ => Self::job(error),
        }
    }
}

impl From<neardag_linalg::Error> for Failure {
    fn from(error: neardag_linalg::Error) -> Self {
        use neardag_linalg::Error::{Backend, Input, Runtime, Shape};
        match error {
            Runtime(error) => error.into(),
            Shape(_) | Input(_) | Backend(_) => Self::input(error),
            _ => Self::job(error),
        }
    }
}

impl From<neardag_lab::Error> for Failure {
    fn from(error: neardag_lab::Error) -> Self {
        match error {
            neardag_lab::Error::Runtime(error) => error.into(),
            neardag_lab::Error::Policy(_) => Self::job(error),
            _ => Self::input(error),
        }
    }
}
