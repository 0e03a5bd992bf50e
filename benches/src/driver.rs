//! neardag's side of each benchmark, with the interface of `peers/main.c`.

use std::hint::black_box;
use std::time::Instant;

use neardag::{Runtime, Stats};
use neardag_lab::{Bench, Graph, Kernel, Pattern};
use neardag_linalg::{self as linalg, Backend, Kernels, TiledMatrix};

use crate::{Result, dense_driver, rayon_driver};

pub(crate) fn run(words: &[&str]) -> Result<()> {
    let [driver, workers, job @ ..] = words else { return Err("too few arguments".into()) };
    let (workers, replay) = (workers.parse()?, *driver == "replay");
    let rt = || Runtime::builder().workers(workers).build();
    match (*driver, job) {
        (_, [job @ ("heat" | "cg"), size, steps]) => {
            crate::applications::drive(driver, workers, job, size.parse()?, steps.parse()?)
        }
        ("rayon", _) => rayon_driver::run(workers, job),
        (_, ["factor", method, rows, cols, runs]) => {
            dense_driver::run(driver, workers, [method, rows, cols, runs])
        }
        (_, ["stencil", width, points @ ..]) => stencil(&rt()?, width.parse()?, points, replay),
        (_, [job @ ("empty" | "placed" | "traced"), pattern, width, steps, radix]) => {
            let graph =
                Graph::new(pattern.parse()?, width.parse()?, steps.parse()?, radix.parse()?)?;
            let bench = Bench::new(graph, Kernel::Empty).replay(replay);
            let run = match *job {
                "empty" => bench.run(&rt()?)?,
                "traced" => {
                    bench.run(&Runtime::builder().workers(workers).trace_in_memory().build()?)?
                }
                // A worker on each of two zones, so that every task is weighed and steered.
                _ => bench
                    .bytes(4096)
                    .run(&Runtime::builder().topology("pack:2 [numa] core:1 pu:1").build()?)?,
            };
            report(run.seconds, 0.0, &run.stats.tasks_per_worker);
            Ok(())
        }
        (_, ["cholesky", order, tile, _, runs]) => {
            cholesky(&rt()?, order.parse()?, tile.parse()?, runs.parse()?)
        }
        (_, ["fib", runs]) => {
            let rt = rt()?;
            time_fib(runs.parse()?, |n| fib(&rt, n))
        }
        (_, ["join", batches]) => crate::permits::check(workers, batches.parse()?),
        (_, ["chain", tasks]) => chain(&rt()?, tasks.parse()?),
        _ => Err(format!("unknown job {job:?}").into()),
    }
}

pub(crate) fn report(seconds: f64, kernel_ns: f64, tasks_per_worker: &[u64]) {
    let tasks: String = tasks_per_worker.iter().map(|tasks| format!(" {tasks}")).collect();
    println!("{seconds} {kernel_ns}{tasks}");
}

/// The steps and the kernel's nanoseconds in `STEPS:KERNEL_NS`.
pub(crate) fn point(text: &str) -> Result<(u32, f64)> {
    let (steps, ns) = text.split_once(':').ok_or("expected STEPS:KERNEL_NS")?;
    Ok((steps.parse()?, ns.parse()?))
}

fn stencil(rt: &Runtime, width: u32, points: &[&str], replay: bool) -> Result<()> {
    let bench = |steps| {
        Graph::new(Pattern::Stencil1d, width, steps, 3)
            .map(|g| Bench::new(g, Kernel::Compute).replay(replay))
    };
    bench(100)?.run(rt)?;
    for text in points {
        let (steps, ns) = point(text)?;
        let bench = bench(steps)?.task_ns(ns);
        let run = bench.run(rt)?;
        report(run.seconds, bench.kernel_ns(), &run.stats.tasks_per_worker);
    }
    Ok(())
}

/// An entry of the matrix that every contender factors.
pub(crate) fn original(row: usize, col: usize, order: usize) -> f64 {
    let (row, col) = (row.max(col), row.min(col));
    ((row * 7 + col * 13) % 64) as f64 / 64.0 - 0.5 + if row == col { order as f64 } else { 0.0 }
}

/// Checks the last row of `L Lᵀ`, which depends on all of `L`.
pub(crate) fn check_factor(order: usize, l: impl Fn(usize, usize) -> f64) -> Result<()> {
    let last: Vec<_> = (0..order).map(|k| l(order - 1, k)).collect();
    let mut sums = vec![0.0; order];
    for (k, last) in last.iter().enumerate() {
        (k..order).for_each(|col| sums[col] += last * l(col, k));
    }
    let right = (0..order).all(|col| (sums[col] - original(order - 1, col, order)).abs() < 1e-9);
    if right { Ok(()) } else { Err("a wrong factor".into()) }
}

/// Like every contender, this reports all its runs but the first.
fn cholesky(rt: &Runtime, order: usize, tile: usize, runs: usize) -> Result<()> {
    let kernels = Kernels::new(Backend::OpenBlas, tile)?;
    for run in 0..=runs {
        let mut a = TiledMatrix::from_fn(rt, order, order, tile, |i, j| original(i, j, order))?;
        let (before, start) = (rt.stats(), Instant::now());
        rt.scope(|s| linalg::cholesky(kernels, &a.lend(s)))??;
        let (seconds, Stats { tasks_per_worker, .. }) =
            (start.elapsed().as_secs_f64(), rt.stats().since(&before));
        check_factor(order, |i, j| a[(i, j)])?;
        if run > 0 {
            report(seconds, 0.0, &tasks_per_worker);
        }
    }
    Ok(())
}

fn fib(rt: &Runtime, n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = rt.join(|| fib(rt, n - 1), || fib(rt, n - 2));
    a + b
}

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

/// Reports the process's peak resident bytes in place of a kernel's time.
fn chain(rt: &Runtime, tasks: u64) -> Result<()> {
    let (mut count, start) = (0, Instant::now());
    rt.scope(|s| {
        let count = s.lend(&mut count);
        (0..tasks).for_each(|_| s.submit(count.write(), |count| *count += 1));
    })?;
    if count != tasks {
        return Err("a wrong count".into());
    }
    report(start.elapsed().as_secs_f64(), peak_bytes()?, &rt.stats().tasks_per_worker);
    Ok(())
}

/// The most memory that the process has had resident.
pub(crate) fn peak_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(1024.0 * peak.ok_or("no peak in /proc/self/status")?.trim().parse::<f64>()?)
}
