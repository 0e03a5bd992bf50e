//! A topology as text for people.

use neardag::internal::Abilities;
use neardag::topology::{Device, DeviceKind, Level, Topology, Vp, VpId, ZoneId, cpu_list};

use crate::output::{bytes_text, count};

/// A larger table of distances would not fit a terminal; `--json` has it.
const WIDEST_TABLE: usize = 32;

pub(super) fn describe(topology: &Topology, abilities: &Abilities) -> String {
    let mut lines = vec![summary(topology)];
    branches(topology, Topology::MACHINE, "", &mut lines);
    lines.push(String::new());
    if topology.core_kinds().len() > 1 {
        lines.push("kinds of core, slowest first:".into());
        for (index, kind) in topology.core_kinds().iter().enumerate() {
            let cores = topology.cores().iter().filter(|core| core.kind == index).count();
            let speed = kind.max_mhz.map(|mhz| format!(", up to {mhz} MHz")).unwrap_or_default();
            lines.push(format!(
                "  {}: {}{speed}",
                kind_name(topology, index),
                count(cores, "core")
            ));
        }
    }
    let zones = topology.zones().len();
    if (2..=WIDEST_TABLE).contains(&zones) {
        let source = if topology.has_distance_table() { "" } else { " (assumed)" };
        lines.push(format!("distances between zones{source}:"));
        let cells = |cell: &dyn Fn(usize) -> u64| {
            (0..zones).map(|z| format!("{:4}", cell(z))).collect::<String>()
        };
        lines.push(format!("     {}", cells(&|to| to as u64)));
        for from in 0..zones {
            lines.push(format!(
                "{from:4}:{}",
                cells(&|to| topology.distance(ZoneId(from), ZoneId(to)))
            ));
        }
    }
    lines.extend(topology.devices().iter().map(device));
    // Nothing works on an imposed topology, as the line about the workers says.
    if topology.is_this_machine() {
        lines.push(ability("binding", &abilities.binding));
        lines.push(ability("placement", &abilities.placement));
        lines.push(ability("migration", &abilities.migration));
    }
    lines.push(format!("workers: {} ({})", topology.default_workers(), workers_reason(topology)));
    lines.join("\n")
}

fn ability(name: &str, outcome: &Result<(), String>) -> String {
    match outcome {
        Ok(()) => format!("{name}: works"),
        Err(reason) => format!("{name}: does not work; {reason}"),
    }
}

pub(super) fn summary(topology: &Topology) -> String {
    let counts = [
        count(topology.count(Level::Socket), "socket"),
        count(topology.zones().len(), "zone"),
        count(topology.cores().len(), "core"),
        count(topology.cpus().len(), "CPU"),
    ];
    format!("machine: {}", counts.join(", "))
}

pub(super) fn workers_reason(topology: &Topology) -> String {
    match topology.quota() {
        Some(quota) if quota.whole_cpus() < topology.cores().len() => format!(
            "the cgroup {} has a quota of {} CPUs, though {} are visible",
            quota.cgroup.display(),
            quota.cpus,
            count(topology.cores().len(), "core"),
        ),
        _ if topology.is_this_machine() => {
            format!("one per core in the CPU mask {}", cpu_list(&topology.cpus()))
        }
        _ => "one per core of an imposed topology, not pinned".into(),
    }
}

pub(super) fn device(device: &Device) -> String {
    let kind = if device.kind == DeviceKind::Gpu { "GPU" } else { "network card" };
    let zones: Vec<_> = device.zones.iter().map(|zone| zone.0).collect();
    let place = match zones.len() {
        0 => "no usable zone".into(),
        1 => format!("zone {}", zones[0]),
        _ => format!("zones {}", cpu_list(&zones)),
    };
    format!("{kind} {}: {place}", printable(&device.names.join(", ")))
}

pub(super) fn kind_name(topology: &Topology, index: usize) -> String {
    topology.core_kinds()[index].name.as_deref().map_or(format!("kind {index}"), printable)
}

/// Text from a topology file, without the characters that would drive a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// The name of anything but a core.
pub(super) fn label(topology: &Topology, vp: &Vp) -> String {
    let mut facts = Vec::new();
    if vp.level == Level::Zone {
        let zone = &topology.zones()[vp.index];
        facts.push(format!("NUMA node {}", zone.os_index));
        if let Some(kind) = &zone.memory_kind {
            facts.push(printable(kind));
        }
    }
    if vp.bytes > 0 {
        facts.push(bytes_text(vp.bytes as f64));
    }
    if vp.cores.is_empty() {
        facts.push("no cores".into());
    }
    let name = if vp.level == Level::L3 { "L3" } else { vp.level.name() };
    let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
    format!("{name} {}{facts}", vp.index)
}

/// Adds a line for each child of `parent`, with like cores together on one.
fn branches(topology: &Topology, parent: VpId, indent: &str, lines: &mut Vec<String>) {
    let core =
        |id: VpId| Some(topology.vp(id)).filter(|vp| vp.level == Level::Core).map(|vp| vp.index);
    let kind = |id: VpId| core(id).map(|index| topology.cores()[index].kind);
    let alike = |&a: &VpId, &b: &VpId| kind(a).is_some() && kind(a) == kind(b);
    let mut runs = topology.vp(parent).children.chunk_by(alike).peekable();
    while let Some(run) = runs.next() {
        let (twig, stem) =
            if runs.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        let cores: Vec<_> = run.iter().copied().filter_map(core).collect();
        let text = match cores[..] {
            [] => label(topology, topology.vp(run[0])),
            _ => cores_label(topology, &cores),
        };
        lines.push(format!("{indent}{twig}{text}"));
        branches(topology, run[0], &format!("{indent}{stem}"), lines);
    }
}

fn cores_label(topology: &Topology, ids: &[usize]) -> String {
    let first = &topology.cores()[ids[0]];
    let mut cpus: Vec<_> = ids.iter().flat_map(|&id| &topology.cores()[id].cpus).copied().collect();
    cpus.sort_unstable();
    let plural = |many: usize| if many > 1 { "s" } else { "" };
    let mut facts = vec![format!("CPU{} {}", plural(cpus.len()), cpu_list(&cpus))];
    if topology.core_kinds().len() > 1 {
        facts.push(kind_name(topology, first.kind));
    }
    if !topology.ancestors(first.vp).any(|vp| topology.vp(vp).level == Level::Zone) {
        facts.push(format!("nearest memory: zone {}", first.zone.0));
    }
    format!("core{} {} ({})", plural(ids.len()), cpu_list(ids), facts.join(", "))
}

#[cfg(test)]
mod tests {
    use neardag::topology::internal::with_quota_under;

    use super::*;

    #[test]
    fn m2_topo_says_that_the_quota_limits_the_workers() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("proc/self/cgroup", "0::/job\n"),
            ("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n"),
            ("cg/job/cpu.max", "250000 100000\n"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        let machine = Topology::synthetic("core:64 pu:1").unwrap();
        let machine = with_quota_under(machine, root.path());
        let text = describe(&machine, &Abilities::probe(&machine));
        assert!(text.contains("workers: 2 (the cgroup "), "{text}");
        assert!(text.contains("a quota of 2.5 CPUs, though 64 cores are visible"), "{text}");
    }
}
