//! What a process holds, which must not grow.

use std::time::Duration;

use neardag_tests::status_field;

use crate::number;

/// The allocator keeps freed memory for each thread that has run, and these programs can need about 60 MiB at once.
const SLACK_KIB: u64 = 160 << 10;
/// Blocking threads and spare workers start when they are first needed.
const LATE_THREADS: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Holdings {
    resident_kib: u64,
    threads: u64,
    descriptors: usize,
}

impl Holdings {
    pub(crate) fn now() -> Self {
        // The kernel counts a thread for a moment after it has been joined.
        std::thread::sleep(Duration::from_millis(200));
        let field =
            |name| status_field("/proc/self/status", name).trim_end_matches(" kB").parse().unwrap();
        Self {
            resident_kib: field("VmRSS"),
            threads: field("Threads"),
            descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
        }
    }

    /// Checks that nothing has grown. A sanitizer holds freed memory back, so `scripts/sanitize`
    /// gives more slack.
    pub(crate) fn check_growth(self) -> Self {
        let now = Self::now();
        let slack = number("NEARDAG_SOAK_SLACK_KIB", SLACK_KIB);
        assert!(
            now.resident_kib <= self.resident_kib + slack
                && now.threads <= self.threads + LATE_THREADS
                && now.descriptors <= self.descriptors,
            "{self:?}, and then {now:?}"
        );
        now
    }
}
