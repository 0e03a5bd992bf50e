//! Keeps tasks' names, so that one which comes again and again is copied only once.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use neardag::Scope;

/// Names are found again by where they lie, which for a literal never changes.
const PLACES: usize = 31;
/// Beyond this many, a program must be making them up as it goes, and each stays with its task.
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct Names {
    recent: [Cell<&'static str>; PLACES],
    kept: Cell<usize>,
}

impl Names {
    /// `None` once too many have been kept.
    #[inline(always)]
    pub(super) unsafe fn keep(
        &self,
        s: &'static Scope<'static, 'static>,
        name: *const c_char,
    ) -> Option<&'static str> {
        if name.is_null() {
            return Some("");
        }
        // SAFETY: F1.
        self.find(s, unsafe { CStr::from_ptr(name) })
    }

    fn find(&self, s: &'static Scope<'static, 'static>, name: &CStr) -> Option<&'static str> {
        let place = &self.recent[name.as_ptr().addr() % PLACES];
        if place.get().as_bytes() != name.to_bytes() {
            self.kept.set(Some(self.kept.get() + 1).filter(|&kept| kept <= MOST_KEPT)?);
            place.set(s.keep(name.to_string_lossy().into_owned()).as_str());
        }
        Some(place.get())
    }
}
