//! A run's statistics, as JSON and as text for people.

use neardag::device::DeviceStats;
use neardag::ranks::{Group, PeerStats, Traffic};
use neardag::topology::Level;
use neardag::{DiskStats, Stats};
use serde_json::{Map, Value, json};

use crate::output::{bytes_text, count};

pub(crate) fn steals_json(steals: &[(Level, u64)]) -> Value {
    steals.iter().map(|(level, n)| (level.to_string(), json!(n))).collect::<Map<_, _>>().into()
}

fn peer_json(peer: &PeerStats) -> Value {
    let traffic =
        |traffic: Traffic| json!({ "messages": traffic.messages, "bytes": traffic.bytes });
    json!({
        "rank": peer.rank, "transport": peer.transport, "reason": peer.reason,
        "messages": peer.sent().messages, "bytes": peer.sent().bytes,
        "copy": traffic(peer.copy), "zero_copy": traffic(peer.zero_copy), "rendezvous": traffic(peer.rendezvous),
        "control": traffic(peer.control), "received": traffic(peer.received),
        "device_path": peer.device_path, "device_reason": peer.device_reason,
        "from_device": traffic(peer.from_device), "to_device": traffic(peer.to_device),
        "rails": rails_json(peer),
    })
}

/// What one link to a peer has carried.
pub(crate) struct RailUse<'a> {
    pub(crate) name: &'a str,
    sent: Traffic,
    /// The link's share of the bytes that were sent to the peer.
    pub(crate) share: f64,
}

pub(crate) fn rails(peer: &PeerStats) -> impl Iterator<Item = RailUse<'_>> {
    let total = peer.rails.iter().map(|link| link.sent.bytes).sum::<u64>().max(1) as f64;
    peer.rails.iter().map(move |link| RailUse {
        name: &link.name,
        sent: link.sent,
        share: link.sent.bytes as f64 / total,
    })
}

pub(crate) fn rails_json(peer: &PeerStats) -> Value {
    let rail = |RailUse { name, sent, share }| json!({ "name": name, "messages": sent.messages, "bytes": sent.bytes, "share": share });
    rails(peer).map(rail).collect()
}

/// A line for each of the first few peers, each starting with a line feed and then `label`.
pub(crate) fn peers_text(stats: &Stats, label: &str) -> String {
    let line = |peer: &PeerStats| {
        let [sent, received] =
            [peer.sent(), peer.received].map(|traffic| bytes_text(traffic.bytes as f64));
        let PeerStats { rank, transport, reason, .. } = peer;
        let devices = match &peer.device_path[..] {
            "" => String::new(),
            "direct" => format!("; straight from the device, as {}", peer.device_reason),
            _ => format!("; a device's data by way of the host, as {}", peer.device_reason),
        };
        format!(
            "\n{label}rank {rank} by {transport}, as {reason}: {sent} sent, {received} received{devices}"
        )
    };
    stats.peers.iter().take(8).map(line).collect()
}

fn device_json(device: &DeviceStats) -> Value {
    json!({
        "name": device.name, "capacity_bytes": device.capacity_bytes, "permits": device.permits,
        "interface": device.interface, "has_doubles": device.has_doubles,
        "tasks": device.tasks, "cpu_tasks": device.cpu_tasks, "peak_bytes": device.peak_bytes,
        "uploads": device.uploads, "upload_bytes": device.upload_bytes,
        "peer_copies": device.peer_copies, "peer_copy_bytes": device.peer_copy_bytes,
        "downloads": device.downloads, "download_bytes": device.download_bytes,
        "spills": device.spills, "spill_bytes": device.spill_bytes, "retries": device.retries,
        "waits": device.waits, "wait_seconds": device.wait_time.as_secs_f64(),
        "holds": device.holds, "hold_seconds": device.hold_time.as_secs_f64(),
    })
}

/// "pthread: 12 tasks, at most 1 MiB of 2 MiB; 5 uploads, 3 downloads, 0 spills".
pub(crate) fn device_text(device: &DeviceStats) -> String {
    let counts = [
        (device.tasks, "task"),
        (device.uploads, "upload"),
        (device.downloads, "download"),
        (device.spills, "spill"),
    ];
    let [tasks, uploads, downloads, spills] =
        counts.map(|(number, noun)| count(number as usize, noun));
    let [peak, capacity] =
        [device.peak_bytes, device.capacity_bytes].map(|bytes| bytes_text(bytes as f64));
    format!(
        "{}: {tasks}, at most {peak} of {capacity}; {uploads}, {downloads}, {spills}",
        device.name
    )
}

