//! Opens a workload from any source, and answers questions about it.
//!
//! `graph.rs` defines a workload. `built_in.rs`, `recorded.rs` and `unordered.rs` make one: from a
//! description, a trace and a graph file. `builder.rs` infers the built-in graphs' dependencies.

mod builder;
mod built_in;
mod graph;
mod lists;
mod multifrontal;
mod recorded;
pub(crate) mod unordered;

use std::path::Path;

pub use self::builder::{GraphBuilder, NamedDatum};
use self::graph::Recorded;
pub(crate) use self::graph::{Awaited, MOST_TASKS, Role, TaskGraph, TaskSpec, kind_of};
pub use self::graph::{DatumAccess, Unit, Workload};
pub(crate) use self::recorded::{arrivals, has_expansions};
use crate::{Error, Parameters, files, text_file};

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
        text_file::read(path.as_ref(), files::parse_workload)
    }

    /// As [`read`](Self::read), from text.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    pub fn parse(text: &str) -> Result<Self, Error> {
        // `fs::read_to_string` leaves a byte-order mark in the text.
        let text = text.trim_start_matches('\u{feff}');
        files::parse_workload(&text_file::with_plain_line_ends(text.to_owned()))
    }

    /// The number of tasks, without those that the runtime adds for an expanding task.
    pub fn tasks(&self) -> usize {
        self.0.tasks.iter().filter(|spec| spec.role == Role::Program).count()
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
        self.0.tasks.iter().fold(0.0, |sum, spec| sum + spec.work)
    }

    /// The work of the longest chain of dependent tasks.
    pub fn critical_path(&self) -> f64 {
        self.0.longest_chain(|task| self.0.tasks[task].work).length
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
    /// The run's number of workers.
    pub workers: usize,
    /// The number of ranks in the run's job. The workload is one rank's part.
    pub ranks: usize,
    /// The time that the recorded tasks took.
    pub seconds: f64,
    /// Whether the run was itself simulated.
    pub simulated: bool,
    /// How many later tasks did not fit the trace's budget.
    pub dropped: u64,
}
