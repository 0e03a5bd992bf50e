//! Converts between a scope's error and the failure that the other ranks are sent.
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::{Failure, FailureKind};

use crate::support::error::{Error, ErrorKind};

/// The kinds of error that other ranks report unchanged, by their code on the wire. Any other kind,
/// and any unknown code, counts as the first.
const KINDS: [ErrorKind; 9] = [
    ErrorKind::Failed,
    ErrorKind::Panicked,
    ErrorKind::Cancelled,
    ErrorKind::Misuse,
    ErrorKind::Budget,
    ErrorKind::OutOfMemory,
    ErrorKind::Policy,
    ErrorKind::System,
    ErrorKind::Device,
];

pub(super) fn code_of(kind: ErrorKind) -> u8 {
    KINDS.iter().position(|&known| known == kind).unwrap_or(0) as u8
}

pub(super) fn kind_of(code: u8) -> ErrorKind {
    KINDS.get(usize::from(code)).copied().unwrap_or(KINDS[0])
}

/// What the other ranks are told of an error on the world's `rank`.
pub(super) fn from_error(error: &Error, rank: Rank) -> Failure {
    let kind = match error.kind() {
        ErrorKind::Mismatch => FailureKind::Mismatch {},
        ErrorKind::Rank => FailureKind::Lost {},
        kind => FailureKind::Local { code: code_of(kind) },
    };
    Failure { rank, kind, text: error.to_string() }
}

pub(super) fn to_error(Failure { rank, kind, text }: Failure) -> Error {
    match kind {
        FailureKind::Mismatch {} => Error::of_rank(ErrorKind::Mismatch, rank as usize, text),
        FailureKind::Lost {} => Error::of_rank(ErrorKind::Rank, rank as usize, text),
        FailureKind::Local { code } => {
            Error::of_rank(kind_of(code), rank as usize, format!("on rank {rank}, {text}"))
        }
    }
}
