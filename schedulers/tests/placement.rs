//! The decisions about where data lie.

use neardag_schedulers::ZoneId;
use neardag_schedulers::internal::Votes;
use neardag_schedulers::placement::Placement;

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
