//! Random graphs for a long time, with failures, on more threads than cores. `make soak` sets how long.
//!
//! Nothing may give a wrong result or hang, and memory, threads and descriptors must not grow.

mod holdings;
mod one_process;
mod ranks;

use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use neardag::{Builder, ErrorKind, Runtime, policy};
use neardag_tests::fuse::Fuse;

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
