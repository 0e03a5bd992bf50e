//! Notices ranks of one host whose workers compete for cores.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;

use neardag_comm::{CoreUse, Rank};
use neardag_topology::{Topology, cpu_list};

/// An imposed topology's cores are not this machine's, and so count as none.
pub(super) fn own_use(topology: &Topology, workers: usize) -> CoreUse {
    let cores = topology.cores().iter().filter(|_| topology.is_this_machine());
    let cpus = cores.filter_map(|core| Some(*core.cpus.first()? as u32)).collect();
    CoreUse { cpus, workers: workers as u32 }
}

/// The warning for `rank`, if it and the ranks that share its cores have more workers than cores. Ranks of one worker
/// each have nothing to give up.
pub(super) fn warning(rank: Rank, host: &[(Rank, &CoreUse)]) -> Option<String> {
    let (_, own) = host.iter().find(|(own, _)| *own == rank)?;
    let own_cpus: BTreeSet<_> = own.cpus.iter().collect();
    let sharers: Vec<_> = host
        .iter()
        .filter(|(_, used)| used.cpus.iter().any(|cpu| own_cpus.contains(cpu)))
        .collect();
    let (other, _) = sharers.iter().find(|(other, _)| *other != rank)?;
    let cpus: BTreeSet<_> =
        sharers.iter().flat_map(|(_, used)| &used.cpus).map(|&cpu| cpu as usize).collect();
    let workers: usize = sharers.iter().map(|(_, used)| used.workers as usize).sum();
    (workers > cpus.len().max(sharers.len())).then(|| {
        format!(
            "rank {rank} shares cores with rank {other}: {} ranks have {workers} workers on the {} cores of the CPUs {}; \
             give the ranks equal or separate CPU masks, or fewer workers",
            sharers.len(),
            cpus.len(),
            cpu_list(&Vec::from_iter(cpus))
        )
    })
}
