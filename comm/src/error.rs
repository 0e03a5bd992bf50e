//! Why ranks could not find or reach each other.
#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::time::Duration;

use crate::Rank;

const LAUNCHER_CURES: &str = "use mpirun, mpiexec, or srun with --mpi=pmix or --mpi=pmi2; name the launcher's \
    PMI-2 library in NEARDAG_PMI; or set NEARDAG_RANK, NEARDAG_SIZE and NEARDAG_DIRECTORY";
const TO_RUN_ALONE: &str = "to run alone, set NEARDAG_RANK=0 and NEARDAG_SIZE=1";

/// Why ranks could not connect. The message names the cause, and the cure if there is one.
///
/// Causes are kept as text, so that a failure to load UCX or PMIx can be given to every later caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Error {
    /// `rank` is not below `size`, or `size` is over `most`.
    #[error("there is no rank {rank} of {size}; ranks count from 0, and number up to {most}")]
    NoSuchRank { rank: Rank, size: u32, most: u32 },
    /// The variable `name` holds `text` in place of a rank or a size.
    #[error("{name} must be a whole number, not {text:?}")]
    NotANumber { name: &'static str, text: String },
    /// The variables name several ranks, but no folder for them to meet in.
    #[error("several ranks need NEARDAG_DIRECTORY, a folder that they share")]
    NoDirectory,
    /// The ranks could not meet in `folder`.
    #[error("{}: {cause}", folder.display())]
    Directory { folder: PathBuf, cause: String },
    /// A launcher has started several ranks, as `evidence` says, but gives them no way to meet.
    #[error(
        "{evidence}, but that launcher offers no PMIx or PMI; {LAUNCHER_CURES}; {TO_RUN_ALONE}"
    )]
    LauncherWithoutPmix { evidence: String },
    /// MPICH's `mpiexec` has started several processes inside `rank` of a PMIx job of `size`.
    #[error(
        "PMIx says that this is rank {rank} of {size}, but MPI_LOCALNRANKS and PMI_SIZE come from \
         an mpiexec with other ranks, which cannot be reached; {LAUNCHER_CURES}; {TO_RUN_ALONE}"
    )]
    NestedLauncher { rank: Rank, size: u32 },
    /// The PMIx library could not be loaded.
    #[error(
        "the launcher offers PMIx, which cannot be loaded ({cause}); set NEARDAG_PMIX to the launcher's own \
         libpmix.so.2, which `ldd $(which mpirun)` shows, or install the package libpmix2"
    )]
    PmixUnavailable { cause: String },
    /// The PMI-2 library could not be loaded.
    #[error("the library that NEARDAG_PMI names cannot be loaded, or has no PMI-2 ({cause})")]
    PmiUnavailable { cause: String },
    /// A request to PMI failed to do `action`.
    #[error("PMI cannot {action}: {cause}; {TO_RUN_ALONE}")]
    Pmi { action: &'static str, cause: String },
    /// The launcher has not brought all ranks together within `patience`.
    #[error(
        "not every rank has come within {patience:?}: one has exited, or does not ask for the world. \
         Raise NEARDAG_PEER_TIMEOUT if ranks start far apart; {TO_RUN_ALONE}"
    )]
    RanksMissing { patience: Duration },
    /// The program was started by hand in one of the `tasks` of `srun --pty`.
    #[error(
        "this is the shell of `srun --pty`, whose {tasks} tasks do not all run this program; to start \
         ranks from here, use `srun --overlap` or mpirun; {TO_RUN_ALONE}"
    )]
    InteractiveShell { tasks: String },
    /// A call to PMIx failed to do `action`.
    #[error("PMIx cannot {action}: {cause}; {TO_RUN_ALONE}")]
    Pmix { action: &'static str, cause: String },
    /// An all-gather through PMIx has left `rank` out.
    #[error("PMIx has no address for rank {rank}")]
    PmixNoAddress { rank: Rank },
    /// The job's all-gather has failed.
    #[error("the ranks cannot meet: {cause}")]
    AllGather { cause: String },
    /// The job's all-gather has returned something other than the bytes of its `size` ranks.
    #[error("the all-gather must return the bytes of all {size} ranks, in order")]
    AllGatherMalformed { size: u32 },
    /// The caller's own [`GatherFn`](crate::GatherFn) has failed, with this complete message.
    #[error("{0}")]
    HostGather(String),
    /// `peer` speaks the protocol `theirs`, and this `rank` speaks `ours`.
    #[error(
        "rank {peer} speaks {theirs:.60}, but rank {rank} speaks {ours}; give all ranks one version \
         of neardag"
    )]
    VersionMismatch { peer: Rank, theirs: String, rank: Rank, ours: &'static str },
    /// The operating system has refused to do `action`.
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: String },
    /// The UCX library could not be loaded, or is too old.
    #[error(
        "several ranks need UCX 1.13 or later, which cannot be loaded ({cause}); install the \
         package libucx0 on Debian or Ubuntu, or ucx elsewhere"
    )]
    UcxUnavailable { cause: String },
    /// UCX could not make a context or a worker, and has logged these `warnings`.
    #[error("UCX cannot start: {cause}. {}", warnings.join(". "))]
    UcxStart { cause: String, warnings: Vec<String> },
    /// UCX could not start for want of something that the `shortage` names.
    #[error("UCX cannot start: {shortage}")]
    UcxShortage { shortage: String },
    /// UCX could not give a worker's address.
    #[error("{cause}")]
    UcxAddress { cause: String },
    /// `peer` could not start its network, and has sent the message of its own error.
    #[error("rank {peer}: {cause}")]
    PeerStart { peer: Rank, cause: String },
    /// The addresses of `peer` cannot be read.
    #[error("rank {peer}: a damaged address")]
    DamagedAddress { peer: Rank },
    /// `peer` can no longer be reached.
    #[error("rank {peer} is lost: {cause}")]
    PeerLost { peer: Rank, cause: String },
}
