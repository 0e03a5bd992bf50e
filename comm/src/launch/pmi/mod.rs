//! A job of MPICH's `mpiexec` and its relatives, or of `srun --mpi=pmi2`. These offer PMI, which is a store of short
//! texts that the ranks share, and a barrier.

mod library;
mod socket;
mod store;

use std::os::fd::RawFd;
use std::sync::{Mutex, OnceLock, PoisonError};

use self::store::{Connection, Store};
use super::deadline;
use super::rank_info::RankInfo;
use crate::{Error, Rank, system};

/// How a launcher is to be reached.
#[derive(Debug, PartialEq)]
pub(super) enum Contact {
    /// Through the PMI-2 client library of this name.
    Library(String),
    /// By a socket that the process has inherited.
    Descriptor { descriptor: RawFd, rank: Rank, size: u32 },
    /// At `HOST:PORT`, where the process goes by `id`.
    Port { address: String, id: String },
}

pub(super) struct PmiJob {
    /// With the number of all-gathers so far.
    store: Mutex<(Box<dyn Store>, u64)>,
    pub(super) rank: Rank,
    pub(super) size: u32,
    socket: Option<RawFd>,
    pid: u32,
}

static JOB: OnceLock<Result<PmiJob, Error>> = OnceLock::new();

/// Leaves the job at exit. A launcher takes a process that ends without leaving for one that has crashed.
extern "C" fn finalize() {
    // A forked child inherits the exit handler, but not the membership.
    if let Some(Ok(job)) = JOB.get()
        && job.pid == std::process::id()
        && !deadline::is_stuck()
        && let Ok(mut store) = job.store.try_lock()
    {
        store.0.leave();
    }
}

pub(super) fn has_launcher_ended() -> bool {
    matches!(JOB.get(), Some(Ok(PmiJob { socket: Some(socket), .. })) if system::is_hung_up(*socket))
}

/// For fuzzing: joins a job of two through the PMI-1 launcher at `socket`, and gathers nothing from each rank. The
/// result says whether the ranks' bytes describe them as ours would.
pub fn gather_by_pmi(socket: RawFd) -> Result<bool, Error> {
    let Connection { mut store, rank, size, .. } = socket::inherit(socket, 0, 2)?;
    let all = store::gather(&mut *store, 0, (rank, size), &[])?;
    Ok(RankInfo::decode_all(rank, &all).is_ok())
}

impl PmiJob {
    /// Joins the job, once for the life of the process.
    pub(super) fn get(contact: Contact) -> Result<&'static Self, Error> {
        JOB.get_or_init(|| Self::join(contact)).as_ref().map_err(Error::clone)
    }

    fn join(contact: Contact) -> Result<Self, Error> {
        let connection = match contact {
            Contact::Library(name) => library::connect(&name),
            Contact::Descriptor { descriptor, rank, size } => {
                socket::inherit(descriptor, rank, size)
            }
            Contact::Port { address, id } => socket::dial(&address, &id),
        };
        let Connection { store, rank, size, socket } = connection?;
        system::at_exit(finalize);
        Ok(Self { store: Mutex::new((store, 0)), rank, size, socket, pid: std::process::id() })
    }

    pub(super) fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let (store, rounds) = &mut *self.store.lock().unwrap_or_else(PoisonError::into_inner);
        *rounds += 1;
        store::gather(&mut **store, *rounds, (self.rank, self.size), own)
    }
}
