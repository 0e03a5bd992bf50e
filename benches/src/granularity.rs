//! The shortest stencil task that each runtime runs at 70% efficiency.

use neardag_lab::internal::{Axes, Curve, write_svg};
use neardag_lab::metg::{self, Sample};

use crate::contender::{Contender, alternate, best_of_families};
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

pub(crate) const EFFICIENCY: f64 = 0.7;
const LONGEST_KERNEL_NS: f64 = 600_000.0;

/// A point of a sweep.
pub(crate) struct Point {
    sample: Sample,
    /// The idlest worker's share of the run's tasks.
    least_share: f64,
}

/// Steps for a run of about 15 ms on each worker, kept to what the slowest peer gets through quickly.
pub(crate) fn steps(workers: usize, width: u32, kernel_ns: f64) -> u32 {
    let fewest_tasks = 160.0 * workers as f64;
    let tasks = (15e6 * workers as f64 / kernel_ns).min(16_000.0).max(fewest_tasks);
    tasks as u32 / width
}

/// Runs the stencil with ever longer kernels, until it is efficient.
pub(crate) fn sweep(
    contender: &Contender,
    workers: usize,
    width: u32,
    lengths_ns: &[f64],
) -> Result<Vec<Point>> {
    let steps = |ns| steps(workers, width, ns);
    let mut points: Vec<Point> = Vec::new();
    for lengths in lengths_ns.chunks(7) {
        let job: String = lengths.iter().map(|&ns| format!(" {}:{ns}", steps(ns))).collect();
        for (timing, &ns) in
            contender.run(workers, &format!("stencil {width}{job}"))?.iter().zip(lengths)
        {
            let tasks = u64::from(steps(ns) * width);
            if timing.tasks_per_worker.iter().sum::<u64>() != tasks {
                return Err(format!("{} did not run {tasks} tasks", contender.name()).into());
            }
            points.push(Point {
                sample: Sample::new(timing.kernel_ns, timing.seconds, tasks, workers),
                least_share: timing.least_share(),
            });
        }
        if points.last().is_some_and(|point| point.sample.efficiency > 0.85) {
            break;
        }
    }
    Ok(points)
}

pub(crate) fn metg_us(points: &[Point]) -> f64 {
    let samples: Vec<_> = points.iter().map(|point| point.sample).collect();
    metg::at(&samples, EFFICIENCY).map_or(f64::INFINITY, |ns| ns / 1e3)
}

/// The median over the rounds at each length that every round reached.
fn curve(name: String, rounds: &[Vec<Point>]) -> Curve {
    let median = |index: usize, figure: fn(Sample) -> f64| {
        rounds.iter().map(|points| figure(points[index].sample)).collect::<Series>().median()
    };
    let lengths = rounds.iter().map(Vec::len).min().unwrap_or(0);
    let points =
        (0..lengths).map(|i| (median(i, |s| s.task_ns / 1e3), median(i, |s| s.efficiency)));
    Curve { name, points: points.map(|(us, efficiency)| (us, 100.0 * efficiency)).collect() }
}

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let mut contenders = Contender::all(options)?;
    // The stencil has no priorities.
    contenders.retain(|contender| !contender.setting.starts_with("prio"));
    contenders.insert(1, Contender::built_in("neardag, replayed", "replay")?);
    let families: Vec<_> = contenders.iter().map(|contender| contender.family).collect();
    let lengths: Vec<_> =
        metg::kernel_lengths().filter(|ns| (100.0..LONGEST_KERNEL_NS).contains(ns)).collect();
    let mut panels = Vec::new();
    for width in [16, 2] {
        let sweeps = alternate(options, &contenders, |contender| {
            sweep(contender, options.workers, width, &lengths)
        })?;
        let metgs: Vec<Series> =
            sweeps.iter().map(|rounds| rounds.iter().map(|p| metg_us(p)).collect()).collect();
        let best = best_of_families(&families, &metgs);
        for &index in &best {
            let at_metg = |points: &Vec<Point>| {
                points.iter().find(|p| p.sample.efficiency >= EFFICIENCY).map(|p| p.least_share)
            };
            table.add(Row {
                measure: &format!("METG at 70%, width {width}"),
                contender: &contenders[index].name(),
                figure: metgs[index].show(" µs"),
                lead: (index > 1).then(|| metgs[index].over(&metgs[0])),
                least_share: sweeps[index].iter().filter_map(at_metg).min_by(f64::total_cmp),
            });
        }
        let curves = best.iter().map(|&index| curve(contenders[index].name(), &sweeps[index]));
        panels.push((
            format!("Stencil of width {width}, {} workers", options.workers),
            curves.collect(),
        ));
    }
    let axes = Axes { x: ("mean task length, µs", 0.1..500.0), y: ("efficiency, %", 0.0..100.0) };
    Ok(write_svg(&axes, &panels, &mut std::fs::File::create(&options.plot)?)?)
}
