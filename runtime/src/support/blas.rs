//! Holds any threaded BLAS in the process to one thread while a scope is open.
//!
//! Otherwise each worker's call would start a team as large as the machine. The setting is global
//! to the process, so holds are counted, and the last hold puts the host's setting back. Several
//! libraries may export one setting, so the settings go back in reverse order.
//!
//! MKL has a setting for each thread, and an OpenBLAS that is built on OpenMP follows the calling
//! thread's OpenMP setting. Both settings are made on each thread that runs tasks. MKL's global setting
//! is left alone, since putting back what its getter gives would not undo the setter.
//!
//! BL1. Each function that is named in this file is called with the type that its library's header gives it.
//! BL2. Whatever `CURRENT` has pointed to is never freed.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crate::support::platform::{self, Library};
use crate::support::sync::lock;
use std::marker::PhantomData;

/// The getter and setter of each library's thread count, with the prefixes and suffixes that
/// NumPy's and SciPy's copies have.
const SYMBOLS: &[[&CStr; 2]] = &[
    [c"openblas_get_num_threads", c"openblas_set_num_threads"],
    [c"openblas_get_num_threads64_", c"openblas_set_num_threads64_"],
    [c"scipy_openblas_get_num_threads", c"scipy_openblas_set_num_threads"],
    [c"scipy_openblas_get_num_threads64_", c"scipy_openblas_set_num_threads64_"],
    [c"flexiblas_get_num_threads", c"flexiblas_set_num_threads"],
];
/// What `openblas_get_parallel` gives for a build on OpenMP.
const ON_OPENMP: c_int = 2;

type Get = extern "C" fn() -> c_int;
type Set = extern "C" fn(c_int);
type Swap = extern "C" fn(c_int) -> c_int;

#[derive(Clone, Copy)]
struct Setting {
    get: Get,
    set: Set,
}

/// OpenMP's thread count, once a BLAS has been found that follows it.
static OPENMP: OnceLock<Setting> = OnceLock::new();
/// Sets MKL's count for the calling thread, where zero means the global count, and returns the old count.
static SWAP_MKLS_LOCAL: OnceLock<Swap> = OnceLock::new();

/// # Safety
/// `F` must be the type of the function that `name` has in the library's header.
unsafe fn function<F: Copy>(library: &Library, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    Some(unsafe { std::mem::transmute_copy::<NonNull<c_void>, F>(&library.symbol(name)?) })
}

impl Setting {
    fn of(library: &Library, [get, set]: [&CStr; 2]) -> Option<Self> {
        // SAFETY: BL1; every getter and setter that is named in this file has these types.
        unsafe { Some(Self { get: function(library, get)?, set: function(library, set)? }) }
    }
}

#[derive(Default)]
struct State {
    holds: usize,
    /// What `platform::libraries_loaded` gave when libraries were last looked for.
    libraries_seen: u64,
    found: Vec<Setting>,
    /// The host's own value of each of the first settings in `found`, while those are held to one.
    saved: Vec<c_int>,
}

impl State {
    /// `loaded` is what `platform::libraries_loaded` has just given.
    #[inline]
    fn discover(&mut self, loaded: u64) {
        if std::mem::replace(&mut self.libraries_seen, loaded) != loaded {
            self.search_libraries();
        }
    }

    #[cold]
    fn search_libraries(&mut self) {
        for library in Library::loaded(|name| name.contains("blas") || name.contains("mkl")) {
            for setting in SYMBOLS.iter().filter_map(|&names| Setting::of(&library, names)) {
                if !self.found.iter().any(|known| std::ptr::fn_addr_eq(known.set, setting.set)) {
                    self.found.push(setting);
                    exclude_forks();
                }
            }
            // SAFETY: BL1; `Swap` is the function's type in MKL's header.
            if let Some(swap) = unsafe { function(&library, c"MKL_Set_Num_Threads_Local") } {
                _ = SWAP_MKLS_LOCAL.set(swap);
            }
            // SAFETY: BL1; `Get` is the function's type in OpenBLAS's header.
            let threading = unsafe { function::<Get>(&library, c"openblas_get_parallel") };
            if threading.is_some_and(|threading| threading() == ON_OPENMP)
                && let Some(openmp) =
                    Setting::of(&library, [c"omp_get_max_threads", c"omp_set_num_threads"])
            {
                _ = OPENMP.set(openmp);
            }
        }
    }

    fn limit(&mut self) {
        for setting in &self.found[self.saved.len()..] {
            self.saved.push((setting.get)());
            (setting.set)(1);
        }
    }

    fn restore(&mut self) {
        while let Some(threads) = self.saved.pop() {
            (self.found[self.saved.len()].set)(threads);
        }
    }
}

/// This process's state. A forked child starts anew, as its parent's lock may have been held.
fn state() -> &'static Mutex<State> {
    struct OfProcess {
        generation: u64,
        state: Mutex<State>,
    }
    static CURRENT: AtomicPtr<OfProcess> = AtomicPtr::new(std::ptr::null_mut());
    let generation = platform::fork_generation();
    loop {
        // Acquire: pairs with the Release below.
        let current = CURRENT.load(Ordering::Acquire);
        // SAFETY: BL2, so the pointer is null or valid.
        if let Some(current) = unsafe { current.as_ref() }
            && current.generation == generation
        {
            return &current.state;
        }
        let fresh = Box::into_raw(Box::new(OfProcess { generation, state: Mutex::default() }));
        // Release: pairs with the Acquire above. A thread that loses the race leaks its own state.
        _ = CURRENT.compare_exchange(current, fresh, Ordering::Release, Ordering::Relaxed);
    }
}

