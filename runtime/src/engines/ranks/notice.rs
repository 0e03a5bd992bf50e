//! Tells another rank that a section which all ranks have has failed.
//!
//! A notice travels in place of a datum that the failure has spoiled, and spoils the receiver's copy. The
//! ranks also exchange notices when they wait for the section.
#![forbid(unsafe_code)]

use neardag_comm::Rank;

use super::failure::{code_of, kind_of};
use crate::graph::section::Reach;
use crate::kernel::failure::{FailureId, Failures};
use crate::memory::payload::Payload;
use crate::support::error::Error;

pub(crate) struct Notice {
    pub(crate) section: u64,
    /// Whether the program had been given the failure when it asked for the transfer.
    pub(crate) was_known: bool,
    pub(crate) error: Error,
}

impl Notice {
    /// The notice for a datum that `spoiler` has spoiled, in the transfer task numbered `serial`. The
    /// result is `None` if the other ranks do not have the section.
    pub(super) fn of_spoiled(failures: &Failures, spoiler: FailureId, serial: u64) -> Option<Self> {
        let section =
            failures.section_of(spoiler).filter(|&own| Reach::of(own) == Reach::Common)?;
        let was_known = failures.was_known(spoiler, serial);
        Some(Self { section, was_known, error: failures.error(spoiler) })
    }

    /// `own_rank` is this rank's number in the world.
    pub(crate) fn encode(&self, own_rank: Rank) -> Vec<u8> {
        let (rank, text) = match self.error.rank() {
            Some(rank) => (rank as u64, self.error.to_string()),
            None => (own_rank.into(), format!("on rank {own_rank}, {}", self.error)),
        };
        let mut bytes = Vec::new();
        [self.section, self.was_known.into(), code_of(self.error.kind()).into(), rank]
            .pack(&mut bytes);
        text.pack(&mut bytes);
        bytes
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [section, was_known, code, rank] = <[u64; 4]>::unpack(&mut bytes)?;
        let error = Error::of_rank(kind_of(code as u8), rank as usize, String::unpack(&mut bytes)?);
        Some(Self { section, was_known: was_known != 0, error })
    }

    /// Fails the section on this rank too, unless it has failed here already.
    pub(crate) fn enter(self, failures: &Failures) -> FailureId {
        let id = failures.fail_section(self.section, &self.error);
        if self.was_known {
            failures.mark_known(id);
        }
        id
    }
}
