//! What the drivers share, so that all contenders solve one problem and report in one form.

use std::hint::black_box;
use std::str::FromStr;
use std::time::Instant;

use crate::Result;

/// Prints one run's line, which is read back as a [`Timing`](crate::contender::Timing).
pub(crate) fn report(seconds: f64, kernel_ns: f64, tasks_per_worker: &[u64]) {
    let tasks: String = tasks_per_worker.iter().map(|tasks| format!(" {tasks}")).collect();
    println!("{seconds} {kernel_ns}{tasks}");
}

/// One run of the stencil, written `STEPS:KERNEL_NS`.
pub(crate) struct SweepPoint {
    pub(crate) steps: u32,
    pub(crate) kernel_ns: f64,
}

impl FromStr for SweepPoint {
    type Err = Box<dyn std::error::Error>;

    fn from_str(text: &str) -> Result<Self> {
        let (steps, ns) = text.split_once(':').ok_or("expected STEPS:KERNEL_NS")?;
        Ok(Self { steps: steps.parse()?, kernel_ns: ns.parse()? })
    }
}

/// An entry of the matrix that every contender factors.
pub(crate) fn original(row: usize, col: usize, order: usize) -> f64 {
    // The matrix is symmetric, and its large diagonal makes it positive definite.
    ((row.max(col) * 7 + row.min(col) * 13) % 64) as f64 / 64.0 - 0.5
        + if row == col { order as f64 } else { 0.0 }
}

/// Checks the last row of `L Lᵀ`, which depends on all of `L`.
pub(crate) fn check_factor(order: usize, l: impl Fn(usize, usize) -> f64) -> Result<()> {
    let last: Vec<_> = (0..order).map(|k| l(order - 1, k)).collect();
    let mut sums = vec![0.0; order];
    for (k, last) in last.iter().enumerate() {
        for (col, sum) in sums.iter_mut().enumerate().skip(k) {
            *sum += last * l(col, k);
        }
    }
    let right = (0..order).all(|col| (sums[col] - original(order - 1, col, order)).abs() < 1e-9);
    if right { Ok(()) } else { Err("a wrong factor".into()) }
}

/// Computes `fib(30)` `runs + 1` times, and reports all runs but the first.
pub(crate) fn time_fib(runs: usize, fib: impl Fn(u32) -> u64) -> Result<()> {
    for run in 0..=runs {
        let start = Instant::now();
        if fib(black_box(30)) != 832_040 {
            return Err("a wrong fib(30)".into());
        }
        if run > 0 {
            report(start.elapsed().as_secs_f64(), 0.0, &[]);
        }
    }
    Ok(())
}

/// The most memory that the process has had resident.
pub(crate) fn peak_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(1024.0 * peak.ok_or("no peak in /proc/self/status")?.trim().parse::<f64>()?)
}
