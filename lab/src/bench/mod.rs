//! Runs a graph on a runtime, and times it.
//!
//! Two rows of buffers alternate, so the runtime also has to infer that a task waits for the
//! readers of the buffer that it overwrites. A task stamps its output and checks its inputs'
//! stamps, so a stale or misrouted buffer fails the run.

mod body;
mod launches;
mod ranks;
mod steps;

use std::ops::Range;
use std::time::Instant;

use neardag::{AnyData, Runtime, Stats, Submit};

use self::body::Work;
use self::steps::{Repeat, Steps};
use crate::pattern::Repetition;
use crate::{Error, Graph, Kernel};

/// The smallest buffer holds a stamp, and the compute kernel's result.
const SMALLEST_WORDS: usize = 2;

/// A graph with the work of its tasks.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Bench {
    graph: Graph,
    kernel: Kernel,
    /// A task's work, in the kernel's own unit. `None` is one pass over the buffers, or no work.
    amount: Option<u64>,
    words: usize,
    replay: bool,
    launch: bool,
}

/// What one run measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The time from opening the scope to its end; recording is included.
    pub seconds: f64,
    /// What the runtime did during the run.
    pub stats: Stats,
}

/// Steps that are submitted once, or recorded and then replayed.
struct StepBatch {
    steps: Range<u32>,
    times: u32,
}

impl Bench {
    /// A benchmark with buffers of 16 bytes, and no length of task set.
    pub fn new(graph: Graph, kernel: Kernel) -> Self {
        Self { graph, kernel, amount: None, words: SMALLEST_WORDS, replay: false, launch: false }
    }

    /// The size of each task's output, rounded up to whole words and to at least 16 bytes.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { words: bytes.div_ceil(8).max(SMALLEST_WORDS), ..self }
    }

    /// Whether to record the steps that repeat, and replay them.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Whether to submit each step as one launch.
    ///
    /// # Errors
    /// If no projection gives the pattern's inputs.
    pub fn launch(self, launch: bool) -> Result<Self, Error> {
        if launch && self.graph.projection(1).is_none() {
            let name = self.graph.pattern().name();
            return Err(Error::Input(format!(
                "{name} cannot be launched: its inputs do not lie at fixed offsets from a point"
            )));
        }
        Ok(Self { launch, ..self })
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
        let before = rt.stats();
        let start = Instant::now();
        rt.scope(|s| {
            let cells: Vec<_> = buffers.iter_mut().map(|buffer| s.lend(&mut buffer[..])).collect();
            if self.launch {
                let cells: Vec<_> = cells.into_iter().map(AnyData::Local).collect();
                return self.submit_launches(s.any(), &cells, work);
            }
            let mut steps = Steps::new(self.graph, &cells, work);
            for StepBatch { steps: range, times } in self.stretches() {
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
    fn stretches(&self) -> Vec<StepBatch> {
        let once = |steps| StepBatch { steps, times: 1 };
        let steps = self.graph.steps();
        if !self.replay {
            return vec![once(0..steps)];
        }
        let Repetition { steps: repeating, period } = self.graph.repetition();
        let first = repeating.start;
        // The rows alternate, so an iteration is an even number of steps.
        let period = if period % 2 == 0 { period } else { 2 * period };
        let times = repeating.len() as u32 / period;
        vec![
            once(0..first),
            StepBatch { steps: first..first + period * times.min(1), times },
            once(first + period * times..steps),
        ]
    }
}
