//! How a step between two ranks, and a failure, are told to the user.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use neardag_comm::Rank;
use neardag_comm::protocol::{Failure, FailureKind};

use crate::error::Origin;
use crate::{Error, ErrorKind};

/// What a task does with a datum that another rank has a part in.
#[derive(Clone)]
pub(super) struct Deed {
    pub(super) origin: Arc<Origin>,
    pub(super) verb: &'static str,
    pub(super) collection: Arc<str>,
    pub(super) key: u64,
}

impl fmt::Display for Deed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, which {} {}[{}]", self.origin, self.verb, self.collection, self.key)
    }
}

/// The kinds that keep their class on other ranks, by their number on the wire.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::{
        Budget, Cancelled, Device, Failed, Misuse, OutOfMemory, Panicked, Policy, System,
    };
    [Failed, Panicked, Cancelled, Misuse, Budget, OutOfMemory, Policy, System, Device]
};

/// What the other ranks are told of an error on `rank`.
pub(super) fn failure_of(error: &Error, rank: Rank) -> Failure {
    let kind = match error.kind() {
        ErrorKind::Mismatch => FailureKind::Mismatch {},
        ErrorKind::Rank => FailureKind::Lost {},
        kind => FailureKind::Local {
            code: KINDS.iter().position(|&known| known == kind).unwrap_or(0) as u8,
        },
    };
    Failure { rank, kind, text: error.to_string() }
}

pub(super) fn error_of(Failure { rank, kind, text }: Failure) -> Error {
    let (kind, text) = match kind {
        FailureKind::Mismatch {} => (ErrorKind::Mismatch, text),
        FailureKind::Lost {} => (ErrorKind::Rank, text),
        FailureKind::Local { code } => {
            (*KINDS.get(usize::from(code)).unwrap_or(&KINDS[0]), format!("on rank {rank}, {text}"))
        }
    };
    Error::of_rank(kind, rank as usize, text)
}
