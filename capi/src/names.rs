//! Keeps tasks' names, so that one which comes again and again is copied only once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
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
    /// The last name that was found for each slot.
    recent: [Cell<&'static str>; SLOTS],
    /// All that the scope has been given to keep.
    kept: RefCell<BTreeSet<&'static str>>,
}

impl Names {
    /// A copy of `name` that lasts as long as the scope, or `None` once too many have been kept.
    #[inline(always)]
    pub(crate) unsafe fn keep(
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
            slot.set(self.find_or_add(s, name)?);
        }
        Some(slot.get())
    }

    #[cold]
    fn find_or_add(
        &self,
        s: &'static Scope<'static, 'static>,
        name: &CStr,
    ) -> Option<&'static str> {
        let name = name.to_string_lossy();
        let mut kept = self.kept.borrow_mut();
        if !kept.contains(&*name) && kept.len() < MOST_KEPT {
            kept.insert(s.keep(name.clone().into_owned()));
        }
        kept.get(&*name).copied()
    }
}
