//! A topology as JSON.

use neardag::internal::Abilities;
use neardag::topology::{DeviceKind, Level, Topology, VpId, ZoneId};
use serde_json::{Value, json};

pub(super) fn describe(topology: &Topology, abilities: &Abilities) -> Value {
    let zones = || (0..topology.zones().len()).map(ZoneId);
    let row = |from| zones().map(|to| topology.distance(from, to)).collect::<Vec<_>>();
    let count = |kind| topology.devices().iter().filter(|device| device.kind == kind).count();
    let kinds = topology.core_kinds().iter().enumerate().map(|(index, kind)| {
        let cores = topology.cores().iter().filter(|core| core.kind == index).count();
        json!({ "name": kind.name, "max_mhz": kind.max_mhz, "cores": cores })
    });
    let devices = topology.devices().iter().map(|device| {
        let kind = if device.kind == DeviceKind::Gpu { "gpu" } else { "nic" };
        let zones: Vec<_> = device.zones.iter().map(|zone| zone.0).collect();
        json!({ "kind": kind, "names": device.names, "zones": zones })
    });
    json!({
        "sockets": topology.count(Level::Socket),
        "zones": topology.zones().len(),
        "l3": topology.count(Level::L3),
        "cores": topology.cores().len(),
        "cpus": topology.cpus().len(),
        "nics": count(DeviceKind::Nic),
        "gpus": count(DeviceKind::Gpu),
        "workers": topology.default_workers(),
        "workers_reason": super::text::workers_reason(topology),
        "this_machine": topology.is_this_machine(),
        "abilities": {
            "binding": ability(&abilities.binding),
            "placement": ability(&abilities.placement),
            "migration": ability(&abilities.migration),
        },
        "warnings": topology.warnings(),
        "distances": zones().map(row).collect::<Vec<_>>(),
        "core_kinds": kinds.collect::<Vec<_>>(),
        "devices": devices.collect::<Vec<_>>(),
        "tree": tree(topology, Topology::MACHINE),
    })
}

fn ability(outcome: &Result<(), String>) -> Value {
    json!({ "works": outcome.is_ok(), "reason": outcome.as_ref().err() })
}

fn tree(topology: &Topology, id: VpId) -> Value {
    let vp = topology.vp(id);
    let mut value = json!({ "level": vp.level.name(), "index": vp.index, "cores": vp.cores.len() });
    match vp.level {
        Level::Zone => {
            let zone = &topology.zones()[vp.index];
            value["bytes"] = json!(vp.bytes);
            value["os_index"] = json!(zone.os_index);
            value["memory_kind"] = json!(zone.memory_kind);
        }
        Level::L3 => value["bytes"] = json!(vp.bytes),
        Level::Core => {
            let core = &topology.cores()[vp.index];
            value["cpus"] = json!(core.cpus);
            value["zone"] = json!(core.zone.0);
            value["kind"] = json!(core.kind);
        }
        _ => {}
    }
    value["children"] = vp.children.iter().map(|&child| tree(topology, child)).collect();
    value
}
