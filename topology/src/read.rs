//! Turns hwloc's objects into our tree.

use std::collections::HashMap;
use std::ffi::CStr;

use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::{OSDeviceType, ObjectType};

use crate::distances;
use crate::{Core, CoreId, CoreKind, Device, DeviceKind, Level, Topology, Vp, VpId, Zone, ZoneId};

/// Converts `hwloc`, keeping only the CPUs in `mask`, a sorted list, if there is one.
pub(crate) fn topology(
    hwloc: &hwlocality::Topology,
    mask: Option<&[usize]>,
) -> Result<Topology, String> {
    let topology = Topology {
        vps: Vec::new(),
        zones: Vec::new(),
        cores: Vec::new(),
        core_kinds: Vec::new(),
        devices: Vec::new(),
        distances: None,
        quota: None,
        is_this_machine: false,
        siblings_cores: 0,
        warnings: Vec::new(),
    };
    let mut walk = Walk { topology, mask, counts: HashMap::new() };
    let machine = walk.add(Level::Machine, None, 0);
    walk.object(hwloc.root_object(), machine);
    let mut topology = walk.topology;
    if topology.cores.is_empty() || topology.zones.is_empty() {
        return Err("it has no usable core or no usable memory".into());
    }
    assign_zones(&mut topology);
    assign_core_kinds(&mut topology, hwloc);
    match distances::read(&topology.zones, hwloc) {
        Ok(table) => topology.distances = table,
        Err(fault) => topology.warnings.push(format!(
            "the table of distances cannot be right ({fault}), so they are assumed from the \
             machine's tree"
        )),
    }
    topology.devices = devices(&topology.zones, hwloc);
    Ok(topology)
}

/// A walk down hwloc's tree that builds ours.
struct Walk<'a> {
    topology: Topology,
    mask: Option<&'a [usize]>,
    /// How many virtual processes of each level have been added.
    counts: HashMap<Level, usize>,
}

impl Walk<'_> {
    /// Adds a virtual process that has no cores yet.
    fn add(&mut self, level: Level, parent: Option<VpId>, bytes: u64) -> VpId {
        let id = VpId(self.topology.vps.len());
        let count = self.counts.entry(level).or_default();
        let first = self.topology.cores.len();
        let index = *count;
        let cores = first..first;
        *count += 1;
        self.topology.vps.push(Vp { level, index, parent, children: Vec::new(), cores, bytes });
        if let Some(parent) = parent {
            self.topology.vps[parent.0].children.push(id);
        }
        id
    }

    /// Adds what `object` and its descendants stand for below `parent`.
    fn object(&mut self, object: &TopologyObject, mut parent: VpId) {
        let cpus = self.usable_cpus(object);
        if cpus.is_empty() && !holds_memory(object) {
            return;
        }
        if object.object_type() == ObjectType::Package {
            parent = self.add(Level::Socket, Some(parent), 0);
        }
        // The cores below belong to the first zone attached here, unless zones lie further down.
        // Other zones (high-bandwidth memory, expanders) stand beside it with no cores.
        let mut nodes = numa_nodes(object).into_iter();
        let innermost = !object.normal_children().any(holds_memory);
        let own = if innermost { nodes.next() } else { None };
        let inside = match own {
            Some(node) => self.zone(node, parent),
            None => parent,
        };
        match object.object_type() {
            ObjectType::Core | ObjectType::PU => {
                self.core(cpus, l2_share(object), inside);
                for node in object.normal_children().flat_map(numa_nodes) {
                    self.zone(node, parent);
                }
            }
            kind => {
                let inside = match kind {
                    ObjectType::L3Cache => self.add(Level::L3, Some(inside), cache_bytes(object)),
                    _ => inside,
                };
                for child in object.normal_children() {
                    self.object(child, inside);
                }
            }
        }
        for node in nodes {
            self.zone(node, parent);
        }
    }

    fn usable_cpus(&self, object: &TopologyObject) -> Vec<usize> {
        let Some(cpus) = object.cpuset() else { return Vec::new() };
        let usable = |&cpu: &usize| self.mask.is_none_or(|mask| mask.binary_search(&cpu).is_ok());
        cpus.iter_set().map(usize::from).filter(usable).collect()
    }

    fn zone(&mut self, node: &TopologyObject, parent: VpId) -> VpId {
        let vp = self.add(Level::Zone, Some(parent), node.total_memory());
        let os_index = node.os_index().unwrap_or(self.topology.zones.len());
        let memory_kind = node.subtype().map(text);
        self.topology.zones.push(Zone { os_index, vp, memory_kind, cores: Vec::new() });
        vp
    }

    fn core(&mut self, cpus: Vec<usize>, cache_bytes: u64, parent: VpId) {
        if cpus.is_empty() {
            return;
        }
        let vp = self.add(Level::Core, Some(parent), 0);
        // The zone and the kind are assigned once the whole tree is known.
        self.topology.cores.push(Core { cpus, vp, zone: ZoneId(0), kind: 0, cache_bytes });
        for id in self.topology.ancestors(vp).collect::<Vec<_>>() {
            self.topology.vps[id.0].cores.end += 1;
        }
    }
}

