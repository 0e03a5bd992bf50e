//! Reads the table of distances between zones, and sets one aside that cannot be true.

use hwlocality::object::TopologyObject;
use hwlocality::object::distance::DistancesKind;
use hwlocality::object::types::ObjectType;

use crate::Zone;

/// Firmware's distances end at 255, and measured ones are some hundreds of nanoseconds. Policies
/// multiply distances by bytes, which far larger ones would overflow.
const FARTHEST: u64 = u16::MAX as u64;

/// The first latency table that covers every zone, row by row in our order of zones; or `None` if
/// hwloc has no table.
///
/// # Errors
/// With what is wrong, if hwloc's table is of no use.
pub(crate) fn read(
    zones: &[Zone],
    hwloc: &hwlocality::Topology,
) -> Result<Option<Vec<u64>>, String> {
    let tables = hwloc
        .distances_with_type(Some(DistancesKind::MEANS_LATENCY), ObjectType::NUMANode)
        .unwrap_or_default();
    if tables.is_empty() {
        return Ok(None);
    }
    let complete = tables.iter().find_map(|table| {
        let row = |zone: &Zone| {
            let is_zone = |node: &TopologyObject| node.os_index() == Some(zone.os_index);
            table.objects().position(|node| node.is_some_and(is_zone))
        };
        let rows: Vec<_> = zones.iter().map(row).collect::<Option<_>>()?;
        let values = table.distances();
        let width = table.num_objects();
        Some(rows.iter().flat_map(|i| rows.iter().map(move |j| values[i * width + j])).collect())
    });
    let table: Vec<u64> = complete.ok_or("it leaves a zone out")?;
    check(&table, zones.len())?;
    Ok(Some(table))
}

/// Tasks follow their data only if each zone is nearer to itself than to or from any other.
fn check(table: &[u64], zones: usize) -> Result<(), String> {
    let local = |zone: usize| table[zone * zones + zone];
    for (index, &distance) in table.iter().enumerate() {
        let from = index / zones;
        let to = index % zones;
        let entry = || format!("it has {distance} from zone {from} to zone {to}");
        if !(1..=FARTHEST).contains(&distance) {
            return Err(entry());
        }
        if from != to
            && let Some(zone) = [from, to].into_iter().find(|&zone| distance <= local(zone))
        {
            return Err(format!("{}, but {} within zone {zone}", entry(), local(zone)));
        }
    }
    Ok(())
}
