//! What a run did: every task with its dependencies and data, and every steal and sleep.
//!
//! ```
//! let rt = neardag::Runtime::builder().trace_in_memory().build()?;
//! let mut x = 0;
//! rt.scope(|s| {
//!     let x = s.lend(&mut x);
//!     s.task("set").submit(x.write(), |x| *x = 1);
//!     s.task("check").submit(x.read(), |x| assert_eq!(*x, 1));
//! })?;
//! let trace = rt.finish_trace()?.expect("tracing was on");
//! let check = &trace.tasks[1];
//! assert_eq!((trace.name(check), &check.after[..]), ("check", &[0][..]));
//! # Ok::<(), neardag::Error>(())
//! ```

mod assemble;
mod chrome;
mod chrome_args;
mod clock;
mod crossing;
mod dot;
pub(crate) mod file;
mod ids;
pub(crate) mod mark;
pub(crate) mod model;
mod observer;
pub(crate) mod order;
mod passages;
mod read_marks;
mod record;
mod submission;
pub(crate) mod tracer;
mod waits;
mod writer;

pub use chrome::{FORMAT, FORMAT_VERSION};
pub use crossing::{ClockOffset, Crossing, CrossingKind};
pub use model::{Activity, Home, Span, TaskRun, Touch, Trace, Usage, WorkerSite};
pub use waits::{Fork, NestedWait, StolenHalf, Submission};
