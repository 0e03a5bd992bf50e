//! Says in plain sentences what a device did in a run.

use std::ops::Range;

use neardag::trace::{Activity, Trace};
use neardag_support::bytes_text;

use super::figures::{duration, percent};

/// The time during which every one of `lists` has an interval open.
fn common_time<const N: usize>(lists: [&[Range<u64>]; N]) -> f64 {
    let mut changes = Vec::new();
    for (list, intervals) in lists.into_iter().enumerate() {
        for interval in intervals {
            changes.extend([(interval.start, list, 1), (interval.end, list, -1)]);
        }
    }
    changes.sort_unstable();
    let mut open = [0_i64; N];
    let mut last = 0;
    let mut total = 0.0;
    for (time, list, step) in changes {
        if open.iter().all(|&open| open > 0) {
            total += (time - last) as f64;
        }
        open[list] += step;
        last = time;
    }
    total
}

/// When each task ran: those of the device if `device` is true, and otherwise those of the CPUs.
fn tasks(trace: &Trace, device: bool) -> Vec<Range<u64>> {
    let there =
        trace.tasks.iter().filter(|task| trace.workers[task.worker as usize].device == device);
    there.map(|task| task.start_ns..task.end_ns).collect()
}

fn run_length(trace: &Trace) -> f64 {
    let extent = trace.extent_ns();
    (extent.end - extent.start).max(1) as f64
}

/// The share of the run in which a device was in a task.
pub(super) fn busy_share(trace: &Trace) -> f64 {
    common_time([&tasks(trace, true)]) / run_length(trace)
}

/// How many spans of one kind there were, and the sum of their nanoseconds or bytes.
#[derive(Default)]
struct Total {
    count: u32,
    sum: f64,
}

impl Total {
    fn add(&mut self, amount: u64) {
        self.count += 1;
        self.sum += amount as f64;
    }

    fn with_mean_time(&self) -> String {
        format!("{} (mean {})", self.count, duration(self.sum / f64::from(self.count.max(1))))
    }

    fn with_bytes(&self) -> String {
        format!("{} ({})", self.count, bytes_text(self.sum))
    }
}

pub(super) fn sentences(trace: &Trace) -> Vec<String> {
    let on_device = tasks(trace, true);
    if on_device.is_empty() {
        return Vec::new();
    }
    let mut waits = Total::default();
    let mut holds = Total::default();
    let mut uploads = Total::default();
    let mut downloads = Total::default();
    let mut spills = Total::default();
    for span in &trace.spans {
        match span.activity {
            Activity::DeviceWait => waits.add(span.end_ns - span.start_ns),
            Activity::DeviceHold => holds.add(span.end_ns - span.start_ns),
            Activity::Upload(bytes) => uploads.add(bytes),
            Activity::Download(bytes) => downloads.add(bytes),
            Activity::Spill(bytes) => spills.add(bytes),
            _ => {}
        }
    }
    vec![
        format!(
            "The device ran {} of the tasks. It was in one for {} of the time, and beside CPU tasks for {}. \
             Waiting for it counts as dependencies.",
            on_device.len(),
            percent(busy_share(trace)),
            percent(common_time([&on_device, &tasks(trace, false)]) / run_length(trace)),
        ),
        format!(
            "Its waits for admission: {}; holds of a permit: {}; uploads: {}; downloads: {}; spills: {}.",
            waits.with_mean_time(),
            holds.with_mean_time(),
            uploads.with_bytes(),
            downloads.with_bytes(),
            spills.with_bytes(),
        ),
    ]
}
