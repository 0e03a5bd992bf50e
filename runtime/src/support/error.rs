//! The error that a runtime or a scope reports.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;

use super::foreign;
use super::source_line::SourceLine;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option of the builder, or its variable, is not acceptable.
    Config,
    /// The system refused a thread or a stack.
    System,
    /// The system refused memory.
    OutOfMemory,
    /// A scope's data cannot fit in its budget.
    Budget,
    /// A task returned an error; see [`Error::downcast_ref`].
    Failed,
    /// A task, a destructor or the submitting closure panicked.
    Panicked,
    /// The scope was cancelled.
    Cancelled,
    /// The program asked for something that the model forbids.
    Misuse,
    /// The scheduling policy lost a task.
    Policy,
    /// The runtime was made by the parent of this forked process.
    Forked,
    /// Another rank cannot be reached, has died or stopped, or has left.
    Rank,
    /// The ranks did not submit the same tasks.
    Mismatch,
    /// There is no device, a task does not fit on it, or its driver refused memory or a transfer.
    Device,
    /// The spill folder is full, or its disk has failed.
    Disk,
}

/// Why a runtime could not start, or a scope or section did not complete.
///
/// The message names the task, where the task was submitted, and the cause.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    origin: Option<Origin>,
    message: String,
    source: Option<BoxError>,
    rank: Option<usize>,
}

/// A task, or another call on a scope, as an error names it.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) name: String,
    /// Whether `name` is that of one of our methods, and not of a task.
    pub(crate) is_call: bool,
    pub(crate) location: SourceLine,
}

/// A body's error, with the part of its submission that had it. [`Error::task_failed`] takes this apart, so that
/// the error's source is the body's own.
#[derive(Debug)]
pub(crate) struct PartFailed {
    pub(crate) place: String,
    pub(crate) source: BoxError,
}

impl fmt::Display for PartFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.source, self.place)
    }
}

impl std::error::Error for PartFailed {}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Inner {
            kind,
            origin: None,
            message: message.to_string(),
            source: None,
            rank: None,
        }))
    }

    pub(crate) fn of_rank(kind: ErrorKind, rank: usize, message: String) -> Self {
        Self(Arc::new(Inner { kind, origin: None, message, source: None, rank: Some(rank) }))
    }

    /// An error about a task; `predicate` continues a sentence whose subject is the task.
    pub(crate) fn of_task(kind: ErrorKind, origin: Origin, predicate: impl fmt::Display) -> Self {
        let message = origin.sentence(&predicate);
        Self(Arc::new(Inner { kind, origin: Some(origin), message, source: None, rank: None }))
    }

    pub(crate) fn task_failed(origin: Origin, source: BoxError) -> Self {
        let (place, source) = match source.downcast::<PartFailed>() {
            Ok(part) => (format!(" ({})", part.place), part.source),
            Err(source) => (String::new(), source),
        };
        let message = match catch(|| source.to_string()) {
            Ok(cause) => origin.sentence(&format_args!("failed: {cause}{place}")),
            Err(_) => {
                origin.sentence(&format_args!("failed with an error that cannot be shown{place}"))
            }
        };
        Self(Arc::new(Inner {
            kind: ErrorKind::Failed,
            origin: Some(origin),
            message,
            source: Some(source),
            rank: None,
        }))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the task at fault, if a task is at fault and has a name.
    pub fn task_name(&self) -> Option<&str> {
        self.0.origin.as_ref().map(|origin| &*origin.name).filter(|name| !name.is_empty())
    }

    /// The rank in the world that was lost, or whose failure this error reports. It is `None` for a
    /// failure of the calling rank.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// Where the task at fault was submitted.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.source_line()?.in_rust()
    }

    /// As [`location`](Self::location), in any language.
    #[doc(hidden)]
    pub fn source_line(&self) -> Option<SourceLine> {
        self.0.origin.as_ref().map(|origin| origin.location)
    }

    /// The error that a task returned, if it is an `E`. This looks through nested scopes.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let source = self.0.source.as_ref()?;
        source.downcast_ref().or_else(|| source.downcast_ref::<Self>()?.downcast_ref())
    }
}

impl Origin {
    /// A sentence with this as its subject. A line in another language comes last, since programs in those
    /// languages have only the text to match, and in release 0.1 the predicate followed the name.
    fn sentence(&self, predicate: &dyn fmt::Display) -> String {
        if !self.location.is_foreign() {
            return format!("{self} {predicate}");
        }
        let unplaced = Self { location: SourceLine::caller(), ..self.clone() };
        format!("{unplaced} {predicate} (at {})", self.location)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, &self.name, self.is_call, self.location)
    }
}

/// Names a task or a call, with its place if that is in the user's code. This allocates nothing, so a
/// signal handler may call it.
pub(crate) fn describe(
    out: &mut dyn fmt::Write,
    name: &str,
    is_call: bool,
    location: SourceLine,
) -> fmt::Result {
    match (name, is_call, foreign::is_users(location)) {
        (name, true, true) => write!(out, "the call of {name:?} at {location}"),
        (name, true, false) => write!(out, "the call of {name:?}"),
        ("", false, true) => write!(out, "the task submitted at {location}"),
        ("", false, false) => write!(out, "a task"),
        (name, false, true) => write!(out, "task {name:?} (submitted at {location})"),
        (name, false, false) => write!(out, "task {name:?}"),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Runs users' code, and turns a panic into its message.
#[inline]
pub(crate) fn catch<R>(code: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(panic_message)
}

#[cold]
fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<&str>().copied();
    let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    let message = text.unwrap_or("a value that is not text").to_owned();
    // The payload's own destructor can panic too.
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
    message
}

/// Aborts if `code` unwinds, where that would free memory that other threads still use. Users'
/// code is always caught further in, so only a fault of ours can get here.
pub(crate) fn never_unwind<R>(code: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|_| std::process::abort())
}
