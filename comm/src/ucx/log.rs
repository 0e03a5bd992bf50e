//! Keeps UCX's warnings, which it would otherwise print among the program's own output.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{Mutex, PoisonError};

const MOST_KEPT: usize = 16;
static KEPT: Mutex<Vec<String>> = Mutex::new(Vec::new());

unsafe extern "C" {
    /// A `va_list` is passed as a pointer on x86-64 and AArch64.
    fn vsnprintf(
        out: *mut c_char,
        bytes: usize,
        format: *const c_char,
        values: *mut c_void,
    ) -> c_int;
}

/// UCX's log handler: keeps a warning or an error for [`take_warnings`].
///
/// # Safety
/// `format` and `values` must be as for `vprintf`.
pub(super) unsafe extern "C" fn keep(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: c_int,
    _component: *const c_void,
    format: *const c_char,
    values: *mut c_void,
) -> c_int {
    const ERROR_OR_WARNING: std::ops::RangeInclusive<c_int> = 1..=2;
    const HANDLED: c_int = 0;
    const PASS_ON: c_int = 1;
    if !ERROR_OR_WARNING.contains(&level) {
        return PASS_ON;
    }
    let mut text = [0_u8; 512];
    // SAFETY: the caller's promise; the call writes at most the length, with a terminator.
    unsafe { vsnprintf(text.as_mut_ptr().cast(), text.len(), format, values) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    // UCX says this of our own settings for a transport that the user has left out.
    if text.starts_with("invalid configuration") {
        return HANDLED;
    }
    super::shortage::note(&text);
    // Whoever asks for UCX's log gets it. UCX gives each handler the values afresh.
    if std::env::var_os("UCX_LOG_LEVEL").is_some() {
        return PASS_ON;
    }
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if kept.len() < MOST_KEPT {
        kept.push(format!("UCX: {text}"));
    }
    HANDLED
}

/// The warnings and errors that UCX has logged since the last call.
pub(crate) fn take_warnings() -> Vec<String> {
    std::mem::take(&mut KEPT.lock().unwrap_or_else(PoisonError::into_inner))
}
