//! Holds any threaded BLAS in the process to one thread while a scope is open.
//!
//! Otherwise each worker's call would start a team as large as the machine. The setting is global
//! to the process, so holds are counted, and the last puts the host's setting back.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::platform::{self, Library};
use crate::sync::lock;

/// The getter and setter of each library's thread count, with the prefixes and suffixes that
/// NumPy's and SciPy's copies have.
const SYMBOLS: &[[&CStr; 2]] = &[
    [c"openblas_get_num_threads", c"openblas_set_num_threads"],
    [c"openblas_get_num_threads64_", c"openblas_set_num_threads64_"],
    [c"scipy_openblas_get_num_threads", c"scipy_openblas_set_num_threads"],
    [c"scipy_openblas_get_num_threads64_", c"scipy_openblas_set_num_threads64_"],
    [c"MKL_Get_Max_Threads", c"MKL_Set_Num_Threads"],
    [c"flexiblas_get_num_threads", c"flexiblas_set_num_threads"],
];

type Get = extern "C" fn() -> c_int;
type Set = extern "C" fn(c_int);

struct Blas {
    get: Get,
    set: Set,
    /// The host's setting, while we hold ours.
    saved: Option<c_int>,
}

#[derive(Default)]
struct State {
    holds: usize,
    libraries_seen: u64,
    found: Vec<Blas>,
}

impl State {
    fn discover(&mut self) {
        let loaded = platform::libraries_loaded();
        if std::mem::replace(&mut self.libraries_seen, loaded) == loaded {
            return;
        }
        for library in Library::loaded(|name| name.contains("blas") || name.contains("mkl")) {
            for [get, set] in SYMBOLS {
                let Some(pair) = library.symbol(get).zip(library.symbol(set)) else { continue };
                // SAFETY: these are the signatures that the libraries' headers give.
                let (get, set) = unsafe {
                    (
                        std::mem::transmute::<NonNull<c_void>, Get>(pair.0),
                        std::mem::transmute::<NonNull<c_void>, Set>(pair.1),
                    )
                };
                if !self.found.iter().any(|known| std::ptr::fn_addr_eq(known.set, set)) {
                    self.found.push(Blas { get, set, saved: None });
                }
            }
        }
    }

    fn limit(&mut self) {
        self.discover();
        for blas in self.found.iter_mut().filter(|blas| blas.saved.is_none()) {
            blas.saved = Some((blas.get)());
            (blas.set)(1);
        }
    }
}

/// This process's state. A forked child starts anew, as its parent's lock may have been held.
fn state() -> &'static Mutex<State> {
    static CURRENT: AtomicPtr<(u64, Mutex<State>)> = AtomicPtr::new(std::ptr::null_mut());
    loop {
        let current = CURRENT.load(Ordering::Acquire);
        // SAFETY: whatever `CURRENT` has pointed to is never freed.
        match unsafe { current.as_ref() } {
            Some((generation, state)) if *generation == platform::fork_generation() => {
                return state;
            }
            _ => {}
        }
        let fresh = Box::into_raw(Box::new((platform::fork_generation(), Mutex::default())));
        _ = CURRENT.compare_exchange(current, fresh, Ordering::Release, Ordering::Relaxed);
    }
}

/// While one of these lives, every BLAS that it has seen uses one thread.
pub(crate) struct SingleThreadedBlas {
    state: &'static Mutex<State>,
    generation: u64,
}

impl SingleThreadedBlas {
    pub(crate) fn hold() -> Self {
        let hold = Self { state: state(), generation: platform::fork_generation() };
        let mut state = lock(hold.state);
        state.holds += 1;
        state.limit();
        hold
    }
}

impl Drop for SingleThreadedBlas {
    fn drop(&mut self) {
        if self.generation != platform::fork_generation() {
            return;
        }
        let mut state = lock(self.state);
        state.holds -= 1;
        if state.holds == 0 {
            for blas in &mut state.found {
                blas.saved.take().inspect(|&threads| (blas.set)(threads));
            }
        }
    }
}
