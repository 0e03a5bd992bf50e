//! The cases of growth that run on two ranks.

use neardag::{Builder, Grid, Handle, Submit, Sum};

use super::case::{Case, expect};
use crate::Result;

pub(super) const CASES: [Case; 4] = [
    Case { name: "shared points, on two ranks", usual_size: 20_000, run: shared_launches },
    Case { name: "data rebalanced, on two ranks", usual_size: 20_000, run: rebalanced_data },
    Case { name: "remote data of one task, on two ranks", usual_size: 10_000, run: gather },
    Case { name: "all-reduces, on two ranks", usual_size: 20_000, run: all_reduces },
];

/// Ten steps of a stencil in which every neighbour is on the other rank.
fn shared_launches(builder: Builder, width: usize) -> Result<()> {
    let last = builder.build()?.world()?.scope(|s| {
        let rows = ["even", "odd"].map(|name| s.slices::<u64>(name, |key| key as usize % 2, |_| 1));
        let grids = rows.map(|row| Grid::new((0..width as u64).map(|key| row.get(key))));
        for step in 0..10 {
            let projections = (grids[step % 2].wrapped([1]), grids[1 - step % 2].write());
            s.task("").launch([width], projections, |_, (old, new)| new[0] = old[0] + 1);
        }
        s.inspect(rows[0].get(0), |cell| cell[0])
    })??;
    expect(last == 10)
}

/// All the data start on rank 0, and the tasks on them are timed.
fn rebalanced_data(builder: Builder, data: usize) -> Result<()> {
    let is_right = builder.build()?.world()?.scope(|s| {
        let x = s.slices::<u64>("x", |_| 0, |_| 1);
        let all: Vec<_> = (0..data as u64).map(|key| x.get(key)).collect();
        let step = || all.iter().for_each(|x| s.submit(x.write(), |x| x[0] += 1));
        s.time_tasks(&all);
        step();
        s.rebalance(&all)?;
        step();
        let moved = all.iter().find(|&&x| s.owner(x) == 1);
        moved.map_or(Ok(false), |&x| s.inspect(x, |x| x[0] == 2))
    })??;
    expect(is_right)
}

fn gather(builder: Builder, data: usize) -> Result<()> {
    let total = builder.build()?.world()?.scope(|s| {
        let x = s.slices::<u64>("x", |key| usize::from(key > 0), |_| 1);
        let remote = || (1..=data as u64).map(|key| x.get(key));
        remote().for_each(|x| s.submit(x.write(), |x| x[0] = 1));
        let reads: Vec<_> = remote().map(|x| x.read()).collect();
        s.submit((reads, x.get(0).write()), |(all, total)| total[0] = all.map(|x| x[0]).sum());
        s.inspect(x.get(0), |total| total[0])
    })??;
    expect(total == data as u64)
}

fn all_reduces(builder: Builder, count: usize) -> Result<()> {
    builder.build()?.world()?.scope(|s| {
        let sum = s.own_default_on::<u64>(0);
        (1..=count as u64).try_for_each(|round| {
            for rank in 0..2 {
                Submit::task(s, "").on_rank(rank).submit(sum.reduce(Sum), |sum| *sum += 1);
            }
            expect(Submit::inspect(s, sum, |&sum| sum == 2 * round)?)
        })
    })?
}
