//! How the ranks of a job find each other.

mod deadline;
mod directory;
mod environment;
mod launcher;
mod pmi;
mod pmix;
pub(crate) mod rank_info;

use std::fmt;
use std::time::Duration;

use neardag_support::variable;

use self::environment::number;
use self::launcher::LauncherVariables;
pub use self::pmi::gather_by_pmi;
use self::pmi::{Contact, PmiJob};
use self::pmix::PmixJob;
pub use self::rank_info::GatherFn;
use crate::{Error, Rank, system};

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

/// Whether this process has joined a launcher's job, and that launcher has gone since.
pub fn has_launcher_ended() -> bool {
    pmix::has_launcher_ended() || pmi::has_launcher_ended()
}

impl Launch {
    /// A job whose host application can gather bytes, for instance over an MPI communicator.
    ///
    /// # Errors
    /// If `rank` is not below `size`, or `size` is over 2²⁰.
    pub fn hosted(rank: Rank, size: u32, gather: Box<AllGather>) -> Result<Self, Error> {
        if rank >= size || size > MOST_RANKS {
            return Err(Error::NoSuchRank { rank, size, most: MOST_RANKS });
        }
        Ok(Self { rank, size, gather })
    }

    /// The job that the environment describes: by `NEARDAG_RANK`, `NEARDAG_SIZE` and
    /// `NEARDAG_DIRECTORY`; or through PMIx or PMI; or else this process alone. `patience` limits each wait for the others.
    ///
    /// # Errors
    /// If those variables are incomplete, or any launcher has left a sign of ranks that cannot
    /// be joined.
    pub fn detect(patience: Duration) -> Result<Self, Error> {
        let alone = || Self::hosted(0, 1, Box::new(|own| Ok(vec![own.to_vec()])));
        if variable("NEARDAG_RANK").is_some() || variable("NEARDAG_SIZE").is_some() {
            let rank = number("NEARDAG_RANK")?;
            let size = number("NEARDAG_SIZE")?;
            if rank == 0 && size == 1 {
                return alone();
            }
            let folder = variable("NEARDAG_DIRECTORY").ok_or(Error::NoDirectory)?;
            return Self::hosted(
                rank,
                size,
                Box::new(move |own| {
                    Ok(directory::gather(folder.as_ref(), rank, size, own, patience)?)
                }),
            );
        }
        let launcher = LauncherVariables::new(&variable);
        launcher.check_not_in_shell(system::is_in_own_process_group)?;
        let mut joined = None;
        if launcher.offers_pmix() && !launcher.prefers_pmi() {
            joined = Self::through_pmix(&launcher, patience)?;
        }
        if let Some(contact) = launcher.pmi_contact().filter(|_| joined.is_none()) {
            joined = Self::through_pmi(contact, patience)?;
        }
        joined.map_or_else(|| launcher.check_alone().and_then(|()| alone()), Ok)
    }

    /// `None` if PMIx's job has one rank.
    fn through_pmix(
        launcher: &LauncherVariables<'_>,
        patience: Duration,
    ) -> Result<Option<Self>, Error> {
        let job = match deadline::within(patience, PmixJob::get) {
            Ok(job) if job.size > 1 => job,
            Ok(_) => return Ok(None),
            // One rank needs no PMIx, so the library may be missing.
            Err(_) if launcher.open_mpi_has_one_rank() => return Ok(None),
            Err(error) => return Err(error),
        };
        launcher.check_job(job.rank(), job.size)?;
        Self::of_launcher(job.rank(), job.size, patience, move |own| job.gather(own)).map(Some)
    }

    /// `None` if PMI's job has one rank, or its library was only a guess and is not there.
    fn through_pmi(contact: Contact, patience: Duration) -> Result<Option<Self>, Error> {
        let job = match deadline::within(patience, || PmiJob::get(contact)) {
            Ok(job) if job.size > 1 => job,
            Ok(_) => return Ok(None),
            Err(Error::PmiUnavailable { .. }) if variable("NEARDAG_PMI").is_none() => {
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        Self::of_launcher(job.rank, job.size, patience, move |own| job.gather(own)).map(Some)
    }

    fn of_launcher(
        rank: Rank,
        size: u32,
        patience: Duration,
        gather: impl Fn(&[u8]) -> Result<Vec<Vec<u8>>, Error> + Copy + Send + 'static,
    ) -> Result<Self, Error> {
        let in_time = move |own: &[u8]| {
            let own = own.to_vec();
            Ok(deadline::within(patience, move || gather(&own))?)
        };
        Self::hosted(rank, size, Box::new(in_time))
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
            (self.gather)(own).map_err(|cause| Error::AllGather { cause: cause.to_string() })?;
        if all.len() != self.size as usize || all[self.rank as usize] != own {
            return Err(Error::AllGatherMalformed { size: self.size });
        }
        Ok(all)
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}
