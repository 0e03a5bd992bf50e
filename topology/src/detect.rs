//! Reads this machine, and narrows it to what the process has been given.

use std::path::Path;

use hwlocality::memory::nodeset::NodeSet;
use hwlocality::topology::builder::TopologyBuilder;
use hwlocality::topology::editor::RestrictFlags;

use crate::load::load;
use crate::{Error, Quota, Topology, affinity, kernel, openmp, read, sharing, xml};
use neardag_support::variable;

/// hwloc's plugins that a good guest leaves off. The first connects to X displays, and the second
/// only names the PCI devices that Linux lists anyway. The rest start GPUs' drivers.
const PLUGINS: [&str; 7] = ["gl", "pci", "opencl", "cuda", "nvml", "rsmi", "levelzero"];

/// The variables that make hwloc read something other than this machine. No call overrides them.
const REDIRECTIONS: [&str; 6] = [
    "HWLOC_COMPONENTS",
    "HWLOC_FSROOT",
    "HWLOC_CPUID_PATH",
    "HWLOC_SYNTHETIC",
    "HWLOC_XMLFILE",
    "HWLOC_THISSYSTEM",
];

impl Topology {
    /// Reads this machine, as far as the calling thread's CPU mask and its cgroup allow.
    ///
    /// If OpenMP has pinned the thread, the mask is that of all OpenMP's places. Where an MPI or
    /// Slurm launcher has left several ranks on one mask, each gets a share of it.
    ///
    /// What `HWLOC_XMLFILE` or another of hwloc's variables describes is checked against the
    /// kernel. Another machine becomes an imposed topology, with a [warning](Self::warnings).
    ///
    /// # Errors
    /// If hwloc cannot examine the machine.
    pub fn detect() -> Result<Self, Error> {
        detect_without(&PLUGINS).map_err(blame_variables)
    }

    /// As [`detect`](Self::detect), with the GPUs. hwloc finds GPUs by starting their drivers, which
    /// can take seconds, and start threads and take signals.
    ///
    /// # Errors
    /// If hwloc cannot examine the machine.
    pub fn detect_with_gpus() -> Result<Self, Error> {
        // Drivers use hwloc too, and PoCL aborts if this variable hides the machine's memory.
        if variable("HWLOC_FSROOT").is_some() {
            return Self::detect();
        }
        detect_without(&PLUGINS[..2]).map_err(blame_variables)
    }
}

/// Reads this machine with hwloc's `plugins` left off, and narrows it to the process's share.
fn detect_without(plugins: &[&str]) -> Result<Topology, String> {
    let mut hwloc = discover(plugins)?;
    let described = read::topology(&hwloc, None)?;
    let nodes = kernel::allowed_nodes().unwrap_or_default();
    let mut warnings = Vec::new();
    let cpus = match affinity::get() {
        Ok(mask) => openmp::process_cpus(mask, &mut warnings),
        Err(cause) => {
            warnings.push(format!("the CPU mask cannot be read, so every core is used: {cause}"));
            described.cpus()
        }
    };

    if let Some(variables) = redirections()
        && let Some(difference) =
            kernel::contradiction(&described, Path::new("/sys/devices/system"), &cpus, &nodes)
    {
        let finding = format!("with {variables}, hwloc describes another machine ({difference})");
        // HWLOC_THISSYSTEM=1 is the user's word that threads can be bound by the description.
        if !hwloc.is_this_system() {
            let mut imposed = described;
            imposed.warnings.push(format!(
                "{finding}, so workers are not pinned, and their number ignores the CPU mask"
            ));
            return Ok(imposed);
        }
        warnings.push(format!("{finding}, so workers and data may be badly placed"));
    } else {
        keep_nodes(&mut hwloc, &nodes);
    }

    let mut topology = read::topology(&hwloc, Some(&cpus))?;
    if let Some(cores) = sharing::own_cores(topology.cores.len(), &cpus, &mut warnings) {
        let mut share: Vec<_> =
            topology.cores[cores].iter().flat_map(|core| &core.cpus).copied().collect();
        share.sort_unstable();
        let in_mask = topology.cores.len();
        topology = read::topology(&hwloc, Some(&share))?;
        topology.siblings_cores = in_mask - topology.cores.len();
    }
    topology.warnings.extend(warnings);
    Ok(Topology { quota: Quota::read(Path::new("/")), is_this_machine: true, ..topology })
}

/// Has hwloc examine the machine, with its `plugins` left off.
fn discover(plugins: &[&str]) -> Result<hwlocality::Topology, String> {
    let mut builder = TopologyBuilder::new();
    // hwloc's x86 probe would move this thread to every CPU in turn, and Linux tells all that we need.
    for name in plugins.iter().chain(&["x86"]) {
        // Naming a plugin that is not installed is an error, which uses the builder up.
        if TopologyBuilder::new().without_component(name).is_ok() {
            builder = builder
                .without_component(name)
                .map_err(|_| format!("hwloc will not leave its plugin {name} off"))?;
        }
    }
    load(builder)
}

/// Drops the NUMA nodes that the cgroup withholds, which a description made outside it still has.
fn keep_nodes(hwloc: &mut hwlocality::Topology, nodes: &[usize]) {
    let mut allowed = NodeSet::new();
    for &node in nodes {
        allowed.set(node);
    }
    if !allowed.includes(hwloc.nodeset()) {
        // hwloc refuses only if no node would be left, and then leaves the topology as it was.
        _ = hwloc.edit(move |editor| editor.restrict(&allowed, RestrictFlags::empty()));
    }
}

/// The [`REDIRECTIONS`] that are set, with their values.
fn redirections() -> Option<String> {
    let setting = |name: &&str| Some(format!("{name}={}", variable(name)?));
    let settings: Vec<_> = REDIRECTIONS.iter().filter_map(setting).collect();
    if settings.is_empty() { None } else { Some(settings.join(" and ")) }
}

/// Turns the `cause` of a failed discovery into an error that names any redirecting variables.
fn blame_variables(cause: String) -> Error {
    let Some(variables) = redirections() else { return Error::Discovery(cause) };
    let fault_of_file = variable("HWLOC_XMLFILE").and_then(|file| xml::read(file.as_ref()).err());
    Error::Discovery(format!("with {variables}, {}", fault_of_file.unwrap_or(cause)))
}
