//! Every kind of program in one process, from two threads at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use neardag::Runtime;
use neardag_test_programs::{any_scope, device, grids, local, spilled};
use neardag_tests::in_own_process_for;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::holdings::Holdings;
use crate::{any_fuse, any_runtime, duration, say};

const HUNG: Duration = Duration::from_secs(120);

static NEXT_SEED: AtomicU64 = AtomicU64::new(0);

fn next_seed() -> u64 {
    NEXT_SEED.fetch_add(1, Relaxed)
}

/// Calls `round` until the soak ends, and checks that nothing hangs or grows.
fn repeat(what: &str, mut round: impl FnMut(&mut Rng)) {
    std::thread::spawn(|| {
        let mut seen = u64::MAX;
        while seen != NEXT_SEED.load(Relaxed) {
            seen = NEXT_SEED.load(Relaxed);
            std::thread::sleep(HUNG);
        }
        say(&format!("a program with a seed just below {seen} has hung"));
        std::process::abort();
    });
    let start = Instant::now();
    let mut rng = Rng::with_seed(0);
    let mut until = |end: Duration| loop {
        round(&mut rng);
        if start.elapsed() > end {
            break;
        }
    };
    until(duration() / 10);
    let before = Holdings::now();
    until(duration());
    let after = before.check_growth();
    say(&format!("soak: {NEXT_SEED:?} programs {what}; {before:?}, and then {after:?}"));
}

/// Runs a random program, and returns whether it failed, which it must just if its fuse has blown.
fn run_with_fuse(rt: &Runtime, seed: u64) -> bool {
    let mut runner = TestRunner::new_with_rng(
        Config::default(),
        TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)),
    );
    let program = local::program().new_tree(&mut runner).unwrap().current();
    let fuse = any_fuse(&mut Rng::with_seed(seed), 3);
    let outcome = local::run(rt, &program, &fuse).map_err(|error| error.kind());
    match fuse.blown() {
        // A task that is skipped for a failed section's data can be what ends the scope.
        Some(_) => assert!(outcome.is_err(), "seed {seed} on {rt:?} lost its failure"),
        None => assert_eq!(outcome, Ok(local::run_in_order(&program)), "seed {seed} on {rt:?}"),
    }
    outcome.is_err()
}

/// Runs a program with deferred tasks, and one with launches and expanding tasks, in some kind of scope.
fn run_in_any_scope(rt: &Runtime, seed: u64) {
    if seed.is_multiple_of(2) {
        rt.scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
        rt.scope(|s| s.try_submit((), |()| rt.scope(|s| grids::check(s, seed)))).unwrap();
    } else {
        let owned = rt.owned_scope().unwrap();
        any_scope::check(&owned, seed, &|| owned.wait());
        // An owned scope can move to another thread while its tasks run.
        let finish = move || {
            grids::check(&owned, seed);
            owned.end().unwrap();
        };
        std::thread::scope(|threads| threads.spawn(finish).join().unwrap());
    }
}

#[test]
fn programs_on_the_cpu() {
    in_own_process_for(duration() + 2 * HUNG, &[], || {
        let lasting = Runtime::builder().workers(5).build().unwrap();
        let failures = AtomicU64::new(0);
        let some = |rt: &Runtime| {
            for _ in 0..20 {
                failures.fetch_add(run_with_fuse(rt, next_seed()).into(), Relaxed);
            }
            (0..4).for_each(|_| run_in_any_scope(rt, next_seed()));
        };
        repeat("on the CPU", |rng| {
            let rt = any_runtime(rng, 8).build().unwrap();
            std::thread::scope(|threads| {
                threads.spawn(|| some(if rt.workers().is_multiple_of(2) { &rt } else { &lasting }));
                some(&rt);
            });
        });
        assert!(failures.load(Relaxed) > 0);
        say(&format!("soak: {failures:?} of those had an injected failure"));
    });
}

#[test]
fn programs_on_two_devices_and_the_disk() {
    /// The values in a datum that is paged, and a budget that holds an eighth of such data.
    const LEN: usize = 1 << 15;
    const BUDGET_BYTES: usize = spilled::DATA / 8 * size_of::<[u32; LEN]>();

    in_own_process_for(duration() + 2 * HUNG, &[], || {
        if neardag_tests::opencl().is_none() {
            return;
        }
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut device_spills = 0;
        let mut written_bytes = 0;
        repeat("on two devices and the disk", |rng| {
            let open = |_| neardag_tests::opencl().unwrap();
            let data_that_fit = [2, 3, 20][next_seed() as usize % 3];
            let builder = any_runtime(rng, 4)
                .device_backends((0..2).map(open))
                .device_memory((data_that_fit * size_of::<[u32; device::LEN]>()) as u64)
                .device_permits(rng.usize(1..=4))
                .spill_folder(folder.path())
                .memory_budget(BUDGET_BYTES as u64);
            let rt = &builder.build().unwrap();
            std::thread::scope(|threads| {
                threads.spawn(|| (0..20).for_each(|_| device::check(rt, next_seed())));
                for (buffer, value) in spilled::check(rt, next_seed(), LEN, || {}) {
                    assert!(buffer.iter().all(|&own| own == value));
                }
            });
            let stats = rt.stats();
            assert!(stats.devices.iter().all(|own| own.permits_held == 0 && own.used_bytes == 0));
            device_spills += stats.device.unwrap().spills;
            written_bytes += stats.disk.unwrap().written_bytes;
        });
        assert!(device_spills > 0 && written_bytes > 0);
        say(&format!("soak: {device_spills} spills from devices, {written_bytes} bytes to disk"));
    });
}
