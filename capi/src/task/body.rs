//! A task's function with its argument, and the call of it.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use neardag::AnyView;

use super::accesses::{self, TaskView};
use crate::status::{Failure, Result, call_back, checked_slice, misuse};
use crate::types::{neardag_call, neardag_cleanup, neardag_task, neardag_view};

type Function = unsafe extern "C" fn(*const neardag_call) -> c_int;
/// A copied argument is kept in these, which are aligned for any C type.
type Word = MaybeUninit<u128>;
type Outcome = std::result::Result<(), String>;

#[inline(always)]
fn view(view: AnyView<'_, [u8]>) -> neardag_view {
    match view {
        AnyView::Read(bytes) => {
            neardag_view { data: bytes.as_ptr().cast_mut().cast(), bytes: bytes.len() }
        }
        AnyView::Write(bytes) => {
            neardag_view { data: bytes.as_mut_ptr().cast(), bytes: bytes.len() }
        }
    }
}

#[inline(always)]
fn call(
    function: Function,
    views: &[neardag_view],
    argument: *mut c_void,
    iteration: u64,
) -> Outcome {
    // SAFETY: F1.
    match unsafe {
        function(&neardag_call { views: views.as_ptr(), count: views.len(), argument, iteration })
    } {
        0 => Ok(()),
        status => Err(Failure::of_callback(status)),
    }
}

/// A body whose argument is small, and needs no cleanup. With three words and four accesses, it
/// fills a task's block.
pub(super) struct SmallBody<const WORDS: usize> {
    function: Function,
    /// Whether `words` has a copy of the argument, and not a pointer to it.
    copied: bool,
    words: [Word; WORDS],
}

// SAFETY: F1; the header says that a body runs on any thread.
unsafe impl<const WORDS: usize> Send for SmallBody<WORDS> {}

impl<const WORDS: usize> SmallBody<WORDS> {
    /// The body of `task`, or `None` if the task must take the general path.
    #[inline(always)]
    pub(super) unsafe fn new(task: &neardag_task) -> Option<Self> {
        let function = task.body?;
        let bytes = task.argument_bytes;
        let mut words = [Word::uninit(); WORDS];
        let from = task.argument.cast::<u8>();
        let to = words.as_mut_ptr().cast::<u8>();
        // SAFETY: F1, and the argument fits in the words. Sizes that are known here need no call of
        // `memcpy`.
        unsafe {
            match bytes {
                _ if task.cleanup.is_some() => return None,
                0 => to.cast::<*const u8>().write(from),
                _ if from.is_null() => return None,
                16 => to.copy_from_nonoverlapping(from, 16),
                8 => to.copy_from_nonoverlapping(from, 8),
                _ if bytes <= size_of_val(&words) => words = copy_of(from, bytes),
                _ => return None,
            }
        }
        Some(Self { function, copied: bytes > 0, words })
    }

    #[inline(always)]
    pub(super) fn call<const N: usize>(&mut self, given: [AnyView<'_, [u8]>; N]) -> Outcome {
        let words = self.words.as_mut_ptr();
        let mut views = [neardag_view { data: std::ptr::null_mut(), bytes: 0 }; N];
        views.iter_mut().zip(given).for_each(|(place, given)| *place = view(given));
        // SAFETY: unless the argument was copied, `new` wrote its pointer in the first word.
        let argument = if self.copied { words.cast() } else { unsafe { *words.cast() } };
        call(self.function, &views, argument, 0)
    }
}

/// Copies an argument of any size that fits. It is not inlined, so that its caller's words can stay
/// in registers.
#[inline(never)]
unsafe fn copy_of<const WORDS: usize>(from: *const u8, bytes: usize) -> [Word; WORDS] {
    let mut words = [Word::uninit(); WORDS];
    // SAFETY: F1; the caller has seen that the argument fits.
    unsafe { words.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from, bytes) };
    words
}

/// A body with any argument. Dropping it calls the task's cleanup.
pub(crate) struct TaskBody {
    function: Option<Function>,
    argument: *mut c_void,
    /// What `argument` points to, if the argument was copied.
    _copy: Vec<UnsafeCell<Word>>,
    cleanup: neardag_cleanup,
}

// SAFETY: F1; the header says that a body and its cleanup run on any thread.
unsafe impl Send for TaskBody {}
// SAFETY: the iterations of a recorded task share its body. They run side by side only if they
// write nothing that orders them, and then the program answers for its argument (F1).
unsafe impl Sync for TaskBody {}

impl TaskBody {
    pub(super) unsafe fn new(task: &neardag_task) -> Result<Self> {
        let given = checked_slice(task.argument.cast::<u8>(), task.argument_bytes, "the argument")?;
        let mut copy = Vec::new();
        let words = given.len().div_ceil(size_of::<Word>());
        copy.try_reserve_exact(words)
            .map_err(|_| misuse(format!("an argument cannot have {} bytes", given.len())))?;
        copy.resize_with(words, || UnsafeCell::new(Word::uninit()));
        // SAFETY: F1, and there is room.
        unsafe {
            copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(given.cast(), given.len())
        };
        let argument = if words > 0 { copy.as_mut_ptr().cast() } else { task.argument.cast_mut() };
        let body = Self { function: task.body, argument, _copy: copy, cleanup: task.cleanup };
        // The check comes last, so that dropping the refused body calls the cleanup.
        if body.function.is_none() {
            return Err(misuse("the task's body is NULL"));
        }
        Ok(body)
    }

    pub(super) fn call<'t>(
        &self,
        views: impl Iterator<Item = TaskView<'t>>,
        iteration: u64,
    ) -> Outcome {
        let views: Vec<_> = views.filter_map(accesses::only).map(view).collect();
        let function = self.function.expect("`new` refuses a body that is NULL");
        call_back(|| call(function, &views, self.argument, iteration))
    }
}

impl Drop for TaskBody {
    fn drop(&mut self) {
        if let Some(cleanup) = self.cleanup {
            // SAFETY: F1; this is the only call of the cleanup.
            call_back(|| unsafe { cleanup(self.argument) });
        }
    }
}
