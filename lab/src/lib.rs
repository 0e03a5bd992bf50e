//! Tools for measuring a scheduler: graph patterns and the smallest useful task ([`Bench`]), a
//! [`Simulator`] for any [`Workload`], and a [`Report`] on a trace.
//!
//! ```
//! use neardag_lab::{Bench, Graph, Kernel, Pattern};
//!
//! let rt = neardag::Runtime::new()?;
//! let graph = Graph::new(Pattern::Stencil1d, 8, 9, 3)?;
//! let run = Bench::new(graph, Kernel::Empty).run(&rt)?;
//! assert_eq!((run.stats.tasks, graph.edges()), (72, 176));
//! # Ok::<(), neardag_lab::Error>(())
//! ```
#![forbid(unsafe_code)]

mod bench;
pub mod comparison;
mod files;
mod kernel;
mod merge;
pub mod metg;
mod pattern;
#[doc(hidden)]
pub mod plot;
mod report;
mod sim;
mod text;
mod workload;

pub use bench::{Bench, Run};
pub use files::read_trace;
pub use kernel::Kernel;
pub use merge::read_job_trace;
pub use pattern::{Graph, Pattern};
pub use report::Report;
pub use sim::{Outcome, Parameters, Simulator};
#[doc(hidden)]
pub use text::{bytes_text, number_text, seconds_text};
pub(crate) use workload::MOST_TASKS;
pub use workload::{RecordedRun, Unit, Workload};

/// A cause that takes this share of the workers' time is said to limit a run.
const NOTABLE_SHARE: f64 = 0.1;

/// Why something could not be read, made or run.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a size or a file is not acceptable.
    #[error("{0}")]
    Input(String),
    /// A simulated policy panicked or lost a task.
    #[error("{0}")]
    Policy(String),
    /// The runtime refused memory, or a task found a wrong stamp.
    #[error(transparent)]
    Runtime(#[from] neardag::Error),
}

/// The one of `all` whose name is `given`, in any letter case.
fn choose<T: Copy>(
    what: &str,
    given: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Error> {
    let wanted = given.replace('-', "_");
    all.iter().copied().find(|&one| name(one).eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        Error::Input(format!("there is no {what} {given:?}; choose from: {}", names.join(", ")))
    })
}
