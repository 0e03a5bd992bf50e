//! Every kind of program on jobs of ranks, which lend cores, restart from checkpoints, and lose a rank.

use std::time::{Duration, Instant};

use fastrand::Rng;
use neardag::ranks::Group;
use neardag::{ErrorKind, Runtime};
use neardag_test_programs::{any_scope, grids, resumable, shared};
use neardag_tests::job::{Job, folder, is_rank};
use neardag_tests::{Event, skip};

use crate::holdings::Holdings;
use crate::{any_fuse, any_runtime, duration, number, say};

/// A job of ranks ends after this at the latest.
const LONGEST_JOB: Duration = Duration::from_secs(120);

/// Interrupts a run that saves checkpoints at a random step, and has it go on from the latest.
fn interrupt_and_resume(world: &Group<'_>, seed: u64) {
    let checkpoints = folder().join(format!("checkpoints-{seed}"));
    let fatal_step = Rng::with_seed(seed).u64(1..=resumable::STEPS);
    let interrupt = |step| {
        if step == fatal_step {
            std::panic::resume_unwind(Box::new("an injected panic"));
        }
    };
    resumable::simulate(world, &checkpoints, &interrupt).unwrap_err();
    let resumed = resumable::simulate(world, &checkpoints, &|_| {}).unwrap();
    assert!(resumed == resumable::uninterrupted(), "seed {seed}");
    world.all_gather(0_u8).unwrap();
    if world.rank() == 0 {
        std::fs::remove_dir_all(checkpoints).unwrap();
    }
}

/// Runs a program with deferred tasks, one with launches and expanding tasks, and now and then one with checkpoints.
fn run_every_kind(world: &Group<'_>, seed: u64) {
    if seed.is_multiple_of(2) {
        world.scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
        world.scope(|s| grids::check(s, seed)).unwrap();
    } else {
        let owned = world.owned_scope().unwrap();
        any_scope::check(&owned, seed, &|| owned.wait());
        grids::check(&owned, seed);
        owned.end().unwrap();
    }
    if seed.is_multiple_of(8) {
        interrupt_and_resume(world, seed);
    }
}

/// One rank's life: random scopes with failures, and in the end rank 1 is killed in the middle of one.
fn as_a_rank(rank: usize) {
    let job = number("NEARDAG_SOAK_JOB", 0);
    let millis = number("NEARDAG_SOAK_JOB_MILLIS", 0);
    let mut rng = Rng::with_seed(3 * job + rank as u64);
    let rt = any_runtime(&mut rng, 3).peer_timeout(Duration::from_secs(20)).build().unwrap();
    let world = rt.world().unwrap();
    let start = Instant::now();
    let mut seeds = job << 32..;
    let mut scope = |rng: &mut Rng| {
        let fuse = any_fuse(rng, 8);
        let outcome = shared::check(&world, seeds.next().unwrap(), &fuse);
        if let Some(lost) = outcome.as_ref().err().filter(|error| error.kind() == ErrorKind::Rank) {
            return Err(lost.clone());
        }
        let blown = world.all_gather(u8::from(fuse.blown().is_some()))?.contains(&1);
        assert!(
            outcome.as_ref().map_or_else(
                |error| matches!(error.kind(), ErrorKind::Panicked | ErrorKind::Cancelled) && blown,
                |()| !blown
            ),
            "{outcome:?}"
        );
        Ok(world.all_gather(start.elapsed().as_millis() as u64)?[0])
    };
    let mut rounds = job << 32..;
    let mut until = |end: u64| loop {
        run_every_kind(&world, rounds.next().unwrap());
        if (0..10).map(|_| scope(&mut rng).unwrap()).max() >= Some(end) {
            break;
        }
    };
    until(millis / 4);
    let before = Holdings::now();
    until(millis);
    before.check_growth();
    world.all_gather(0_u8).unwrap();
    let delay = Duration::from_micros(rng.u64(500_000..550_000));
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        if rank == 1 {
            // SAFETY: `raise` only signals this process.
            unsafe { libc::raise(libc::SIGKILL) };
        }
    });
    let lost = std::iter::repeat_with(|| scope(&mut rng)).find_map(Result::err).unwrap();
    assert_eq!(lost.kind(), ErrorKind::Rank, "{lost}");
}

