//! Makes a file that is in no folder.
//!
//! M1. A descriptor that `memfd_create` has just given has no other owner.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// An empty file, whose `name` other processes of this user can read in `/proc`.
pub(crate) fn new(name: &str) -> io::Result<OwnedFd> {
    let name = CString::new(name)?;
    // SAFETY: M1; and the name is a C string that outlasts the call.
    unsafe {
        match libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}
