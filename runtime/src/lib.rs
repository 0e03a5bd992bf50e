//! Runs a graph of tasks near its data.
//!
//! A program submits tasks in ordinary order and says what each reads and writes. The runtime
//! infers the dependencies and runs the tasks on pinned workers, with the result of running them
//! one after another.
//!
//! ```
//! let rt = neardag::Runtime::new()?;
//! let mut x = rt.buffer::<f64>(1 << 20)?;
//! let mut total = 0.0;
//!
//! rt.scope(|s| {
//!     let x = s.lend(&mut x[..]);
//!     let total = s.lend(&mut total);
//!     s.submit(x.write(), |x| x.fill(1.0));
//!     s.task("sum").priority(10).submit((x.read(), total.write()), |(x, total)| {
//!         *total = x.iter().sum();
//!     });
//! })?;
//! assert_eq!(total, 1_048_576.0);
//! # Ok::<(), neardag::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | start workers | [`Runtime`], [`Builder`] |
//! | give data to tasks | [`Scope::lend`], [`Scope::scratch`], [`Scope::own`], [`Scope::split`] |
//! | say how a task uses it | [`Data::read`], [`Data::write`], [`Data::commute`], [`Data::reduce`] |
//! | submit | [`Scope::submit`], [`Scope::task`], [`Scope::record`] |
//! | write a routine once, for every kind of scope | [`Submit`], [`Handle`] |
//! | keep data and graphs between calls | [`OwnedScope`] |
//! | feed hundreds of cores | [`AnyTask::launch`], [`Grid`], [`AnyTask::expand`] |
//! | wait for MPI, a future or a file | [`DeferredTask`] |
//! | ask about the worker, in a body | [`worker`], [`with_worker_scratch`] |
//! | read a result early | [`Scope::inspect`], [`Scope::fetch`] |
//! | handle failure | [`Scope::try_submit`], [`Scope::section`], [`Scope::cancel`], [`Error`] |
//! | go parallel inside a task | [`Runtime::scope`], [`Runtime::join`], [`Runtime::for_each_chunk`] |
//! | steer data and tasks to zones | [`Placement`], [`Runtime::buffer_placed`], [`Vector`], [`TaskBuilder::near`] |
//! | run on many ranks | [`Runtime::world`], [`ranks`] |
//! | use an accelerator | [`Builder::device`], [`device`] |
//! | see what a run did | [`Builder::trace`], [`trace`] |
//! | write a scheduler | [`policy`], [`Builder::policy`] |

// The layers, from the top down. Each imports only from those after it; see docs/architecture.md.
mod api;

mod engines;

mod observers;

mod graph;

mod workers;

mod memory;

mod kernel;

mod support;

pub use neardag_schedulers as policy;
pub use neardag_schedulers::placement::{Placement, UnknownPlacement};
pub use neardag_support::parse_bytes;
pub use neardag_topology as topology;
pub use neardag_topology::ZoneId;

pub use crate::api::any::balance::Balance;
pub use crate::api::any::data::{AnyData, Handle, LocalOrShared};
pub use crate::api::any::read::AnyTicket;
pub use crate::api::any::recording::Recording;
pub use crate::api::any::reduction::AnyReduction;
pub use crate::api::any::scope::AnyScope;
pub use crate::api::any::section::AnySection;
pub use crate::api::any::submit::Submit;
pub use crate::api::any::task::{AcceptsBody, AnyTask, FnBody, FnOnceBody};
pub use crate::api::body::{WorkerInfo, with_worker_scratch, worker};
pub use crate::api::builder::Builder;
pub use crate::api::completion::{Completer, CompletionFuture, completion};
pub use crate::api::deferred::DeferredTask;
pub use crate::api::launch::domain::Domain;
pub use crate::api::launch::grid::Grid;
pub use crate::api::launch::projection::{Member, Neighbour, Projection, Whole, whole};
pub use crate::api::owned_scope::{OwnedCollection, OwnedScope};
pub use crate::api::read::Ticket;
pub use crate::api::record::{RecordedTask, Recorder};
pub use crate::api::runtime::Runtime;
pub use crate::api::scope::{Canceller, Scope};
pub use crate::api::section::Section;
pub use crate::api::split::Blocks;
pub use crate::api::stats::{LocalitySource, Stats};
pub use crate::api::task::TaskBuilder;
pub use crate::api::vector::Vector;
pub use crate::api::{device, ranks};
pub use crate::graph::access::{Access, Commute, Lend, Outcome, Read, Views, Write};
pub use crate::graph::any_access::{AnyAccess, AnyView};
pub use crate::graph::block::Block;
pub use crate::graph::deferred::AsyncBody;
pub use crate::graph::expansion::handles::Expandable;
pub use crate::graph::handle::Data;
pub use crate::graph::operator::{Max, Min, Operator, Reducible, Sum};
pub use crate::graph::reduction::{Reduce, Reduction};
pub use crate::kernel::budget::MemoryUse;
pub use crate::memory::buffer::Buffer;
pub use crate::memory::payload::{Extent, Payload};
pub use crate::memory::spill::stats::DiskStats;
pub use crate::observers::trace;
pub use crate::support::error::{Error, ErrorKind};
pub use crate::support::plain::Plain;

/// What neardag's other crates need beside the public interface. Nothing here is promised.
#[doc(hidden)]
pub mod internal {
    // For the C and Python interfaces.
    pub use crate::api::builder::by_name::set_option;
    pub use crate::api::owned_scope::is_inside_a_task;
    pub use crate::api::scope::is_waiting;
    pub use crate::api::untyped;
    pub use crate::support::foreign::{HostSleep, declare_binding, declare_host_sleep};
    pub use crate::support::sanitizer::{
        SanitizerRegion, acquire as sanitizer_acquire, is_present as is_sanitized,
        release as sanitizer_release,
    };

    // For the kernels of `neardag-linalg`.
    pub use crate::api::body::worker_cache_bytes;
    pub use crate::workers::join::join_here;

    // For the simulator and the reports of `neardag-lab`.
    pub use crate::api::builder::settings::WINDOW_PER_WORKER;
    pub use crate::graph::expansion::door::leaves_per_gatherer;
    pub use crate::observers::trace::model::{each_share, empty_trace};
    pub use crate::observers::trace::order::Precedence;
    pub use neardag_comm::protocol;

    // For checkpoints.
    pub use crate::support::plain::{as_bytes, as_bytes_mut};

    // For the command line and the benchmarks.
    pub use crate::memory::abilities::Abilities;
    pub use neardag_comm::PROTOCOLS;
}