#[test]
fn jobs_of_three_ranks_of_which_one_is_killed() {
    let start = Instant::now();
    let mut jobs = 0;
    loop {
        // Most jobs are short, for the sake of the kills; and some long, to show growth.
        let length = if jobs % 16 == 15 {
            LONGEST_JOB.min(duration() / 16)
        } else {
            Duration::from_millis(500)
        };
        let variables = [
            ("NEARDAG_SOAK_JOB", &*jobs.to_string()),
            ("NEARDAG_SOAK_JOB_MILLIS", &*length.as_millis().to_string()),
        ]
        .map(|(name, value)| (name, value.to_owned()));
        let wirings =
            [&[][..], &[neardag_tests::hosts::Cable::ONE], &[neardag_tests::hosts::Cable::TWO]]
                [jobs % 3];
        Job { ranks: 3, victim: Some(1), over_tcp: false }.run_on(
            wirings.is_empty(),
            wirings,
            &variables.each_ref().map(|(name, value)| (*name, &value[..])),
            as_a_rank,
        );
        jobs += 1;
        if is_rank() || start.elapsed() > duration() {
            break say(&format!("soak: {jobs} jobs that lost a rank"));
        }
    }
}

/// Has one rank run one task more than it has workers, all at one time, which takes a borrowed core.
fn crowd(world: &Group<'_>, rank: usize) {
    let tasks = world.all_gather(world.runtime().workers()).unwrap()[rank] + 1;
    let started = Event::default();
    let outcome = world.scope(|s| {
        let x = s.slices::<u64>("x", move |_| rank, |_| 1);
        (0..tasks as u64).for_each(|key| s.submit(x.get(key).write(), |_| started.meet(tasks)));
    });
    outcome.unwrap();
}

/// One sibling's life: random programs, between which each rank in turn needs the other's core.
fn as_a_sibling(rank: usize) {
    // SAFETY: the harness's other thread only waits for this one.
    unsafe { std::env::set_var("NEARDAG_LOCAL_RANK", rank.to_string()) };
    let rt = Runtime::builder().submitter_works(false).build().unwrap();
    let world = rt.world().unwrap();
    let millis = LONGEST_JOB.min(duration() / 16).as_millis() as u64;
    let start = Instant::now();
    let mut seeds = number("NEARDAG_SOAK_JOB", 0) << 32..;
    let mut until = |end: u64| loop {
        for crowded in 0..2 {
            run_every_kind(&world, seeds.next().unwrap());
            crowd(&world, crowded);
        }
        if world.all_gather(start.elapsed().as_millis() as u64).unwrap()[0] >= end {
            break;
        }
    };
    until(millis / 4);
    let before = Holdings::now();
    until(millis);
    before.check_growth();
    assert!(rt.stats().lending.unwrap().borrowed_tasks > 0);
}

#[test]
fn jobs_of_two_ranks_that_lend_each_other_cores() {
    if !is_rank() && !neardag_tests::can_lend_cores() {
        return skip("lending needs two cores, and no smaller quota");
    }
    let start = Instant::now();
    let mut jobs = 0;
    loop {
        let variables = [("NEARDAG_LOCAL_SIZE", "2"), ("NEARDAG_SOAK_JOB", &jobs.to_string())];
        Job { ranks: 2, victim: None, over_tcp: false }.run_on(true, &[], &variables, as_a_sibling);
        jobs += 1;
        if is_rank() || start.elapsed() > duration() {
            break say(&format!("soak: {jobs} jobs that lent cores"));
        }
        // Jobs run one at a time, so this leaves most of the time to those that lose a rank.
        std::thread::sleep(LONGEST_JOB.min(duration() / 8));
    }
}
