//! Shares a host's accelerators out among its ranks. Each rank works the whole out alike, with no message.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fs;

use crate::kernel::parse_list;
use crate::sharing::LocalRank;
use crate::siblings::{self, Launcher};
use crate::{affinity, openmp};

/// More ranks than this on one host are taken for a mistake in a variable.
const MOST_RANKS: usize = 1 << 16;

/// The devices that are this rank's, by their places in `os_zones`, which has the kernel's number for
/// each one's zone. There is at least one, unless there are none at all.
pub fn own_devices(os_zones: &[Option<usize>]) -> Vec<usize> {
    let local = LocalRank::find().filter(|local| (2..=MOST_RANKS).contains(&local.ranks));
    let Some(local) = local.filter(|_| os_zones.len() > 1) else {
        return (0..os_zones.len()).collect();
    };
    let masks = bound_masks(&local).unwrap_or_default();
    // Ranks that are not bound share the cores out in order, and so get the zones in order too.
    let mut devices = Vec::from_iter(0..os_zones.len());
    devices.sort_by_key(|&device| os_zones[device]);
    let distances: Vec<_> =
        devices.iter().map(|&device| os_zones[device].and_then(distances_from)).collect();
    let distance = |rank: usize, place: usize| {
        let mask = masks.get(&rank)?;
        let zones = distances[place].iter().flatten();
        zones.filter(|(cpus, _)| cpus.iter().any(|cpu| mask.contains(cpu))).map(|zone| zone.1).min()
    };
    let shares = assign(local.ranks, devices.len(), distance);
    let mut own = Vec::from_iter(shares[local.rank].iter().map(|&place| devices[place]));
    own.sort_unstable();
    own
}

/// By rank, the CPUs that the launcher has bound it to, if it has.
fn bound_masks(local: &LocalRank) -> Option<BTreeMap<usize, Vec<usize>>> {
    let launcher = Launcher::find(local.variable)?;
    let own = openmp::process_cpus(affinity::get().ok()?, &mut Vec::new());
    if launcher.mask()? == own {
        return None;
    }
    Some(siblings::masks(&launcher, (local.rank, local.ranks), &own))
}

/// The CPUs of each of the host's zones, and its distance from this one.
fn distances_from(os_zone: usize) -> Option<Vec<(Vec<usize>, u64)>> {
    let read = |file: String| fs::read_to_string(format!("/sys/devices/system/node/{file}")).ok();
    let zones = parse_list(&read("online".into())?)?;
    let row = read(format!("node{os_zone}/distance"))?;
    let entry = |(zone, distance): (&usize, &str)| {
        let cpus = parse_list(&read(format!("node{zone}/cpulist"))?).unwrap_or_default();
        Some((cpus, distance.parse().ok()?))
    };
    zones.iter().zip(row.split_whitespace()).map(entry).collect()
}

/// By rank, its devices. The nearest pairs are made first, for as long as both the rank and the device
/// have less than an even share.
fn assign(
    ranks: usize,
    devices: usize,
    distance: impl Fn(usize, usize) -> Option<u64>,
) -> Vec<Vec<usize>> {
    let mut pairs = Vec::new();
    for rank in 0..ranks {
        for device in 0..devices {
            pairs.push((distance(rank, device).unwrap_or(u64::MAX), rank, device));
        }
    }
    pairs.sort_unstable();
    let pairings = ranks.max(devices);
    let share =
        |index: usize, count: usize| pairings / count + usize::from(index < pairings % count);
    let mut users = vec![0; devices];
    let mut shares = vec![Vec::new(); ranks];
    for (_, rank, device) in pairs {
        if shares[rank].len() < share(rank, ranks) && users[device] < share(device, devices) {
            shares[rank].push(device);
            users[device] += 1;
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::assign;

    #[test]
    fn ranks_get_the_devices_of_their_zones_however_they_are_mapped() {
        // Devices 0 and 1 are on zone 0, and the others on zone 1.
        let on = |zones: &'static [usize]| {
            assign(zones.len(), 4, |rank, device| Some(u64::from(zones[rank] != device / 2)))
        };
        assert_eq!(on(&[0, 0, 1, 1]), [[0], [1], [2], [3]]);
        assert_eq!(on(&[0, 1, 0, 1]), [[0], [2], [1], [3]]);
        assert_eq!(on(&[1, 0]), [[2, 3], [0, 1]]);
        // No device is left idle, however far it is.
        assert_eq!(on(&[1, 1, 1, 1]), [[2], [3], [0], [1]]);
    }

    #[test]
    fn every_rank_has_a_device_and_every_device_a_rank() {
        for ranks in 1..10 {
            for devices in 1..10 {
                let shares = assign(ranks, devices, |_, _| None);
                let users = |device| shares.iter().filter(|own| own.contains(&device)).count();
                assert!(shares.iter().all(|own| !own.is_empty()));
                assert!(
                    (0..devices)
                        .all(|device| (1..=ranks.div_ceil(devices)).contains(&users(device)))
                );
            }
        }
    }
}
