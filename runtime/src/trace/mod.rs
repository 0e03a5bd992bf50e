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
mod clock;
mod destination;
mod dot;
mod model;
mod order;
pub(crate) mod pen;
pub(crate) mod record;
pub(crate) mod tracer;

pub use chrome::{FORMAT, FORMAT_VERSION};
pub(crate) use destination::Destination;
pub use model::{Activity, Home, Span, Submission, TaskRun, Touch, Trace, Usage, WorkerSite};
#[doc(hidden)]
pub use order::Precedence;
