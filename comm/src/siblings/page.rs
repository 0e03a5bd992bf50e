//! Memory that a host's ranks share, and in which their threads can wait for each other.
//!
//! The file has no name, so nothing is left behind however the ranks end.
//!
//! P1. A `Page` is a shared mapping of `lines` lines, of a file that is that long and sealed against
//!     shrinking. Every process touches it only through the atomics of `Line`, for which any bits are valid.
//! P2. A system call here is given only a descriptor that is open, and pointers that outlast the call.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

/// Some words that have a pair of cache lines to themselves.
#[repr(C, align(128))]
pub(super) struct Line {
    pub(super) word: AtomicU32,
    pub(super) count: AtomicU32,
    pub(super) nanoseconds: AtomicU64,
    pub(super) flag: AtomicU32,
}

pub(super) struct Page {
    start: NonNull<Line>,
    lines: usize,
}

// SAFETY: P1.
unsafe impl Send for Page {}
// SAFETY: P1.
unsafe impl Sync for Page {}

/// An empty file for a page.
pub(crate) fn create() -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: P2; the calls only make a descriptor, which nothing else owns, and seal its file.
    unsafe {
        let descriptor = libc::memfd_create(c"neardag-cores".as_ptr(), flags);
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        let file = File::from_raw_fd(descriptor);
        if libc::fcntl(descriptor, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(file)
    }
}

impl Page {
    /// Maps the file that the process `pid` has made with [`create`], and has open as `descriptor`. All
    /// who do so must ask for the same number of `lines`.
    pub(super) fn open(pid: u32, descriptor: u32, lines: usize) -> io::Result<Self> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        let file = File::options().read(true).write(true).open(path)?;
        // SAFETY: P2; the call only reads the file's seals.
        let seals = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
        if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 {
            return Err(io::Error::other("the descriptor is not that of the shared page"));
        }
        let bytes = lines * size_of::<Line>();
        file.set_len(bytes as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: P1; the file is sealed and long enough, and the kernel chooses the address of a new mapping.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        match NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED) {
            Some(start) => Ok(Self { start, lines }),
            None => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn lines(&self) -> &[Line] {
        // SAFETY: P1.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.lines) }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: P1; no reference to a line outlives the page.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.lines * size_of::<Line>()) };
    }
}

/// Sleeps while `word` is `expected`, until [`wake`] or for at most `longest`. It may return sooner.
pub(super) fn wait(word: &AtomicU32, expected: u32, longest: Option<Duration>) {
    let timeout = longest.map(|longest| libc::timespec {
        tv_sec: longest.as_secs() as _,
        tv_nsec: longest.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: P2; the kernel only reads the word and the time-out, which outlast the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, timeout) };
}

/// Wakes the threads, of any process, that wait on `word`.
pub(super) fn wake(word: &AtomicU32) {
    // SAFETY: P2; the kernel only uses the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
