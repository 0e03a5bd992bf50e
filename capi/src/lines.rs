//! The program's files and lines, which the header's macros give for errors and traces to name.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::Mutex;

use neardag::internal::SanitizerRegion;
use neardag::internal::untyped::{ForeignLine, SourceLine};

use crate::runtime::lock;
use crate::status::text;
use crate::types::neardag_scope;

/// A line as the program gives it. The file is null if it has given none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct GivenLine {
    pub(crate) file: *const c_char,
    pub(crate) line: c_int,
}

const UNKNOWN: GivenLine = GivenLine { file: std::ptr::null(), line: 0 };
const RECENT_LINES: usize = 128;

thread_local! {
    /// What `neardag_set_line` has said of this thread's next call.
    static NEXT_CALL: Cell<GivenLine> = const { Cell::new(UNKNOWN) };
    static RECENT: [Cell<(GivenLine, Option<SourceLine>)>; RECENT_LINES] =
        const { [const { Cell::new((UNKNOWN, None)) }; RECENT_LINES] };
}

/// Every line that has been given. They are copies, since a trace may outlive the library that had the text.
static ALL: Mutex<BTreeMap<(String, c_int), &ForeignLine>> = Mutex::new(BTreeMap::new());

/// Says at which line this thread's next call on a scope is made, and returns `scope`. `file` must be a
/// literal. In C and C++, this header's macros call it.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_set_line(
    scope: *mut neardag_scope,
    file: *const c_char,
    line: c_int,
) -> *mut neardag_scope {
    NEXT_CALL.set(GivenLine { file, line });
    scope
}

impl GivenLine {
    /// The line of the call that is beginning.
    #[inline(always)]
    pub(crate) fn take() -> Self {
        NEXT_CALL.replace(UNKNOWN)
    }

    /// The line as the runtime keeps it. If none was given, it is one of this crate's, which no message names.
    #[inline(always)]
    pub(crate) unsafe fn kept(self) -> SourceLine {
        let slot = self.line as usize % RECENT_LINES;
        match RECENT.with(|recent| recent[slot].get()) {
            (given, Some(kept)) if given == self => kept,
            // SAFETY: F1.
            _ => unsafe { self.keep(slot) },
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn keep(self, slot: usize) -> SourceLine {
        let _in_library = SanitizerRegion::in_library();
        let mut kept = SourceLine::caller();
        if !self.file.is_null() {
            // SAFETY: F1.
            let file = unsafe { text(self.file) }.into_owned();
            let new = |(file, line): &(String, c_int)| {
                &*Box::leak(Box::new(ForeignLine { file: file.clone(), line: *line as u32 }))
            };
            kept = SourceLine::foreign(lock(&ALL).entry((file, self.line)).or_insert_with_key(new));
        }
        RECENT.with(|recent| recent[slot].set((self, Some(kept))));
        kept
    }
}

/// The line of a call, which is looked up only if it is needed.
#[derive(Clone, Copy)]
pub(crate) enum CallLine {
    Given(GivenLine),
    Kept(SourceLine),
}

impl CallLine {
    /// The line of the call that is beginning.
    #[inline(always)]
    pub(crate) fn take() -> Self {
        Self::Given(GivenLine::take())
    }

    #[inline(always)]
    pub(crate) fn kept(self) -> SourceLine {
        match self {
            // SAFETY: F1.
            Self::Given(given) => unsafe { given.kept() },
            Self::Kept(kept) => kept,
        }
    }
}
