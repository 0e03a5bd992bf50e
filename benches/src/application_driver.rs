//! neardag's and rayon's side of the heat and conjugate gradient benchmarks.

use std::time::Instant;

use neardag::Runtime;
use rayon::ThreadPool;
use rayon::prelude::*;

use self::conjugate_gradients::{Sparse, advance, turn};
use self::heat::{Plate, ROUND, change, relax};
use crate::driver_common::report;
use crate::{Result, rayon_driver};

#[path = "../../examples/examples/conjugate_gradients.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod conjugate_gradients;
#[path = "../../examples/examples/heat.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod heat;

const RUNS: usize = 3;

/// What runs the parallel loops.
enum Threads {
    Neardag(Box<Runtime>),
    Rayon(ThreadPool),
}

/// What one run measured.
struct Checked {
    seconds: f64,
    /// The sum of the result's entries, on which all contenders must agree.
    checksum: f64,
}

/// Reports the seconds and a checksum of each run but the first.
pub(crate) fn run(
    driver: &str,
    workers: usize,
    job: &str,
    size: usize,
    steps: usize,
) -> Result<()> {
    let threads = match driver {
        "rayon" => Threads::Rayon(rayon_driver::pinned(workers)?),
        _ => Threads::Neardag(Box::new(Runtime::builder().workers(workers).build()?)),
    };
    let parts = std::env::var("PARTS_PER_WORKER")?.parse::<usize>()? * workers;
    // A strip has at least one row.
    let parts = if job == "heat" { parts.min(size) } else { parts };
    let a = Sparse::laplacian(if job == "cg" { size } else { 1 });
    for run in 0..=RUNS {
        let mut vectors = [0.0, 1.0, 1.0, 0.0].map(|value| touched(a.order(), value));
        let start = Instant::now();
        let Checked { seconds, checksum } = match (&threads, job) {
            (Threads::Neardag(rt), "heat") => our_heat(rt, size, parts, steps)?,
            (Threads::Rayon(pool), "heat") => pool.install(|| rayon_heat(size, parts, steps)),
            (Threads::Neardag(rt), _) => {
                let slices = vectors.each_mut().map(|vector| &mut vector[..]);
                conjugate_gradients::solve(rt, &a, slices, parts, 0.0, steps as u64)?;
                Checked {
                    seconds: start.elapsed().as_secs_f64(),
                    checksum: vectors[0].iter().sum(),
                }
            }
            (Threads::Rayon(pool), _) => {
                pool.install(|| rayon_gradients(&a, &mut vectors, parts, steps));
                Checked {
                    seconds: start.elapsed().as_secs_f64(),
                    checksum: vectors[0].iter().sum(),
                }
            }
        };
        if run > 0 {
            report(seconds, checksum, &[]);
        }
    }
    Ok(())
}

/// The share of heat's tasks that ran on the core that had written their largest input.
pub(crate) fn heat_on_writer(workers: usize, cols: usize, strips: usize) -> Result<f64> {
    let rt = Runtime::builder().workers(workers).build()?;
    our_heat(&rt, cols, strips, 200)?;
    Ok(rt.stats().writer_share().ok_or("the machine's caches are not known")?)
}

/// A vector whose pages exist.
fn touched(len: usize, value: f64) -> Vec<f64> {
    std::iter::repeat_with(|| std::hint::black_box(value)).take(len).collect()
}

fn our_heat(rt: &Runtime, cols: usize, strips: usize, steps: usize) -> Result<Checked> {
    let plate = Plate {
        cols,
        strips,
        strip_rows: cols / strips,
        tolerance: 0.0,
        most_rounds: steps / ROUND,
    };
    let world = rt.world()?;
    let mut own = plate.cold(&world)?;
    for grid in own.iter_mut().flat_map(|(_, grids)| grids) {
        grid.fill(0.0);
    }
    let start = Instant::now();
    plate.heat(&world, &mut own)?;
    let seconds = start.elapsed().as_secs_f64();
    Ok(Checked { seconds, checksum: own.iter().flat_map(|(_, [grid, _])| grid.iter()).sum() })
}

fn rayon_heat(cols: usize, strips: usize, steps: usize) -> Checked {
    let len = cols / strips * cols;
    let [mut old, mut new] = [(); 2].map(|()| touched(cols * cols, 0.0));
    let hot = vec![1.0; cols];
    let cold = vec![0.0; cols];
    let start = Instant::now();
    for step in 1..=steps {
        let changes = new.par_chunks_mut(len).enumerate().map(|(k, new)| {
            let before = &old[..k * len];
            let (own, after) = old[k * len..].split_at(len);
            relax(
                before.rchunks(cols).next().unwrap_or(&hot),
                own,
                after.get(..cols).unwrap_or(&cold),
                new,
            );
            if step % ROUND == 0 { change(own, new) } else { 1.0 }
        });
        if changes.reduce(|| 0.0, f64::max) == 0.0 {
            break;
        }
        std::mem::swap(&mut old, &mut new);
    }
    Checked { seconds: start.elapsed().as_secs_f64(), checksum: old.iter().sum() }
}

fn rayon_gradients(a: &Sparse, [x, r, p, q]: &mut [Vec<f64>; 4], parts: usize, steps: usize) {
    let part = a.order().div_ceil(parts);
    let mut rr = r.iter().map(|r| r * r).sum::<f64>();
    for _ in 0..steps {
        let pq: f64 =
            q.par_chunks_mut(part).enumerate().map(|(k, q)| a.multiply(k * part, p, q)).sum();
        let all = (
            p.par_chunks(part),
            q.par_chunks(part),
            x.par_chunks_mut(part),
            r.par_chunks_mut(part),
        );
        let new: f64 = all.into_par_iter().map(|(p, q, x, r)| advance(rr / pq, p, q, x, r)).sum();
        (r.par_chunks(part), p.par_chunks_mut(part))
            .into_par_iter()
            .for_each(|(r, p)| turn(new / rr, r, p));
        rr = new;
    }
}
