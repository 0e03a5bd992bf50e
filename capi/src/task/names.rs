//! Keeps tasks' names, so that one which comes again and again is copied only once.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use neardag::Scope;

/// The size of the cache. Names are found again by their address, which for a literal never
/// changes.
const SLOTS: usize = 31;
/// Beyond this many names, a program must be making them up as it goes, and each stays with its
/// task.
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct Names {
    /// The last name that was kept for each slot.
    recent: [Cell<&'static str>; SLOTS],
    /// How many names the scope has been given to keep.
    kept: Cell<usize>,
}

impl Names {
    /// A copy of `name` that lasts as long as the scope, or `None` once too many have been kept.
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
        let slot = &self.recent[name.as_ptr().addr() % SLOTS];
        if slot.get().as_bytes() != name.to_bytes() {
            if self.kept.get() == MOST_KEPT {
                return None;
            }
            self.kept.set(self.kept.get() + 1);
            slot.set(s.keep(name.to_string_lossy().into_owned()).as_str());
        }
        Some(slot.get())
    }
}
