//! Says in plain sentences what a device did in a run.

use neardag::trace::{Activity, Trace};

use super::verdict::{duration, percent};
use crate::bytes_text;

/// The time in which each of some lists of intervals has one.
fn common_time<const N: usize>(lists: [&[(u64, u64)]; N]) -> f64 {
    let ends = |(list, intervals): (usize, &'_ [(u64, u64)])| {
        intervals
            .iter()
            .flat_map(|&(start, end)| [(start, list, 1), (end, list, -1)])
            .collect::<Vec<_>>()
    };
    let mut changes: Vec<_> = lists.into_iter().enumerate().flat_map(ends).collect();
    changes.sort_unstable();
    let (mut open, mut last, mut total) = ([0_i64; N], 0, 0.0);
    for (time, list, step) in changes {
        total += if open.iter().all(|&open| open > 0) { (time - last) as f64 } else { 0.0 };
        (open[list], last) = (open[list] + step, time);
    }
    total
}

/// When each task ran, on the device or off it.
fn tasks(trace: &Trace, device: bool) -> Vec<(u64, u64)> {
    let there =
        trace.tasks.iter().filter(|task| trace.workers[task.worker as usize].device == device);
    there.map(|task| (task.start_ns, task.end_ns)).collect()
}

/// The share of the run in which a device was in a task.
pub(super) fn busy_share(trace: &Trace) -> f64 {
    common_time([&tasks(trace, true)])
        / (trace.extent_ns().end - trace.extent_ns().start).max(1) as f64
}

pub(super) fn sentences(trace: &Trace) -> Vec<String> {
    let on_device = tasks(trace, true);
    if on_device.is_empty() {
        return Vec::new();
    }
    // The count and the sum of waits, holds, uploads, downloads and spills.
    let mut totals = [(0, 0.0); 5];
    for span in &trace.spans {
        let (kind, amount) = match span.activity {
            Activity::DeviceWait => (0, span.end_ns - span.start_ns),
            Activity::DeviceHold => (1, span.end_ns - span.start_ns),
            Activity::Upload(bytes) => (2, bytes),
            Activity::Download(bytes) => (3, bytes),
            Activity::Spill(bytes) => (4, bytes),
            _ => continue,
        };
        totals[kind] = (totals[kind].0 + 1, totals[kind].1 + amount as f64);
    }
    let [waits, holds] = [0, 1].map(|kind| {
        format!(
            "{} (mean {})",
            totals[kind].0,
            duration(totals[kind].1 / f64::from(totals[kind].0.max(1)))
        )
    });
    let [uploads, downloads, spills] =
        [2, 3, 4].map(|kind| format!("{} ({})", totals[kind].0, bytes_text(totals[kind].1)));
    let length = (trace.extent_ns().end - trace.extent_ns().start).max(1) as f64;
    vec![
        format!(
            "The device ran {} of the tasks. It was in one for {} of the time, and beside CPU tasks for {}. \
             Waiting for it counts as dependencies.",
            on_device.len(),
            percent(busy_share(trace)),
            percent(common_time([&on_device, &tasks(trace, false)]) / length),
        ),
        format!(
            "Its waits for admission: {waits}; holds of a permit: {holds}; uploads: {uploads}; downloads: {downloads}; spills: {spills}."
        ),
    ]
}
