//! The calls that are particular to Linux or to a processor, but for those in `file_pages`.
//!
//! OS1. Each pointer that is passed to the C library is to a live value of the type and the length that it expects, and
//!      zeros are a valid value of each such struct. A handler is a function that may run whenever it is called.
//! OS2. A call that maps, unmaps, moves or advises on memory changes no contents that are in use.
//! OS3. The loader's records are valid while it lends them, and their names are C strings. Only a library that is
//!      loaded already is opened, and none is closed.
//! OS4. An instruction that reads a counter or prefetches changes nothing, and cannot fault.

use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The size of a transparent huge page on x86-64, and on AArch64 with 4 KiB pages.
pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The CPU that the calling thread was on a moment ago.
pub(crate) fn current_cpu() -> Option<usize> {
    // SAFETY: OS1; `sched_getcpu` has no conditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Whether [`cycles`] runs at one rate on all cores. On x86-64, Linux checks that before it
/// takes the counter for its own clock.
pub(crate) fn cycles_keep_time() -> bool {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    cfg!(target_arch = "x86_64") && std::fs::read(source).is_ok_and(|name| name == b"tsc\n")
}

/// The processor's time-stamp counter, or zero where we read none.
#[inline(always)]
pub(crate) fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: OS4; these only read a counter. The fence keeps the reading after the load that made a task ready, so
    // that no task seems to start before its predecessor ends.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Starts to fetch the cache line at `address`, which need not be valid, for writing.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: OS4, whatever the address.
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
    // SAFETY: OS4, whatever the address.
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
        // SAFETY: OS1; the handler only changes an atomic. Registering it twice does no harm.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Relaxed);
    }
}

/// A number that differs in a forked child from its parent's.
#[inline]
pub(crate) fn fork_generation() -> u64 {
    FORKS.load(Relaxed)
}

/// The size of an ordinary page.
pub(crate) fn page_bytes() -> usize {
    // SAFETY: OS1; the call only reads a constant of the process.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps `bytes`, a multiple of the huge page, of anonymous memory at such a multiple.
fn map_aligned(bytes: usize, access: c_int) -> io::Result<NonNull<u8>> {
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: OS2; a new anonymous mapping overlaps nothing.
    let mapped = unsafe {
        libc::mmap(null_mut(), bytes.saturating_add(HUGE_PAGE_BYTES), access, kind, -1, 0)
    };
    if mapped == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // A huge page more has been mapped than is wanted, so that an aligned range can be cut out.
    let before = mapped.addr().wrapping_neg() % HUGE_PAGE_BYTES;
    let start = mapped.wrapping_byte_add(before);
    // SAFETY: OS2; both ranges are ours and unused. An empty one is refused.
    unsafe {
        libc::munmap(mapped, before);
        libc::munmap(start.wrapping_byte_add(bytes), HUGE_PAGE_BYTES - before);
    }
    NonNull::new(start.cast()).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
}

/// Takes `bytes` of addresses, a multiple of the huge page, at such a multiple. They have no memory.
pub(crate) fn reserve_addresses(bytes: usize) -> io::Result<NonNull<u8>> {
    map_aligned(bytes, libc::PROT_NONE)
}

/// Maps `bytes`, a multiple of the huge page, of zeroed memory at such a multiple. Its pages are
/// placed when they are first touched, and those of the first `huge_bytes` are huge, if the system
/// takes advice.
pub(crate) fn map(bytes: usize, huge_bytes: usize) -> io::Result<NonNull<u8>> {
    let mapped = map_aligned(bytes, libc::PROT_READ | libc::PROT_WRITE)?;
    let start = mapped.as_ptr().cast::<c_void>();
    // SAFETY: OS2; both ranges are ours and unused. The advice may be refused.
    unsafe {
        libc::madvise(start, huge_bytes, libc::MADV_HUGEPAGE);
        libc::madvise(
            start.wrapping_byte_add(huge_bytes),
            bytes - huge_bytes,
            libc::MADV_NOHUGEPAGE,
        );
    }
    Ok(mapped)
}

/// Gives pages back to the system. Returns whether it took them, so that they now read as zeros.
///
/// # Safety
/// The pages must come from [`map`], and no one may be using them.
pub(crate) unsafe fn forget_pages(start: NonNull<u8>, bytes: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_DONTNEED) == 0 }
}

