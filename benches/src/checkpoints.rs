//! What saving checkpoints adds to a run that keeps every core busy.

use std::time::Instant;

use neardag::{Runtime, Submit};
use neardag_checkpoint::{Checkpoints, State};

use crate::contender::alternate;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

const BLOCKS: usize = 128;
const BLOCK_VALUES: usize = 1 << 17;
const STEPS: u64 = 400;

/// The seconds of a diffusion through a ring of blocks, with a checkpoint after every so many steps. They include the
/// wait for the last one.
fn diffuse(rt: &Runtime, steps_per_checkpoint: u64) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let checkpoints = Checkpoints::new(&folder);
    let start = Instant::now();
    rt.scope(|s| {
        let rows =
            [(); 2].map(|()| Vec::from_iter((0..BLOCKS).map(|_| s.scratch::<f64>(BLOCK_VALUES))));
        for (block, index) in rows[0].iter().zip(0..) {
            s.submit(block.write(), move |block| block.fill(f64::from(index)));
        }
        for step in 1..=STEPS {
            let [from, to] = [step + 1, step].map(|row| &rows[row as usize % 2]);
            for block in 0..BLOCKS {
                let access = (
                    from[(block + BLOCKS - 1) % BLOCKS].read(),
                    from[block].read(),
                    to[block].write(),
                );
                s.submit(access, |(left, own, new)| {
                    new[0] = 0.5 * (left[BLOCK_VALUES - 1] + own[0]);
                    new[1..]
                        .iter_mut()
                        .zip(own.windows(2))
                        .for_each(|(new, old)| *new = 0.5 * (old[0] + old[1]));
                });
            }
            if step % steps_per_checkpoint == steps_per_checkpoint / 2 {
                checkpoints.save(s.any(), step, &State::new().with("u", to.iter().copied()));
            }
        }
    })?;
    Ok(start.elapsed().as_secs_f64())
}

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let rt = Runtime::builder().workers(options.workers).build()?;
    let periods = [
        ("none", 4 * STEPS),
        ("one in 400 steps", 400),
        ("one in 100 steps", 100),
        ("one in 25 steps", 25),
    ];
    let rounds = alternate(options, &periods, |&(_, period)| diffuse(&rt, period))?;
    let seconds: Vec<_> = rounds.into_iter().map(Series::from_iter).collect();
    for ((contender, _), own) in periods.into_iter().zip(&seconds) {
        let figure = format!("{}, {}", own.show(" s"), own.over(&seconds[0]).show("×"));
        table.add(Row {
            measure: "diffusion, with checkpoints of 128 MiB",
            contender,
            figure,
            ..Row::default()
        });
    }
    Ok(())
}
