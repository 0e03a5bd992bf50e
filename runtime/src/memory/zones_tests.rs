//! Which locks an allocation takes, and what is recycled.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use neardag_schedulers::internal::{Place, PlacementState};
use neardag_schedulers::placement::Placement;
use neardag_topology::{Crew, Topology, ZoneId};

use super::buffer::Buffer;
use super::zones::Zones;
use crate::support::sync::lock;

const MIB: usize = 1 << 20;

/// Two zones, each of which keeps 16 MiB of mappings.
fn two_zones() -> Arc<Zones> {
    let topology = Topology::synthetic("pack:2 [numa] core:1 pu:1").unwrap();
    Arc::new(Zones::new(&Crew::new(Arc::new(topology), 2), Placement::Auto, 1 << 30))
}

/// A buffer for a task on `zone`. It is checked to be zeroed, and then filled.
fn scratch(zones: &Arc<Zones>, bytes: usize, zone: usize) -> Buffer<u8> {
    let mut buffer = Buffer::zeroed(zones, bytes, None, Some(ZoneId(zone))).unwrap();
    assert!(buffer.iter().all(|&byte| byte == 0));
    buffer.fill(7);
    buffer
}

fn spare_mib(zones: &Zones) -> [usize; 2] {
    [0, 1].map(|zone| lock(&zones.by_zone[zone].spares).bytes() / MIB)
}

#[test]
fn small_scratch_is_allocated_located_and_freed_without_the_tables_lock() {
    let zones = two_zones();
    // The zone's first block enters its chunk in the table.
    let first = scratch(&zones, 8192, 1);
    let (done, places) = mpsc::channel();
    let table = lock(&zones.table);
    let allocator = Arc::clone(&zones);
    std::thread::spawn(move || {
        done.send([8192, MIB, 8192].map(|bytes| scratch(&allocator, bytes, 1).first_place()))
    });
    let place = Place::on(ZoneId(1), PlacementState::Fixed);
    assert_eq!(places.recv_timeout(Duration::from_secs(60)), Ok([place; 3]));
    drop(table);
    let start = first.as_ptr().addr();
    assert_eq!(zones.locate(start..start + 8192), place);
}

#[test]
fn a_recycled_block_leaves_its_arena_before_it_is_zeroed() {
    let zones = two_zones();
    let address = scratch(&zones, MIB, 0).as_ptr();
    let cut = lock(&zones.by_zone[0].arena).take(MIB, |_| unreachable!()).unwrap();
    assert!(cut.is_resident && std::ptr::eq(cut.pages.start.as_ptr(), address));
    // SAFETY: G1; the block is ours.
    assert_eq!(unsafe { cut.pages.start.add(MIB - 1).read() }, 7);
}

#[test]
fn a_large_buffer_is_recycled_on_the_zone_where_it_ended() {
    let zones = two_zones();
    let first = scratch(&zones, 3 * MIB, 0);
    let start = first.as_ptr().addr();
    zones.relocate(start..start + 3 * MIB, ZoneId(1), PlacementState::Movable);
    drop(first);
    assert_eq!(spare_mib(&zones), [0, 4]);

    let elsewhere = scratch(&zones, 3 * MIB, 0);
    let longer = scratch(&zones, 3 * MIB + 100, 1);
    assert_eq!((longer.as_ptr().addr(), spare_mib(&zones)), (start, [0, 0]));
    assert_eq!([elsewhere.zone(), longer.zone()], [0, 1].map(|zone| Some(ZoneId(zone))));
    drop(longer);

    let own = Some(Placement::Zone(ZoneId(1)));
    let for_no_task = Buffer::<u8>::zeroed(&zones, 3 * MIB, own, None).unwrap();
    assert!(for_no_task.as_ptr().addr() == start && for_no_task.iter().all(|&byte| byte == 0));
}

#[test]
fn spare_mappings_stay_within_their_bound_and_make_way_for_other_sizes() {
    let zones = two_zones();
    drop([(); 6].map(|()| scratch(&zones, 4 * MIB, 0)));
    assert_eq!(spare_mib(&zones), [16, 0]);
    let _other_size = scratch(&zones, 6 * MIB, 0);
    assert_eq!(spare_mib(&zones), [8, 0]);
    drop(scratch(&zones, 18 * MIB, 1));
    assert_eq!(spare_mib(&zones), [8, 0]);
}

#[test]
fn large_scratch_of_a_recurring_size_is_allocated_and_freed_without_the_tables_lock() {
    let zones = two_zones();
    let [_, start] = [(); 2].map(|()| scratch(&zones, 3 * MIB, 1).as_ptr().addr());
    let (done, places) = mpsc::channel();
    let table = lock(&zones.table);
    let allocator = Arc::clone(&zones);
    std::thread::spawn(move || {
        done.send([(); 3].map(|()| scratch(&allocator, 3 * MIB, 1).first_place()))
    });
    let place = Place::on(ZoneId(1), PlacementState::Movable);
    assert_eq!(places.recv_timeout(Duration::from_secs(60)), Ok([place; 3]));
    drop(table);

    let moved = scratch(&zones, 3 * MIB, 1);
    assert_eq!(zones.locate(start..start + 3 * MIB), place);
    zones.relocate(start..start + 3 * MIB, ZoneId(0), PlacementState::Movable);
    drop(moved);
    assert_eq!(spare_mib(&zones), [4, 0]);

    drop(scratch(&zones, 3 * MIB, 0));
    let other_size = scratch(&zones, 6 * MIB, 0);
    let recorded = Vec::from_iter(lock(&zones.table).records.keys().copied());
    assert_eq!(recorded, [other_size.as_ptr().addr()]);
}
