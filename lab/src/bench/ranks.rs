//! Runs a benchmark on many ranks, each of which owns a run of neighbouring points.

use std::ops::Range;
use std::time::Instant;

use neardag::ranks::Group;
use neardag::{AnyData, Submit};

use super::body::{Stamps, Work};
use super::{Bench, Run, StepBatch};
use crate::Error;
use crate::metg::Sample;

impl Bench {
    /// As [`run`](Self::run), on every rank of a group. The time is the slowest rank's, and the
    /// statistics are this rank's.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if a rank fails or is lost.
    pub fn run_on(&self, group: &Group<'_>) -> Result<Run, Error> {
        let rt = group.runtime();
        let graph = self.graph;
        let words = self.words;
        if group.size() == 1 {
            return self.run(rt);
        }
        let width = u64::from(graph.width());
        let ranks = group.size() as u32;
        let owner = move |key: u64| graph.owner((key % width) as u32, ranks) as usize;
        // The other points' tasks are left out, so that a rank's work does not grow with the ranks.
        let near = &graph.points_around(group.rank() as u32, ranks);
        let name = graph.pattern().name();
        let own = (0..2 * width).filter(|&key| owner(key) == group.rank());
        let mut buffers = own
            .map(|key| Ok((key, rt.buffer::<u64>(words)?)))
            .collect::<Result<Vec<_>, Error>>()?;
        let work = &Work { kernel: self.kernel, amount: self.amount() };
        // The gather is a barrier, so that all ranks start their clocks together.
        group.all_gather(0_u8)?;
        let before = rt.stats();
        let start = Instant::now();
        group.scope(|s| {
            let cells = s.slices::<u64>("cell", owner, move |_| words);
            for (key, buffer) in &mut buffers {
                cells.lend(*key, buffer);
            }
            if self.launch {
                let cells: Vec<_> =
                    (0..2 * width).map(|key| AnyData::Shared(cells.get(key))).collect();
                return self.submit_launches(s.any(), &cells, work);
            }
            let cell =
                |step: u32, point: u32| cells.get(u64::from(step % 2) * width + u64::from(point));
            let task = |step: u32, point: u32| {
                let from = graph.inputs(step, point);
                let before = u64::from(step) * width;
                let reads: Vec<_> = from.iter().map(|&input| cell(step, input).read()).collect();
                (
                    (reads, cell(step + 1, point).write()),
                    from,
                    Stamps { before, own: before + width + u64::from(point) },
                )
            };
            let tasks = |steps: Range<u32>| {
                steps.flat_map(|step| {
                    let points = graph.points(step);
                    let own = near.iter().filter(move |point| points.contains(point));
                    own.map(move |&point| task(step, point))
                })
            };
            for StepBatch { steps, times } in self.stretches() {
                let stride = steps.len() as u64 * width;
                if !self.replay {
                    for (access, from, stamps) in
                        tasks(steps).take_while(|_| !s.local().has_failed())
                    {
                        s.task(name).try_submit(access, move |(inputs, output)| {
                            work.run_over(stamps, 0, &from, inputs, output)
                        });
                    }
                    continue;
                }
                let recording = s.record(|recorder| {
                    for (access, from, stamps) in tasks(steps) {
                        recorder.task(name).try_submit(
                            access,
                            move |(inputs, output), iteration| {
                                work.run_over(stamps, iteration * stride, &from, inputs, output)
                            },
                        );
                    }
                });
                s.replay(&recording, times.into());
            }
        })?;
        let seconds = start.elapsed().as_secs_f64();
        let stats = rt.stats().since(&before);
        Ok(Run { seconds: group.all_gather(seconds)?.into_iter().fold(0.0, f64::max), stats })
    }

    /// Runs the graph `runs` times, and gives the median as a point of a sweep, alike on every rank.
    ///
    /// # Errors
    /// As [`run_on`](Self::run_on).
    pub fn sample(&self, group: &Group<'_>, runs: usize) -> Result<Sample, Error> {
        let seconds = (0..runs.max(1)).map(|_| Ok(self.run_on(group)?.seconds));
        let mut seconds = seconds.collect::<Result<Vec<_>, Error>>()?;
        seconds.sort_unstable_by(f64::total_cmp);
        let all = group.all_gather([self.kernel_ns(), group.runtime().workers() as f64])?;
        let kernel_ns: f64 = all.iter().map(|[kernel_ns, _]| kernel_ns).sum();
        let workers: f64 = all.iter().map(|[_, workers]| workers).sum();
        Ok(Sample::new(
            kernel_ns / all.len() as f64,
            seconds[seconds.len() / 2],
            self.graph.tasks(),
            workers as usize,
        ))
    }
}
