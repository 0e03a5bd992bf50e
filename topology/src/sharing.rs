//! Finds out whether other ranks of a job have been given the same CPUs as this one.

use std::fs;
use std::ops::Range;

/// Where launchers put a rank's number on its host, and the number of ranks there.
const LAUNCHERS: [[&str; 2]; 5] = [
    ["NEARDAG_LOCAL_RANK", "NEARDAG_LOCAL_SIZE"],
    ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"],
    ["SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
];

/// This rank's share of `cores` cores, if its launcher left all the host's ranks on one mask.
pub(crate) fn own_cores(cores: usize) -> Option<Range<usize>> {
    let variable = |name| std::env::var(name).ok();
    let (name, rank, ranks) = LAUNCHERS.iter().find_map(|&[rank, ranks]| {
        let host = variable("SLURM_NODEID")
            .filter(|_| ranks.starts_with("SLURM"))
            .and_then(|n| n.parse().ok());
        let count = ranks_on_host(&variable(ranks)?, host.unwrap_or(0))?;
        Some((rank, variable(rank)?.parse::<usize>().ok()?, count))
    })?;
    let shares = rank < ranks
        && ranks > 1
        && launcher_mask(name)? == status("thread-self", "Cpus_allowed_list")?;
    let cut = |rank: usize| (rank as u128 * cores as u128 / ranks as u128) as usize;
    shares.then(|| cut(rank)..cut(rank + 1).max(cut(rank) + 1))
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

fn status(process: &str, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?
            .trim()
            .to_owned(),
    )
}

/// The CPU mask of the nearest ancestor that does not have `variable`: the launcher, behind any
/// wrapper scripts. If it has bound this rank, the two masks differ.
fn launcher_mask(variable: &str) -> Option<String> {
    let is_rank = |process: &String| {
        let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry.starts_with(format!("{variable}=").as_bytes()))
    };
    let mut ancestors =
        std::iter::successors(status("self", "PPid"), |process| status(process, "PPid"));
    status(&ancestors.find(|process| !is_rank(process))?, "Cpus_allowed_list")
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurms_list_gives_each_hosts_ranks() {
        let counts = [0, 1, 2, 3].map(|host| super::ranks_on_host("4(x2),3", host));
        assert_eq!(counts, [Some(4), Some(4), Some(3), None]);
    }
}
