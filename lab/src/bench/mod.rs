//! Runs a graph on a runtime, and times it.
//!
//! Two rows of buffers alternate, so the runtime also has to infer that a task waits for the
//! readers of the buffer that it overwrites. A task stamps its output and checks its inputs'
//! stamps, so a stale or misrouted buffer fails the run.

mod ranks;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use neardag::{Access, Data, Lend, Recorder, Runtime, Scope, Stats};

use crate::{Error, Graph, Kernel};

/// A stamp, and the compute kernel's result.
const SMALLEST_WORDS: usize = 2;

/// A graph with the work of its tasks.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Bench {
    graph: Graph,
    kernel: Kernel,
    /// In the kernel's own unit; `None` is one pass over the buffers, or no work.
    amount: Option<u64>,
    words: usize,
    replay: bool,
}

/// What one run measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// From opening the scope to its end; recording is included.
    pub seconds: f64,
    /// What the runtime did in that time.
    pub stats: Stats,
}

impl Bench {
    /// A benchmark with buffers of 16 bytes, and no length of task set.
    pub fn new(graph: Graph, kernel: Kernel) -> Self {
        Self { graph, kernel, amount: None, words: SMALLEST_WORDS, replay: false }
    }

    /// The size of each task's output, rounded up to whole words and to at least 16 bytes.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { words: bytes.div_ceil(8).max(SMALLEST_WORDS), ..self }
    }

    /// Whether to record the steps that repeat, and replay them.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Makes each task about `ns` long, by timing the kernel now. Set the bytes first.
    pub fn task_ns(self, ns: f64) -> Self {
        const TRIAL: u64 = 1 << 14;
        let trial = Self { amount: Some(TRIAL.max(self.words as u64)), ..self };
        Self {
            amount: Some((ns / trial.kernel_ns() * trial.amount() as f64).round() as u64),
            ..self
        }
    }

    fn amount(&self) -> u64 {
        self.amount.unwrap_or(if self.kernel == Kernel::Memory { self.words as u64 } else { 0 })
    }

    /// The time of one task's kernel when it runs alone, measured now.
    pub fn kernel_ns(&self) -> f64 {
        let inputs = self.graph.inputs(self.graph.steps() / 2, self.graph.width() / 2).len();
        self.kernel.time_ns(self.amount(), inputs, self.words)
    }

    /// The bytes that the buffers take.
    pub fn memory_bytes(&self) -> u128 {
        2 * u128::from(self.graph.width()) * 8 * self.words as u128
    }

    /// Runs the graph once.
    ///
    /// # Errors
    /// If the buffers cannot be had, or a task finds a wrong stamp.
    pub fn run(&self, rt: &Runtime) -> Result<Run, Error> {
        let width = self.graph.width() as usize;
        let mut buffers =
            (0..2 * width).map(|_| rt.buffer(self.words)).collect::<Result<Vec<_>, _>>()?;
        let work = &Work { kernel: self.kernel, amount: self.amount() };
        let (before, start) = (rt.stats(), Instant::now());
        rt.scope(|s| {
            let cells: Vec<_> = buffers.iter_mut().map(|buffer| s.lend(&mut buffer[..])).collect();
            let mut steps = Steps::new(self.graph, &cells, work);
            for (range, times) in self.stretches() {
                if !self.replay {
                    steps.submit(s, range);
                    continue;
                }
                let stride = (range.len() * width) as u64;
                let recording =
                    s.record(|recorder| steps.submit(Repeat { recorder, stride }, range));
                s.replay(&recording, times.into());
            }
        })?;
        Ok(Run { seconds: start.elapsed().as_secs_f64(), stats: rt.stats().since(&before) })
    }

    /// The runs of steps to submit or record, each with how often it repeats.
    fn stretches(&self) -> Vec<(Range<u32>, u32)> {
        let ((repeating, period), steps) = (self.graph.repetition(), self.graph.steps());
        if !self.replay {
            return vec![(0..steps, 1)];
        }
        // The rows alternate, so an iteration is an even number of steps.
        let (first, period) = (repeating.start, period << (period % 2));
        let times = repeating.len() as u32 / period;
        vec![
            (0..first, 1),
            (first..first + period * times.min(1), times),
            (first + period * times..steps, 1),
        ]
    }
}

