//! A graph of tasks with their work and data, ready to be simulated.

mod built_in;
mod lists;
mod recorded;
pub(crate) mod unordered;

use std::path::Path;
use std::sync::Arc;

pub(crate) use self::lists::Lists;
pub(crate) use self::recorded::{Awaited, Hold, Recorded, arrivals};
use crate::{Error, Parameters, files};

/// The most tasks that a workload may have.
pub(crate) const MOST_TASKS: usize = 1 << 24;
/// The most dependencies and accesses together.
pub(crate) const MOST_LINKS: usize = 1 << 27;

/// A graph of tasks with their work and data. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Workload(pub(crate) Arc<Parts>);

/// What a workload's work is measured in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Seconds.
    #[default]
    Seconds,
    /// A unit that the file does not name. On a topology, it is taken for a second.
    Unnamed,
    /// Floating-point operations.
    Flops,
}

impl Unit {
    /// `seconds`, `units` or `flops`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Unnamed => "units",
            Self::Flops => "flops",
        }
    }
}

/// Tasks are numbered in submission order, so each comes after those that it depends on.
#[derive(Debug, Default)]
pub(crate) struct Parts {
    pub(crate) names: Vec<String>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) after: Lists<u32>,
    pub(crate) before: Lists<u32>,
    pub(crate) accesses: Lists<Access>,
    /// How many data there are.
    pub(crate) data: usize,
    pub(crate) unit: Unit,
    /// Whether it is only a graph, with no program that submits it.
    pub(crate) from_file: bool,
    pub(crate) recorded: Option<Recorded>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    /// Indices into the names: its own, and the one that it shares with its like.
    pub(crate) name: u32,
    pub(crate) kind: u32,
    pub(crate) work: f64,
    pub(crate) priority: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) datum: u32,
    pub(crate) writes: bool,
    pub(crate) bytes: u64,
}

fn check_size(tasks: u128, links: u128) -> Result<(), Error> {
    let (size, most) = if tasks > MOST_TASKS as u128 {
        (format!("{tasks} tasks"), MOST_TASKS)
    } else if links > MOST_LINKS as u128 {
        (format!("{links} dependencies and accesses"), MOST_LINKS)
    } else {
        return Ok(());
    };
    Err(Error::Input(format!("the graph has {size}, and the most is {most}")))
}

impl Parts {
    fn push(&mut self, job: Job, after: impl IntoIterator<Item = u32>, accesses: &[Access]) {
        self.jobs.push(job);
        self.after.push(after);
        self.accesses.push(accesses.iter().copied());
        self.data = accesses.iter().map(|a| a.datum as usize + 1).fold(self.data, usize::max);
    }

    fn finish(self) -> Workload {
        Workload(Arc::new(Self { before: self.after.inverse(), ..self }))
    }

    pub(crate) fn holds(&self) -> &[Hold] {
        self.recorded.as_ref().map_or(&[], |recorded| &recorded.holds)
    }

    /// The length and the tasks of the longest chain, when each task takes `time`. A chain also
    /// leads from a task that the submitter waits for to the tasks that it then submits.
    pub(crate) fn longest_chain(&self, time: impl Fn(usize) -> f64) -> (f64, Vec<u32>) {
        let mut ends: Vec<(f64, Option<u32>)> = Vec::with_capacity(self.jobs.len());
        let (mut holds, mut floor, mut latest) = (self.holds().iter().peekable(), None, None);
        for task in 0..self.jobs.len() {
            let end = |task: Option<u32>| task.map_or(-1.0, |task| ends[task as usize].0);
            let later = |a, b| if end(b) > end(a) { b } else { a };
            while let Some(hold) = holds.next_if(|hold| hold.before as usize == task) {
                floor = match hold.awaits {
                    Awaited::Nothing => floor,
                    Awaited::Task(awaited) => later(floor, Some(awaited)),
                    Awaited::All => latest,
                };
            }
            let previous = self.after[task].iter().copied().map(Some).fold(floor, later);
            let own = end(previous).max(0.0) + time(task);
            latest = if own > end(latest) { Some(task as u32) } else { latest };
            ends.push((own, previous));
        }
        let mut chain: Vec<_> = std::iter::successors(latest, |&t| ends[t as usize].1).collect();
        chain.reverse();
        (latest.map_or(0.0, |task| ends[task as usize].0), chain)
    }

