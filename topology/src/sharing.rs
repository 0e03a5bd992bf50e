//! Finds out whether other ranks of a job have been given the same CPUs as this one.

use std::ops::Range;

use crate::siblings::{self, Launcher};
use neardag_support::variable;

const OWN_VARIABLES: [&str; 2] = ["NEARDAG_LOCAL_RANK", "NEARDAG_LOCAL_SIZE"];

/// Where launchers put a rank's number on its host, and the number of ranks there.
const LAUNCHERS: [[&str; 2]; 5] = [
    OWN_VARIABLES,
    ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"],
    ["SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
];

/// This rank's share of the `cores` cores of its `mask`, if other ranks have the same mask.
pub(crate) fn own_cores(
    cores: usize,
    mask: &[usize],
    warnings: &mut Vec<String>,
) -> Option<Range<usize>> {
    if let Some(fault) = fault_in_own_variables() {
        warnings.push(fault);
    }
    let LocalRank { variable, rank, ranks } = LocalRank::find()?;
    if ranks == 1 || cores == 1 {
        return None;
    }
    let launcher = Launcher::find(variable)?;
    let (rank, ranks) = if launcher.mask()? == mask {
        (rank, ranks)
    } else {
        let masks = siblings::masks(&launcher, (rank, ranks), mask);
        let equals = Vec::from_iter(masks.keys().copied().filter(|rank| masks[rank] == mask));
        (
            equals.iter().position(|&own| own == rank)?,
            Some(equals.len()).filter(|&count| count > 1)?,
        )
    };
    let cut = |rank: usize| (rank as u128 * cores as u128 / ranks as u128) as usize;
    // With more ranks than cores, each rank still gets one core.
    Some(cut(rank)..cut(rank + 1).max(cut(rank) + 1))
}

/// A rank's place among those of its host.
pub(crate) struct LocalRank {
    /// The variable that holds `rank`.
    pub(crate) variable: &'static str,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
}

impl LocalRank {
    /// This process's place, if a launcher has said.
    pub(crate) fn find() -> Option<Self> {
        LAUNCHERS.into_iter().find_map(Self::read)
    }

    /// Reads one launcher's pair of variables, if both are set and name a rank.
    fn read([rank_name, ranks_name]: [&'static str; 2]) -> Option<Self> {
        let host = if ranks_name.starts_with("SLURM") { variable("SLURM_NODEID") } else { None };
        let host = host.and_then(|host| host.parse().ok()).unwrap_or(0);
        let ranks = ranks_on_host(&variable(ranks_name)?, host)?;
        let rank = variable(rank_name)?.parse().ok().filter(|&rank| rank < ranks)?;
        Some(Self { variable: rank_name, rank, ranks })
    }
}

/// The warning for our own pair of variables, if one is set and the two name no rank.
fn fault_in_own_variables() -> Option<String> {
    let [rank_name, ranks_name] = OWN_VARIABLES;
    let fault = match OWN_VARIABLES.map(variable) {
        [None, None] => return None,
        _ if LocalRank::read(OWN_VARIABLES).is_some() => return None,
        [Some(_), None] => format!("{rank_name} is ignored, because {ranks_name} is not set"),
        [None, Some(_)] => format!("{ranks_name} is ignored, because {rank_name} is not set"),
        [Some(rank), Some(ranks)] => format!(
            "{rank_name} and {ranks_name} are ignored, because there is no rank {rank} of {ranks}"
        ),
    };
    Some(format!("{fault}; to share a host's cores out, set both, and count ranks from 0"))
}

/// Reads a plain count, or Slurm's list for all hosts, such as `4(x2),3`.
fn ranks_on_host(list: &str, mut host: usize) -> Option<usize> {
    for entry in list.split(',') {
        let (ranks, hosts) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        match host.checked_sub(hosts.parse().ok()?) {
            Some(later) => host = later,
            None => return ranks.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurms_list_gives_each_hosts_ranks() {
        let counts = [0, 1, 2, 3].map(|host| super::ranks_on_host("4(x2),3", host));
        assert_eq!(counts, [Some(4), Some(4), Some(3), None]);
    }
}
