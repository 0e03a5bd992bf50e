//! Turns a graph's steps into the tasks of one process.

use std::ops::Range;
use std::sync::Arc;

use neardag::{Access, Data, Lend, Recorder, Scope};

use super::body::{Stamps, Work, WrongStamp};
use crate::pattern::{Graph, Repetition};

/// Where tasks go: a scope or a recording. A body's second argument is the shift of its stamps.
pub(super) trait Sink<'s>: Copy {
    fn submit<A: Access<'s>, F>(self, name: &'static str, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), WrongStamp> + Send + Sync + 's;
}

impl<'s> Sink<'s> for &'s Scope<'s, '_> {
    #[inline(always)]
    fn submit<A: Access<'s>, F>(self, name: &'static str, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), WrongStamp> + Send + Sync + 's,
    {
        self.task(name).try_submit(access, move |views| body(views, 0));
    }
}

/// A recording, whose iterations each shift the stamps.
#[derive(Clone, Copy)]
pub(super) struct Repeat<'r, 's, 'env> {
    pub(super) recorder: &'r Recorder<'s, 'env>,
    /// How far the stamps move in one iteration.
    pub(super) stride: u64,
}

impl<'s> Sink<'s> for Repeat<'_, 's, '_> {
    fn submit<A: Access<'s>, F>(self, name: &'static str, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), WrongStamp> + Send + Sync + 's,
    {
        let stride = self.stride;
        self.recorder
            .task(name)
            .try_submit(access, move |views, iteration| body(views, iteration * stride));
    }
}

/// The inputs of each task of one step.
type Shape = Vec<Arc<[u32]>>;

/// Turns steps into tasks.
pub(super) struct Steps<'a, 's> {
    graph: Graph,
    cells: &'a [Data<'s, [u64]>],
    work: &'s Work,
    /// The shapes of the steps that repeat, so that working them out is not what is measured.
    repeating: Vec<Shape>,
}

impl<'a, 's> Steps<'a, 's> {
    pub(super) fn new(graph: Graph, cells: &'a [Data<'s, [u64]>], work: &'s Work) -> Self {
        let Repetition { steps, period } = graph.repetition();
        let repeating = steps.take(period as usize).map(|step| shape(graph, step)).collect();
        Self { graph, cells, work, repeating }
    }

    pub(super) fn submit(&mut self, sink: impl Sink<'s>, steps: Range<u32>) {
        let Repetition { steps: repeating, period } = self.graph.repetition();
        let width = u64::from(self.graph.width());
        let name = self.graph.pattern().name();
        let rows = self.cells.split_at(width as usize);
        for step in steps {
            let (last, next) = if step % 2 == 0 { rows } else { (rows.1, rows.0) };
            let own_shape;
            let shape = if repeating.contains(&step) {
                &self.repeating[((step - repeating.start) % period) as usize]
            } else {
                own_shape = shape(self.graph, step);
                &own_shape
            };
            let before = u64::from(step) * width;
            for (point, from) in self.graph.points(step).zip(shape) {
                let stamps = Stamps { before, own: before + width + u64::from(point) };
                let task =
                    Task { name, work: self.work, stamps, last, output: next[point as usize] };
                // Up to three inputs go in an array, so that submitting the task allocates nothing.
                match from[..] {
                    [] => task.submit(sink, []),
                    [a] => task.submit(sink, [a]),
                    [a, b] => task.submit(sink, [a, b]),
                    [a, b, c] => task.submit(sink, [a, b, c]),
                    _ => task.submit_many(sink, Arc::clone(from)),
                }
            }
        }
    }
}

fn shape(graph: Graph, step: u32) -> Shape {
    graph.points(step).map(|point| graph.inputs(step, point).into()).collect()
}

struct Task<'a, 's> {
    name: &'static str,
    work: &'s Work,
    stamps: Stamps,
    last: &'a [Data<'s, [u64]>],
    output: Data<'s, [u64]>,
}

impl<'s> Task<'_, 's> {
    #[inline(always)]
    fn submit<const N: usize>(self, sink: impl Sink<'s>, from: [u32; N]) {
        let Self { name, work, stamps, last, output } = self;
        let reads = from.map(|point| last[point as usize].read());
        sink.submit(name, (reads, output.write()), move |(inputs, output), shift| {
            work.run(stamps, shift, &from, &inputs, output)
        });
    }

    fn submit_many(self, sink: impl Sink<'s>, from: Arc<[u32]>) {
        let Self { name, work, stamps, last, output } = self;
        let reads: Vec<_> = from.iter().map(|&point| last[point as usize].read()).collect();
        sink.submit(name, (reads, output.write()), move |(inputs, output), shift| {
            work.run_over(stamps, shift, &from, inputs, output)
        });
    }
}
