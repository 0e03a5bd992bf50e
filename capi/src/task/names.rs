//! Keeps tasks' names, so that one which comes again and again is copied only once.

use std::borrow::Cow;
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
    #[inline(always)]
    pub(super) unsafe fn keep(
        &self,
        s: &'static Scope<'static, 'static>,
        name: *const c_char,
    ) -> Cow<'static, str> {
        if name.is_null() {
            Cow::Borrowed("")
        } else {
            // SAFETY: F1.
            self.find(s, unsafe { CStr::from_ptr(name) })
        }
    }

    fn find(&self, s: &'static Scope<'static, 'static>, name: &CStr) -> Cow<'static, str> {
        let place = &self.recent[name.as_ptr().addr() % PLACES];
        if place.get().as_bytes() != name.to_bytes() {
            let name = name.to_string_lossy().into_owned();
            if self.kept.get() == MOST_KEPT {
                return name.into();
            }
            self.kept.update(|kept| kept + 1);
            place.set(s.keep(name).as_str());
        }
        place.get().into()
    }
}
