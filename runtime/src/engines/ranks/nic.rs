//! Where the network card is among the zones.
#![forbid(unsafe_code)]

use neardag_topology::{DeviceKind, Topology, ZoneId};

/// The zone of the card that `UCX_NET_DEVICES` names, or else of the first card. It is `None` unless
/// that card is on just one zone.
pub(super) fn zone(topology: &Topology) -> Option<ZoneId> {
    let named = std::env::var("UCX_NET_DEVICES").unwrap_or_default();
    let is_named =
        |name: &String| named.split(',').any(|device| device.split(':').next() == Some(name));
    let mut cards = topology.devices().iter().filter(|device| device.kind == DeviceKind::Nic);
    let card =
        cards.clone().find(|card| card.names.iter().any(is_named)).or_else(|| cards.next())?;
    card.zones.first().copied().filter(|_| card.zones.len() == 1)
}

/// A network card on a zone where this process has no core.
pub(super) struct DistantNic {
    pub(super) zone: ZoneId,
    /// The zone of the process's core that is nearest to the card.
    pub(super) nearest_zone: ZoneId,
}

/// `None` if this process has a core on the card's zone, or if that zone is unknown.
pub(super) fn distant(topology: &Topology) -> Option<DistantNic> {
    let nic_zone = zone(topology)?;
    let zones = topology.cores().iter().map(|core| core.zone);
    let nearest_zone = zones.min_by_key(|&zone| topology.distance(zone, nic_zone))?;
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
