//! How a command fails, and the exit status for each way.

use std::fmt::Display;

use neardag::ErrorKind;

pub(crate) struct Failure {
    /// The process's exit status.
    pub(crate) status: u8,
    pub(crate) message: String,
    /// Whether standard output has had its one JSON object.
    pub(crate) reported: bool,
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

    /// Marks this failure as that of a command that has printed its result already.
    pub(crate) fn after_result(self) -> Self {
        Self { reported: true, ..self }
    }

    /// The failure's status and message as bytes, for another rank.
    pub(crate) fn pack(&self) -> Vec<u8> {
        [self.status].into_iter().chain(self.message.bytes()).collect()
    }

    /// The failure that `rank` has packed, or `None` if it has sent no bytes.
    pub(crate) fn unpack(packed: &[u8], rank: usize) -> Option<Self> {
        let (&status, message) = packed.split_first()?;
        Some(Self {
            status,
            ..Self::input(format!("on rank {rank}, {}", String::from_utf8_lossy(message)))
        })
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
