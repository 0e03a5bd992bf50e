//! A task's function with its argument.
//!
//! F7. A small body's words hold a copy of the argument if it is `copied`, and otherwise the argument's pointer.
//! F8. Only a recording clones a `Run`, and it never runs the one that it keeps.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use neardag::internal::untyped::Granted;
use neardag::internal::{SanitizerRegion, sanitizer_acquire, sanitizer_release};

use super::context::{Function, Invocation, Outcome, Setting};
use crate::object::Object;
use crate::status::{Result, call_back, checked_slice, misuse};
use crate::types::{neardag_cleanup, neardag_task};

/// A copied argument is kept in these, which are aligned for any C type.
type Word = MaybeUninit<u128>;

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
    pub(super) fn call(&mut self, granted: Granted<'_, Object>) -> Outcome {
        let words = self.words.as_mut_ptr();
        // SAFETY: F7; unless the argument was copied, `new` wrote its pointer in the first word.
        let argument = if self.copied { words.cast() } else { unsafe { *words.cast() } };
        let invocation =
            Invocation { function: self.function, argument, iteration: 0, point: std::ptr::null() };
        // SAFETY: F1.
        unsafe { invocation.call_on_host(granted, &[], Setting::Host) }.outcome()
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

/// What a body is given as its argument. A body may change a copy.
enum Argument {
    Pointer(*mut c_void),
    Short(UnsafeCell<Word>),
    Long(Box<[UnsafeCell<Word>]>),
}

impl Argument {
    #[inline(always)]
    unsafe fn new(from: *const c_void, bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::Pointer(from.cast_mut()));
        }
        let from = checked_slice(from.cast::<u8>(), bytes, "the argument")?.cast::<u8>();
        if bytes <= size_of::<Word>() {
            // SAFETY: F1, and the argument fits.
            let [word] = unsafe { copy_of(from, bytes) };
            return Ok(Self::Short(word.into()));
        }
        let words = bytes.div_ceil(size_of::<Word>());
        let mut copy = Vec::new();
        copy.try_reserve_exact(words)
            .map_err(|_| misuse(format!("an argument cannot have {bytes} bytes")))?;
        copy.resize_with(words, || UnsafeCell::new(Word::uninit()));
        // SAFETY: F1, and there is room.
        unsafe { copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from, bytes) };
        Ok(Self::Long(copy.into()))
    }

    #[inline(always)]
    fn pointer(&self) -> *mut c_void {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Short(word) => word.get().cast(),
            Self::Long(words) => UnsafeCell::raw_get(words.as_ptr()).cast(),
        }
    }

    /// A copy that keeps its address when it is moved, since a deferred or expanding body may hand that on.
    ///
    /// # Safety
    /// No body may be changing the argument.
    unsafe fn duplicate(&self) -> Self {
        // SAFETY: the caller's promise.
        let copy = |word: &UnsafeCell<Word>| UnsafeCell::new(unsafe { *word.get() });
        match self {
            Self::Pointer(pointer) => Self::Pointer(*pointer),
            Self::Short(word) => Self::Long(Box::new([copy(word)])),
            Self::Long(words) => Self::Long(words.iter().map(copy).collect()),
        }
    }
}

/// A body with any argument. Dropping it calls the task's cleanup.
pub(super) struct TaskBody {
    argument: Argument,
    function: Option<Function>,
    cleanup: neardag_cleanup,
}

// SAFETY: F1; the header says that a body and its cleanup run on any thread.
unsafe impl Send for TaskBody {}
// SAFETY: the iterations of a recorded task, and the points of a launch, share its body. They run side by side only
// if they write nothing that orders them, and then the program answers for its argument (F1).
unsafe impl Sync for TaskBody {}

pub(super) const NO_BODY: &str = "the task's body is NULL";

impl TaskBody {
    /// Copies a task's argument. It comes before any check, so that dropping the result calls the cleanup of a task that is refused.
    #[inline(always)]
    pub(super) unsafe fn of(task: *const neardag_task) -> Result<Self> {
        let _in_library = SanitizerRegion::in_library();
        // SAFETY: F1.
        unsafe {
            let task = crate::status::required(task, "the task")?;
            Ok(Self {
                argument: Argument::new(task.argument, task.argument_bytes)?,
                function: task.body,
                cleanup: task.cleanup,
            })
        }
    }

    pub(super) fn function(&self) -> Option<Function> {
        self.function
    }

    /// The call of `function` with this argument.
    #[inline(always)]
    pub(super) fn invocation(&self, function: Function, iteration: u64) -> Invocation {
        Invocation {
            function,
            argument: self.argument.pointer(),
            iteration,
            point: std::ptr::null(),
        }
    }

    /// Calls the task's own function on a worker. A task with none has been refused.
    #[inline(always)]
    pub(super) fn call(&self, granted: Granted<'_, Object>, iteration: u64) -> Outcome {
        let Some(function) = self.function else { return Err(NO_BODY.into()) };
        // With `call_back`'s closure, the compiler would lose sight of the number of accesses.
        let in_program = SanitizerRegion::in_program();
        // SAFETY: F1.
        let returned = unsafe {
            self.invocation(function, iteration).call_on_host(granted, &[], Setting::Host)
        };
        drop(in_program);
        returned.outcome()
    }
}

impl Drop for TaskBody {
    #[inline]
    fn drop(&mut self) {
        if let Some(cleanup) = self.cleanup {
            // SAFETY: F1; this is the only call of the cleanup.
            call_back(|| unsafe { cleanup(self.argument.pointer()) });
        }
    }
}

/// One run of a body whose task a recording submits anew in each iteration. Each iteration gets a clone, which has
/// its own copy of a copied argument. The cleanup is called once, for the first copy.
pub(super) struct Run {
    body: Arc<TaskBody>,
    own_argument: Option<Argument>,
    iteration: u64,
    /// How many iterations have had a clone of this.
    clones: Cell<u64>,
}

// SAFETY: F1; the header says that a body runs on any thread.
unsafe impl Send for Run {}

impl Run {
    pub(super) fn new(body: TaskBody) -> Self {
        Self::first(Arc::new(body))
    }

    fn first(body: Arc<TaskBody>) -> Self {
        sanitizer_release(Arc::as_ptr(&body).addr());
        Self { body, own_argument: None, iteration: 0, clones: Cell::new(0) }
    }

    /// A copy of this run, for a second body of which only one is going to be called.
    pub(super) fn twin(&self) -> Self {
        Self::first(Arc::clone(&self.body))
    }

    pub(super) fn invocation(&self, function: Function) -> Invocation {
        // The runtime tells ThreadSanitizer only of what its workers do with data.
        sanitizer_acquire(Arc::as_ptr(&self.body).addr());
        let argument = self.own_argument.as_ref().unwrap_or(&self.body.argument).pointer();
        Invocation { function, argument, iteration: self.iteration, point: std::ptr::null() }
    }
}

impl Clone for Run {
    fn clone(&self) -> Self {
        // SAFETY: F8, so no body is changing the argument.
        let own_argument = Some(unsafe { self.body.argument.duplicate() });
        let iteration = self.clones.replace(self.clones.get() + 1);
        Self { own_argument, iteration, ..self.twin() }
    }
}
