//! rayon's side of each benchmark. rayon has no dependencies between tasks, so parallel loops with
//! barriers stand in for them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use neardag_linalg::internal::{gemm, potrf, syrk, trsm};
use neardag_linalg::{Backend, Kernels};
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::Result;
use crate::driver_common::{SweepPoint, check_factor, original, report, time_fib};

#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

struct CountingPool {
    threads: ThreadPool,
    counts: Vec<Padded<AtomicU64>>,
}

/// What one job in the pool took.
struct Timed {
    seconds: f64,
    tasks_per_thread: Vec<u64>,
}

impl CountingPool {
    fn count_task(&self) {
        // Only this thread writes its count, so no locked instruction is needed.
        let count = &self.counts[rayon::current_thread_index().unwrap_or(0)].0;
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    /// Times `job` inside the pool, and resets the counts of tasks.
    fn time(&self, job: impl FnOnce() + Send) -> Timed {
        let seconds = self.threads.install(|| {
            let start = Instant::now();
            job();
            start.elapsed().as_secs_f64()
        });
        let tasks_per_thread = self.counts.iter().map(|count| count.0.swap(0, Relaxed)).collect();
        Timed { seconds, tasks_per_thread }
    }
}

pub(crate) fn pinned(workers: usize) -> Result<ThreadPool> {
    let cores = core_affinity::get_core_ids().ok_or("cannot list the cores")?;
    let pin = move |thread: usize| _ = core_affinity::set_for_current(cores[thread % cores.len()]);
    Ok(rayon::ThreadPoolBuilder::new().num_threads(workers).start_handler(pin).build()?)
}

pub(crate) fn run(workers: usize, job: &[&str]) -> Result<()> {
    let threads = pinned(workers)?;
    let pool = CountingPool { threads, counts: (0..workers).map(|_| Padded::default()).collect() };
    match job {
        ["stencil", width, points @ ..] => stencil(&pool, width.parse()?, points),
        ["cholesky", order, tile, _, runs] => {
            cholesky(&pool, order.parse()?, tile.parse()?, runs.parse()?)
        }
        ["fib", runs] => time_fib(runs.parse()?, |n| pool.threads.install(|| fib(n))),
        _ => Err(format!("unknown job {job:?}").into()),
    }
}

fn fib(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = rayon::join(|| fib(n - 1), || fib(n - 2));
    a + b
}

fn stencil(pool: &CountingPool, width: usize, points: &[&str]) -> Result<()> {
    let mut rows: [Vec<Padded<[u64; 2]>>; 2] =
        [(); 2].map(|()| (0..width).map(|_| Padded::default()).collect());
    let mut run = |steps: u32, amount: u64| {
        pool.time(|| {
            for step in 0..u64::from(steps) {
                rows.swap(0, 1);
                let [last, next] = &mut rows;
                let stamp = |step: u64, point: usize| step * width as u64 + point as u64;
                next.par_iter_mut().enumerate().for_each(|(point, Padded(output))| {
                    let inputs = point.saturating_sub(1)..width.min(point + 2);
                    assert!(
                        step == 0 || inputs.into_iter().all(|q| last[q].0[0] == stamp(step, q))
                    );
                    neardag_lab::Kernel::Compute.run(amount, &[], output);
                    output[0] = stamp(step + 1, point);
                    pool.count_task();
                });
            }
        })
    };
    run(100, 0);
    let kernel_ns = |amount| neardag_lab::Kernel::Compute.time_ns(amount, 0, 2);
    let iteration_ns = kernel_ns(1 << 14) / f64::from(1 << 14);
    for text in points {
        let SweepPoint { steps, kernel_ns: ns } = text.parse()?;
        let amount = (ns / iteration_ns).round() as u64;
        let Timed { seconds, tasks_per_thread } = run(steps, amount);
        report(seconds, kernel_ns(amount), &tasks_per_thread);
    }
    Ok(())
}

/// Factors column by column, with one parallel loop over the tiles below the diagonal.
fn cholesky(pool: &CountingPool, order: usize, tile: usize, runs: usize) -> Result<()> {
    let kernels = Kernels::<f64>::new(Backend::OpenBlas, tile)?;
    let tiles = order / tile;
    let rt = neardag::Runtime::builder().workers(1).build()?;
    // The matrix is laid out as neardag's is: in huge pages, with a skew after each column of
    // tiles.
    let area = tile * tile;
    let column_area = order * tile + 1024;
    let mut a = rt.buffer::<f64>(tiles * column_area)?;
    let place = |row: usize, col: usize| {
        col / tile * column_area + row / tile * area + col % tile * tile + row % tile
    };
    for run in 0..=runs {
        for col in 0..order {
            for row in col..order {
                a[place(row, col)] = original(row, col, order);
            }
        }
        let Timed { seconds, tasks_per_thread } = pool.time(|| {
            for j in 0..tiles {
                let (done, rest) = a.split_at_mut(j * column_area);
                let l = |i: usize, k: usize| &done[k * column_area + i * area..][..area];
                let (diagonal, below) = rest[j * area..tiles * area].split_at_mut(area);
                (0..j).for_each(|k| syrk(kernels, tile, l(j, k), diagonal));
                potrf(kernels, tile, diagonal).expect("the matrix is positive definite");
                (0..=j).for_each(|_| pool.count_task());
                below.par_chunks_mut(area).zip(j + 1..tiles).for_each(|(c, i)| {
                    (0..j).for_each(|k| gemm(kernels, tile, l(i, k), l(j, k), c));
                    trsm(kernels, tile, diagonal, c);
                    (0..=j).for_each(|_| pool.count_task());
                });
            }
        });
        check_factor(order, |row, col| a[place(row, col)])?;
        if run > 0 {
            report(seconds, 0.0, &tasks_per_thread);
        }
    }
    Ok(())
}
