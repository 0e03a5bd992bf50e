//! Refuses a solve at once if it would not fit in memory.

use std::fs::read_to_string;
use std::path::Path;

use neardag::ranks::Group;
use neardag::topology::internal::available_memory_bytes;

use crate::failure::Failure;
use crate::output::bytes_text;

/// Why this rank's `peak_bytes` do not fit, beside those of its host's other ranks, if they do not.
pub(super) fn host_shortage(world: &Group<'_>, peak_bytes: f64) -> Result<Option<String>, Failure> {
    let host = read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let hosts = world.all_gather(host.clone())?;
    // A cgroup's limit also counts what the process has taken so far.
    let peaks = world.all_gather(peak_bytes + status_bytes("VmRSS:").unwrap_or(0.0))?;
    let here = hosts.iter().zip(peaks).filter(|(other, _)| **other == host);
    let needed: f64 = here.map(|(_, bytes)| bytes).sum();
    let available = available_memory_bytes(Path::new("/")).unwrap_or(u64::MAX / 2) as f64;
    if needed <= available {
        return Ok(None);
    }
    let [needed, available] = [needed, available].map(bytes_text);
    let advice = match world.runtime().stats().disk {
        Some(_) => "lower --memory-budget",
        None => "--spill keeps the matrix on a disk",
    };
    Ok(Some(format!(
        "the solve needs {needed} of memory on this host, but {available} is available; {advice}"
    )))
}

/// Why `peak_bytes` do not fit within this process's own limits, if they do not.
pub(super) fn process_shortage(peak_bytes: f64) -> Option<String> {
    let limits = read_to_string("/proc/self/limits").ok()?;
    let kinds = [("Max address space", "VmSize:", "-v"), ("Max data size", "VmData:", "-d")];
    kinds.into_iter().find_map(|(limit, used, flag)| {
        let left = (first_number(&limits, limit)? - status_bytes(used)?).max(0.0);
        if peak_bytes <= left {
            return None;
        }
        let [needed, left] = [peak_bytes, left].map(bytes_text);
        Some(format!("the solve needs {needed} of memory, but ulimit {flag} leaves {left}"))
    })
}

fn status_bytes(field: &str) -> Option<f64> {
    Some(1024.0 * first_number(&read_to_string("/proc/self/status").ok()?, field)?)
}

/// The number that follows `label` at the start of a line.
fn first_number(text: &str, label: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
