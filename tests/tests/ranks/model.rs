//! Random programs give on many ranks what they give run in order.

use neardag::Runtime;
use neardag::ranks::Group;
use neardag_test_programs::{any_scope, grids, shared};
use neardag_tests::job::{Job, on_ranks};

fn check(group: &Group<'_>, seed: u64) {
    shared::check(group, seed, &Default::default()).unwrap();
}

#[test]
fn random_programs_give_the_sequential_result_on_one_rank_and_load_nothing() {
    let rt = Runtime::new().unwrap();
    (0..20).for_each(|seed| check(&rt.world().unwrap(), seed));
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libucp"));
}

#[test]
fn random_programs_give_the_sequential_result_on_many_ranks_and_their_subsets() {
    on_ranks(4, |rank| {
        let builder = Runtime::builder().workers(1 + rank % 2).window([1, 1000, 7, 1000][rank]);
        let rt = builder
            .scheduler(["near", "fifo", "near", "ws"][rank])
            .submitter_works(rank != 3)
            .build()
            .unwrap();
        let world = rt.world().unwrap();
        (0..12).for_each(|seed| check(&world, seed));
        let groups = [("pair", &[3, 0][..]), ("trio", &[1, 3, 2])]
            .map(|(name, ranks)| world.subset(name, ranks).unwrap());
        std::thread::scope(|threads| {
            for group in groups.iter().flatten() {
                threads.spawn(|| (20..26).for_each(|seed| check(group, seed)));
            }
        });
    });
}

#[test]
fn a_program_that_is_written_once_gives_the_sequential_result_in_shared_and_owned_scopes() {
    on_ranks(3, |rank| {
        let rt =
            Runtime::builder().workers(1 + rank % 2).window([1000, 2, 30][rank]).build().unwrap();
        let world = rt.world().unwrap();
        for seed in any_scope::seeds(0, 24) {
            if seed % 4 < 2 {
                world.scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
            } else {
                let owned = world.owned_scope().unwrap();
                any_scope::check(&owned, seed, &|| owned.wait());
                owned.end().unwrap();
            }
        }
    });
}

#[test]
fn launches_and_expanding_tasks_give_the_sequential_result_on_many_ranks() {
    on_ranks(3, |rank| {
        let rt =
            Runtime::builder().workers(1 + rank % 2).window([1000, 2, 30][rank]).build().unwrap();
        let world = rt.world().unwrap();
        for seed in any_scope::seeds(0, 12) {
            world.scope(|s| grids::check(s, seed)).unwrap();
        }
    });
}

#[test]
fn every_kind_of_program_gives_the_sequential_result_in_a_group_that_uses_trees() {
    Job { ranks: 7, victim: None, over_tcp: false }.run(|rank| {
        let rt = crate::builder().window([1000, 2, 30][rank % 3]).build().unwrap();
        let world = rt.world().unwrap();
        for seed in any_scope::seeds(0, 12) {
            check(&world, seed);
            world.scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
            world.scope(|s| grids::check(s, seed)).unwrap();
        }
    });
}
