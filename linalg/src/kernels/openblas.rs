//! Loads the system's OpenBLAS when it is first needed, and keeps its threads and buffers in check.

mod buffers;

use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use libloading::Library;

use self::buffers::{BlasThreads, Buffers};
use super::blas::{Blas, load_once, symbol};

const FILE: &str = "libopenblas.so.0";
/// What `openblas_get_parallel` gives for a build on OpenMP, and for one with no threads.
const OPENMP_BUILD: c_int = 2;
const SERIAL_BUILD: c_int = 0;

/// A build on OpenMP takes its thread count from the calling thread, out of a scope's reach.
#[derive(Clone, Copy)]
struct OpenMp {
    get_threads: extern "C" fn() -> c_int,
    set_threads: extern "C" fn(c_int),
}

static OPENMP: OnceLock<OpenMp> = OnceLock::new();
/// OpenBLAS's buffers. They are mapped before the library is used, and only if the address space is
/// limited.
static BUFFERS: OnceLock<Buffers> = OnceLock::new();

pub(super) fn library() -> Result<&'static Blas, String> {
    static LOADED: OnceLock<Blas> = OnceLock::new();
    load_once(&LOADED, load).map_err(|cause| format!("cannot use OpenBLAS: {cause}"))
}

/// Lets up to `workers` calls run at a time, as far as a limited address space allows.
pub(crate) fn make_room_for(workers: usize) {
    if let Some(buffers) = BUFFERS.get() {
        buffers.grow(workers);
    }
}

fn is_loaded() -> bool {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: O3; and with NOLOAD nothing is loaded, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(FILE), flags) }.is_ok()
}

fn load() -> Result<Blas, String> {
    let is_limited = buffers::is_memory_limited();
    let pool = if is_limited && !is_loaded() { Some(BlasThreads::check_room()?) } else { None };
    // SAFETY: O3; the file is OpenBLAS's.
    let library = unsafe { Library::new(FILE) }
        .map_err(|cause| format!("{cause} (Debian's package is libopenblas0-pthread)"))?;
    let library = &ManuallyDrop::new(library);
    // SAFETY: these are the types in OpenBLAS's and OpenMP's headers, and U1 of `buffers`.
    unsafe {
        let config: extern "C" fn() -> *const c_char = symbol(library, "openblas_get_config")?;
        if CStr::from_ptr(config()).to_string_lossy().contains("USE64BITINT") {
            return Err(format!("{FILE} is built with 64-bit integers"));
        }
        let parallel: extern "C" fn() -> c_int = symbol(library, "openblas_get_parallel")?;
        match parallel() {
            SERIAL_BUILD => {
                return Err("this is a serial build, which several threads cannot safely call \
                     (Debian's package is libopenblas0-pthread)"
                    .into());
            }
            OPENMP_BUILD => {
                _ = OPENMP.set(OpenMp {
                    get_threads: symbol(library, "omp_get_max_threads")?,
                    set_threads: symbol(library, "omp_set_num_threads")?,
                })
            }
            _ => {}
        }
        if let Some(pool) = pool {
            let team: extern "C" fn() -> c_int = symbol(library, "openblas_get_num_threads")?;
            pool.wait_for_buffers(team() as usize);
        }
        // A build that hides its buffer functions cannot be made to map buffers in advance, so only
        // the room for loading it has been checked.
        if is_limited
            && let Ok(take) = symbol(library, "blas_memory_alloc")
            && let Ok(give_back) = symbol(library, "blas_memory_free")
        {
            _ = BUFFERS.set(Buffers::new(take, give_back)?);
        }
        Blas::of(library, single_threaded)
    }
}

/// Makes a call on this thread alone, once there is a buffer for it.
fn single_threaded(call: &mut dyn FnMut()) {
    let _permit = BUFFERS.get().map(Buffers::permit);
    let Some(OpenMp { get_threads, set_threads }) = OPENMP.get() else { return call() };
    let threads = get_threads();
    set_threads(1);
    call();
    set_threads(threads);
}
