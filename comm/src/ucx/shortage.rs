//! Tells from UCX's log that the process has run out of something, and how to get more.
#![forbid(unsafe_code)]

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use neardag_support::bytes_text;

use crate::descriptors::Descriptors;
use crate::system::{self, Limit};

/// A failure this soon after a shortage is put down to it.
const BLAMED_FOR: Duration = Duration::from_secs(10);

const SHM_IS_FULL: &str = "/dev/shm is full, and each rank of a host takes 4.1 MiB of it; enlarge it, as a container's --shm-size does";
/// What a rank takes of `/dev/shm`.
const SHM_BYTES: u64 = 4_300_000;

static LATEST: Mutex<Option<(Instant, String)>> = Mutex::new(None);

/// What has run out, and the cure, if a line of UCX's log says so.
fn named_in(line: &str) -> Option<String> {
    let is_of_verbs = line.contains("ibv_") || line.contains("mlx5dv_");
    if line.contains("Too many open files") || line.contains("ulimit -n") {
        Some(Descriptors::now().shortage("this process"))
    } else if line.contains("ulimit -l") || is_of_verbs && line.contains("Cannot allocate memory") {
        let most = bytes_text(system::limit(Limit::LockedBytes)? as f64);
        Some(format!(
            "RDMA locks its buffers, and this process may lock only {most}; set `ulimit -l unlimited` where the ranks \
             are started, or do without the card by UCX_TLS=tcp,sm"
        ))
    } else if line.contains("/dev/shm") {
        Some(SHM_IS_FULL.into())
    } else {
        None
    }
}

pub(super) fn note(line: &str) {
    if let Some(cure) = named_in(line) {
        let text = format!("{cure} (UCX: {})", line.trim_end());
        *LATEST.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), text));
    }
}

/// The shortage that UCX has met just now, if any: its cause, its cure and UCX's own words.
pub(crate) fn shortage() -> Option<String> {
    let latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    latest.as_ref().filter(|(time, _)| time.elapsed() < BLAMED_FOR).map(|(_, text)| text.clone())
}

/// The shortage for which UCX could not start, with this `cause`. If `/dev/shm` has no room at all, UCX does not log that.
pub(super) fn shortage_at_start(cause: &str) -> Option<String> {
    let is_shm_full = || system::free_bytes(c"/dev/shm").is_some_and(|free| free < SHM_BYTES);
    shortage()
        .or_else(|| (cause.contains("Out of memory") && is_shm_full()).then(|| SHM_IS_FULL.into()))
}
