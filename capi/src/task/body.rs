//! A task's function with its argument, and the call of it.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use neardag::AnyView;

use super::{neardag_call, neardag_cleanup, neardag_task, neardag_view};
use crate::status::{Failure, Result, array, misuse};

type Function = unsafe extern "C" fn(*const neardag_call) -> c_int;
/// A copied argument is kept in these, which are aligned for any C type.
type Word = MaybeUninit<u128>;
type Outcome = std::result::Result<(), String>;

/// With four accesses, this fills a task's block.
const SMALL_WORDS: usize = 3;

#[inline(always)]
pub(super) fn view(view: AnyView<'_, [u8]>) -> neardag_view {
    match view {
        AnyView::Shared(bytes) => {
            neardag_view { data: bytes.as_ptr().cast_mut().cast(), bytes: bytes.len() }
        }
        AnyView::Exclusive(bytes) => {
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

/// One whose argument is small, and needs no cleanup.
pub(super) struct SmallBody {
    function: Function,
    /// Null if there is a copy.
    pointer: *mut c_void,
    copy: [Word; SMALL_WORDS],
}

// SAFETY: F1; the header says that a body runs on any thread.
unsafe impl Send for SmallBody {}

impl SmallBody {
    /// Stands for a null pointer that is to be passed on. Nothing lies there.
    const NO_ARGUMENT: *mut c_void = std::ptr::without_provenance_mut(usize::MAX);

    #[inline(always)]
    pub(super) unsafe fn new(task: &neardag_task) -> Option<Self> {
        let mut body = Self {
            function: task.body.filter(|_| task.cleanup.is_none())?,
            pointer: std::ptr::null_mut(),
            copy: [Word::uninit(); SMALL_WORDS],
        };
        match (task.argument_bytes, task.argument.is_null()) {
            (0, true) => body.pointer = Self::NO_ARGUMENT,
            (0, false) if task.argument != Self::NO_ARGUMENT => {
                body.pointer = task.argument.cast_mut()
            }
            // SAFETY: F1, and it fits.
            (bytes @ 1..=48, false) => unsafe {
                body.copy
                    .as_mut_ptr()
                    .cast::<u8>()
                    .copy_from_nonoverlapping(task.argument.cast(), bytes)
            },
            _ => return None,
        }
        const { assert!(size_of::<[Word; SMALL_WORDS]>() == 48) };
        Some(body)
    }

    #[inline(always)]
    pub(super) fn call(mut self, views: &[neardag_view]) -> Outcome {
        let argument = match self.pointer.addr() {
            0 => self.copy.as_mut_ptr().cast(),
            usize::MAX => std::ptr::null_mut(),
            _ => self.pointer,
        };
        call(self.function, views, argument, 0)
    }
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
        let (given, mut copy) =
            (array(task.argument.cast::<u8>(), task.argument_bytes, "the argument")?, Vec::new());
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
        self.function.map_or(Ok(()), |function| call(function, &views, self.argument, iteration))
    }

    pub(crate) fn call_local<'t>(
        &self,
        views: impl Iterator<Item = (Option<AnyView<'t, [u8]>>, Option<&'t mut [u8]>)>,
        iteration: u64,
    ) -> Outcome {
        self.call(views.map(|(plain, reduce)| plain.or(reduce.map(AnyView::Exclusive))), iteration)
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
                plain.or(read.map(AnyView::Shared)).or(write.or(reduce).map(AnyView::Exclusive))
            }),
            iteration,
        )
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        // SAFETY: F1; this is the one call.
        self.cleanup.inspect(|cleanup| unsafe { cleanup(self.argument) });
    }
}
