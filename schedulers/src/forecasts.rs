//! Learns how long each kind of task takes on the CPU and on the device, and advises a side.

use std::collections::HashMap;
use std::time::Duration;

use crate::sides::{Outlook, Side};
use crate::task_time::{Estimate, MOST_KINDS, TaskTime};

/// The slower side is measured again once the other has worked this many times as long as one task
/// takes on the slower side.
const WORK_PER_RETRIAL: f64 = 50.0;
/// PCIe 3's rate, until a transfer has been measured.
const ASSUMED_BYTES_PER_SECOND: f64 = 12e9;

/// The sides as indices of the arrays that have an entry for each.
const CPU: usize = Side::Cpu as usize;
const DEVICE: usize = Side::Device as usize;

/// How one kind of task has fared on one side.
#[derive(Clone, Copy, Debug, Default)]
struct SideHistory {
    time: TaskTime,
    /// How many tasks have been booked, and not yet settled.
    underway: u32,
    /// The seconds that the other side has been sent since this one last was.
    passed_over: f64,
}

/// A task's share of its side's backlog; see [`Forecasts::book`].
#[derive(Debug)]
#[must_use = "a booking must be settled"]
pub struct Booking {
    key: u64,
    side: Side,
    estimate: Estimate,
}

impl Booking {
    /// Whether the task's time is worth waiting for its kernels.
    pub fn wants_time(&self) -> bool {
        self.estimate.wants_time
    }
}

/// The measured times of each kind of task on each side, and what each has yet to do. A kind's `key`
/// is the caller's hash of whatever makes tasks alike.
#[derive(Debug)]
pub struct Forecasts {
    /// By side, how many tasks run at once.
    width: [f64; 2],
    /// By side, the expected seconds of the tasks that are underway.
    backlog: [f64; 2],
    kinds: HashMap<u64, [SideHistory; 2]>,
    /// The totals of all transfers so far, in either direction.
    moved_bytes: f64,
    moved_seconds: f64,
}

impl Forecasts {
    /// For `workers` workers, and devices that run `permits` tasks at a time in all.
    pub fn new(workers: usize, permits: usize) -> Self {
        // One imagined transfer stands in for the rate until real ones outweigh it.
        const ASSUMED_BYTES: f64 = 1e6;
        Self {
            width: [workers as f64, permits as f64],
            backlog: [0.0; 2],
            kinds: HashMap::new(),
            moved_bytes: ASSUMED_BYTES,
            moved_seconds: ASSUMED_BYTES / ASSUMED_BYTES_PER_SECOND,
        }
    }

    /// The outlook of a task, given the bytes that it would upload and download.
    pub fn outlook<'a>(
        &self,
        kind: &'a str,
        key: u64,
        [upload, download]: [u64; 2],
    ) -> Outlook<'a> {
        let histories = self.kinds.get(&key).copied().unwrap_or_default();
        let end = |side: usize, bytes: u64| {
            let seconds = self.backlog[side] / self.width[side]
                + histories[side].time.trusted_seconds()?
                + self.transfer_seconds(bytes);
            Some(Duration::from_secs_f64(seconds.max(0.0)))
        };
        let cpu = end(CPU, download);
        let device = end(DEVICE, upload);
        let load = |side: usize| f64::from(histories[side].underway) / self.width[side];
        let advice = match (cpu, device) {
            (Some(cpu), Some(device)) => {
                let faster = if cpu < device { Side::Cpu } else { Side::Device };
                let slower = faster.other();
                let retrial_cost = WORK_PER_RETRIAL * cpu.max(device).as_secs_f64();
                if histories[slower as usize].passed_over > retrial_cost { slower } else { faster }
            }
            (_, None) if histories[DEVICE].underway == 0 => Side::Device,
            (None, _) if histories[CPU].underway == 0 => Side::Cpu,
            // A side that is being measured already gets no more than its share.
            _ if load(CPU) < load(DEVICE) => Side::Cpu,
            _ => Side::Device,
        };
        Outlook { kind, cpu, device, advice }
    }

    /// Counts a task that has been sent to `side`.
    pub fn book(&mut self, key: u64, side: Side) -> Booking {
        if self.kinds.len() >= MOST_KINDS {
            self.kinds.clear();
        }
        let histories = self.kinds.entry(key).or_default();
        let estimate = histories[side as usize].time.book();
        histories[side.other() as usize].passed_over += estimate.seconds;
        let history = &mut histories[side as usize];
        history.underway += 1;
        history.passed_over = 0.0;
        self.backlog[side as usize] += estimate.seconds;
        Booking { key, side, estimate }
    }

    /// Ends a booking, with the time that the task's body `took` if it ran.
    pub fn settle(&mut self, Booking { key, side, estimate }: Booking, took: Option<Duration>) {
        self.backlog[side as usize] -= estimate.seconds;
        let Some(history) = self.kinds.get_mut(&key).map(|histories| &mut histories[side as usize])
        else {
            return;
        };
        history.underway = history.underway.saturating_sub(1);
        history.time.settle(estimate, took);
    }

    /// How long so many bytes should take to reach or leave a device.
    pub fn transfer_seconds(&self, bytes: u64) -> f64 {
        bytes as f64 * self.moved_seconds / self.moved_bytes
    }

    /// Learns from a transfer in either direction.
    pub fn transferred(&mut self, bytes: u64, took: Duration) {
        self.moved_bytes += bytes as f64;
        self.moved_seconds += took.as_secs_f64();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs tasks one at a time, which take these milliseconds on each side.
    fn taught(millis: [u64; 2]) -> Forecasts {
        let mut forecasts = Forecasts::new(2, 4);
        for _ in 0..4 {
            let side = forecasts.outlook("", 0, [0, 0]).advice;
            let booking = forecasts.book(0, side);
            forecasts.settle(booking, Some(Duration::from_millis(millis[side as usize])));
        }
        forecasts
    }

    #[test]
    fn both_sides_are_measured_and_then_the_faster_wins() {
        assert_eq!(taught([1, 9]).outlook("", 0, [0, 0]).advice, Side::Cpu);
        assert_eq!(taught([9, 1]).outlook("", 0, [0, 0]).advice, Side::Device);
    }

    #[test]
    fn neither_a_slow_build_nor_one_slow_run_condemns_a_side() {
        let mut forecasts = Forecasts::new(2, 4);
        for booking in [(); 4].map(|()| forecasts.book(0, Side::Device)) {
            forecasts.settle(booking, Some(Duration::from_secs(20)));
        }
        assert_eq!(forecasts.outlook("", 0, [0, 0]).device, None);
        let mut forecasts = taught([2, 9]);
        let mut on_device = 0;
        for _ in 0..2000 {
            let side = forecasts.outlook("", 0, [0, 0]).advice;
            let booking = forecasts.book(0, side);
            forecasts.settle(booking, Some(Duration::from_millis([2, 1][side as usize])));
            on_device += side as usize;
        }
        assert!(on_device > 900, "{on_device}");
    }

    #[test]
    fn a_task_stays_with_its_data_and_avoids_a_backlog() {
        assert_eq!(taught([2, 1]).outlook("", 0, [1 << 30, 0]).advice, Side::Cpu);
        assert_eq!(taught([1, 2]).outlook("", 0, [0, 1 << 30]).advice, Side::Device);
        let mut busy = taught([2, 1]);
        let _bookings: Vec<_> = (0..8).map(|_| busy.book(0, Side::Device)).collect();
        assert_eq!(busy.outlook("", 0, [0, 0]).advice, Side::Cpu);
    }
}