/// Asks for the whole pages within `bytes` now, which is cheaper than a fault for each.
pub(crate) fn populate(bytes: std::ops::Range<usize>) {
    let start = bytes.start.next_multiple_of(page_bytes());
    let address = std::ptr::without_provenance_mut(start);
    // SAFETY: OS2; the advice changes no contents, and fails if the pages are not ours or Linux is too old.
    unsafe { libc::madvise(address, bytes.end.saturating_sub(start), libc::MADV_POPULATE_WRITE) };
}

/// Linux's flag for moving pages that exist already.
const MOVE_EXISTING: libc::c_ulong = 1 << 1;

/// Where pages are to go, by the system's numbers for zones.
pub(crate) enum Binding<'a> {
    /// Unlike a strict binding, this spills when the zone is full, and so kills no process.
    Prefer(usize),
    Interleave(&'a [usize]),
}

/// Sets where whole pages go, and moves those that exist.
pub(crate) fn bind(pages: std::ops::Range<usize>, binding: Binding<'_>) -> io::Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let (mode, nodes) = match &binding {
        Binding::Prefer(node) => (libc::MPOL_PREFERRED, std::slice::from_ref(node)),
        Binding::Interleave(nodes) => (libc::MPOL_INTERLEAVE, *nodes),
    };
    let mut mask: Vec<libc::c_ulong> =
        vec![0; nodes.iter().max().map_or(0, |last| last / BITS) + 1];
    for node in nodes {
        mask[node / BITS] |= 1 << (node % BITS);
    }
    let mode = mode as libc::c_ulong;
    // Linux reads one bit fewer than it is told.
    let bits = mask.len() * BITS + 1;
    // SAFETY: OS1 and OS2; the mask has that many bits, and moving a page changes none of its contents.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            pages.start,
            pages.len(),
            mode,
            mask.as_ptr(),
            bits,
            MOVE_EXISTING,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The system's number for the zone of each page that exists. Given a zone `to`, the pages are first
/// moved there.
pub(crate) fn page_nodes(pages: &[usize], to: Option<usize>) -> io::Result<Vec<Option<usize>>> {
    let targets = to.map(|node| vec![node as c_int; pages.len()]);
    let targets = targets.as_ref().map_or(std::ptr::null(), Vec::as_ptr);
    let mut nodes: Vec<c_int> = vec![-1; pages.len()];
    let own_process: libc::c_long = 0;
    // SAFETY: OS1 and OS2; each array has an entry per page, and moving a page changes none of its contents.
    let status = unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            own_process,
            pages.len(),
            pages.as_ptr(),
            targets,
            nodes.as_mut_ptr(),
            MOVE_EXISTING,
        )
    };
    if status < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(nodes.into_iter().map(|node| node.try_into().ok()).collect())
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
        // SAFETY: OS3; the loader passes a valid record, and our own pointer back.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: OS1; `visit` outlives the call, and has the type that `call` expects.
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

/// A library or program that was already loaded, and now stays loaded.
pub(crate) struct Library(NonNull<c_void>);

impl Library {
    /// The program itself, and each loaded library whose file name `wanted` accepts.
    pub(crate) fn loaded(wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        let mut paths = vec![None];
        find_library(|info| {
            if !info.dlpi_name.is_null() {
                // SAFETY: OS3; the loader's names are C strings.
                let path = unsafe { CStr::from_ptr(info.dlpi_name) };
                if path.to_string_lossy().rsplit('/').next().is_some_and(&wanted) {
                    paths.push(Some(CString::from(path)));
                }
            }
            false
        });
        let open = |path: Option<CString>| {
            let path = path.as_deref().map_or(std::ptr::null(), CStr::as_ptr);
            // SAFETY: OS3; with NOLOAD nothing is loaded, so no initialiser runs.
            NonNull::new(unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        };
        paths.into_iter().filter_map(open).map(Self).collect()
    }

    pub(crate) fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: OS3; the handle is never closed.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

/// Whether `thread` is the calling thread. Unlike `thread::current`, this allocates nothing for a
/// thread that Rust has not started.
pub(crate) fn is_this_thread(thread: &std::thread::JoinHandle<()>) -> bool {
    // SAFETY: OS1; `pthread_self` has no conditions.
    std::os::unix::thread::JoinHandleExt::as_pthread_t(thread) == unsafe { libc::pthread_self() }
}

thread_local! {
    static IS_RUNTIME_THREAD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Notes that the calling thread is one that a runtime has started, and that may run tasks.
pub(crate) fn mark_as_runtime_thread() {
    IS_RUNTIME_THREAD.set(true);
}

pub(crate) fn is_runtime_thread() -> bool {
    IS_RUNTIME_THREAD.get()
}
