//! What changes when the host is written in another language, and reaches us through a binding.
#![forbid(unsafe_code)]

use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::time::Duration;

use super::sanitizer;
use super::source_line::SourceLine;

static BINDING_FOLDER: OnceLock<&'static str> = OnceLock::new();

/// Says that the program calls us through a binding, whose source is in `folder`. Messages then
/// give no place in that folder, and a program that was built with ThreadSanitizer is told how its
/// tasks are ordered. This call must come before the first runtime is built.
pub fn declare_binding(folder: &'static str) {
    BINDING_FOLDER.get_or_init(|| {
        sanitizer::find_calls();
        folder
    });
}

/// How a submitter sleeps in a host that has a lock to give up, or signals to handle. It is given a function
/// that sleeps until the submitter is woken, or for at most some time. It breaks with a cause to cancel the scope.
pub type HostSleep = fn(&(dyn Fn(Duration) + Sync)) -> ControlFlow<&'static str>;

static HOST_SLEEP: OnceLock<HostSleep> = OnceLock::new();

/// Has every submitter that runs no tasks sleep through `sleep` while it waits.
pub fn declare_host_sleep(sleep: HostSleep) {
    HOST_SLEEP.get_or_init(|| sleep);
}

pub(crate) fn host_sleep() -> Option<HostSleep> {
    HOST_SLEEP.get().copied()
}

pub(crate) fn is_host_foreign() -> bool {
    BINDING_FOLDER.get().is_some()
}

/// Whether `location` is in the user's code, and not in ours or a binding's.
pub(crate) fn is_users(location: SourceLine) -> bool {
    let Some(location) = location.in_rust() else { return true };
    let own_folder = file!().trim_end_matches("support/foreign.rs");
    let is_within = |folder: &str| location.file().starts_with(folder);
    !is_within(own_folder) && !BINDING_FOLDER.get().is_some_and(|folder| is_within(folder))
}
