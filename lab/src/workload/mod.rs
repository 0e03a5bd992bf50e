//! Opens a workload from any source, and answers questions about it.
//!
//! `graph.rs` defines a workload. `built_in.rs`, `recorded/` and `unordered.rs` make one: from a description, a trace
//! and a graph file. `builder.rs` infers the built-in graphs' dependencies, and `program.rs` their transfers.

mod builder;
mod built_in;
pub(crate) mod chain;
mod dense;
mod graph;
mod multifrontal;
mod program;
mod recipe;
mod recorded;
pub(crate) mod unordered;

use std::path::Path;

pub use self::builder::{GraphBuilder, NamedDatum};
pub(crate) use self::graph::{Awaited, Crossing, Passage, Role, TaskGraph, TaskSpec, kind_of};
pub use self::graph::{DatumAccess, RecordedRun, Unit, Workload};
pub(crate) use self::recipe::Layout;
use crate::files::Contents;
use crate::{Error, Parameters, files, merge, text_file};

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

    /// Reads a trace, or a graph in the Standard Task Graph format, WfFormat, DAX or DOT. Rank 0's trace of a job is
    /// joined with the other ranks', if it says what passed between them and they lie in the same folder.
    ///
    /// # Errors
    /// If the file cannot be read, is malformed or too large, or has a cycle.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut trace = match text_file::read(path, files::parse)? {
            Contents::Graph(workload) => return Ok(workload),
            Contents::Trace(trace) => *trace,
        };
        let has_others = neardag::trace::Trace::file_of_rank(path, 1).exists();
        if has_others && trace.crossings().next().is_some() {
            trace = merge::with_other_ranks(path, trace)?;
        }
        Self::from_trace(&trace)
            .map_err(|error| Error::Input(format!("{}: {error}", path.display())))
    }

    /// As [`read`](Self::read), from text.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    pub fn parse(text: &str) -> Result<Self, Error> {
        // `fs::read_to_string` leaves a byte-order mark in the text.
        let text = text.trim_start_matches('\u{feff}');
        match files::parse(&text_file::with_plain_line_ends(text.to_owned()))? {
            Contents::Graph(workload) => Ok(workload),
            Contents::Trace(trace) => Self::from_trace(&trace),
        }
    }

    /// The workload of each rank.
    pub(crate) fn of_each_rank(&self) -> &[Self] {
        if self.0.ranks.is_empty() { std::slice::from_ref(self) } else { &self.0.ranks }
    }

    fn specs(&self) -> impl Iterator<Item = &TaskSpec> {
        self.of_each_rank().iter().flat_map(|rank| &rank.0.tasks)
    }

    /// How many ranks the workload has the tasks of. It is one unless that is the trace of a job.
    pub fn ranks(&self) -> usize {
        self.of_each_rank().len()
    }

    /// The number of tasks, without those that the runtime adds for an expanding task or a transfer.
    pub fn tasks(&self) -> usize {
        self.specs().filter(|spec| matches!(spec.role, Role::Program | Role::Point(..))).count()
    }

    /// The number of dependencies within ranks.
    pub fn edges(&self) -> usize {
        self.of_each_rank().iter().map(|rank| rank.0.after.total()).sum()
    }

    /// What [`work`](Self::work) and [`critical_path`](Self::critical_path) are in.
    pub fn unit(&self) -> Unit {
        self.0.unit
    }

    /// The work of all the tasks.
    pub fn work(&self) -> f64 {
        self.specs().filter(|spec| spec.needs_worker()).fold(0.0, |sum, spec| sum + spec.work)
    }

    /// The work of the longest chain of dependent tasks.
    pub fn critical_path(&self) -> f64 {
        let ranks: Vec<_> = self.of_each_rank().iter().map(|rank| &*rank.0).collect();
        chain::longest(&ranks, |rank, task| ranks[rank].tasks[task].work)
    }

    /// For a trace, how its own run went.
    pub fn recorded_run(&self) -> Option<RecordedRun> {
        Some(self.0.recorded.as_ref()?.run)
    }

    /// Sentences on what was assumed because the file did not say.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }
}
