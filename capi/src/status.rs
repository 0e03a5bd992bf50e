//! Statuses and their messages, and the checks that every call makes of its pointers.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use neardag::ErrorKind;
use neardag::internal::SanitizerRegion;
use neardag::internal::untyped::SourceLine;

/// Success.
pub const NEARDAG_OK: c_int = 0;
/// The program asked for something that the model forbids, or gave a bad handle or argument.
pub const NEARDAG_MISUSE: c_int = 1;
/// An option, or its variable, is not acceptable.
pub const NEARDAG_CONFIG: c_int = 2;
/// A task or a callback returned something other than zero.
pub const NEARDAG_FAILED: c_int = 3;
/// The scope was cancelled.
pub const NEARDAG_CANCELLED: c_int = 4;
/// The system refused memory, or a scope's data cannot fit in its budget.
pub const NEARDAG_NO_MEMORY: c_int = 5;
/// Another rank cannot be reached, or is lost.
pub const NEARDAG_RANK: c_int = 6;
/// The ranks did not submit the same tasks.
pub const NEARDAG_MISMATCH: c_int = 7;
/// The matrix is singular, does not suit the method, or has no accurate solution.
pub const NEARDAG_MATRIX: c_int = 8;
/// Anything else, such as a refused thread or a runtime from before a fork.
pub const NEARDAG_OTHER: c_int = 9;
/// A checkpoint cannot be read, is damaged, or does not fit the program's data.
pub const NEARDAG_FILE: c_int = 10;
/// No call gives this. A polled body returns it to be called again.
pub const NEARDAG_PENDING: c_int = 1000;

/// Why a call failed. It is boxed, so that a result fits in a register.
#[derive(Clone, Debug)]
pub(crate) struct Failure(Box<FailureDetail>);

#[derive(Clone, Debug)]
struct FailureDetail {
    status: c_int,
    message: String,
    /// The program's line that the message ends with, if it ends with one.
    line: Option<SourceLine>,
    /// Whether the call that has this failure fails its scope too.
    fails_scope: bool,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn new(status: c_int, message: impl std::fmt::Display) -> Self {
        Self(Box::new(FailureDetail {
            status,
            message: message.to_string(),
            line: None,
            fails_scope: true,
        }))
    }

    /// What a callback meant by returning `status`.
    #[cold]
    pub(crate) fn of_callback(status: c_int) -> String {
        if LAST_STATUS.take() == status {
            MESSAGE.with_borrow(|message| message.to_string_lossy().into_owned())
        } else {
            format!("it returned {status}")
        }
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn status(&self) -> c_int {
        self.0.status
    }

    /// This failure as an answer, after which the scope goes on; unless it is a misuse.
    pub(crate) fn into_answer(mut self) -> Self {
        self.0.fails_scope = self.0.status == NEARDAG_MISUSE;
        self
    }

    pub(crate) fn fails_scope(&self) -> bool {
        self.0.fails_scope
    }

    /// Ends a misuse's message with the line of the call, if that is known and the message has no line yet.
    pub(crate) fn at(mut self, line: Option<SourceLine>) -> Self {
        if let Some(line) = line
            && self.0.status == NEARDAG_MISUSE
            && self.0.line.is_none()
        {
            self.0.message += &format!(" (at {line})");
            self.0.line = Some(line);
        }
        self
    }

    /// Puts the name of a call, or of its argument, before the message of a misuse.
    pub(crate) fn prefixed(mut self, call: &str) -> Self {
        if self.0.status == NEARDAG_MISUSE {
            self.0.message = format!("{call}: {}", self.0.message);
        }
        self
    }
}

pub(crate) fn misuse(message: impl std::fmt::Display) -> Failure {
    Failure::new(NEARDAG_MISUSE, message)
}

impl From<neardag::Error> for Failure {
    #[cold]
    fn from(error: neardag::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Misuse => NEARDAG_MISUSE,
            ErrorKind::Config => NEARDAG_CONFIG,
            ErrorKind::Failed => NEARDAG_FAILED,
            ErrorKind::Cancelled => NEARDAG_CANCELLED,
            ErrorKind::OutOfMemory | ErrorKind::Budget | ErrorKind::Disk => NEARDAG_NO_MEMORY,
            ErrorKind::Rank => NEARDAG_RANK,
            ErrorKind::Mismatch => NEARDAG_MISMATCH,
            _ => NEARDAG_OTHER,
        };
        let mut failure = Self::new(status, &error);
        failure.0.line = error.source_line().filter(|line| line.is_foreign());
        failure
    }
}

