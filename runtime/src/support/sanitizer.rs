//! Talks to the ThreadSanitizer of a C, C++ or Fortran host.
//!
//! This library is not instrumented, so the sanitizer sees none of its atomics, but does see its
//! calls of `memcpy` and `free`. We therefore state each ordering that the program may rely on, and
//! have the sanitizer ignore a thread while the thread is in our code. Without a sanitizer, every call
//! here does nothing.
//!
//! Y1. `CALLS` holds the sanitizer's functions, with the signatures of its public interface.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{NonNull, without_provenance};
use std::sync::OnceLock;

use super::platform::Library;

type Synchronise = extern "C" fn(address: *const c_void);
type Annotate = extern "C" fn(file: *const c_char, line: c_int);

struct Calls {
    acquire: Synchronise,
    release: Synchronise,
    begin_ignoring: Annotate,
    end_ignoring: Annotate,
}

static CALLS: OnceLock<Calls> = OnceLock::new();

/// Looks for the sanitizer's functions in the program.
pub(super) fn find_calls() {
    let program = Library::loaded(|_| false);
    let find = |name: &CStr| program.first()?.symbol(name);
    // SAFETY: Y1.
    let synchronise =
        |name| Some(unsafe { std::mem::transmute::<NonNull<c_void>, Synchronise>(find(name)?) });
    // SAFETY: Y1.
    let annotate =
        |name| Some(unsafe { std::mem::transmute::<NonNull<c_void>, Annotate>(find(name)?) });
    let calls = || {
        Some(Calls {
            acquire: synchronise(c"__tsan_acquire")?,
            release: synchronise(c"__tsan_release")?,
            // The sanitizer has one count for ignored reads and writes.
            begin_ignoring: annotate(c"AnnotateIgnoreWritesBegin")?,
            end_ignoring: annotate(c"AnnotateIgnoreWritesEnd")?,
        })
    };
    if let Some(calls) = calls() {
        _ = CALLS.set(calls);
    }
}

/// Whether the program runs under ThreadSanitizer.
#[inline]
pub fn is_present() -> bool {
    CALLS.get().is_some()
}

/// Orders what this thread has done before whatever follows an [`acquire`] of `address`.
#[inline]
pub fn release(address: usize) {
    if let Some(calls) = CALLS.get() {
        (calls.release)(without_provenance(address));
    }
}

/// Orders what this thread will do after every [`release`] of `address` so far.
#[inline]
pub fn acquire(address: usize) {
    if let Some(calls) = CALLS.get() {
        (calls.acquire)(without_provenance(address));
    }
}

/// Marks a region of one thread's run as being in the library, or as a call back into the program.
#[derive(Debug)]
#[must_use = "the region ends when this is dropped"]
pub struct SanitizerRegion {
    end: Option<Annotate>,
    thread: PhantomData<*const ()>,
}

impl SanitizerRegion {
    /// The thread comes from the program's code into ours, which the sanitizer is to ignore.
    #[inline]
    pub fn in_library() -> Self {
        Self::begin(|calls| calls.begin_ignoring, |calls| calls.end_ignoring)
    }

    /// The thread goes from our code to the program's, which the sanitizer is to check.
    #[inline]
    pub fn in_program() -> Self {
        Self::begin(|calls| calls.end_ignoring, |calls| calls.begin_ignoring)
    }

    #[inline]
    fn begin(at_start: fn(&Calls) -> Annotate, at_end: fn(&Calls) -> Annotate) -> Self {
        let calls = CALLS.get();
        if let Some(calls) = calls {
            at_start(calls)(c"neardag".as_ptr(), 0);
        }
        Self { end: calls.map(at_end), thread: PhantomData }
    }
}

impl Drop for SanitizerRegion {
    #[inline]
    fn drop(&mut self) {
        if let Some(end) = self.end {
            end(c"neardag".as_ptr(), 0);
        }
    }
}
