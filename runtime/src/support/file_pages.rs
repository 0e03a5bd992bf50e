//! The calls by which memory lies in a file: reserving its blocks, mapping them, and paging them in and out.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::{NonNull, without_provenance_mut};

use super::platform;

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Makes a file in `folder` that has no name, and that only its owner could open. It goes with its last
/// descriptor and mapping, however the process ends.
pub(crate) fn create_nameless(folder: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE | libc::O_EXCL);
    match options.open(folder) {
        // Network file systems cannot make such a file in one step.
        Err(cause) if cause.raw_os_error() == Some(libc::EOPNOTSUPP) => {}
        made => return made,
    }
    let pattern = CString::new(folder.join(".neardag-XXXXXX").into_os_string().into_vec())?;
    let mut name = pattern.into_bytes_with_nul();
    // SAFETY: OS1; the name ends in a zero, and the descriptor is new.
    unsafe {
        let descriptor = libc::mkostemp(name.as_mut_ptr().cast(), libc::O_CLOEXEC);
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        let file = File::from_raw_fd(descriptor);
        check(libc::unlink(name.as_ptr().cast())).map(|()| file)
    }
}

/// What is known of a file's file system.
pub(crate) struct FileSystem {
    pub(crate) free_bytes: u64,
    /// Whether its files take memory, as those of tmpfs do.
    pub(crate) is_in_memory: bool,
}

pub(crate) fn file_system(file: &File) -> io::Result<FileSystem> {
    let mut facts = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: OS1; the call fills the struct if it succeeds.
    let facts = unsafe {
        check(libc::fstatfs(file.as_raw_fd(), facts.as_mut_ptr()))?;
        facts.assume_init()
    };
    Ok(FileSystem {
        free_bytes: facts.f_bavail.saturating_mul(facts.f_bsize as u64),
        is_in_memory: facts.f_type == libc::TMPFS_MAGIC,
    })
}

/// Gives a part of a file its blocks, which read as zeros, so that no later write can find the disk full.
pub(crate) fn reserve(file: &File, part: Range<u64>) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: OS1; the call only fills the struct.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    // Going beyond the limit would kill the process.
    if part.end > limit.rlim_cur {
        return Err(io::Error::other(format!("ulimit -f allows a file {} bytes", limit.rlim_cur)));
    }
    let [start, len] = [part.start, part.end - part.start].map(|number| number as libc::off_t);
    loop {
        // SAFETY: OS2; the call changes no byte that the file has.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), start, len) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Gives a part of a file back to its file system, after which the part reads as zeros.
///
/// # Safety
/// Nothing may be using a mapping of that part.
pub(crate) unsafe fn punch(file: &File, part: Range<u64>) -> io::Result<()> {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    let [start, len] = [part.start, part.end - part.start].map(|number| number as libc::off_t);
    // SAFETY: the caller's promise.
    check(unsafe { libc::fallocate(file.as_raw_fd(), mode, start, len) })
}

/// Maps `bytes` of a file from `offset`, at a multiple of the huge page, as both of those must be. The
/// file need not be so long yet. `platform::unmap` undoes this.
pub(crate) fn map(file: &File, offset: u64, bytes: usize) -> io::Result<NonNull<u8>> {
    let start = platform::reserve_addresses(bytes)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_SHARED | libc::MAP_FIXED;
    let address = start.as_ptr().cast();
    // SAFETY: OS2; the addresses have just been reserved, and nothing uses them.
    unsafe {
        if libc::mmap(address, bytes, access, kind, file.as_raw_fd(), offset as libc::off_t)
            != address
        {
            let cause = io::Error::last_os_error();
            platform::unmap(start, bytes);
            return Err(cause);
        }
        // Large pieces of the page cache take far fewer faults. The advice may be refused.
        libc::madvise(address, bytes, libc::MADV_HUGEPAGE);
    }
    Ok(start)
}

/// Takes pages out of the process's memory. The file keeps their contents, even if they are in use.
///
/// # Safety
/// The addresses must lie in a mapping from [`map`].
pub(crate) unsafe fn page_out(addresses: Range<usize>) {
    // SAFETY: the caller's promise; in a shared mapping this advice changes no contents.
    unsafe {
        libc::madvise(without_provenance_mut(addresses.start), addresses.len(), libc::MADV_DONTNEED)
    };
}

/// Brings pages into the process's memory, and waits until they are there.
pub(crate) fn page_in(addresses: Range<usize>) {
    let start = without_provenance_mut(addresses.start);
    // SAFETY: OS2; neither piece of advice changes any contents. The second needs Linux 5.14.
    unsafe {
        if libc::madvise(start, addresses.len(), libc::MADV_POPULATE_READ) != 0 {
            libc::madvise(start, addresses.len(), libc::MADV_WILLNEED);
        }
    }
}

/// Whether to wait for a write to end.
#[derive(Clone, Copy)]
pub(crate) enum Writing {
    Start,
    /// This also reports any write of the file that has failed since the last report.
    Await,
}

/// Writes the changed pages in a part of a file, which must not be empty, to the disk.
pub(crate) fn write_out(file: &File, part: Range<u64>, writing: Writing) -> io::Result<()> {
    let flags = match writing {
        Writing::Start => libc::SYNC_FILE_RANGE_WRITE,
        Writing::Await => libc::SYNC_FILE_RANGE_WAIT_BEFORE,
    };
    let [start, len] = [part.start, part.end - part.start].map(|number| number as libc::off64_t);
    // SAFETY: OS2; the call changes no contents.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, flags) })
}