thread_local! {
    /// The text that `neardag_message` gives.
    static MESSAGE: RefCell<CString> = RefCell::default();
    /// The text that `neardag_error_line` gives.
    static WHERE: RefCell<CString> = RefCell::default();
    /// The status that went with `MESSAGE`, so that a callback which passes the status on passes
    /// the message on too.
    static LAST_STATUS: Cell<c_int> = const { Cell::new(NEARDAG_OK) };
}

/// Keeps text for C to read, until this thread's next error.
pub(crate) fn publish(text: &str) -> *const c_char {
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    let kept = MESSAGE.try_with(|message| {
        message.replace(text);
        message.borrow().as_ptr()
    });
    kept.unwrap_or(c"".as_ptr())
}

/// Runs the `body` of an exported function, and turns its error or its panic into a status and a
/// message.
#[inline(always)]
pub(crate) fn entry_point(body: impl FnOnce() -> Result) -> c_int {
    let _in_library = SanitizerRegion::in_library();
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => NEARDAG_OK,
        Ok(Err(failure)) => report(failure),
        Err(panic) => report(of_panic(&*panic)),
    }
}

/// Calls one of the program's functions, which ThreadSanitizer is to check.
#[inline(always)]
pub(crate) fn call_back<R>(call: impl FnOnce() -> R) -> R {
    let _in_program = SanitizerRegion::in_program();
    call()
}

#[cold]
pub(crate) fn of_panic(panic: &(dyn std::any::Any + Send)) -> Failure {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    Failure::new(NEARDAG_OTHER, format!("neardag panicked: {}", text.unwrap_or_default()))
}

#[cold]
fn report(failure: Failure) -> c_int {
    publish(failure.message());
    let line = failure.0.line.and_then(|line| CString::new(line.to_string()).ok());
    _ = WHERE.try_with(|own| own.replace(line.unwrap_or_default()));
    LAST_STATUS.set(failure.0.status);
    failure.0.status
}

/// The cause of this thread's last error. The text lasts until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The line that this thread's last error names, such as `heat.c:40`; or an empty text. It lasts as the message does.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_error_line() -> *const c_char {
    WHERE.try_with(|line| line.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// For a task or a callback to fail with a message: `return neardag_fail("no pivot");`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_fail(message: *const c_char) -> c_int {
    // SAFETY: F1.
    entry_point(|| Err(Failure::new(NEARDAG_FAILED, unsafe { text(message) })))
}

/// A string, where null is an empty one.
pub(crate) unsafe fn text<'a>(text: *const c_char) -> std::borrow::Cow<'a, str> {
    // SAFETY: F1.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// Stores at `out` what `make` gives. If `out` is null, `make` is not called.
pub(crate) unsafe fn store_result<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> Result {
    if out.is_null() {
        return Err(misuse("the place for the result is NULL"));
    }
    let value = make()?;
    // SAFETY: F1.
    unsafe { out.write(value) };
    Ok(())
}

/// Checks that `count` values at `start` could be a slice, and returns a pointer that is valid for
/// such a slice even if it is empty.
#[inline]
pub(crate) fn checked_slice<T>(start: *const T, count: usize, what: &str) -> Result<*mut [T]> {
    match count {
        0 => Ok(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)),
        _ if start.is_null() => Err(misuse(format_args!("{what} is NULL"))),
        _ if count > isize::MAX as usize / 2 / size_of::<T>() => {
            Err(misuse(format_args!("{what} cannot have a size of {count}")))
        }
        _ => Ok(std::ptr::slice_from_raw_parts_mut(start.cast_mut(), count)),
    }
}

/// The `count` values at `start`.
#[inline]
pub(crate) unsafe fn slice<'a, T>(start: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    // SAFETY: F1.
    Ok(unsafe { &*checked_slice(start, count, what)? })
}

/// What a pointer that must not be null points to.
#[inline]
pub(crate) unsafe fn required<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    // SAFETY: F1.
    unsafe { pointer.as_ref() }.ok_or_else(|| misuse(format_args!("{what} is NULL")))
}

/// Refuses a struct whose room for later releases is in use. `what` names the struct.
pub(crate) fn check_reserved(reserved: [u64; 4], what: &str) -> Result {
    if reserved != [0; 4] {
        return Err(misuse(format!(
            "`reserved` in {what} is not all zeros; start from a struct of zeros"
        )));
    }
    Ok(())
}