fn disk_json(disk: DiskStats) -> Value {
    json!({
        "budget_bytes": disk.budget_bytes, "peak_bytes": disk.peak_bytes, "file_bytes": disk.file_bytes,
        "spill_bytes": disk.spill_bytes, "written_bytes": disk.written_bytes,
        "resident_bytes": disk.resident_bytes,
        "read_ahead_bytes": disk.read_ahead_bytes, "missed_bytes": disk.missed_bytes,
    })
}

/// "512 MiB, of which at most 128 MiB in memory; 270 MiB written, 600 MiB read ahead, 20 MiB read late".
pub(crate) fn disk_text(disk: DiskStats) -> String {
    let [all, peak, written, ahead, late] = [
        disk.file_bytes,
        // The peak counts whole segments.
        disk.peak_bytes.min(disk.file_bytes),
        disk.written_bytes,
        disk.read_ahead_bytes,
        disk.missed_bytes,
    ]
    .map(|bytes| bytes_text(bytes as f64));
    format!(
        "{all}, of which at most {peak} in memory; {written} written, {ahead} read ahead, {late} read late"
    )
}

pub(crate) fn stats_json(stats: &Stats) -> Value {
    let lending = stats.lending.unwrap_or_default();
    let steals = steals_json(&stats.steals);
    json!({
        "tasks": stats.tasks, "tasks_per_worker": stats.tasks_per_worker, "steals": steals,
        "local_bytes": stats.local_bytes, "remote_bytes": stats.remote_bytes,
        "unplaced_bytes": stats.unplaced_bytes,
        "core_cache_bytes": stats.core_cache_bytes, "l3_bytes": stats.l3_bytes, "cold_bytes": stats.cold_bytes,
        "tasks_on_writer": stats.tasks_on_writer, "tasks_off_writer": stats.tasks_off_writer,
        "locality_source": stats.locality_source.name(), "migrations": stats.migrations,
        "activations_per_zone": stats.activations_per_zone,
        "lending": {
            "borrowed_tasks": lending.borrowed_tasks,
            "borrowed_seconds": lending.borrowed.as_secs_f64(),
            "lent_seconds": lending.lent.as_secs_f64(),
        },
        "device": stats.device.as_ref().map(device_json),
        "devices": stats.devices.iter().map(device_json).collect::<Value>(),
        "disk": stats.disk.map(disk_json),
        "peers": stats.peers.iter().map(peer_json).collect::<Value>(),
    })
}

/// ", an estimated 60% in the core's cache and 25% in its L3", or nothing if all data were small.
fn caches_text(stats: &Stats) -> String {
    let total = stats.core_cache_bytes as f64 + stats.l3_bytes as f64 + stats.cold_bytes as f64;
    if total == 0.0 {
        return String::new();
    }
    let [core, l3] =
        [stats.core_cache_bytes, stats.l3_bytes].map(|bytes| 100.0 * bytes as f64 / total);
    format!(", an estimated {core:.0}% in the core's cache and {l3:.0}% in its L3")
}

/// "97.5% of bytes local (kernel), 12 steals, 0 migrations", with the caches' share after the first.
pub(crate) fn locality_text(stats: &Stats) -> String {
    let share = stats.local_share().map_or("no data large enough to place".into(), |share| {
        format!("{:.1}% of bytes local ({})", 100.0 * share, stats.locality_source.name())
    });
    let steals: u64 = stats.steals.iter().map(|(_, steals)| steals).sum();
    format!(
        "{share}{}, {}, {}",
        caches_text(stats),
        count(steals as usize, "steal"),
        count(stats.migrations as usize, "migration")
    )
}

/// "12 (5 + 7)", or the range for many workers.
pub(crate) fn tasks_text(stats: &Stats) -> String {
    let counts = &stats.tasks_per_worker;
    match (counts.len(), counts.iter().min().zip(counts.iter().max())) {
        (9.., Some((least, most))) => format!("{} ({least} to {most} per worker)", stats.tasks),
        (2.., _) => {
            let counts: Vec<_> = counts.iter().map(u64::to_string).collect();
            format!("{} ({})", stats.tasks, counts.join(" + "))
        }
        _ => stats.tasks.to_string(),
    }
}

/// "2 workers", or "4 ranks; on rank 0, 2 workers".
pub(crate) fn crew_text(world: &Group<'_>) -> String {
    let workers = count(world.runtime().workers(), "worker");
    if world.size() == 1 {
        workers
    } else {
        format!("{} ranks; on rank 0, {workers}", world.size())
    }
}
