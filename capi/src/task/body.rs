//! A task's function with its argument, and the call of it.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use neardag::AnyView;

use super::{neardag_call, neardag_cleanup, neardag_task, neardag_view};
use crate::status::{Failure, Result, array, call_back, misuse};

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

/// One whose argument is small, and needs no cleanup. With three words and four accesses, it fills a task's block.
pub(super) struct SmallBody<const WORDS: usize> {
    function: Function,
    /// Whether `words` has a copy of the argument, and not a pointer to it.
    copied: bool,
    words: [Word; WORDS],
}

// SAFETY: F1; the header says that a body runs on any thread.
unsafe impl<const WORDS: usize> Send for SmallBody<WORDS> {}

impl<const WORDS: usize> SmallBody<WORDS> {
    #[inline(always)]
    pub(super) unsafe fn new(task: &neardag_task) -> Option<Self> {
        let function = task.body?;
        let bytes = task.argument_bytes;
        let mut words = [Word::uninit(); WORDS];
        let from = task.argument.cast::<u8>();
        let to = words.as_mut_ptr().cast::<u8>();
        // SAFETY: F1, and it fits. Sizes that are known here need no call of `memcpy`.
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
        // SAFETY: unless it was copied, `new` wrote the pointer there.
        let argument = if self.copied { words.cast() } else { unsafe { *words.cast() } };
        call(self.function, &views, argument, 0)
    }
}

/// Apart, so that its caller's words can stay in registers.
#[inline(never)]
unsafe fn copy_of<const WORDS: usize>(from: *const u8, bytes: usize) -> [Word; WORDS] {
    let mut words = [Word::uninit(); WORDS];
    // SAFETY: F1; the caller has seen that it fits.
    unsafe { words.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from, bytes) };
    words
}

/// Any other.
pub(crate) struct Body {
    function: Option<Function>,
    argument: *mut c_void,
    _copy: Vec<UnsafeCell<Word>>,
    cleanup: neardag_cleanup,
}

// SAFETY: as above.
unsafe impl Send for Body {}
// SAFETY: the iterations of a recorded task share it. They run side by side only if they write nothing
// that orders them, and then the program answers for its argument (F1).
unsafe impl Sync for Body {}

impl Body {
    pub(super) unsafe fn new(task: &neardag_task) -> Result<Self> {
        let given = array(task.argument.cast::<u8>(), task.argument_bytes, "the argument")?;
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
        body.function.map(|_| body).ok_or_else(|| misuse("the task's body is NULL"))
    }

    fn call<'t>(
        &self,
        views: impl Iterator<Item = Option<AnyView<'t, [u8]>>>,
        iteration: u64,
    ) -> Outcome {
        let views: Vec<_> = views.flatten().map(view).collect();
        self.function.map_or(Ok(()), |function| {
            call_back(|| call(function, &views, self.argument, iteration))
        })
    }

    pub(crate) fn call_local<'t>(
        &self,
        views: impl Iterator<Item = (Option<AnyView<'t, [u8]>>, Option<&'t mut [u8]>)>,
        iteration: u64,
    ) -> Outcome {
        self.call(views.map(|(plain, reduce)| plain.or(reduce.map(AnyView::Write))), iteration)
    }

    pub(crate) fn call_shared<'t>(
        &self,
        views: impl Iterator<
            Item = (
                Option<AnyView<'t, [u8]>>,
                Option<&'t [u8]>,
                Option<&'t mut [u8]>,
                Option<&'t mut [u8]>,
            ),
        >,
        iteration: u64,
    ) -> Outcome {
        self.call(
            views.map(|(plain, read, write, reduce)| {
                plain.or(read.map(AnyView::Read)).or(write.or(reduce).map(AnyView::Write))
            }),
            iteration,
        )
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some(cleanup) = self.cleanup {
            // SAFETY: F1; this is the one call.
            call_back(|| unsafe { cleanup(self.argument) });
        }
    }
}
