//! Particles that migrate round a ring of cells, on any number of ranks: `mpirun -n 3 particles`.
//!
//! They start in a cloud, so some cells cost far more than others, and the cells are dealt out again
//! by their measured times. Snapshots are saved while the simulation goes on.
//!
//! `particles FOLDER` also keeps checkpoints there. It starts from the latest, on any number of ranks, and
//! goes back to it if a rank is lost.
#![forbid(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};

use neardag::ranks::Group;
use neardag::{AnyData, ErrorKind, Handle, Submit};
use neardag_checkpoint::{Checkpoints, Error, State};

/// A position within its cell, from 0 to 1, and a velocity.
pub(crate) type Particle = [f64; 2];
type Cell = Vec<Particle>;

/// The size of a simulation, and how many steps lie between its chores.
#[derive(Clone, Copy)]
pub(crate) struct Ring {
    pub(crate) cells: usize,
    /// The particles in the fullest cell at the start.
    pub(crate) densest: usize,
    pub(crate) steps: usize,
    pub(crate) steps_per_snapshot: usize,
    pub(crate) steps_per_balance: usize,
    pub(crate) steps_per_checkpoint: usize,
}

/// How a simulation went.
pub(crate) struct Outcome {
    /// The steps that it did not have to take, thanks to a checkpoint.
    restored_steps: usize,
    /// How many times a cell moved to another rank.
    moves: usize,
}

/// The particles of a cell push each other apart and move. Those that leave go to `leavers`, left and right.
fn push(cell: &mut Cell, leavers: [&mut Cell; 2]) {
    for i in 0..cell.len() {
        let gaps = cell.iter().map(|other| cell[i][0] - other[0]);
        let force: f64 = gaps.map(|gap| gap / (0.01 + gap * gap)).sum();
        cell[i][1] = (cell[i][1] + 1e-5 * force).clamp(-0.2, 0.2);
    }
    cell.retain_mut(|[position, velocity]| {
        *position += *velocity;
        let stays = (0.0..1.0).contains(position);
        if !stays {
            leavers[usize::from(*position > 0.0)].push([position.rem_euclid(1.0), *velocity]);
        }
        stays
    });
}

impl Ring {
    fn cloud(self, cell: usize) -> Cell {
        let count = self.densest / (1 + cell * 8 / self.cells);
        (0..count).map(|i| [i as f64 / count as f64, 0.02 * (i as f64).sin()]).collect()
    }

    /// The numbers of a cell's left and right neighbours.
    fn around(self, cell: usize) -> [usize; 2] {
        [(cell + self.cells - 1) % self.cells, (cell + 1) % self.cells]
    }

    fn step<'s>(self, s: impl Submit<'s>, cells: &[AnyData<'s, Cell>]) {
        let push_cell = |&cell: &AnyData<'s, Cell>| {
            let [to_left, to_right] = [(); 2].map(|()| s.own_default_on::<Cell>(s.owner(cell)));
            s.task("push").submit(
                (cell.write(), [to_left.write(), to_right.write()]),
                |(cell, leavers)| {
                    push(cell, leavers);
                },
            );
            [to_left, to_right]
        };
        let leavers: Vec<_> = cells.iter().map(push_cell).collect();
        for (k, cell) in cells.iter().enumerate() {
            let [left, right] = self.around(k);
            let arrivals = [leavers[left][1], leavers[right][0]];
            s.task("arrive").submit(
                (cell.write(), arrivals.map(Handle::read)),
                |(cell, arrivals)| {
                    cell.extend(arrivals.into_iter().flatten());
                },
            );
            arrivals.into_iter().for_each(|arrived| s.discard(arrived));
        }
    }

    /// Runs the steps. Rank 0 calls `save` with each snapshot's number and particles.
    pub(crate) fn simulate(
        self,
        world: &Group<'_>,
        checkpoints: Option<&Checkpoints>,
        save: &(impl Fn(usize, &[Particle]) -> io::Result<()> + Sync),
    ) -> Result<Outcome, Error> {
        world.scope(|s| {
            let cells = Vec::from_iter(
                (0..self.cells).map(|k| s.own_default_on::<Cell>(k * s.size() / self.cells)),
            );
            for (k, cell) in cells.iter().enumerate() {
                s.submit(cell.write(), move |cell| *cell = self.cloud(k));
            }
            let state = State::new().with("cells", cells.iter().copied());
            let restored = checkpoints.map(|own| own.restore_latest(s, &state)).transpose()?;
            let restored_steps = restored.flatten().unwrap_or(0) as usize;
            s.time_tasks(&cells);
            // Frames take turns. If the disk falls behind, the simulation waits for one, so memory is bounded.
            let frames = [(); 3].map(|()| s.own_default_on::<Cell>(0));
            let mut moves = 0;
            for step in restored_steps + 1..=self.steps {
                self.step(s, &cells);
                if step % self.steps_per_snapshot == 0 {
                    let number = step / self.steps_per_snapshot;
                    let frame = frames[number % frames.len()];
                    s.submit(frame.write(), Vec::clear);
                    for cell in &cells {
                        s.task("copy").submit((frame.write(), cell.read()), |(frame, cell)| {
                            frame.extend(cell)
                        });
                    }
                    s.task("save")
                        .blocking()
                        .submit(frame.read(), move |frame| save(number, frame));
                }
                if let Some(checkpoints) =
                    checkpoints.filter(|_| step % self.steps_per_checkpoint == 0)
                {
                    checkpoints.save(s, step as u64, &state);
                }
                if step % self.steps_per_balance == 0 {
                    moves += s.rebalance(&cells)?.moved.len();
                }
            }
            Ok(Outcome { restored_steps, moves })
        })?
    }

    /// The snapshots of the same simulation, with no tasks.
    fn sequential(self) -> Vec<Cell> {
        let mut cells: Vec<Cell> = (0..self.cells).map(|k| self.cloud(k)).collect();
        let mut snapshots = Vec::new();
        for step in 1..=self.steps {
            let mut leavers = vec![[Cell::new(), Cell::new()]; self.cells];
            cells
                .iter_mut()
                .zip(&mut leavers)
                .for_each(|(cell, leavers)| push(cell, leavers.each_mut()));
            for (k, cell) in cells.iter_mut().enumerate() {
                let [left, right] = self.around(k);
                cell.extend(leavers[left][1].iter().chain(&leavers[right][0]));
            }
            if step % self.steps_per_snapshot == 0 {
                snapshots.push(cells.concat());
            }
        }
        snapshots
    }
}

