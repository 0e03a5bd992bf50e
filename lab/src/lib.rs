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
mod clocks;
pub mod comparison;
mod error;
mod files;
mod kernel;
mod limits;
mod lists;
mod merge;
pub mod metg;
mod pairs;
mod parameters;
mod pattern;
mod plot;
mod quantity;
mod report;
mod run;
pub mod scaling;
mod sim;
mod text_file;
mod workload;

pub use bench::{Bench, Run};
pub use error::Error;
pub use files::read_trace;
pub use kernel::Kernel;
pub use merge::read_job_trace;
pub use parameters::Parameters;
pub use pattern::{Graph, Pattern};
pub use report::{LimitedBy, RankLoad, RankTraffic, Report};
pub use sim::{Outcome, Simulator};
pub use workload::{RecordedRun, Unit, Workload};

/// The plots that the command line and the benchmarks draw, and the builder of the built-in graphs.
/// Nothing here is promised.
#[doc(hidden)]
pub mod internal {
    pub use crate::plot::{Axes, Curve, write_svg};
    pub use crate::quantity::{parse_rate, parse_time};
    pub use crate::workload::{DatumAccess, GraphBuilder, NamedDatum};
}

/// A cause that takes this share of the workers' time is said to limit a run.
const NOTABLE_SHARE: f64 = 0.1;
