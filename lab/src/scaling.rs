//! How simulated outcomes scale with their workers and ranks.
//!
//! ```
//! use neardag_lab::{Simulator, Workload, scaling};
//!
//! let graph = Workload::parse("digraph { a -> b; a -> c }")?;
//! let outcomes = [1, 2].map(|cores| Simulator::with_cores(cores).run(&graph).unwrap());
//! let on_two = scaling::of(&outcomes)[1];
//! assert_eq!((on_two.speed_up, on_two.efficiency), (1.5, 0.75));
//! # Ok::<(), neardag_lab::Error>(())
//! ```

use std::io::{self, Write};

use crate::Outcome;
use crate::plot::{Axes, Curve, Panel, write_panels};

/// An outcome beside its base: the one with the same policy and placement that has the fewest workers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scaling {
    /// How many times as fast the work got done. The work itself may be more, under weak scaling.
    pub speed_up: f64,
    /// The speed-up over how many times as many workers there were.
    pub efficiency: f64,
}

fn are_alike(a: &Outcome, b: &Outcome) -> bool {
    (&a.scheduler, a.placement) == (&b.scheduler, b.placement)
}

/// The scaling of each outcome.
pub fn of(outcomes: &[Outcome]) -> Vec<Scaling> {
    let scaling = |outcome: &Outcome| {
        let alike = outcomes.iter().filter(|other| are_alike(outcome, other));
        let base = alike.min_by_key(|other| other.all_workers()).unwrap_or(outcome);
        let ratio = |own: f64, base: f64| if own > 0.0 && base > 0.0 { own / base } else { 1.0 };
        // More ranks also pack more tiles, which is no gain.
        let growth = if outcome.weak_scaling { ratio(outcome.work, base.work) } else { 1.0 };
        let speed_up = growth / ratio(outcome.makespan, base.makespan);
        Scaling {
            speed_up,
            efficiency: speed_up * base.all_workers() as f64 / outcome.all_workers() as f64,
        }
    };
    outcomes.iter().map(scaling).collect()
}

/// Draws speed-up and efficiency over the number of workers, as SVG. Each policy and placement has a curve; and one for
/// each number of workers to a rank, if both those and the ranks differ.
///
/// # Errors
/// If `out` fails.
// Inlined so that plotters is compiled only in a program that draws.
#[inline]
pub fn write_svg(title: &str, outcomes: &[Outcome], out: &mut dyn Write) -> io::Result<()> {
    let scalings = of(outcomes);
    let differs =
        |part: fn(&Outcome) -> usize| outcomes.iter().any(|own| part(own) != part(&outcomes[0]));
    let has_both = differs(|own| own.ranks) && differs(|own| own.workers);
    let curves = |figure: fn(&Scaling) -> f64| {
        let mut curves: Vec<Curve> = Vec::new();
        for (outcome, scaling) in outcomes.iter().zip(&scalings) {
            let size =
                if has_both { format!(", ranks of {}", outcome.workers) } else { String::new() };
            let name = format!("{}, {}{size}", outcome.scheduler, outcome.placement)
                .replace(char::is_control, " ");
            let place = curves.iter().position(|curve| curve.name == name).unwrap_or_else(|| {
                curves.push(Curve { name, points: Vec::new() });
                curves.len() - 1
            });
            curves[place].points.push((outcome.all_workers() as f64, figure(scaling)));
        }
        curves.iter_mut().for_each(|curve| curve.points.sort_by(|a, b| a.0.total_cmp(&b.0)));
        curves
    };
    let counts = || outcomes.iter().map(|outcome| outcome.all_workers() as f64);
    let [least, most] = [counts().fold(f64::MAX, f64::min), counts().fold(1.0, f64::max)];
    let mut speed_ups = curves(|scaling| scaling.speed_up);
    speed_ups
        .push(Curve { name: "ideal".into(), points: vec![(least, 1.0), (most, most / least)] });
    let efficiencies = curves(|scaling| 100.0 * scaling.efficiency);

    let x = ("workers on all ranks", least.min(most) / 1.1..most * 1.1);
    let slowest = scalings.iter().map(|own| own.speed_up).fold(1.0, f64::min);
    let fastest = scalings.iter().map(|own| own.speed_up).fold(most / least, f64::max);
    let best = scalings.iter().map(|own| 100.0 * own.efficiency).fold(100.0, f64::max);
    let title = format!("{} (simulated)", title.replace(char::is_control, " "));
    let speed_up_axes =
        Axes { x: x.clone(), y: ("speed-up", slowest / 1.2..fastest.max(1.0) * 1.2) };
    let efficiency_axes = Axes { x, y: ("efficiency, %", 0.0..best * 1.05) };
    let panels = [
        Panel { title: &title, axes: &speed_up_axes, curves: &speed_ups },
        Panel { title: &title, axes: &efficiency_axes, curves: &efficiencies },
    ];
    write_panels(&panels, out)
}