const RING: Ring = Ring {
    cells: 24,
    densest: 400,
    steps: 60,
    steps_per_snapshot: 5,
    steps_per_balance: 20,
    steps_per_checkpoint: 15,
};

/// Simulates, and checks the snapshots.
fn run(
    ring: Ring,
    mut group: Group<'_>,
    folder: Option<&Path>,
) -> Result<Outcome, Box<dyn std::error::Error>> {
    let checkpoints = folder.map(Checkpoints::new);
    let snapshots = tempfile::tempdir()?;
    let file = |number| snapshots.path().join(format!("{number}.txt"));
    let save = |number, frame: &[Particle]| std::fs::write(file(number), format!("{frame:?}"));
    let outcome = loop {
        match ring.simulate(&group, checkpoints.as_ref(), &save) {
            Err(Error::Scope(error)) if error.kind() == ErrorKind::Rank && folder.is_some() => {
                group = group.survivors()?;
            }
            outcome => break outcome?,
        }
    };

    if group.rank() == 0 {
        let Outcome { restored_steps, moves } = outcome;
        for (snapshot, number) in
            ring.sequential().iter().zip(1..).skip(restored_steps / ring.steps_per_snapshot)
        {
            assert!(
                std::fs::read_to_string(file(number))? == format!("{snapshot:?}"),
                "snapshot {number}"
            );
        }
        println!(
            "{} ranks went on from step {restored_steps}, saved the sequential snapshots, and moved a cell {moves} times",
            group.size()
        );
    }
    Ok(outcome)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    run(RING, neardag::Runtime::new()?.world()?, folder.as_deref()).map(drop)
}

#[cfg(test)]
fn run_with_no_checkpoints() {
    run(RING, neardag::Runtime::new().unwrap().world().unwrap(), None).unwrap();
}

#[test]
fn gives_the_right_answer() {
    run_with_no_checkpoints();
}

#[test]
fn gives_it_on_two_ranks_too() {
    neardag_tests::job::on_ranks(2, |_| run_with_no_checkpoints());
}

#[test]
fn three_ranks_stop_halfway_and_two_go_on_from_their_checkpoint() {
    neardag_tests::job::on_ranks(3, |_| {
        let rt = neardag::Runtime::new().unwrap();
        let world = rt.world().unwrap();
        let folder = neardag_tests::job::folder().join("checkpoints");
        run(Ring { steps: 40, ..RING }, world.clone(), Some(&folder)).unwrap();
        if let Some(two) = world.subset("two", &[2, 1]).unwrap() {
            assert_eq!(run(RING, two, Some(&folder)).unwrap().restored_steps, 30);
        }
    });
}

#[test]
fn takes_flat_memory_when_the_disk_falls_behind() {
    neardag_tests::in_own_process(&[], || {
        let rt = neardag::Runtime::builder().workers(2).build().unwrap();
        let peak_after = |steps| {
            // Each snapshot has 160 KiB.
            let ring = Ring {
                cells: 1000,
                densest: 32,
                steps,
                steps_per_snapshot: 1,
                steps_per_balance: 1000,
                ..RING
            };
            let save = |_: usize, _: &[Particle]| {
                std::thread::sleep(std::time::Duration::from_millis(50));
                Ok(())
            };
            ring.simulate(&rt.world().unwrap(), None, &save).unwrap();
            neardag_tests::peak_resident_bytes()
        };
        let short = peak_after(30);
        let growth = peak_after(200) - short;
        assert!(growth < 8 << 20, "{growth} bytes");
    });
}
