//! A simulation on any number of ranks that saves checkpoints, and goes on from the latest.

use std::path::Path;
use std::time::Duration;

use neardag::ranks::Group;
use neardag::{Submit, Sum};
use neardag_checkpoint::{Checkpoints, Error, State};

const CELLS: u64 = 10;
const WORDS: usize = 5000;
/// The number of steps in a whole run.
pub const STEPS: u64 = 24;
const STEPS_PER_SAVE: u64 = 3;

/// Mixes a cell's neighbour into it, and notes the result in a log that grows.
fn advance(left: &[u64], own: &mut [u64], log: &mut Vec<u64>) {
    for (own, left) in own.iter_mut().zip(left) {
        *own = (*own ^ left).rotate_left(7).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    }
    log.push(own[0]);
}

fn first_words(cell: u64) -> impl Iterator<Item = u64> {
    (cell << 32..).take(WORDS)
}

/// Every cell's words and log, and then the sum that the steps contribute to.
pub fn uninterrupted() -> Vec<u64> {
    let mut cells: Vec<_> =
        (0..CELLS).map(|cell| (Vec::from_iter(first_words(cell)), Vec::new())).collect();
    let mut sum = 0;
    for cell in (0..STEPS).flat_map(|_| 0..CELLS as usize) {
        let left = cells[(cell + CELLS as usize - 1) % CELLS as usize].0.clone();
        let (own, log) = &mut cells[cell];
        advance(&left, own, log);
        sum += own[1] >> 16;
    }
    cells.into_iter().flat_map(|(own, log)| own.into_iter().chain(log)).chain([sum]).collect()
}

/// Runs the steps after the latest checkpoint. Each of this rank's tasks calls `at_step`.
pub fn simulate(
    group: &Group<'_>,
    folder: &Path,
    at_step: &(dyn Fn(u64) + Sync),
) -> Result<Vec<u64>, Error> {
    let checkpoints = Checkpoints::new(folder).keep(2);
    group.scope(|s| {
        let ranks = s.size();
        let x = s.slices::<u64>("x", move |key| key as usize % ranks, |_| WORDS);
        let logs = s.values::<Vec<u64>>("log", move |key| key as usize % ranks);
        let sum = s.own_default_on::<u64>(ranks - 1);
        let state = State::new()
            .with("x", (0..CELLS).map(|cell| x.get(cell)))
            .with("logs", (0..CELLS).map(|cell| logs.get(cell)))
            .with("sum", [sum]);
        for cell in 0..CELLS {
            s.submit(x.get(cell).write(), move |own| {
                own.iter_mut().zip(first_words(cell)).for_each(|(own, first)| *own = first)
            });
        }
        let done = checkpoints.restore_latest(s, &state)?.unwrap_or(0);
        for step in done + 1..=STEPS {
            for cell in 0..CELLS {
                let left = x.get((cell + CELLS - 1) % CELLS);
                let access = (
                    x.get(cell).write(),
                    left.read(),
                    logs.get(cell).write(),
                    neardag::Handle::reduce(sum, Sum),
                );
                s.submit(access, move |(own, left, log, sum)| {
                    at_step(step);
                    advance(left, own, log);
                    *sum += own[1] >> 16;
                    std::thread::sleep(Duration::from_micros(100));
                });
            }
            if step % STEPS_PER_SAVE == 0 {
                checkpoints.save(s, step, &state);
            }
        }
        let mut result = Vec::new();
        for cell in 0..CELLS {
            s.inspect(x.get(cell), |own| result.extend(own))?;
            s.inspect(logs.get(cell), |log| result.extend(log))?;
        }
        result.push(Submit::inspect(s, sum, |sum| *sum)?);
        Ok(result)
    })?
}
