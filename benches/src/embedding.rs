//! What embedding costs: the solver example beside one scope, and the particle example's snapshots.

use std::time::{Duration, Instant};

use neardag::{Runtime, Submit};

use crate::contender::alternate;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

#[path = "../../examples/examples/particles.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod particles;
#[path = "../../examples/examples/solver.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod solver;

/// A step has two sweeps, and so 1,024 tasks.
const PARTS: usize = 512;
const STEPS: u32 = 500;

/// Who takes the solver's steps.
#[derive(Clone, Copy)]
enum Stepper {
    /// One scope, which looks at the solution after each step.
    Scope,
    Object,
    /// One scope, which lets the steps overlap.
    ScopeWithoutWaits,
}

/// The microseconds of a step, and the sum of the solution.
fn step_time(rt: &Runtime, stepper: Stepper, part_len: usize) -> Result<(f64, f64)> {
    let mut source = vec![1.0; PARTS * part_len];
    let micros = |start: Instant| start.elapsed().as_secs_f64() * 1e6 / f64::from(STEPS);
    let sum = |solution: &[f64]| solution.iter().sum::<f64>();
    if let Stepper::Object = stepper {
        let mut object = solver::Solver::new(rt, source, part_len)?;
        let start = Instant::now();
        for _ in 0..STEPS {
            object.step()?;
        }
        return Ok((micros(start), object.with_solution(sum)?));
    }
    rt.scope(|s| {
        let source = s.lend(&mut source[..]);
        let solution = s.scratch_like(source);
        let step = solver::record_step(s, source, solution, part_len);
        let steps_per_wait = if let Stepper::Scope = stepper { 1 } else { STEPS };
        let start = Instant::now();
        for _ in 0..STEPS / steps_per_wait {
            s.replay(&step, steps_per_wait.into());
            s.inspect(solution, |_| ())?;
        }
        Ok((micros(start), s.inspect(solution, sum)?))
    })?
}

/// Adds a row for each contender, with its ratio to the first.
fn add_rows(table: &mut Table, measure: &str, unit: &str, rows: &[(&str, Series)]) {
    for (index, (contender, series)) in rows.iter().enumerate() {
        let lead = (index > 0).then(|| series.over(&rows[0].1));
        table.add(Row { measure, contender, figure: series.show(unit), lead, least_share: None });
    }
}

fn solver_steps(rt: &Runtime, options: &Options, table: &mut Table) -> Result<()> {
    let steppers = [
        ("one scope", Stepper::Scope),
        ("a solver object", Stepper::Object),
        ("one scope, with no wait between steps", Stepper::ScopeWithoutWaits),
    ];
    for part_len in [16, 1024] {
        let turns =
            alternate(options, &steppers, |&(_, stepper)| step_time(rt, stepper, part_len))?;
        if turns.iter().flatten().any(|(_, sum)| *sum != turns[0][0].1) {
            return Err("the solvers disagree".into());
        }
        let micros = turns.iter().map(|runs| runs.iter().map(|run| run.0).collect());
        let rows: Vec<_> = steppers.iter().map(|(name, _)| *name).zip(micros).collect();
        add_rows(table, &format!("a step of 1,024 tasks of {part_len} points"), " µs", &rows);
    }
    Ok(())
}

fn snapshots(rt: &Runtime, options: &Options, table: &mut Table) -> Result<()> {
    const STEPS: usize = 1000;
    let world = rt.world()?;
    let save = |_: usize, _: &[particles::Particle]| {
        std::thread::sleep(Duration::from_millis(10));
        Ok(())
    };
    let periods = [("no snapshots", STEPS + 1), ("one in 20 steps", 20), ("one in 5 steps", 5)];
    let turns = alternate(options, &periods, |&(_, steps_per_snapshot)| {
        let ring = particles::Ring {
            cells: 64,
            densest: 500,
            steps: STEPS,
            steps_per_snapshot,
            steps_per_balance: 100,
            steps_per_checkpoint: STEPS,
        };
        let start = Instant::now();
        ring.simulate(&world, None, &save)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    })?;
    let millis = turns.into_iter().map(Series::from_iter);
    let rows: Vec<_> = periods.iter().map(|(name, _)| *name).zip(millis).collect();
    add_rows(table, "particles, with snapshots that block for 10 ms", " ms", &rows);
    Ok(())
}

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let rt = Runtime::builder().workers(options.workers).build()?;
    solver_steps(&rt, options, table)?;
    snapshots(&rt, options, table)
}