    /// For each task, the length of the longest chain that starts with it.
    pub(crate) fn lengths_ahead(&self, time: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut ahead = vec![0.0_f64; self.jobs.len()];
        for task in (0..self.jobs.len()).rev() {
            ahead[task] += time(task);
            for &earlier in &self.after[task] {
                ahead[earlier as usize] = ahead[earlier as usize].max(ahead[task]);
            }
        }
        ahead
    }
}

impl Workload {
    /// Reads a file, or makes a built-in graph such as `cholesky:32768/512`.
    ///
    /// # Errors
    /// As [`read`](Self::read) and [`built_in`](Self::built_in).
    pub fn open(
        file_or_built_in: impl AsRef<Path>,
        parameters: &Parameters,
    ) -> Result<Self, Error> {
        let path = file_or_built_in.as_ref();
        match path.to_str().filter(|text| built_in::looks_like_one(text) && !path.exists()) {
            Some(text) => Self::built_in(text, parameters),
            None => Self::read(path),
        }
    }

    /// Reads a trace, or a graph in the Standard Task Graph format, WfFormat or DOT.
    ///
    /// # Errors
    /// If the file cannot be read, is malformed or too large, or has a cycle.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        files::read(path.as_ref(), files::parse_workload)
    }

    /// As [`read`](Self::read), from text.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    pub fn parse(text: &str) -> Result<Self, Error> {
        // `fs::read_to_string` leaves a byte-order mark in the text.
        let text = text.trim_start_matches('\u{feff}');
        files::parse_workload(&files::with_plain_line_ends(text.to_owned()))
    }

    /// The number of tasks.
    pub fn tasks(&self) -> usize {
        self.0.jobs.len()
    }

    /// The number of dependencies.
    pub fn edges(&self) -> usize {
        self.0.after.total()
    }

    /// What [`work`](Self::work) and [`critical_path`](Self::critical_path) are in.
    pub fn unit(&self) -> Unit {
        self.0.unit
    }

    /// The work of all the tasks.
    pub fn work(&self) -> f64 {
        self.0.jobs.iter().fold(0.0, |sum, job| sum + job.work)
    }

    /// The work of the longest chain of dependent tasks.
    pub fn critical_path(&self) -> f64 {
        self.0.longest_chain(|task| self.0.jobs[task].work).0
    }

    /// For a trace, how its own run went.
    pub fn recorded_run(&self) -> Option<RecordedRun> {
        let &Recorded { workers, ranks, seconds, simulated, dropped, .. } =
            self.0.recorded.as_ref()?;
        Some(RecordedRun { workers, ranks, seconds, simulated, dropped })
    }
}

/// The run that a workload's trace came from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedRun {
    /// Its number of workers.
    pub workers: usize,
    /// The number of ranks in its job. The workload is one rank's part.
    pub ranks: usize,
    /// The time that the recorded tasks took.
    pub seconds: f64,
    /// Whether it was itself simulated.
    pub simulated: bool,
    /// How many later tasks did not fit the trace's budget.
    pub dropped: u64,
}

/// What is left of a name without the numbers at its end: `gemm` of `gemm(3, 4)`.
pub(crate) fn kind_of(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || " _-,.#()[]".contains(c));
    match stem.strip_suffix("_ID").unwrap_or(stem) {
        "" => "task",
        // A file and a line.
        stem if stem.ends_with(':') => name,
        stem => stem,
    }
}
