//! The stacks that tasks run on: their size, and the wide guard below each.
//!
//! C and Fortran do not probe a large frame, so a frame can reach over a guard of a page and into other
//! memory. Each stack is therefore mapped with room to spare, and that room is made inaccessible.
//!
//! F1. A `Guard` covers the far end of a live stack, which no frame has reached.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;

use corosensei::stack::{DefaultStack, Stack};

use super::platform::page_bytes;

/// A guard takes address space and no memory. This width is beyond any local array that we have met.
const WIDEST_GUARD_BYTES: usize = 1 << 30;
const NARROWEST_GUARD_BYTES: usize = 64 << 10;
/// What `ulimit -s unlimited` stands for.
const UNLIMITED_STACK_BYTES: usize = 1 << 30;

/// The room for a task's frames, and for the guard below them.
#[derive(Clone, Copy)]
pub(crate) struct StackSize {
    pub(crate) bytes: usize,
    pub(crate) guard_bytes: usize,
}

/// The soft limit on a resource, or `None` if there is none.
fn limit_on(resource: c_int) -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: OS1; the pointer is to a valid `rlimit`.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize)
}

/// Each thread's equal part of `1 / share` of the address space that `ulimit -v` allows.
fn address_space(share: usize, threads: usize) -> usize {
    limit_on(libc::RLIMIT_AS as c_int).map_or(usize::MAX, |bytes| bytes / share / threads)
}

/// The stack that `ulimit -s` gives the main thread.
pub(crate) fn inherited_bytes() -> usize {
    limit_on(libc::RLIMIT_STACK as c_int).unwrap_or(UNLIMITED_STACK_BYTES)
}

/// The largest stack that `threads` can all have.
pub(crate) fn affordable_bytes(threads: usize, memory_bytes: u64) -> usize {
    // Linux refuses a mapping that is larger than the memory.
    address_space(4, threads).min((memory_bytes / 2) as usize)
}

impl StackSize {
    /// Stacks of `bytes`, with the widest guards that `threads` can all afford.
    pub(crate) fn new(bytes: usize, threads: usize) -> Self {
        let guard_bytes =
            address_space(64, threads).clamp(NARROWEST_GUARD_BYTES, WIDEST_GUARD_BYTES);
        Self { bytes, guard_bytes: guard_bytes.next_multiple_of(page_bytes()) }
    }

    /// Calls `map` with this size, and then with ever narrower guards while the system refuses.
    pub(crate) fn narrowing<T>(
        mut self,
        mut map: impl FnMut(Self) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match map(self) {
                Err(_) if self.guard_bytes > NARROWEST_GUARD_BYTES => {
                    self.guard_bytes =
                        (self.guard_bytes / 8).next_multiple_of(NARROWEST_GUARD_BYTES);
                }
                mapped => return mapped,
            }
        }
    }

    pub(crate) fn mapped_bytes(self) -> usize {
        self.bytes + self.guard_bytes
    }
}

/// The inaccessible end of a stack. Dropping the guard gives its pages back to the stack, since the
/// C library may keep the stack for another thread.
pub(crate) struct Guard {
    pages: Range<usize>,
}

impl Guard {
    /// # Safety
    /// F1 must hold for `pages` until the guard is dropped.
    unsafe fn over(pages: Range<usize>) -> io::Result<Self> {
        // A new mapping, unlike `mprotect`, also ends the pages' reservation of swap space.
        let kind = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let start = std::ptr::without_provenance_mut(pages.start);
        // SAFETY: F1.
        let mapped = unsafe { libc::mmap(start, pages.len(), libc::PROT_NONE, kind, -1, 0) };
        if mapped == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self { pages })
        }
    }

    /// Calls `code` with a guard on the calling thread, whose stack has `size.mapped_bytes()`.
    pub(crate) fn on_this_thread(size: StackSize, code: impl FnOnce(io::Result<&Self>)) {
        let guard = end_of_own_stack().and_then(|end| {
            let pages = end..end + size.guard_bytes;
            // Thread-local variables are taken from the stack, and may have left too little room.
            if (&raw const size).addr() < pages.end + NARROWEST_GUARD_BYTES {
                return Err(io::Error::other("the program's thread-local data fill its stack"));
            }
            // SAFETY: F1; the pages lie below this frame, and the guard ends with it.
            unsafe { Self::over(pages) }
        });
        match guard {
            Ok(guard) => code(Ok(&guard)),
            Err(cause) => code(Err(cause)),
        }
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.pages.clone()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let start = std::ptr::without_provenance_mut(self.pages.start);
        // SAFETY: F1; the stack is still mapped.
        unsafe { libc::mprotect(start, self.pages.len(), libc::PROT_READ | libc::PROT_WRITE) };
    }
}

/// The first whole page of the calling thread's stack.
fn end_of_own_stack() -> io::Result<usize> {
    let mut attributes = MaybeUninit::uninit();
    let mut start = std::ptr::null_mut();
    // SAFETY: OS1; the attributes are read and destroyed only once they have been filled.
    unsafe {
        let status = libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr());
        if status != 0 {
            return Err(io::Error::from_raw_os_error(status));
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut 0);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Ok(start.addr().next_multiple_of(page_bytes()))
}

/// A stack that any thread can switch to for a while.
pub(crate) struct SpareStack {
    /// The guard is dropped before the memory that it covers (F1).
    guard: Guard,
    memory: DefaultStack,
}

impl SpareStack {
    pub(crate) fn new(size: StackSize) -> io::Result<Self> {
        size.narrowing(|size| {
            let memory = DefaultStack::new(size.mapped_bytes())?;
            // The limit is below the one page that corosensei keeps inaccessible.
            let end = memory.limit().get() + page_bytes();
            // SAFETY: F1; nothing has run on the stack.
            let guard = unsafe { Guard::over(end..end + size.guard_bytes) }?;
            Ok(Self { guard, memory })
        })
    }

    pub(crate) fn guard(&self) -> &Guard {
        &self.guard
    }

    #[inline]
    pub(crate) fn run(&mut self, code: impl FnOnce()) {
        corosensei::on_stack(&mut self.memory, code);
    }
}
