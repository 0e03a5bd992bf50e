//! What Linux itself says about CPUs and NUMA nodes, to check a description against.

use std::fs;
use std::path::Path;

use crate::{Topology, cpu_list};

/// A field of `/proc/PROCESS/status`.
pub(crate) fn status(process: &str, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// Far more CPUs or NUMA nodes than Linux supports.
const LONGEST_LIST: usize = 1 << 20;

/// The numbers in one of the kernel's lists, such as `0-2,8`.
pub fn parse_list(list: &str) -> Option<Vec<usize>> {
    let mut numbers = Vec::new();
    for run in list.trim().split_terminator(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let run = first.parse::<usize>().ok()?..=last.parse().ok()?;
        numbers.extend(run.take(LONGEST_LIST));
        if numbers.len() >= LONGEST_LIST {
            return None;
        }
    }
    Some(numbers)
}

/// The NUMA nodes whose memory this process may use.
pub(crate) fn allowed_nodes() -> Option<Vec<usize>> {
    parse_list(&status("self", "Mems_allowed_list")?)
}

/// The first way in which `described` is not the machine whose `/sys/devices/system` is `system`.
///
/// A description may leave out whatever lies beyond the process's `cpus` and `nodes`, as one that
/// a launcher has cut down to the job does.
pub(crate) fn contradiction(
    described: &Topology,
    system: &Path,
    cpus: &[usize],
    nodes: &[usize],
) -> Option<String> {
    let list = |file: String| parse_list(&fs::read_to_string(system.join(file)).ok()?);
    let Some(present) = list("cpu/present".into()) else {
        return Some(format!("it cannot be compared with {}", system.display()));
    };
    let described_cpus = described.cpus();
    let has_all = |all: &[usize], some: &[usize]| some.iter().all(|n| all.binary_search(n).is_ok());
    if !has_all(&present, &described_cpus) || !has_all(&described_cpus, cpus) {
        return Some(format!(
            "it has the CPUs {}, and this process has {} of {}",
            cpu_list(&described_cpus),
            cpu_list(cpus),
            cpu_list(&present)
        ));
    }
    // A kernel that was built without NUMA has no such file, and one node.
    let online = list("node/online".into()).unwrap_or(vec![0]);
    if let Some(zone) = described.zones().iter().find(|zone| !online.contains(&zone.os_index)) {
        return Some(format!("this machine has no NUMA node {}", zone.os_index));
    }
    let cpus_of_nodes: Vec<_> =
        nodes.iter().filter_map(|&n| Some((n, list(format!("node/node{n}/cpulist"))?))).collect();
    for core in described.cores() {
        let own: Vec<_> = core.cpus.iter().copied().filter(|cpu| cpus.contains(cpu)).collect();
        let Some(&cpu) = own.first() else { continue };
        if let Some(mut threads) = list(format!("cpu/cpu{cpu}/topology/thread_siblings_list")) {
            threads.retain(|thread| cpus.contains(thread));
            if threads != own {
                return Some(format!(
                    "its core of CPU {cpu} has the CPUs {}, and this machine's has {}",
                    cpu_list(&own),
                    cpu_list(&threads)
                ));
            }
        }
        let described_node = described.zones()[core.zone.0].os_index;
        if let Some((node, _)) = cpus_of_nodes.iter().find(|(_, cpus)| cpus.contains(&cpu))
            && *node != described_node
        {
            return Some(format!("it has CPU {cpu} on NUMA node {described_node}, not {node}"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn w7_a_description_must_have_this_machines_cpus_cores_and_nodes() {
        // Two nodes, each with one core of two threads.
        let system = tempfile::tempdir().unwrap();
        for (file, list) in [
            ("cpu/present", "0-3\n"),
            ("cpu/cpu0/topology/thread_siblings_list", "0-1\n"),
            ("cpu/cpu2/topology/thread_siblings_list", "2-3\n"),
            ("node/online", "0-1\n"),
            ("node/node0/cpulist", "0-1\n"),
            ("node/node1/cpulist", "2-3\n"),
        ] {
            let file = system.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, list).unwrap();
        }
        let check = |description, cpus: &[usize]| {
            contradiction(&Topology::synthetic(description).unwrap(), system.path(), cpus, &[0, 1])
        };
        assert_eq!(check("pack:2 [numa] core:1 pu:2", &[0, 1, 2, 3]), None);
        assert_eq!(check("core:1 pu:2", &[0, 1]), None);
        for (description, difference) in [
            ("core:1 pu:2", "it has the CPUs 0-1, and this process has 0-3 of 0-3"),
            ("pack:2 [numa] core:2 pu:2", "it has the CPUs 0-7"),
            ("pack:2 [numa(indexes=0,4)] core:1 pu:2", "no NUMA node 4"),
            ("pack:2 [numa] core:2 pu:1", "has the CPUs 0, and this machine's has 0-1"),
            ("core:2 pu:2", "CPU 2 on NUMA node 0, not 1"),
        ] {
            let found = check(description, &[0, 1, 2, 3]).unwrap();
            assert!(found.contains(difference), "{description}: {found}");
        }
    }
}
