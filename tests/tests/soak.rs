//! Random graphs for a long time, with failures, on more threads than cores. `make soak` sets how long.
//!
//! Nothing may give a wrong result or hang, and memory, threads and descriptors must not grow.

#[path = "ranks/program.rs"]
mod on_ranks;
#[path = "model/parallel.rs"]
mod parallel;
#[path = "model/program.rs"]
mod program;
#[path = "model/sequential.rs"]
mod sequential;

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use neardag::{Builder, ErrorKind, Runtime, policy};
use neardag_tests::fuse::Fuse;
use neardag_tests::job::{Job, is_rank};
use neardag_tests::status_field;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Allocators keep some freed memory for each thread that has run.
const SLACK_KIB: u64 = 32 << 10;
/// A job of ranks is killed after this at the latest.
const LONGEST_JOB: Duration = Duration::from_secs(120);
const HUNG: Duration = Duration::from_secs(120);

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn duration() -> Duration {
    Duration::from_secs(number("NEARDAG_SOAK_SECONDS", 2))
}

/// Prints a line past the test harness's capture.
fn say(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}

#[derive(Clone, Copy, Debug)]
struct Holdings {
    resident_kib: u64,
    threads: u64,
    descriptors: usize,
}

impl Holdings {
    fn now() -> Self {
        // The kernel counts a thread for a moment after it has been joined.
        std::thread::sleep(Duration::from_millis(200));
        let field =
            |name| status_field("/proc/self/status", name).trim_end_matches(" kB").parse().unwrap();
        Self {
            resident_kib: field("VmRSS"),
            threads: field("Threads"),
            descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
        }
    }

    /// Checks that nothing has grown. A sanitizer holds freed memory back, so `scripts/sanitize`
    /// gives more slack.
    fn check_growth(self) -> Self {
        let now = Self::now();
        let slack = number("NEARDAG_SOAK_SLACK_KIB", SLACK_KIB);
        assert!(
            now.resident_kib <= self.resident_kib + slack
                && now.threads <= self.threads
                && now.descriptors <= self.descriptors,
            "{self:?}, and then {now:?}"
        );
        now
    }
}

fn any_runtime(rng: &mut Rng, most_workers: usize) -> Builder {
    let builder = Runtime::builder()
        .workers(rng.usize(1..=most_workers))
        .scheduler(*rng.choice(policy::NAMES).unwrap());
    let builder = builder.window([1, 7, 300, 4000][rng.usize(..4)]).submitter_works(rng.bool());
    if rng.bool() { builder } else { builder.topology("pack:2 group:2 [numa] l3:1 core:2 pu:1") }
}

fn any_fuse(rng: &mut Rng, one_in: u8) -> Fuse {
    let kind = if rng.bool() { ErrorKind::Panicked } else { ErrorKind::Cancelled };
    if rng.u8(..one_in) == 0 { Fuse::new(rng.i64(0..60), kind) } else { Fuse::default() }
}

/// Runs a random program, and returns whether it failed, which it must just if its fuse has blown.
fn run_program(rt: &Runtime, seed: u64) -> bool {
    let mut runner = TestRunner::new_with_rng(
        Config::default(),
        TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)),
    );
    let program = program::program().new_tree(&mut runner).unwrap().current();
    let fuse = any_fuse(&mut Rng::with_seed(seed), 3);
    let outcome = parallel::run(rt, &program, &fuse).map_err(|error| error.kind());
    match fuse.blown() {
        // A task that is skipped for a failed section's data can be what ends the scope.
        Some(_) => assert!(outcome.is_err(), "seed {seed} on {rt:?} lost its failure"),
        None => assert_eq!(outcome, Ok(sequential::run(&program)), "seed {seed} on {rt:?}"),
    }
    outcome.is_err()
}

fn in_one_process() {
    static NEXT_SEED: AtomicU64 = AtomicU64::new(0);
    std::thread::spawn(|| {
        let mut seen = u64::MAX;
        while seen != NEXT_SEED.load(Relaxed) {
            seen = NEXT_SEED.load(Relaxed);
            std::thread::sleep(HUNG);
        }
        say(&format!("a program with a seed just below {seen} has hung"));
        std::process::abort();
    });
    let lasting = Runtime::builder().workers(5).build().unwrap();
    let start = Instant::now();
    let failures = AtomicU64::new(0);
    let some = |rt: &Runtime| {
        (0..20).for_each(|_| {
            _ = failures.fetch_add(run_program(rt, NEXT_SEED.fetch_add(1, Relaxed)).into(), Relaxed)
        })
    };
    let mut rng = Rng::with_seed(0);
    let mut until = |end: Duration| loop {
        let rt = any_runtime(&mut rng, 8).build().unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| some(if rt.workers().is_multiple_of(2) { &rt } else { &lasting }));
            some(&rt);
        });
        if start.elapsed() > end {
            break;
        }
    };
    until(duration() / 10);
    let before = Holdings::now();
    until(duration());
    let after = before.check_growth();
    assert!(failures.load(Relaxed) > 0);
    say(&format!(
        "soak: {NEXT_SEED:?} programs, {failures:?} with failures; {before:?}, and then {after:?}"
    ));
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
        let outcome = on_ranks::check(&world, seeds.next().unwrap(), &fuse);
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
    while scope(&mut rng).unwrap() < millis / 4 {}
    let before = Holdings::now();
    while scope(&mut rng).unwrap() < millis {}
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
fn programs_in_one_process() {
    neardag_tests::in_own_process_for(duration() + 2 * HUNG, &[], in_one_process);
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
            break say(&format!("soak: {jobs} jobs"));
        }
    }
}
