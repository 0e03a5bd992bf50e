//! The minimum effective task granularity: the shortest task that a runtime runs efficiently.

/// One run of a sweep over the length of tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The mean length of a task, overhead and idling included: seconds × workers / tasks.
    pub task_ns: f64,
    /// The share of `task_ns` that the kernel takes when it runs alone.
    pub efficiency: f64,
}

impl Sample {
    /// The sample for a run of `tasks` tasks whose kernel takes `kernel_ns`.
    pub fn new(kernel_ns: f64, seconds: f64, tasks: u64, workers: usize) -> Self {
        let task_ns = seconds * 1e9 * workers as f64 / tasks as f64;
        Self { task_ns, efficiency: kernel_ns / task_ns }
    }
}

/// The kernel lengths of a sweep, in nanoseconds: from 25 ns to 1.6 ms, each √2 times the last.
pub fn kernel_lengths() -> impl Iterator<Item = f64> {
    (0..=32).map(|half_octaves| 25.0 * (f64::from(half_octaves) / 2.0).exp2())
}

/// Whether a sweep can stop: it has passed 80% efficiency twice in a row, or its tasks are long
/// and its efficiency has stopped rising, as on a graph that is narrower than the crew.
pub fn is_complete(sweep: &[Sample]) -> bool {
    match sweep {
        [.., a, b] if a.efficiency.min(b.efficiency) >= 0.8 => true,
        [.., a, _, _, _, b] => {
            b.efficiency * b.task_ns > 20_000.0 && b.efficiency < a.efficiency * 1.03
        }
        _ => false,
    }
}

/// The mean task length from which a sweep, in order of kernel length, reaches `efficiency`;
/// interpolated between the samples on either side. `None` if it never does.
///
/// ```
/// use neardag_lab::metg::{Sample, at};
///
/// // One task on one worker, with 300 ns of overhead.
/// let sweep = [200.0, 450.0, 1200.0].map(|ns| Sample::new(ns, (ns + 300.0) / 1e9, 1, 1));
/// assert!((at(&sweep, 0.5).unwrap() - 612.4).abs() < 0.1);
/// assert_eq!(at(&sweep, 0.9), None);
/// ```
pub fn at(sweep: &[Sample], efficiency: f64) -> Option<f64> {
    let reached = sweep.iter().position(|sample| sample.efficiency >= efficiency)?;
    let above = sweep[reached];
    let Some(below) = sweep[..reached].last() else { return Some(above.task_ns) };
    let share = (efficiency - below.efficiency) / (above.efficiency - below.efficiency);
    Some(below.task_ns * (above.task_ns / below.task_ns).powf(share))
}
