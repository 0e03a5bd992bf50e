//! How the ranks of a job find each other.

pub(crate) mod card;
mod directory;
mod pmix;
mod signs;

use std::fmt;
use std::time::Duration;

use self::signs::Signs;
use crate::{Error, Rank};

/// More ranks than this is taken for a mistake.
const MOST_RANKS: u32 = 1 << 20;

/// Takes this rank's bytes, and returns every rank's in order. All ranks call it equally often.
pub type AllGather =
    dyn FnMut(&[u8]) -> Result<Vec<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> + Send;

/// This process's place in its job, and a means of exchanging a few bytes with the rest.
pub struct Launch {
    rank: Rank,
    size: u32,
    gather: Box<AllGather>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Launch {
    /// A job whose host application can gather bytes, for instance over an MPI communicator.
    ///
    /// # Errors
    /// If `rank` is not below `size`, or that is over 2²⁰.
    pub fn hosted(rank: Rank, size: u32, gather: Box<AllGather>) -> Result<Self, Error> {
        if rank >= size || size > MOST_RANKS {
            return Err(Error(format!(
                "there is no rank {rank} of {size}; ranks count from 0, and number up to {MOST_RANKS}"
            )));
        }
        Ok(Self { rank, size, gather })
    }

    /// The job that the environment describes: by `NEARDAG_RANK`, `NEARDAG_SIZE` and
    /// `NEARDAG_DIRECTORY`; or through PMIx; or else this process alone.
    ///
    /// # Errors
    /// If those variables are incomplete, or any launcher has left a sign of ranks that PMIx does
    /// not join.
    pub fn detect(patience: Duration) -> Result<Self, Error> {
        let alone = || Self::hosted(0, 1, Box::new(|own| Ok(vec![own.to_vec()])));
        let names = ["NEARDAG_RANK", "NEARDAG_SIZE"];
        if names.iter().any(|name| variable(name).is_some()) {
            let [rank, size] = names.map(|name| {
                let text = variable(name).unwrap_or_default();
                text.parse::<u32>()
                    .map_err(|_| Error(format!("{name} must be a whole number, not {text:?}")))
            });
            let (rank, size) = (rank?, size?);
            if (rank, size) == (0, 1) {
                return alone();
            }
            let unset =
                || Error("several ranks need NEARDAG_DIRECTORY, a folder that they share".into());
            let folder = variable("NEARDAG_DIRECTORY").ok_or_else(unset)?;
            return Self::hosted(
                rank,
                size,
                Box::new(move |own| {
                    Ok(directory::gather(folder.as_ref(), rank, size, own, patience)?)
                }),
            );
        }
        let signs = Signs::new(&variable);
        if signs.offer_pmix() {
            match pmix::Job::get() {
                Ok(job) if job.size > 1 => {
                    signs.check_job(job.rank(), job.size)?;
                    return Self::hosted(
                        job.rank(),
                        job.size,
                        Box::new(|own| Ok(job.gather(own)?)),
                    );
                }
                Ok(_) => {}
                // One rank needs no PMIx, so the library may be missing.
                Err(_) if signs.open_mpi_has_one_rank() => {}
                Err(error) => return Err(error),
            }
        }
        signs.check_alone()?;
        alone()
    }

    /// This process's number.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of processes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Every rank's bytes, in order.
    ///
    /// # Errors
    /// If the ranks cannot meet.
    pub fn gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let all =
            (self.gather)(own).map_err(|cause| Error(format!("the ranks cannot meet: {cause}")))?;
        if all.len() != self.size as usize || all[self.rank as usize] != own {
            return Err(Error(format!(
                "the all-gather must return the bytes of all {} ranks, in order",
                self.size
            )));
        }
        Ok(all)
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}
