//! The decisions about where data lie.

use std::collections::HashMap;

use neardag_schedulers::ZoneId;
use neardag_schedulers::placement::{Affinities, Placement, Votes};

#[test]
fn a_grid_is_divided_into_equal_shares_with_short_borders_in_whatever_order_it_is_seen() {
    const SIDE: usize = 32;
    let neighbours = |cell: usize| {
        let (x, y) = (cell % SIDE, cell / SIDE);
        let beside = [(x + 1, y), (x.wrapping_sub(1), y), (x, y + 1), (x, y.wrapping_sub(1))];
        beside.into_iter().filter(|&(x, y)| x < SIDE && y < SIDE).map(|(x, y)| y * SIDE + x)
    };
    for stride in [1, 389] {
        let mut affinities = Affinities::default();
        for cell in (0..2 * SIDE * SIDE).map(|i| i * stride % (SIDE * SIDE)) {
            let task: Vec<_> =
                [cell].into_iter().chain(neighbours(cell)).map(|id| (id, 4096, None)).collect();
            affinities.observe(&task);
        }
        assert!(affinities.has_settled());
        let mut loads = [0; 4];
        let zones: HashMap<_, _> = affinities.divide(&mut loads, 0).into_iter().collect();
        assert_eq!(loads, [256 * 4096; 4]);
        let cut: usize =
            (0..SIDE * SIDE).map(|a| neighbours(a).filter(|b| zones[&a] != zones[b]).count()).sum();
        // Four quadrants would cut 128 of the 3,968 reads, and dealing in turn half.
        assert!(cut < 300, "{cut}");
    }
}

#[test]
fn new_data_join_what_they_are_used_with_until_that_zone_has_its_share() {
    let mut affinities = Affinities::default();
    (0..6).for_each(|id| affinities.observe(&[(id, 100, None), (99, 100, Some(1))]));
    let mut loads = [200, 200];
    let zones: Vec<_> =
        affinities.divide(&mut loads, 0).into_iter().flat_map(|(_, zone)| zone).collect();
    assert_eq!((zones, loads), (vec![1, 1, 1, 0, 0, 0], [500, 500]));
}

#[test]
fn a_datum_moves_for_one_steady_remote_writer_and_not_for_a_mixture() {
    let first_move = |writers: &[usize]| {
        let mut votes = Votes::default();
        writers.iter().cycle().take(1000).position(|&writer| votes.count(ZoneId(writer), ZoneId(0)))
    };
    assert_eq!([&[1][..], &[0], &[0, 1], &[1, 2]].map(first_move), [Some(15), None, None, None]);
}

#[test]
fn placements_read_back_from_their_names() {
    for name in ["auto", "deal", "blocks", "interleave", "first-touch", "high-bandwidth", "zone:12"]
    {
        assert_eq!(name.parse::<Placement>().unwrap().to_string(), name);
    }
    assert!("zone:-1".parse::<Placement>().unwrap_err().to_string().contains("zone:N"));
}
