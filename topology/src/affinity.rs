//! Reads and sets the calling thread's CPU mask.
//!
//! The kernel is asked directly, because hwloc only pretends to bind once one of its variables has
//! given it a description to read.
//!
//! I1. The kernel is given a mask's start and its true length, and touches nothing beyond that.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::io;

const WORD_BITS: usize = c_ulong::BITS as usize;
/// The kernel refuses to fill a mask that is narrower than its own, which has at most 8,192 bits
/// today.
const MOST_CPUS: usize = 1 << 16;

/// The CPUs that the calling thread may run on, in increasing order.
pub(crate) fn get() -> io::Result<Vec<usize>> {
    let mut mask: Vec<c_ulong> = vec![0; MOST_CPUS / WORD_BITS];
    // SAFETY: I1.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&*mask), mask.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((0..MOST_CPUS).filter(|cpu| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 == 1).collect())
}

/// Confines the calling thread to `cpus`.
pub(crate) fn set(cpus: &[usize]) -> io::Result<()> {
    let mut mask: Vec<c_ulong> = vec![0; MOST_CPUS / WORD_BITS];
    for cpu in cpus.iter().filter(|&&cpu| cpu < MOST_CPUS) {
        mask[cpu / WORD_BITS] |= 1 << (cpu % WORD_BITS);
    }
    // SAFETY: I1.
    if unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
