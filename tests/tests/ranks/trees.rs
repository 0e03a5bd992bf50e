//! Groups that are large enough for what involves every rank to go along a tree.

use neardag::{ErrorKind, Grid, Runtime, Submit, Sum, whole};
use neardag_tests::job::Job;

use crate::{builder, words};

const RANKS: usize = 12;
const JOB: Job = Job { ranks: RANKS, victim: None, over_tcp: false };

/// A rank has a parent and four children, and a reduction's tree may add as many again.
fn assert_few_peers(rt: &Runtime) {
    let peers = rt.stats().peers.len();
    assert!(peers <= 7, "{peers} peers");
}

#[test]
fn an_all_reduce_a_launch_and_all_gather_connect_no_rank_to_all() {
    JOB.run(|rank| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        let sums = world.scope(|s| {
            let x = words(s, 1);
            let totals = s.values::<u64>("total", |_| 0);
            let [first, second] = [0, 1].map(|key| totals.get(key));
            for key in 0..RANKS as u64 {
                s.task("").on_rank(key as usize).submit(first.reduce(Sum), move |sum| *sum += key);
            }
            s.broadcast(first.read());
            for key in 0..RANKS as u64 {
                s.submit((first.read(), x.get(key).write()), |(sum, x)| x[0] = *sum);
            }
            s.submit(first.write(), |first| *first = 2);
            let grid = Grid::new((0..RANKS as u64).map(|key| x.get(key)));
            let projections = (grid.write(), whole((first.read(), second.reduce(Sum))));
            s.any()
                .task("")
                .launch([RANKS], projections, |_, (x, (factor, sum))| *sum += x[0] * factor);
            s.inspect(second, |sum| *sum)
        });
        assert_eq!(sums.unwrap().unwrap(), 66 * 2 * 12);
        assert_eq!(world.all_gather(rank).unwrap(), Vec::from_iter(0..RANKS));
        assert_few_peers(&rt);
    });
}

#[test]
fn totals_are_merged_in_the_order_of_their_ranks_whoever_owns_the_datum() {
    JOB.run(|_| {
        let rt = builder().build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let lists = s.values::<Vec<usize>>("list", |key| key as usize);
            for owner in [0, 5, 11] {
                let list = lists.get(owner);
                let append = s.reduction(list, Vec::new, |into, from| into.extend(from));
                let contributors = Vec::from_iter((0..RANKS).filter(|rank| rank % 4 != 3));
                for &rank in contributors.iter().rev() {
                    s.task("").on_rank(rank).submit(append.reduce(), move |list| list.push(rank));
                }
                assert_eq!(s.inspect(list, Vec::clone).unwrap(), contributors);
            }
        });
        outcome.unwrap();
    });
}

#[test]
fn a_failure_deep_in_the_tree_reaches_every_rank_with_its_cause() {
    JOB.run(|rank| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        let outcome = world.scope(|s| {
            s.task("bad").try_submit(words(s, 1).get(11).write(), |_| Err("singular"));
        });
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains("singular"), "{error}");
        assert_eq!(error.rank(), (rank != 11).then_some(11));
        world.all_gather(0_u8).unwrap();
        assert_few_peers(&rt);
    });
}

#[test]
fn a_failed_contribution_spoils_the_sum_on_its_way_up() {
    JOB.run(|_| {
        let rt = builder().build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let total = s.values::<u64>("total", |_| 0).get(0);
            let contribute = |failing| {
                for rank in 0..RANKS {
                    s.task("").on_rank(rank).try_submit(total.reduce(Sum), move |total| {
                        *total += 1;
                        if rank == failing { Err("singular") } else { Ok(()) }
                    });
                }
            };
            let error = s.section(0, || contribute(11)).wait().unwrap_err();
            assert!(error.to_string().contains("singular"), "{error}");
            assert!(s.inspect(total, |_| ()).is_err());
            s.recover(total);
            contribute(RANKS);
            assert_eq!(s.inspect(total, |total| *total).unwrap(), 12);
        });
        outcome.unwrap();
    });
}

#[test]
fn a_contribution_that_one_side_leaves_out_is_a_mismatch() {
    JOB.run(|rank| {
        let rt = builder().build().unwrap();
        for forgetful in [0, 8] {
            let outcome = rt.world().unwrap().scope(|s| {
                let total = s.values::<u64>("total", |_| 0).get(0);
                for runner in (0..RANKS).filter(|&runner| (rank, runner) != (forgetful, 8)) {
                    s.task("").on_rank(runner).submit(total.reduce(Sum), |total| *total += 1);
                }
                assert!(s.inspect(total, |_| ()).is_err());
            });
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Mismatch);
        }
    });
}
