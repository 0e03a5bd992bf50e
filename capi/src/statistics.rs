//! What a runtime reports: its figures, its warnings and its trace.

use std::ffi::{c_char, c_int};

use neardag::Stats;

use crate::runtime::find;
use crate::status::{entry_point, misuse, publish, store_result, text};
use crate::types::neardag_runtime;

/// Takes one statistic from the runtime's, as a list that the caller indexes.
type Figures = fn(&Stats) -> Vec<u64>;

const STATISTICS: [(&str, Figures); 21] = [
    ("workers", |s| vec![s.tasks_per_worker.len() as u64]),
    ("zones", |s| vec![s.activations_per_zone.len() as u64]),
    ("tasks", |s| vec![s.tasks]),
    ("tasks_per_worker", |s| s.tasks_per_worker.clone()),
    ("steals", |s| vec![s.steals.iter().map(|level| level.1).sum()]),
    ("local_bytes", |s| vec![s.local_bytes]),
    ("remote_bytes", |s| vec![s.remote_bytes]),
    ("migrations", |s| vec![s.migrations]),
    ("activations_per_zone", |s| s.activations_per_zone.clone()),
    ("sent_messages", |s| vec![s.peers.iter().map(|peer| peer.sent().messages).sum()]),
    ("sent_bytes", |s| vec![s.peers.iter().map(|peer| peer.sent().bytes).sum()]),
    ("received_bytes", |s| vec![s.peers.iter().map(|peer| peer.received.bytes).sum()]),
    ("borrowed_tasks", |s| vec![s.lending.map_or(0, |lending| lending.borrowed_tasks)]),
    ("device_tasks", |s| vec![s.device.as_ref().map_or(0, |device| device.tasks)]),
    ("upload_bytes", |s| vec![s.device.as_ref().map_or(0, |device| device.upload_bytes)]),
    ("download_bytes", |s| vec![s.device.as_ref().map_or(0, |device| device.download_bytes)]),
    ("device_spill_bytes", |s| vec![s.device.as_ref().map_or(0, |device| device.spill_bytes)]),
    ("devices", |s| vec![s.devices.len() as u64]),
    ("tasks_per_device", |s| s.devices.iter().map(|device| device.tasks).collect()),
    ("peer_copy_bytes", |s| vec![s.device.as_ref().map_or(0, |device| device.peer_copy_bytes)]),
    ("disk_written_bytes", |s| vec![s.disk.map_or(0, |disk| disk.written_bytes)]),
];

/// Gives one figure since the runtime started: `workers`, `zones`, `tasks`, `steals`, `local_bytes`,
/// `remote_bytes`, `migrations`, `sent_messages`, `sent_bytes`, `received_bytes`, `borrowed_tasks`, `device_tasks`,
/// `upload_bytes`, `download_bytes`, `device_spill_bytes`, `devices`, `peer_copy_bytes` or `disk_written_bytes`, with an `index` of zero;
/// or one of `tasks_per_worker`, `tasks_per_device` or `activations_per_zone`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_statistic(
    runtime: *mut neardag_runtime,
    name: *const c_char,
    index: usize,
    value: *mut u64,
) -> c_int {
    let look_up = || {
        // SAFETY: F1.
        let name = unsafe { text(name) };
        let Some((_, figures)) = STATISTICS.iter().find(|(known, _)| *known == name) else {
            return Err(misuse(format!(
                "there is no statistic {name:?}; choose from: {}",
                STATISTICS.map(|(name, _)| name).join(", ")
            )));
        };
        figures(&find(runtime)?.stats())
            .get(index)
            .copied()
            .ok_or_else(|| misuse(format!("{name} has no index {index}")))
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(value, look_up) })
}

/// Gives what works but not as well as it could, a line each. The text lasts as `neardag_message`'s does,
/// and replaces that message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_warnings(
    runtime: *mut neardag_runtime,
    lines: *mut *const c_char,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe {
        store_result(lines, || Ok(publish(&find(runtime)?.warnings().join("\n"))))
    })
}

/// Forgets what the trace has so far, and records anew. It does nothing for a runtime with no trace.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_restart_trace(runtime: *mut neardag_runtime) -> c_int {
    entry_point(|| find(runtime).map(|host| host.restart_trace()))
}

/// Stops recording the trace, and writes it now. It does nothing for a runtime with no trace.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_finish_trace(runtime: *mut neardag_runtime) -> c_int {
    entry_point(|| Ok(find(runtime)?.finish_trace().map(drop)?))
}
