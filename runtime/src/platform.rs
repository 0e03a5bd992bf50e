//! Every call that is particular to Linux or to a processor.

use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The size of a transparent huge page on x86-64, and on AArch64 with 4 KiB pages.
pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The CPU that the calling thread was on a moment ago.
pub(crate) fn current_cpu() -> Option<usize> {
    // SAFETY: it takes no arguments and has no conditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Starts to fetch the cache line at `address`, which need not be valid, for writing.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: a prefetch changes nothing and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch the cache line at `address`, which need not be valid, for reading.
#[inline(always)]
pub(crate) fn prefetch_to_read<T>(address: *const T) {
    // SAFETY: a prefetch changes nothing and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Starts counting forks. No lock is used, since a fork could catch it held.
pub(crate) fn watch_forks() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    if !WATCHING.load(Relaxed) {
        // SAFETY: the handler only changes an atomic. Registering it twice does no harm.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Relaxed);
    }
}

/// A number that differs in a forked child from its parent's.
#[inline]
pub(crate) fn fork_generation() -> u64 {
    FORKS.load(Relaxed)
}

/// Maps `bytes` of zeroed memory, whose pages are placed when they are first touched.
pub(crate) fn map(bytes: usize) -> io::Result<NonNull<u8>> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(null_mut(), bytes, access, kind, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    if bytes >= HUGE_PAGE_BYTES {
        // SAFETY: the range is ours, and advice changes no contents. It may be refused.
        unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
    }
    NonNull::new(start.cast()).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
}

/// # Safety
/// The range must come from [`map`], and never be used again.
pub(crate) unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(start.as_ptr().cast(), bytes) };
}

/// Calls `visit` for each loaded object until it returns true.
fn find_library(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn call(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and our own pointer back.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: `visit` outlives the call, and has the type that `call` expects.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// A number that grows whenever a library is loaded.
pub(crate) fn libraries_loaded() -> u64 {
    let mut count = 0;
    find_library(|info| {
        count = info.dlpi_adds;
        true
    });
    count
}

/// An object that was already loaded, and now stays so.
pub(crate) struct Library(NonNull<c_void>);

impl Library {
    /// The program itself, and each loaded library whose file name `wanted` accepts.
    pub(crate) fn loaded(wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        let mut paths = vec![None];
        find_library(|info| {
            if !info.dlpi_name.is_null() {
                // SAFETY: the loader's names are C strings.
                let path = unsafe { CStr::from_ptr(info.dlpi_name) };
                if path.to_string_lossy().rsplit('/').next().is_some_and(&wanted) {
                    paths.push(Some(CString::from(path)));
                }
            }
            false
        });
        let open = |path: Option<CString>| {
            let path = path.as_deref().map_or(std::ptr::null(), CStr::as_ptr);
            // SAFETY: with NOLOAD nothing is loaded, so no initialiser runs.
            NonNull::new(unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        };
        paths.into_iter().filter_map(open).map(Self).collect()
    }

    pub(crate) fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is never closed.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}
