//! Finds the function that a program would have called without us.
//!
//! N1. The loader is given C strings, and libraries that are never closed. Its records are valid during a callback.
//! N2. A library that is opened is a BLAS, a LAPACK or a ScaLAPACK, whose initialiser only chooses kernels and starts
//!     threads.
//! N3. A symbol has the type that its name has in the BLAS, or in neardag.h.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

/// What is tried if the program has loaded nothing that has a function, as when the linker has dropped a library whose every symbol we have.
const USUAL_FILES: [&CStr; 6] = [
    c"liblapack.so.3",
    c"libblas.so.3",
    c"libscalapack-openmpi.so.2.2",
    c"libscalapack-mpich.so.2.2",
    c"libscalapack.so.2",
    c"libscalapack.so",
];

/// The files of the loaded libraries that could have a BLAS, and are not ours.
fn loaded_candidates() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: N1; the loader gives a record with a name, and `all` is the vector below.
        unsafe { (*all.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut all: Vec<CString> = Vec::new();
    // SAFETY: N1; the callback has the type that the loader expects, and keeps nothing.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all.retain(|path| {
        let path = path.to_string_lossy();
        let file = path.rsplit('/').next().unwrap_or_default();
        ["blas", "blacs", "lapack", "mkl_rt", "blis"].iter().any(|word| file.contains(word))
            && !file.contains("neardag")
    });
    all
}

/// A symbol of a library, which then stays loaded. One that depends on us would give our own, which is left out.
fn in_library(file: &CStr, flags: c_int, name: &CStr) -> Option<NonNull<c_void>> {
    let base_of = |address: *const c_void| {
        let mut info = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: N1; `dladdr` takes any address, and zeros are a valid record.
        unsafe {
            libc::dladdr(address, info.as_mut_ptr());
            info.assume_init().dli_fbase
        }
    };
    // SAFETY: N1 and N2; the file is loaded already, or is one of `USUAL_FILES`.
    let library = NonNull::new(unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | flags) })?;
    // SAFETY: N1; the library is open.
    let symbol = NonNull::new(unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) })?;
    (base_of(symbol.as_ptr()) != base_of(in_library as *const c_void)).then_some(symbol)
}

/// The next library's symbol of this name. Python and R load theirs out of the global scope, so the loaded libraries are asked one by one too.
pub(crate) fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: N1; the name ends in a zero.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) })
        .or_else(|| {
            loaded_candidates().iter().find_map(|file| in_library(file, libc::RTLD_NOLOAD, name))
        })
        .or_else(|| USUAL_FILES.iter().find_map(|file| in_library(file, libc::RTLD_LOCAL, name)))
}

/// Whether the program's BLAS takes 64-bit integers under the usual names. Its calls are then not ours to read.
pub(crate) fn has_long_integers() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    type Idamax = unsafe extern "C" fn(&[c_int; 2], *const f64, &[c_int; 2]) -> c_int;
    // SAFETY: N3; `Idamax` has room for either size of integer. As a 64-bit one the length is negative, for which the
    // answer is zero.
    let probe = |found| unsafe {
        std::mem::transmute::<NonNull<c_void>, Idamax>(found)(
            &[2, -1],
            [1.0, 2.0].as_ptr(),
            &[1, 0],
        ) != 2
    };
    *ANSWER.get_or_init(|| symbol(c"idamax_").is_some_and(probe))
}

/// Whether this thread is running a task of a program that uses neardag's C library. That runtime's workers have the cores.
pub(crate) fn is_in_a_task() -> bool {
    static WORKER: OnceLock<Option<extern "C" fn() -> c_int>> = OnceLock::new();
    // SAFETY: N3; a symbol that is missing is null, which is `None`.
    let find = || unsafe {
        std::mem::transmute::<*mut c_void, _>(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"neardag_worker".as_ptr(),
        ))
    };
    WORKER.get_or_init(find).is_some_and(|worker| worker() >= 0)
}
