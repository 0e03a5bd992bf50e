//! Tools for measuring a scheduler: graph patterns, task kernels, and the smallest useful task.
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
mod kernel;
pub mod metg;
mod pattern;

pub use bench::{Bench, Run};
pub use kernel::Kernel;
pub use pattern::{Graph, Pattern};

/// Why a benchmark could not be made or run.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name or a size is not acceptable.
    #[error("{0}")]
    Input(String),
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