/// Keeps other threads from setting a count while one forks.
///
/// OpenBLAS ends its threads before a fork, and setting its count starts them again. If that came in between,
/// the child would wait for threads that it does not have. The handlers that are registered last run first, so
/// this is called for each library that is found.
fn exclude_forks() {
    thread_local!(static HELD: Cell<Option<MutexGuard<'static, State>>> = const { Cell::new(None) });
    extern "C" fn before() {
        // The lock's holder may itself be waiting for this fork, to register a handler.
        let lock_soon = || {
            let nap = |_: &_| std::thread::sleep(Duration::from_millis(1));
            (0..1000).find_map(|_| state().try_lock().inspect_err(nap).ok())
        };
        _ = HELD.try_with(|held| held.set(held.take().or_else(lock_soon)));
    }
    extern "C" fn after() {
        _ = HELD.try_with(Cell::take);
    }
    // SAFETY: OS1; the handlers only take a lock, and give it back on the same thread.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

/// Holds each BLAS with a count per thread to one on the calling thread, which is about to run tasks.
/// An opener's hold puts the count back; a pool thread keeps the count at one.
#[inline]
pub(crate) fn limit_this_thread() {
    if let Some(openmp) = OPENMP.get() {
        (openmp.set)(1);
    }
    if let Some(swap) = SWAP_MKLS_LOCAL.get() {
        swap(1);
    }
}

/// While this lives, each BLAS with a count per thread uses one on this thread, as far as those have been found.
pub(crate) struct ThreadCounts {
    /// The thread's own counts, from before.
    openmp: Option<c_int>,
    mkl: Option<c_int>,
    stays_on_its_thread: PhantomData<*mut ()>,
}

impl ThreadCounts {
    #[inline]
    pub(crate) fn limit() -> Self {
        let mut counts = Self { openmp: None, mkl: None, stays_on_its_thread: PhantomData };
        counts.extend();
        counts
    }

    #[inline]
    fn extend(&mut self) {
        if self.openmp.is_none()
            && let Some(openmp) = OPENMP.get()
        {
            self.openmp = Some((openmp.get)());
            (openmp.set)(1);
        }
        if self.mkl.is_none()
            && let Some(swap) = SWAP_MKLS_LOCAL.get()
        {
            self.mkl = Some(swap(1));
        }
    }
}

impl Drop for ThreadCounts {
    #[inline]
    fn drop(&mut self) {
        if let Some((openmp, threads)) = OPENMP.get().zip(self.openmp) {
            (openmp.set)(threads);
        }
        if let Some((swap, threads)) = SWAP_MKLS_LOCAL.get().zip(self.mkl) {
            swap(threads);
        }
    }
}

/// While this lives, each BLAS with one count for the process uses one thread. Any thread may drop it.
pub(crate) struct ProcessCounts {
    state: &'static Mutex<State>,
    /// The process's fork generation. In a forked child the hold does nothing.
    generation: u64,
    /// Whether there is any such BLAS.
    pub(crate) holds_any: bool,
}

impl ProcessCounts {
    /// Holds every BLAS that is loaded now. Setting such a count can change the calling thread's own
    /// counts too, so those are saved first, in the second result.
    #[inline]
    pub(crate) fn limit() -> (Self, ThreadCounts) {
        let loaded = platform::libraries_loaded();
        let state = state();
        let mut locked = lock(state);
        locked.holds += 1;
        locked.discover(loaded);
        let thread = ThreadCounts::limit();
        locked.limit();
        let holds_any = !locked.found.is_empty();
        (Self { state, generation: platform::fork_generation(), holds_any }, thread)
    }

    /// Also holds the libraries that have been loaded since the hold began.
    fn extend(&self, thread: &mut ThreadCounts) {
        if self.generation == platform::fork_generation() {
            let loaded = platform::libraries_loaded();
            let mut state = lock(self.state);
            state.discover(loaded);
            thread.extend();
            state.limit();
        }
    }
}

impl Drop for ProcessCounts {
    fn drop(&mut self) {
        if self.generation != platform::fork_generation() {
            return;
        }
        let mut state = lock(self.state);
        state.holds -= 1;
        if state.holds == 0 {
            state.restore();
        }
    }
}

/// A scope's hold on both kinds of count, if the scope has one yet. The thread's go back last.
#[derive(Default)]
pub(crate) struct BlasHold(std::cell::RefCell<Option<(ProcessCounts, ThreadCounts)>>);

impl BlasHold {
    /// Holds every BLAS that is loaded now.
    pub(crate) fn extend(&self) {
        match &mut *self.0.borrow_mut() {
            Some((process, thread)) => process.extend(thread),
            none => *none = Some(ProcessCounts::limit()),
        }
    }
}