fn text(text: &CStr) -> String {
    text.to_string_lossy().into_owned()
}

fn holds_memory(object: &TopologyObject) -> bool {
    object.memory_arity() > 0 || object.normal_children().any(holds_memory)
}

/// The NUMA nodes attached to `object`, looking through memory-side caches.
fn numa_nodes(object: &TopologyObject) -> Vec<&TopologyObject> {
    let below = object.memory_children().flat_map(|child| match child.object_type() {
        ObjectType::NUMANode => vec![child],
        _ => numa_nodes(child),
    });
    below.collect()
}

fn cache_bytes(object: &TopologyObject) -> u64 {
    match object.attributes() {
        Some(ObjectAttributes::Cache(cache)) => cache.size().map_or(0, u64::from),
        _ => 0,
    }
}

/// The size of the L2 above `core`, divided among the cores that share it.
fn l2_share(core: &TopologyObject) -> u64 {
    let cpus =
        |object: &TopologyObject| object.cpuset().and_then(|cpus| cpus.weight()).unwrap_or(1);
    let l2 = core.ancestors().find(|above| above.object_type() == ObjectType::L2Cache);
    l2.map_or(0, |l2| cache_bytes(l2) / (cpus(l2) / cpus(core).max(1)).max(1) as u64)
}

/// Gives each core the zone above it or, failing that, the nearest in the tree.
fn assign_zones(topology: &mut Topology) {
    // A zone with cores of its own is ordinary memory, so it is preferred at any distance.
    let has_cores = |zone: &Zone| !topology.vp(zone.vp).cores.is_empty();
    let any_has_cores = topology.zones.iter().any(has_cores);
    let mut first_zone_inside = vec![None; topology.vps.len()];
    for (id, zone) in topology.zones.iter().enumerate() {
        if has_cores(zone) || !any_has_cores {
            for vp in topology.ancestors(zone.vp) {
                first_zone_inside[vp.0].get_or_insert(ZoneId(id));
            }
        }
    }
    for id in 0..topology.cores.len() {
        let zone = topology
            .ancestors(topology.cores[id].vp)
            .find_map(|vp| first_zone_inside[vp.0])
            .expect("the machine holds every zone");
        topology.cores[id].zone = zone;
        topology.zones[zone.0].cores.push(CoreId(id));
    }
}

/// Gives each core its kind, and lists the kinds that a usable core has, slowest first.
fn assign_core_kinds(topology: &mut Topology, hwloc: &hwlocality::Topology) {
    for kind in hwloc.cpu_kinds().into_iter().flatten() {
        let id = topology.core_kinds.len();
        let mut is_used = false;
        for core in topology.cores.iter_mut().filter(|core| kind.cpuset.is_set(core.cpus[0])) {
            core.kind = id;
            is_used = true;
        }
        if is_used {
            let info = |name: &CStr| {
                kind.infos.iter().find(|info| info.name() == name).map(|info| text(info.value()))
            };
            let max_mhz = info(c"FrequencyMaxMHz").and_then(|mhz| mhz.parse().ok());
            topology.core_kinds.push(CoreKind { name: info(c"CoreType"), max_mhz });
        }
    }
    if topology.core_kinds.is_empty() {
        topology.core_kinds.push(CoreKind::default());
    }
}

fn devices(zones: &[Zone], hwloc: &hwlocality::Topology) -> Vec<Device> {
    let mut devices = Vec::new();
    for function in hwloc.pci_devices() {
        let nodes = function.first_non_io_ancestor().and_then(TopologyObject::nodeset);
        let attached = |&id: &usize| nodes.as_ref().is_some_and(|n| n.is_set(zones[id].os_index));
        for kind in [DeviceKind::Nic, DeviceKind::Gpu] {
            let interfaces = function.io_children().filter(|os| device_kind(os) == Some(kind));
            let names: Vec<_> = interfaces.filter_map(|os| os.name().map(text)).collect();
            if !names.is_empty() {
                let zones = (0..zones.len()).filter(attached).map(ZoneId).collect();
                devices.push(Device { kind, names, zones });
            }
        }
    }
    devices
}

fn device_kind(object: &TopologyObject) -> Option<DeviceKind> {
    const COMPUTE_PREFIXES: [&str; 5] = ["cuda", "nvml", "rsmi", "opencl", "ze"];
    let Some(ObjectAttributes::OSDevice(device)) = object.attributes() else { return None };
    let name = text(object.name()?);
    match device.device_type() {
        OSDeviceType::Network | OSDeviceType::OpenFabrics => Some(DeviceKind::Nic),
        _ if COMPUTE_PREFIXES.iter().any(|api| name.starts_with(api)) => Some(DeviceKind::Gpu),
        _ => None,
    }
}
