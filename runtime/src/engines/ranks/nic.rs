//! Where the network card is among the zones.
#![forbid(unsafe_code)]

use neardag_topology::{Device, DeviceKind, Topology, ZoneId};

/// The zone of the card that carries the traffic. That is one of those `in_use`, or else of those that UCX has been
/// told to use, or else any; and among several, the nearest to this process's cores. It is `None` unless that card is
/// on just one zone.
pub(super) fn zone(
    topology: &Topology,
    in_use: &[String],
    allowed: Option<&str>,
) -> Option<ZoneId> {
    let cards = topology.devices().iter().filter(|device| device.kind == DeviceKind::Nic);
    // UCX adds a port's number to an RDMA device's name.
    let named = |names: Vec<&str>| -> Vec<&Device> {
        let is_named = |own: &String| names.iter().any(|name| name.split(':').next() == Some(own));
        cards.clone().filter(|card| card.names.iter().any(is_named)).collect()
    };
    let choices = [
        named(in_use.iter().map(String::as_str).collect()),
        named(allowed.unwrap_or_default().split(',').collect()),
        cards.clone().take(1).collect(),
    ];
    let distance = |card: &&Device| Some(nearest_to(topology, *card.zones.first()?)?.0);
    let card = choices.into_iter().find_map(|cards| cards.into_iter().min_by_key(distance))?;
    card.zones.first().copied().filter(|_| card.zones.len() == 1)
}

/// The distance from a zone to the nearest that has a core of this process, and that one.
fn nearest_to(topology: &Topology, nic_zone: ZoneId) -> Option<(u64, ZoneId)> {
    topology.cores().iter().map(|core| (topology.distance(core.zone, nic_zone), core.zone)).min()
}

/// A network card on a zone where this process has no core.
pub(super) struct DistantNic {
    pub(super) zone: ZoneId,
    /// The zone of the process's core that is nearest to the card.
    pub(super) nearest_zone: ZoneId,
}

/// `None` if this process has a core on the card's zone, or if that zone is unknown.
pub(super) fn distant(topology: &Topology, nic_zone: Option<ZoneId>) -> Option<DistantNic> {
    let nic_zone = nic_zone?;
    let (_, nearest_zone) = nearest_to(topology, nic_zone)?;
    (nearest_zone != nic_zone).then_some(DistantNic { zone: nic_zone, nearest_zone })
}

/// Binds this thread to the process's cores that are nearest the card, or to all if there is no card.
pub(super) fn bind_this_thread_near(
    topology: &Topology,
    nic_zone: Option<ZoneId>,
) -> Result<(), neardag_topology::Error> {
    let distance = |zone| nic_zone.map_or(0, |nic_zone| topology.distance(zone, nic_zone));
    let nearest = topology.cores().iter().map(|core| distance(core.zone)).min();
    let cores = topology.cores().iter().filter(|core| Some(distance(core.zone)) == nearest);
    let cpus: Vec<_> = cores.flat_map(|core| core.cpus.iter().copied()).collect();
    topology.bind_this_thread(&cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets, with Ethernet on the first and InfiniBand on the second.
    fn machine() -> Topology {
        let sets = |mask: u32| {
            ["cpuset", "complete_cpuset", "nodeset", "complete_nodeset"]
                .map(|set| format!(r#"{set}="{mask:#x}""#))
                .join(" ")
        };
        let socket = |index: u32, card: &str, kind: u32| {
            let sets = sets(1 << index);
            format!(
                r#"<object type="Package" {sets}><object type="NUMANode" os_index="{index}" {sets}/>
                <object type="PU" os_index="{index}" {sets}/>
                <object type="PCIDev" pci_busid="0000:0{index}:00.0" pci_type="0200 [8086:10c9] [8086:0000] 01">
                <object type="OSDev" name="{card}" osdev_type="{kind}"/></object></object>"#
            )
        };
        let xml = format!(
            r#"<topology version="2.0"><object type="Machine" allowed_cpuset="0x3" allowed_nodeset="0x3" {}>{}{}</object></topology>"#,
            sets(3),
            socket(0, "eth0", 2),
            socket(1, "mlx5_0", 3)
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, xml).unwrap();
        Topology::from_xml_file(file.path()).unwrap()
    }

    #[test]
    fn c8_the_card_that_carries_the_traffic_counts_and_not_the_first_on_the_bus() {
        let machine = machine();
        assert_eq!(zone(&machine, &["mlx5_0:1".into()], Some("eth0,mlx5_0:1")), Some(ZoneId(1)));
        assert_eq!(zone(&machine, &["eth0".into()], None), Some(ZoneId(0)));
        assert_eq!(zone(&machine, &[], Some("mlx5_0:1")), Some(ZoneId(1)));
    }
}
