//! Heat flows into a plate from its top edge, on any number of ranks: `mpirun -n 4 heat`.
//!
//! The plate is cut into strips of rows. A step is one launch over the strips. It reads one row of each
//! neighbour, and only those rows travel. Convergence is judged a round late, so that the workers never wait for the verdict.
#![forbid(unsafe_code)]

use neardag::ranks::{Group, Shared};
use neardag::{Buffer, Error, Grid, Max, Submit, whole};

/// The steps between two measurements of the change. It is even, as two grids take turns.
pub(crate) const ROUND: usize = 20;

/// The sizes of a plate, and when to stop.
#[derive(Clone, Copy)]
pub(crate) struct Plate {
    pub(crate) cols: usize,
    pub(crate) strips: usize,
    pub(crate) strip_rows: usize,
    pub(crate) tolerance: f64,
    pub(crate) most_rounds: usize,
}

/// A step of some rows, given those above and below them. The left and right edges stay cold.
pub(crate) fn relax(above: &[f64], old: &[f64], below: &[f64], new: &mut [f64]) {
    let cols = above.len();
    let rows = || old.chunks(above.len());
    let around = [above].into_iter().chain(rows()).zip(rows().skip(1).chain([below]));
    for ((new, row), (up, down)) in new.chunks_mut(cols).zip(rows()).zip(around) {
        // `left` and `here` are carried along, as loading them again is slow just after a store at
        // the same offset in another page.
        let mut left = row[0];
        let mut here = row[1];
        let ahead = row[2..].iter().zip(up[1..].iter().zip(&down[1..]));
        for (new, (&right, (up, down))) in new[1..].iter_mut().zip(ahead) {
            *new = 0.25 * (left + right + up + down);
            left = here;
            here = right;
        }
    }
}

pub(crate) fn change(old: &[f64], new: &[f64]) -> f64 {
    old.iter()
        .zip(new)
        .map(|(old, new)| (new - old).abs())
        .fold(0.0, |a, b| if b > a { b } else { a })
}

/// This rank's strips, each with its number and its two grids.
pub(crate) type Strips = Vec<(u64, [Buffer<f64>; 2])>;

impl Plate {
    fn owner(self, strip: u64, ranks: usize) -> usize {
        strip as usize * ranks / self.strips
    }

    pub(crate) fn cold(self, world: &Group<'_>) -> Result<Strips, Error> {
        let own = (0..self.strips as u64)
            .filter(|&strip| self.owner(strip, world.size()) == world.rank());
        let grid = || world.runtime().buffer(self.strip_rows * self.cols);
        own.map(|strip| Ok((strip, [grid()?, grid()?]))).collect()
    }

    /// Submits one step from the strips `old` to the strips `new`, and measures it into `largest`.
    fn step<'s>(
        self,
        s: impl Submit<'s>,
        [old, new]: [&Grid<'s, [f64]>; 2],
        [hot, cold]: [&'s [f64]; 2],
        largest: Option<Shared<'s, f64>>,
    ) {
        let cols = self.cols;
        let len = self.strip_rows * cols;
        let halos = (old.shifted([-1]).range(len - cols..len), old.shifted([1]).range(0..cols));
        let projections = (halos, old.read(), new.write(), whole(largest.map(|x| x.reduce(Max))));
        s.task("step").launch(
            old.shape(),
            projections,
            move |_, ((above, below), old, new, largest)| {
                relax(above.unwrap_or(hot), old, below.unwrap_or(cold), new);
                if let Some(largest) = largest {
                    *largest = largest.max(change(old, new));
                }
            },
        );
    }

    /// Runs the steps, and returns the number of rounds. The result is in each strip's first grid.
    pub(crate) fn heat(self, world: &Group<'_>, own: &mut Strips) -> Result<usize, Error> {
        let ranks = world.size();
        let edges = [&vec![1.0; self.cols][..], &vec![0.0; self.cols]];
        world.scope(|s| {
            let grids = ["even", "odd"].map(|name| {
                s.slices(name, move |k| self.owner(k, ranks), move |_| self.strip_rows * self.cols)
            });
            for (strip, buffers) in own {
                grids.iter().zip(buffers).for_each(|(grid, buffer)| grid.lend(*strip, buffer));
            }
            let [even, odd] =
                grids.map(|grid| Grid::new((0..self.strips as u64).map(|k| grid.get(k))));
            let largest = s.values::<f64>("change", |_| 0).get(0);
            let mut pending = None;
            for round in 1..=self.most_rounds {
                s.submit(largest.write(), |largest| *largest = 0.0);
                for steps in (2..=ROUND).step_by(2) {
                    self.step(s, [&even, &odd], edges, None);
                    self.step(s, [&odd, &even], edges, (steps == ROUND).then_some(largest));
                }
                if let Some(earlier) = pending.replace(s.fetch(largest))
                    && earlier.wait()? < self.tolerance
                {
                    return Ok(round);
                }
            }
            Ok(self.most_rounds)
        })?
    }
}

fn main() -> Result<(), Error> {
    let plate = Plate { cols: 48, strips: 6, strip_rows: 8, tolerance: 1e-4, most_rounds: 1000 };
    let rt = neardag::Runtime::new()?;
    let world = rt.world()?;
    let mut own = plate.cold(&world)?;
    let rounds = plate.heat(&world, &mut own)?;

    let len = plate.strip_rows * plate.cols;
    let mut old = vec![0.0; plate.strips * len];
    let mut new = vec![0.0; plate.strips * len];
    let mut changes = Vec::new();
    for _ in 0..rounds * ROUND {
        relax(&[1.0; 48], &old, &[0.0; 48], &mut new);
        changes.push(change(&old, &new));
        std::mem::swap(&mut old, &mut new);
    }
    let settled = changes.chunks(ROUND).position(|round| round[ROUND - 1] < plate.tolerance);
    assert_eq!(settled, Some(rounds - 2));
    assert!(own.iter().all(|(strip, [grid, _])| grid[..] == old[*strip as usize * len..][..len]));
    println!("rank {} of {}: settled after {} steps", world.rank(), world.size(), rounds * ROUND);
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}

#[test]
fn gives_it_on_four_ranks_too() {
    neardag_tests::job::on_ranks(4, |_| main().unwrap());
}
