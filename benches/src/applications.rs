//! The heat and conjugate gradient examples, beside the same loops under rayon and OpenMP.

use std::time::Instant;

use neardag::Runtime;
use rayon::prelude::*;

use self::conjugate_gradients::{Sparse, advance, turn};
use self::heat::{Plate, ROUND, change, relax};
use crate::contender::{Contender, alternate, best_of_families};
use crate::dense::median_run;
use crate::driver::report;
use crate::table::{Row, Series, Table};
use crate::{Options, Result, rayon_driver};

#[path = "../../examples/examples/conjugate_gradients.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod conjugate_gradients;
#[path = "../../examples/examples/heat.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod heat;

const RUNS: usize = 3;

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let mut all = Vec::new();
    for (family, parts) in
        ["neardag", "rayon"].into_iter().flat_map(|family| [1, 4, 16].map(|parts| (family, parts)))
    {
        let mut contender = Contender::built_in(family, family)?.with("PARTS_PER_WORKER", parts);
        contender.setting = format!("{parts} per worker");
        all.push(contender);
    }
    for (family, file) in [("OpenMP, GCC", "loops-gcc"), ("OpenMP, LLVM", "loops-llvm")] {
        for schedule in ["static", "guided"] {
            let mut openmp =
                Contender::openmp(options, family, file).with("OMP_SCHEDULE", schedule);
            openmp.setting = schedule.into();
            all.push(openmp);
        }
    }
    for (measure, job) in [
        ("heat, 4096 × 4096, 40 steps", "heat 4096 40"),
        ("heat, 1024 × 1024, 600 steps", "heat 1024 600"),
        ("conjugate gradients, order 10⁶, 64 steps", "cg 1000 64"),
        ("conjugate gradients, order 90,000, 320 steps", "cg 300 320"),
    ] {
        let turns =
            alternate(options, &all, |contender| median_run(contender.run(options.workers, job)?))?;
        // In place of a kernel's time, each has given a checksum.
        if turns
            .iter()
            .flatten()
            .any(|run| (run.kernel_ns / turns[0][0].kernel_ns - 1.0).abs() > 1e-6)
        {
            return Err(format!("the contenders disagree on {job}").into());
        }
        let millis: Vec<Series> =
            turns.iter().map(|runs| runs.iter().map(|run| 1e3 * run.seconds).collect()).collect();
        let bests = best_of_families(
            &all.iter().map(|contender| contender.family).collect::<Vec<_>>(),
            &millis,
        );
        for &best in &bests {
            let (figure, lead) = (
                millis[best].show(" ms"),
                (best != bests[0]).then(|| millis[best].over(&millis[bests[0]])),
            );
            table.add(Row {
                measure,
                contender: &all[best].name(),
                figure,
                lead,
                least_share: None,
            });
        }
    }
    Ok(())
}

/// Reports the seconds and a checksum of each run but the first.
pub(crate) fn drive(
    driver: &str,
    workers: usize,
    job: &str,
    size: usize,
    steps: usize,
) -> Result<()> {
    let pool = (driver == "rayon").then(|| rayon_driver::pinned(workers)).transpose()?;
    let rt = pool.is_none().then(|| Runtime::builder().workers(workers).build()).transpose()?;
    let (parts, a) = (
        std::env::var("PARTS_PER_WORKER")?.parse::<usize>()? * workers,
        Sparse::laplacian(if job == "cg" { size } else { 1 }),
    );
    for run in 0..=RUNS {
        let mut vectors = [0.0, 1.0, 1.0, 0.0].map(|value| touched(a.order(), value));
        let start = Instant::now();
        let (seconds, sum) = match (&rt, &pool, job) {
            (Some(rt), _, "heat") => our_heat(rt, size, parts, steps)?,
            (_, Some(pool), "heat") => pool.install(|| rayon_heat(size, parts, steps)),
            (Some(rt), ..) => {
                conjugate_gradients::solve(
                    rt,
                    &a,
                    vectors.each_mut().map(|v| &mut v[..]),
                    parts,
                    0.0,
                    steps as u64,
                )?;
                (start.elapsed().as_secs_f64(), vectors[0].iter().sum())
            }
            (_, pool, _) => {
                pool.as_ref()
                    .ok_or("no pool")?
                    .install(|| rayon_gradients(&a, &mut vectors, parts, steps));
                (start.elapsed().as_secs_f64(), vectors[0].iter().sum())
            }
        };
        (run > 0).then(|| report(seconds, sum, &[]));
    }
    Ok(())
}

/// A vector whose pages exist.
fn touched(len: usize, value: f64) -> Vec<f64> {
    std::iter::repeat_with(|| std::hint::black_box(value)).take(len).collect()
}

fn our_heat(rt: &Runtime, cols: usize, strips: usize, steps: usize) -> Result<(f64, f64)> {
    let (plate, world) = (
        Plate {
            cols,
            strips,
            strip_rows: cols / strips,
            tolerance: 0.0,
            most_rounds: steps / ROUND,
        },
        rt.world()?,
    );
    let mut own = plate.cold(&world)?;
    own.iter_mut().flat_map(|(_, grids)| grids).for_each(|grid| grid.fill(0.0));
    let start = Instant::now();
    plate.heat(&world, &mut own)?;
    Ok((start.elapsed().as_secs_f64(), own.iter().flat_map(|(_, [grid, _])| grid.iter()).sum()))
}

fn rayon_heat(cols: usize, strips: usize, steps: usize) -> (f64, f64) {
    let (len, [mut old, mut new]) =
        (cols / strips * cols, [(); 2].map(|()| touched(cols * cols, 0.0)));
    let (hot, cold, start) = (vec![1.0; cols], vec![0.0; cols], Instant::now());
    for step in 1..=steps {
        let changes = new.par_chunks_mut(len).enumerate().map(|(k, new)| {
            let (before, (own, after)) = (&old[..k * len], old[k * len..].split_at(len));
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
    (start.elapsed().as_secs_f64(), old.iter().sum())
}

fn rayon_gradients(a: &Sparse, [x, r, p, q]: &mut [Vec<f64>; 4], parts: usize, steps: usize) {
    let (part, mut rr) = (a.order().div_ceil(parts), r.iter().map(|r| r * r).sum::<f64>());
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
