//! Keeps OpenBLAS from asking for memory that the process may not have.
//!
//! Each call into OpenBLAS, and each thread of its own pool, takes a large buffer from a table. When
//! none is free it maps another, and if the kernel refuses, it tries again for ever. So where the
//! address space is limited, the buffers are mapped beforehand, each only once there has proved to be
//! room, and no more calls run at a time than there are buffers for.
//!
//! U1. `take` and `give_back` are OpenBLAS's `blas_memory_alloc` and `blas_memory_free`. A buffer that
//!     is given back stays mapped, for the next call on any thread.
//! U2. The room for a buffer is tried with a new anonymous mapping, which overlaps nothing.

use std::ffi::{c_int, c_void};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MIB: usize = 1 << 20;
/// A buffer on x86-64, with its guard page. Other processors' are no larger.
const BUFFER_BYTES: usize = 129 * MIB;
/// The library with its Fortran runtime: Debian's build for all processors maps 40 MiB.
const LIBRARY_BYTES: usize = 48 * MIB;
/// A thread's stack where `ulimit -s` has no limit.
const DEFAULT_STACK_BYTES: usize = 8 * MIB;
/// How long the pool's threads are given to map their buffers. A build with smaller buffers never
/// seems to finish, and so waits this long.
const POOL_PATIENCE: Duration = Duration::from_secs(2);

pub(super) type Take = unsafe extern "C" fn(c_int) -> *mut c_void;
pub(super) type GiveBack = unsafe extern "C" fn(*mut c_void);

/// The process's limits, in bytes. `None` stands for no limit.
struct Limits {
    stack: Option<usize>,
    address_space: Option<usize>,
    data: Option<usize>,
}

fn limits() -> Limits {
    let limit_of = |resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the pointer is to a valid `rlimit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize)
    };
    Limits {
        stack: limit_of(libc::RLIMIT_STACK),
        address_space: limit_of(libc::RLIMIT_AS),
        data: limit_of(libc::RLIMIT_DATA),
    }
}

/// Whether the kernel may refuse a mapping that is never touched.
pub(super) fn is_memory_limited() -> bool {
    let Limits { address_space, data, .. } = limits();
    let is_strict =
        std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode == b"2\n");
    address_space.is_some() || data.is_some() || is_strict
}

/// Whether `bytes` more could be mapped now.
fn has_room(bytes: usize) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: U2; nobody else knows of the mapping, so it can be unmapped.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

fn no_room(bytes: usize) -> String {
    format!(
        "it needs {} MiB more of address space than is in use, which the limit on memory (ulimit -v or \
         -d) does not leave; raise that, or use other kernels",
        bytes / MIB
    )
}

/// The size of the process's address space now.
fn mapped_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB"))?;
    Some(size.trim().parse::<usize>().ok()? << 10)
}

/// The threads that OpenBLAS starts as it is loaded.
pub(super) struct BlasThreads {
    threads: usize,
    /// The size of the address space before the library was loaded.
    mapped_before: Option<usize>,
}

impl BlasThreads {
    /// Checks that there is room to load the library, for its pool and for one call.
    pub(super) fn check_room() -> Result<Self, String> {
        let threads = Self::most_threads();
        let stack = limits().stack;
        let each = BUFFER_BYTES.saturating_add(stack.unwrap_or(DEFAULT_STACK_BYTES));
        let bytes = threads.saturating_mul(each).saturating_add(LIBRARY_BYTES + BUFFER_BYTES);
        if has_room(bytes) {
            return Ok(Self { threads, mapped_before: mapped_bytes() });
        }
        let advice = if threads > 0 { "; with OPENBLAS_NUM_THREADS=1 it needs less" } else { "" };
        Err(no_room(bytes) + advice)
    }

    /// The most threads that the pool can have. OpenBLAS has a thread for each CPU, the caller's
    /// included, unless a variable asks for fewer.
    fn most_threads() -> usize {
        let asked = ["OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok()?.parse().ok().filter(|&count| count > 0));
        // SAFETY: `sysconf` only reads a figure of the system.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
        asked.unwrap_or(cpus).min(cpus) - 1
    }

    /// Waits until the pool of a library that has just been loaded to use `team` threads has mapped its
    /// buffers, so that the program cannot take their room first.
    pub(super) fn wait_for_buffers(self, team: usize) {
        let Some(before) = self.mapped_before else { return };
        let wanted = before + self.threads.min(team.saturating_sub(1)) * BUFFER_BYTES;
        let start = Instant::now();
        while mapped_bytes().is_some_and(|now| now < wanted) && start.elapsed() < POOL_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The buffers that have been mapped for our calls.
pub(super) struct Buffers {
    take: Take,
    give_back: GiveBack,
    counts: Mutex<BufferCounts>,
    /// Signalled when a buffer may have become free.
    freed: Condvar,
}

#[derive(Default)]
struct BufferCounts {
    mapped: usize,
    in_use: usize,
    /// The most that [`Buffers::grow`] has been asked for.
    asked: usize,
}

/// The right to be inside OpenBLAS.
pub(super) struct BlasPermit<'a>(&'a Buffers);

impl Buffers {
    /// Maps the first buffer.
    ///
    /// # Safety
    /// The functions must be those of U1.
    pub(super) unsafe fn new(take: Take, give_back: GiveBack) -> Result<Self, String> {
        let buffers = Self { take, give_back, counts: Mutex::default(), freed: Condvar::new() };
        buffers.grow(1);
        if buffers.lock().mapped == 0 { Err(no_room(BUFFER_BYTES)) } else { Ok(buffers) }
    }

    fn lock(&self) -> MutexGuard<'_, BufferCounts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Maps buffers for up to `calls` at a time. The buffers beyond the first take at most half of
    /// the room.
    pub(super) fn grow(&self, calls: usize) {
        let counts = self.lock();
        if calls <= counts.asked {
            return;
        }
        // A new buffer is mapped only when all the others are taken, so they are all taken here.
        let mut counts = (self.freed.wait_while(counts, |counts| counts.in_use > 0))
            .unwrap_or_else(PoisonError::into_inner);
        counts.asked = counts.asked.max(calls);
        let mut taken = Vec::with_capacity(calls);
        while taken.len() < calls {
            let is_mapped = taken.len() < counts.mapped;
            if !is_mapped && !has_room((taken.len() + 1) * BUFFER_BYTES) {
                break;
            }
            // SAFETY: U1.
            let buffer = unsafe { (self.take)(0) };
            // OpenBLAS's table is full.
            if buffer.is_null() {
                break;
            }
            taken.push(buffer);
        }
        counts.mapped = counts.mapped.max(taken.len());
        for buffer in taken {
            // SAFETY: U1; the buffer came from `take`, and nothing uses it.
            unsafe { (self.give_back)(buffer) };
        }
        self.freed.notify_all();
    }

    /// Waits until a buffer is free for a call.
    pub(super) fn permit(&self) -> BlasPermit<'_> {
        let counts = self.freed.wait_while(self.lock(), |counts| counts.in_use >= counts.mapped);
        let mut counts = counts.unwrap_or_else(PoisonError::into_inner);
        counts.in_use += 1;
        BlasPermit(self)
    }
}

impl Drop for BlasPermit<'_> {
    fn drop(&mut self) {
        self.0.lock().in_use -= 1;
        self.0.freed.notify_all();
    }
}
