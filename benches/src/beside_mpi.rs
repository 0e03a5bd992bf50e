//! Two ranks of one core each, beside the same programs in hand-written MPI.

use std::process::Command;

use neardag_lab::Kernel;
use neardag_lab::metg::{self, Sample};

use crate::granularity::{self, EFFICIENCY};
use crate::rank_programs::WIDTH;
use crate::table::{Row, Series, Table};
use crate::turns::{Measure, microseconds, mpirun, one_rank, take_turns};
use crate::{Options, Result, child};

/// About how long each timing takes. Contenders whose turns are close together meet the same noise.
const RUN_US: f64 = 120_000.0;

/// Runs a `job` of words, and returns the figures that rank 0 prints.
fn figures(mut command: Command, job: &str) -> Result<Vec<f64>> {
    command.args(job.split(' '));
    let output = child::output(job, command, None)?;
    Ok(output.split_whitespace().map(str::parse).collect::<std::result::Result<_, _>>()?)
}

/// A job of one of the drivers in `peers/`.
fn peer(options: &Options, driver: &str, job: &str) -> Result<Vec<f64>> {
    let mut command = mpirun("core");
    command.arg(options.peers.join(driver));
    figures(command, job)
}

/// A job of `rank_driver.rs`, which `launcher` starts.
fn ours_under(mut launcher: Command, job: &str) -> Result<Vec<f64>> {
    launcher.arg(std::env::current_exe()?).arg("rank");
    figures(launcher, job)
}

fn ours(job: &str) -> Result<Vec<f64>> {
    ours_under(mpirun("core"), job)
}

/// The words for a run of `RUN_US`: an even number of steps, and the iterations of a kernel of `task_us`.
fn steps_and_iterations(task_us: f64, tasks_per_step: u64) -> String {
    const TRIAL: u64 = 1 << 14;
    let iterations = task_us * 1e3 / Kernel::Compute.time_ns(TRIAL, 0, 2) * TRIAL as f64;
    let steps = (RUN_US / task_us) as u64 / tasks_per_step;
    format!("{} {iterations:.0}", steps / 2 * 2)
}