struct Work {
    kernel: Kernel,
    amount: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("an input has the stamp {found} and not {expected}")]
struct WrongStamp {
    found: u64,
    expected: u64,
}

/// Task `p` of step `t` stamps `(t + 1) × width + p`, so that no stamp is a new buffer's zero.
#[derive(Clone, Copy)]
struct Stamps {
    /// The stamp of the first task of the step before.
    before: u64,
    own: u64,
}

impl Work {
    /// The body of a task that reads the tasks `from` of the step before.
    #[inline(always)]
    fn run(
        &self,
        stamps: Stamps,
        shift: u64,
        from: &[u32],
        inputs: &[&[u64]],
        output: &mut [u64],
    ) -> Result<(), WrongStamp> {
        for (input, &point) in inputs.iter().zip(from) {
            let (found, expected) = (input[0], stamps.before + shift + u64::from(point));
            if found != expected {
                return Err(WrongStamp { found, expected });
            }
        }
        if self.amount > 0 {
            self.kernel.run(self.amount, inputs, output);
        }
        output[0] = stamps.own + shift;
        Ok(())
    }
}

/// A scope or a recording. A body is told how far its stamps have moved on.
trait Sink<'s>: Copy {
    fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), WrongStamp> + Send + Sync + 's;
}

impl<'s> Sink<'s> for &'s Scope<'s, '_> {
    #[inline(always)]
    fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), WrongStamp> + Send + Sync + 's,
    {
        self.try_submit(access, move |views| body(views, 0));
    }
}

#[derive(Clone, Copy)]
struct Repeat<'r, 's, 'env> {
    recorder: &'r Recorder<'s, 'env>,
    /// How far the stamps move in one iteration.
    stride: u64,
}

impl<'s> Sink<'s> for Repeat<'_, 's, '_> {
    fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), WrongStamp> + Send + Sync + 's,
    {
        let stride = self.stride;
        self.recorder.try_submit(access, move |views, iteration| body(views, iteration * stride));
    }
}

/// The inputs of each task of one step.
type Shape = Vec<Arc<[u32]>>;

/// Turns steps into tasks.
struct Steps<'a, 's> {
    graph: Graph,
    cells: &'a [Data<'s, [u64]>],
    work: &'s Work,
    /// The shapes of the steps that repeat, so that working them out is not what is measured.
    repeating: Vec<Shape>,
}

impl<'a, 's> Steps<'a, 's> {
    fn new(graph: Graph, cells: &'a [Data<'s, [u64]>], work: &'s Work) -> Self {
        let (steps, period) = graph.repetition();
        let repeating = steps.take(period as usize).map(|step| shape(graph, step)).collect();
        Self { graph, cells, work, repeating }
    }

    fn submit(&mut self, sink: impl Sink<'s>, steps: Range<u32>) {
        let ((repeating, period), width) = (self.graph.repetition(), u64::from(self.graph.width()));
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
                let task = Task { work: self.work, stamps, last, output: next[point as usize] };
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
    work: &'s Work,
    stamps: Stamps,
    last: &'a [Data<'s, [u64]>],
    output: Data<'s, [u64]>,
}

impl<'s> Task<'_, 's> {
    #[inline(always)]
    fn submit<const N: usize>(self, sink: impl Sink<'s>, from: [u32; N]) {
        let Self { work, stamps, last, output } = self;
        let reads = from.map(|point| last[point as usize].read());
        sink.submit((reads, output.write()), move |(inputs, output), shift| {
            work.run(stamps, shift, &from, &inputs, output)
        });
    }

    fn submit_many(self, sink: impl Sink<'s>, from: Arc<[u32]>) {
        let Self { work, stamps, last, output } = self;
        let reads: Vec<_> = from.iter().map(|&point| last[point as usize].read()).collect();
        sink.submit((reads, output.write()), move |(inputs, output), shift| {
            work.run(stamps, shift, &from, &inputs.collect::<Vec<_>>(), output)
        });
    }
}
