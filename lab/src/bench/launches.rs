//! Turns each of a graph's steps into one launch.

use std::ops::Range;
use std::sync::Arc;

use neardag::{AnyData, AnyScope, Grid, Handle, Submit, whole};

use super::body::{FEW, Stamps, Work, WrongStamp};
use super::{Bench, StepBatch};
use crate::pattern::{Graph, Projection};

/// Submits a benchmark's steps as launches.
struct Launches<'s> {
    graph: Graph,
    work: &'s Work,
    rows: [Vec<AnyData<'s, [u64]>>; 2],
    grids: [Grid<'s, [u64]>; 2],
}

/// What the points of one step need to know.
struct Step<'s> {
    work: &'s Work,
    width: u32,
    /// The stamp of the first task of the step before, and how far stamps move in each iteration of a replay.
    before: u64,
    stride: u64,
    /// The tasks of the step before.
    earlier: Range<u32>,
}

impl Bench {
    /// `cells` are both rows of buffers, one after the other.
    pub(super) fn submit_launches<'s>(
        &self,
        s: AnyScope<'_, 's>,
        cells: &[AnyData<'s, [u64]>],
        work: &'s Work,
    ) {
        let rows = <[_; 2]>::from(cells.split_at(cells.len() / 2)).map(<[_]>::to_vec);
        let launches =
            Launches { graph: self.graph, work, grids: rows.clone().map(Grid::new), rows };
        for StepBatch { steps, times } in self.stretches() {
            if self.replay {
                s.replay(&s.record(|recorder| launches.submit(recorder, steps)), times.into());
            } else {
                launches.submit(s, steps);
            }
        }
    }
}

impl<'s> Launches<'s> {
    fn submit(&self, s: AnyScope<'_, 's>, steps: Range<u32>) {
        let width = self.graph.width();
        let stride = steps.len() as u64 * u64::from(width);
        for number in steps.take_while(|_| !s.has_failed()) {
            let earlier = number.checked_sub(1).map_or(0..0, |last| self.graph.points(last));
            let before = u64::from(number) * u64::from(width);
            self.launch(s, number, Step { work: self.work, width, before, stride, earlier });
        }
    }

    fn launch(&self, s: AnyScope<'_, 's>, number: u32, step: Step<'s>) {
        let last = &self.grids[number as usize % 2];
        let output = self.grids[1 - number as usize % 2].write();
        let points = self.graph.points(number);
        let points = points.start as usize..points.end as usize;
        let projection = self.graph.projection(number).expect("the pattern has been checked");
        let task = s.task(self.graph.pattern().name());
        let Projection::Offsets { offsets, wraps } = projection else {
            let row = whole(Vec::from_iter(
                self.rows[number as usize % 2].iter().map(|cell| cell.read()),
            ));
            return task.launch_numbered(
                points,
                (row, output),
                move |[point], (inputs, output), iteration| {
                    let from: Vec<_> = (0..step.width).collect();
                    step.run(point, iteration, &from, &inputs.collect::<Vec<_>>(), output)
                },
            );
        };
        let offset = |index: usize| offsets.get(index).map(|&offset| [offset as isize]);
        let few: [_; FEW] = std::array::from_fn(|index| offsets.get(index).copied().unwrap_or(0));
        if offsets.len() <= FEW && wraps {
            let reads: [_; FEW] =
                std::array::from_fn(|index| offset(index).map(|by| last.wrapped(by)));
            task.launch_numbered(
                points,
                (reads, output),
                move |[point], (inputs, output), iteration| {
                    step.run_with_few(point, iteration, few, inputs, output)
                },
            );
        } else if offsets.len() <= FEW {
            let reads: [_; FEW] =
                std::array::from_fn(|index| offset(index).map(|by| last.shifted(by)));
            task.launch_numbered(
                points,
                (reads, output),
                move |[point], (inputs, output), iteration| {
                    step.run_with_few(point, iteration, few, inputs.map(Option::flatten), output)
                },
            );
        } else {
            let each = || (0..offsets.len()).filter_map(offset);
            let reads: (Vec<_>, Vec<_>) = if wraps {
                (each().map(|by| last.wrapped(by)).collect(), Vec::new())
            } else {
                (Vec::new(), each().map(|by| last.shifted(by)).collect())
            };
            let offsets = Arc::<[i64]>::from(offsets);
            task.launch_numbered(
                points,
                (reads, output),
                move |[point], ((wrapped, shifted), output), iteration| {
                    let inputs = offsets.iter().zip(wrapped.map(Some).chain(shifted));
                    let (from, inputs): (Vec<_>, Vec<_>) = inputs
                        .filter_map(|(&offset, input)| step.source(point, offset).zip(input))
                        .unzip();
                    step.run(point, iteration, &from, &inputs, output)
                },
            );
        }
    }
}

impl Step<'_> {
    /// The task of the step before that wrote the input at `offset`, if that step had one there.
    #[inline(always)]
    fn source(&self, point: usize, offset: i64) -> Option<u32> {
        let moved = point as i64 + offset;
        let width = i64::from(self.width);
        let source =
            if (0..width).contains(&moved) { moved } else { moved.rem_euclid(width) } as u32;
        self.earlier.contains(&source).then_some(source)
    }

    #[inline(always)]
    fn run_with_few(
        &self,
        point: usize,
        iteration: u64,
        offsets: [i64; FEW],
        inputs: [Option<&[u64]>; FEW],
        output: &mut [u64],
    ) -> Result<(), WrongStamp> {
        let mut from = [0; FEW];
        let mut present: [&[u64]; FEW] = [&[]; FEW];
        let mut count = 0;
        for (offset, input) in offsets.into_iter().zip(inputs) {
            if let Some(input) = input
                && let Some(source) = self.source(point, offset)
            {
                from[count] = source;
                present[count] = input;
                count += 1;
            }
        }
        self.run(point, iteration, &from[..count], &present[..count], output)
    }

    #[inline(always)]
    fn run(
        &self,
        point: usize,
        iteration: u64,
        from: &[u32],
        inputs: &[&[u64]],
        output: &mut [u64],
    ) -> Result<(), WrongStamp> {
        let stamps =
            Stamps { before: self.before, own: self.before + u64::from(self.width) + point as u64 };
        self.work.run(stamps, iteration * self.stride, from, inputs, output)
    }
}