/// Times the contenders, and gives each one's lead over the last.
fn compare(
    options: &Options,
    table: &mut Table,
    measure: &str,
    all: &[(&str, Measure<'_>)],
) -> Result<()> {
    let all = take_turns(options, all)?;
    let reference: &Series = &all.last().ok_or("no contender")?.1;
    for (contender, seconds) in &all {
        let lead = contender.starts_with("neardag").then(|| reference.over(seconds));
        table.add(Row {
            measure,
            contender,
            figure: microseconds(seconds),
            lead,
            ..Row::default()
        });
    }
    Ok(())
}

pub(crate) fn steps(options: &Options, table: &mut Table) -> Result<()> {
    for step_us in [10.0, 100.0, 600.0, 3000.0] {
        let size = steps_and_iterations(step_us, 1);
        let time = |driver, job| Ok(peer(options, driver, &format!("{job} {size}"))?[0]);
        let all: [(_, Measure<'_>); 3] = [
            ("neardag from C", &|| time("neardag-step", "submitted")),
            ("neardag from C, replayed", &|| time("neardag-step", "replayed")),
            ("MPI_Sendrecv", &|| time("mpi", "step")),
        ];
        compare(options, table, &format!("a step of {step_us} µs and an exchange"), &all)?;
    }
    let all: [(_, Measure<'_>); 3] = [
        ("neardag", &|| Ok(ours("all-reduce submitted 20000")?[0])),
        ("neardag, replayed", &|| Ok(ours("all-reduce replayed 20000")?[0])),
        ("MPI_Allreduce", &|| Ok(peer(options, "mpi", "all-reduce 200000")?[0])),
    ];
    compare(options, table, "all-reduce of a word", &all)
}

/// The METG in seconds, from a driver that takes a sweep's points.
fn metg_seconds(run: impl Fn(&str) -> Result<Vec<f64>>) -> Result<f64> {
    let lengths: Vec<_> =
        metg::kernel_lengths().filter(|ns| (50.0..50_000.0).contains(ns)).collect();
    let steps = |ns| granularity::steps(2, WIDTH as u32, ns);
    let points: Vec<_> = lengths.iter().map(|&ns| format!("{}:{ns}", steps(ns))).collect();
    let figures = run(&points.join(" "))?;
    let sample = |(pair, &ns): (&[f64], &f64)| {
        Sample::new(pair[1], pair[0], u64::from(steps(ns)) * WIDTH, 2)
    };
    let samples: Vec<_> = figures.chunks_exact(2).zip(&lengths).map(sample).collect();
    Ok(metg::at(&samples, EFFICIENCY).map_or(f64::INFINITY, |ns| ns / 1e9))
}

pub(crate) fn stencils(options: &Options, table: &mut Table) -> Result<()> {
    let our_metg = |form| metg_seconds(|points| ours(&format!("stencil {form} {points}")));
    let their_metg =
        |form| metg_seconds(|points| peer(options, "mpi", &format!("stencil {form} {points}")));
    let all: [(_, Measure<'_>); 5] = [
        ("neardag", &|| our_metg("submitted")),
        ("neardag, launched", &|| our_metg("launched")),
        ("neardag, replayed", &|| our_metg("replayed")),
        ("MPI, overlapping", &|| their_metg("overlaps")),
        ("MPI", &|| their_metg("waits")),
    ];
    compare(options, table, "METG at 70%, width 16, two ranks", &all)?;

    let size = steps_and_iterations(100.0, WIDTH / 2);
    let our_time = |form, lends| {
        let mut launcher = mpirun("core");
        launcher.env("NEARDAG_LEND_CORES", lends);
        Ok(ours_under(launcher, &format!("random {form} {size}"))?[0])
    };
    let their_time = |form| Ok(peer(options, "mpi", &format!("random {form} {size}"))?[0]);
    let all: [(_, Measure<'_>); 5] = [
        ("neardag", &|| our_time("submitted", "false")),
        ("neardag, replayed", &|| our_time("replayed", "false")),
        ("neardag, lending cores", &|| our_time("submitted", "true")),
        ("MPI, overlapping", &|| their_time("overlaps")),
        ("MPI", &|| their_time("waits")),
    ];
    compare(options, table, "a step of 16 tasks of 0 to 200 µs", &all)
}

pub(crate) fn lending(options: &Options, table: &mut Table) -> Result<()> {
    for task_us in [100.0, 1000.0] {
        let job = format!("uneven submitted {}", steps_and_iterations(task_us, WIDTH / 2));
        let time = |launcher| Ok(ours_under(launcher, &job)?[0]);
        let alone = || {
            let mut launcher = Command::new("taskset");
            launcher.args(["-c", "0,1"]);
            time(launcher)
        };
        let all: [(_, Measure<'_>); 3] = [
            ("neardag, two siblings", &|| time(mpirun("none"))),
            ("neardag, two bound ranks", &|| time(mpirun("core"))),
            ("one process of two workers", &alone),
        ];
        compare(
            options,
            table,
            &format!("90% of the work on one rank, tasks of {task_us} µs"),
            &all,
        )?;
    }
    Ok(())
}

/// The heat program of `docs/adopting.md`: each step of its conversion, beside the original.
pub(crate) fn adopting(options: &Options, table: &mut Table) -> Result<()> {
    for (side, steps) in [(256, 8000), (1024, 600), (4096, 20)] {
        for (ranks, cores) in [(2, "two ranks"), (1, "one rank of two cores")] {
            let time = |version: &str| {
                let program = options.peers.join(format!("heat-{version}"));
                let mut command = if ranks == 2 { mpirun("core") } else { one_rank() };
                command.arg(program);
                let printed = figures(command, &format!("{side} {} {steps}", side / ranks))?;
                Ok(printed[1] / f64::from(steps))
            };
            let all: [(_, Measure<'_>); 4] = [
                ("neardag, one loop", &|| time("1_one_loop")),
                ("neardag, one scope", &|| time("2_one_scope")),
                ("neardag, shared data", &|| time("3_shared")),
                ("MPI and OpenMP", &|| time("0_original")),
            ];
            compare(options, table, &format!("a step of heat on {side}², {cores}"), &all)?;
        }
    }
    Ok(())
}
