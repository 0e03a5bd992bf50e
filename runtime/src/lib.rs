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
//! | say how a task uses it | [`Data::read`], [`Data::write`], [`Data::commute`], [`Scope::reduction`] |
//! | submit | [`Scope::submit`], [`Scope::task`], [`Scope::record`] |
//! | read a result early | [`Scope::inspect`], [`Scope::fetch`] |
//! | handle failure | [`Scope::try_submit`], [`Scope::section`], [`Scope::cancel`], [`Error`] |
//! | go parallel inside a task | [`Runtime::scope`], [`Runtime::join`], [`Runtime::for_each_chunk`] |
//! | steer data and tasks to zones | [`Placement`], [`Runtime::buffer_placed`], [`TaskBuilder::near`] |
//! | run on many ranks | [`Runtime::world`], [`ranks`] |
//! | use an accelerator | [`Builder::device`], [`device`] |
//! | see what a run did | [`Builder::trace`], [`trace`] |
//! | write a scheduler | [`policy`], [`Builder::policy`] |

mod arena;
mod blas;
mod builder;
mod core;
mod custody;
mod data;
pub mod device;
mod error;
mod memory;
mod numa;
mod platform;
mod protocol;
pub mod ranks;
#[cfg(doctest)]
mod rejected;
mod replay;
mod runtime;
mod scope;
mod stall;
mod stats;
mod support;
mod sync;
mod task;
mod threads;
pub mod trace;
mod warnings;
mod whole_file;
mod worker;

pub use neardag_comm::parse_bytes;
pub use neardag_schedulers as policy;
pub use neardag_schedulers::placement::{Placement, UnknownPlacement};
pub use neardag_topology as topology;
pub use neardag_topology::ZoneId;

pub use crate::builder::Builder;
#[doc(hidden)]
pub use crate::builder::WINDOW_PER_WORKER;
pub use crate::data::access::{Access, Commute, Lend, Read, Views, Write};
pub use crate::data::any::{AnyAccess, AnyView};
pub use crate::data::block::Block;
pub use crate::data::handle::Data;
pub use crate::data::reduction::{Reduce, Reduction};
pub use crate::error::{Error, ErrorKind};
pub use crate::memory::buffer::Buffer;
pub use crate::memory::payload::{Extent, Payload};
pub use crate::memory::plain::Plain;
#[doc(hidden)]
pub use crate::numa::abilities::Abilities;
pub use crate::replay::record::{RecordedTask, Recorder, Recording};
pub use crate::runtime::Runtime;
pub use crate::scope::budget::MemoryUse;
pub use crate::scope::observe::Ticket;
pub use crate::scope::section::Section;
pub use crate::scope::split::Blocks;
pub use crate::scope::submit::TaskBuilder;
pub use crate::scope::{Canceller, Scope};
pub use crate::stats::{LocalitySource, Stats};
#[doc(hidden)]
pub use crate::whole_file::WholeFile;

/// What a binding for another language needs beside the public interface.
#[doc(hidden)]
pub mod binding {
    pub use crate::support::foreign::declare_binding;
    pub use crate::support::sanitizer::{Stretch, is_present as is_sanitized};
}
