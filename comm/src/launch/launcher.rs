//! Reads what launchers have left in the environment, so that one job never runs as several.
//!
//! Launchers nest, as MPICH's `mpiexec` does in a Slurm step, and each passes on the variables of
//! those around it. So no variable that says "one rank" outweighs another that says "several".
#![forbid(unsafe_code)]

use super::pmi::Contact;
use crate::{Error, Rank};

/// Where launchers put the number of ranks, in the job or on this host. `SLURM_NTASKS` is not among
/// them, since a batch script has it too, and is one process.
const COUNTS: [&str; 9] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "FLUX_JOB_SIZE",
    "JSM_NAMESPACE_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_NUM_TASKS",
];

/// Where launchers put a rank's number. Some give no count, as `mpiexec -pmi-port` between hosts.
const RANKS: [&str; 10] = [
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_ID",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "FLUX_TASK_RANK",
    "JSM_NAMESPACE_RANK",
    "SLURM_PROCID",
];

/// The launchers' variables.
pub(super) struct LauncherVariables<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> LauncherVariables<'a> {
    pub(super) fn new(variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { variable }
    }

    fn is(&self, name: &str, value: &str) -> bool {
        (self.variable)(name).is_some_and(|found| found == value)
    }

    /// The variable's value, if it has one other than `usual`.
    fn other_than(&self, name: &str, usual: &str) -> Option<String> {
        (self.variable)(name).filter(|found| found != usual)
    }

    /// Whether there is a PMIx server that may know of other ranks.
    pub(super) fn offers_pmix(&self) -> bool {
        // Slurm's count describes the PMIx job only if that job is Slurm's own.
        let is_slurms =
            (self.variable)("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm."));
        let is_step_of_one = is_slurms && self.is("SLURM_STEP_NUM_TASKS", "1");
        (self.variable)("PMIX_RANK").is_some() && !is_step_of_one
    }

    fn has(&self, name: &str) -> bool {
        (self.variable)(name).is_some()
    }

    /// Whether PMI is to be used although PMIx is offered: MPICH's `mpiexec` starts its proxies with `srun`, and their
    /// ranks inherit that step's PMIx.
    pub(super) fn prefers_pmi(&self) -> bool {
        let is_under_mpiexec =
            self.has("MPI_LOCALNRANKS") && (self.has("PMI_FD") || self.has("PMI_PORT"));
        (is_under_mpiexec || self.has("NEARDAG_PMI")) && self.pmi_contact().is_some()
    }

    /// How to reach a PMI server that may know of other ranks.
    pub(super) fn pmi_contact(&self) -> Option<Contact> {
        // Open MPI starts its daemons with `srun` too, and so its ranks may inherit a PMI that is not theirs.
        if self.has("OMPI_COMM_WORLD_SIZE") || self.is("PMI_SIZE", "1") {
            return None;
        }
        let number = |name| (self.variable)(name)?.parse::<u32>().ok();
        let is_launched =
            ["PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE"].iter().any(|name| self.has(name));
        let named = (self.variable)("NEARDAG_PMI").map(Contact::Library);
        let inherited = || {
            let descriptor = number("PMI_FD")?.try_into().ok()?;
            Some(Contact::Descriptor {
                descriptor,
                rank: number("PMI_RANK")?,
                size: number("PMI_SIZE")?,
            })
        };
        let port = || {
            Some(Contact::Port {
                address: (self.variable)("PMI_PORT")?,
                id: (self.variable)("PMI_ID")?,
            })
        };
        let usual = || self.check_alone().is_err().then(|| Contact::Library("libpmi2.so.0".into()));
        named.or_else(inherited).or_else(port).or_else(usual).filter(|_| is_launched)
    }

    /// Refuses a command that was typed into the shell of `srun --pty`, if that is one of several tasks. The others are
    /// shells too, and will never come. `is_own_job` says whether a shell with this process id has started us as a job.
    pub(super) fn check_not_in_shell(&self, is_own_job: impl Fn(u32) -> bool) -> Result<(), Error> {
        let is_launched_again = self.has("OMPI_COMM_WORLD_SIZE") || self.has("MPI_LOCALNRANKS");
        let shell = (self.variable)("SLURM_TASK_PID").and_then(|pid| pid.parse().ok());
        match self.other_than("SLURM_STEP_NUM_TASKS", "1") {
            Some(tasks)
                if self.has("SLURM_PTY_PORT")
                    && !is_launched_again
                    && shell.is_some_and(is_own_job) =>
            {
                Err(Error::InteractiveShell { tasks })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn open_mpi_has_one_rank(&self) -> bool {
        self.is("OMPI_COMM_WORLD_SIZE", "1")
    }

    /// Refuses to run as the only rank if any launcher says that there are others.
    pub(super) fn check_alone(&self) -> Result<(), Error> {
        // The shell of `srun --pty -n 4` is one process, and so is what `mpirun -n 1` starts there.
        let is_from_terminal =
            self.open_mpi_has_one_rank() && (self.variable)("SLURM_PTY_PORT").is_some();
        let mut counts =
            COUNTS.into_iter().filter(|name| !(is_from_terminal && name.starts_with("SLURM")));
        let count = counts.find_map(|name| {
            Some(format!("{name} says that this is one of {} ranks", self.other_than(name, "1")?))
        });
        let rank = RANKS.into_iter().find_map(|name| {
            Some(format!("{name} says that this is rank {}", self.other_than(name, "0")?))
        });
        match count.or(rank) {
            Some(evidence) => Err(Error::LauncherWithoutPmix { evidence }),
            None => Ok(()),
        }
    }

    /// Refuses to be `rank` of PMIx's job of `size`, if MPICH's `mpiexec` has started several
    /// processes inside that rank, which would all claim it. Slurm's counts may differ from PMIx's,
    /// because `mpirun` starts its daemons with `srun`.
    pub(super) fn check_job(&self, rank: Rank, size: u32) -> Result<(), Error> {
        let Some(local) = (self.variable)("MPI_LOCALNRANKS") else { return Ok(()) };
        let has_several = local != "1" || self.other_than("PMI_SIZE", "1").is_some();
        let agrees =
            self.is("PMI_RANK", &rank.to_string()) && self.is("PMI_SIZE", &size.to_string());
        if has_several && !agrees {
            return Err(Error::NestedLauncher { rank, size });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<R>(settings: &str, ask: impl FnOnce(LauncherVariables<'_>) -> R) -> R {
        let variable = |name: &str| {
            let mut settings = settings.split(' ');
            settings.find_map(|setting| Some(setting.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        ask(LauncherVariables::new(&variable))
    }

    #[test]
    fn w9_pmix_is_asked_unless_it_is_that_of_a_slurm_step_of_one_task() {
        let step = "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1 PMIX_NAMESPACE";
        assert!(with(&format!("{step}=prterun-host-7@1"), |launcher| launcher.offers_pmix()));
        assert!(!with(&format!("{step}=slurm.pmix.7.0"), |launcher| launcher.offers_pmix()));
    }

    #[test]
    fn pmi_is_reached_by_the_innermost_launcher_s_means() {
        let socket = || Some(Contact::Descriptor { descriptor: 6, rank: 1, size: 2 });
        let library = |name: &str| Some(Contact::Library(name.into()));
        for (settings, contact, is_preferred) in [
            ("PMI_FD=6 PMI_RANK=1 PMI_SIZE=2", socket(), false),
            ("PMI_FD=6 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", socket(), true),
            ("PMI_FD=6 PMI_RANK=1 PMI_SIZE=2 OMPI_COMM_WORLD_SIZE=4", None, false),
            ("PMI_FD=6 PMI_RANK=0 PMI_SIZE=1", None, false),
            ("PMI_FD=6 PMI_RANK=1 PMI_SIZE=2 NEARDAG_PMI=own.so", library("own.so"), true),
            ("PALS_RANKID=3", library("libpmi2.so.0"), false),
            ("NEARDAG_PMI=own.so", None, false),
        ] {
            let found = with(settings, |launcher| (launcher.pmi_contact(), launcher.prefers_pmi()));
            assert_eq!(found, (contact, is_preferred), "{settings}");
        }
    }

    #[test]
    fn w9_processes_of_an_mpiexec_cannot_all_be_one_rank_of_a_pmix_job() {
        for (settings, is_sound) in [
            ("SLURM_STEP_NUM_TASKS=2 PMI_SIZE=2", true),
            ("MPI_LOCALNRANKS=1 PMI_RANK=0 PMI_SIZE=1", true),
            ("MPI_LOCALNRANKS=2 PMI_RANK=1 PMI_SIZE=4", true),
            ("MPI_LOCALNRANKS=3 PMI_RANK=1 PMI_SIZE=3", false),
            ("MPI_LOCALNRANKS=4 PMI_RANK=2 PMI_SIZE=4", false),
            ("MPI_LOCALNRANKS=3 PMI_ID=1", false),
        ] {
            assert_eq!(
                with(settings, |launcher| launcher.check_job(1, 4).is_ok()),
                is_sound,
                "{settings}"
            );
        }
    }
}
