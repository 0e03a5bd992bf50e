//! neardag's side of each benchmark, with the interface of `peers/main.c`.

use std::time::Instant;

use neardag::{Runtime, Stats};
use neardag_lab::{Bench, Graph, Kernel, Pattern};
use neardag_linalg::{self as linalg, Backend, Kernels, TiledMatrix};

use crate::driver_common::{SweepPoint, check_factor, original, peak_bytes, report, time_fib};
use crate::{Result, application_driver, cuda_driver, dense_driver, rayon_driver};

pub(crate) fn run(words: &[&str]) -> Result<()> {
    let [driver, workers, job @ ..] = words else { return Err("too few arguments".into()) };
    let workers = workers.parse()?;
    let replay = *driver == "replay";
    let rt = || Runtime::builder().workers(workers).build();
    match (*driver, job) {
        (_, [job @ ("heat" | "cg"), size, steps]) => {
            application_driver::run(driver, workers, job, size.parse()?, steps.parse()?)
        }
        ("cuda", _) => cuda_driver::run(workers, job),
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
        (_, ["spill", order]) => crate::spill::factor(&rt()?, order.parse()?),
        (_, ["growth", case, size]) => crate::growth::run(workers, case.parse()?, size.parse()?),
        (_, ["chain", tasks]) => chain(&rt()?, tasks.parse()?),
        _ => Err(format!("unknown job {job:?}").into()),
    }
}

fn stencil(rt: &Runtime, width: u32, points: &[&str], replay: bool) -> Result<()> {
    let bench = |steps| {
        Graph::new(Pattern::Stencil1d, width, steps, 3)
            .map(|g| Bench::new(g, Kernel::Compute).replay(replay))
    };
    // The first run only warms the runtime up.
    bench(100)?.run(rt)?;
    for text in points {
        let SweepPoint { steps, kernel_ns } = text.parse()?;
        let bench = bench(steps)?.task_ns(kernel_ns);
        let run = bench.run(rt)?;
        report(run.seconds, bench.kernel_ns(), &run.stats.tasks_per_worker);
    }
    Ok(())
}

/// Factors a matrix `runs + 1` times and, like every contender, reports all runs but the first.
fn cholesky(rt: &Runtime, order: usize, tile: usize, runs: usize) -> Result<()> {
    let kernels = Kernels::new(Backend::OpenBlas, tile)?;
    for run in 0..=runs {
        let mut a = TiledMatrix::from_fn(rt, order, order, tile, |i, j| original(i, j, order))?;
        let before = rt.stats();
        let start = Instant::now();
        rt.scope(|s| linalg::cholesky(kernels, &a.lend(s)))??;
        let seconds = start.elapsed().as_secs_f64();
        let Stats { tasks_per_worker, .. } = rt.stats().since(&before);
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

/// Runs a chain of tasks, and reports the process's peak resident bytes in place of a kernel's
/// time.
fn chain(rt: &Runtime, tasks: u64) -> Result<()> {
    let mut count = 0;
    let start = Instant::now();
    rt.scope(|s| {
        let count = s.lend(&mut count);
        for _ in 0..tasks {
            s.submit(count.write(), |count| *count += 1);
        }
    })?;
    if count != tasks {
        return Err("a wrong count".into());
    }
    report(start.elapsed().as_secs_f64(), peak_bytes()?, &rt.stats().tasks_per_worker);
    Ok(())
}
