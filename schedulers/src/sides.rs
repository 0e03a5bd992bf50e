//! Chooses between the CPU and the device, for a task that can run on either.

use std::collections::HashMap;
use std::time::Duration;

/// The first runs of a kind wait for its kernels to be built. They count as one, which the next replaces.
const RUNS_TO_TRUST: u32 = 2;
/// The slower side is measured again once the other has worked this many times as long as that takes.
const WORK_PER_RETRIAL: f64 = 50.0;
/// The weight of a new measurement. It is not tuned.
const NEWEST_WEIGHT: f64 = 0.25;
/// PCIe 3's rate, until a transfer has been measured.
const ASSUMED_BYTES_PER_SECOND: f64 = 12e9;
/// A program that names every task differently has no kinds to learn, and must not fill memory.
const MOST_KINDS: usize = 4096;

/// Where a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// On a worker.
    Cpu,
    /// On the device.
    Device,
}

/// What is known of a ready task that can run on either side.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outlook<'a> {
    /// Its name.
    pub kind: &'a str,
    /// How soon it would end on a worker, with its downloads and what else has been sent there; if
    /// its kind has been measured there.
    pub cpu: Option<Duration>,
    /// Likewise on the device.
    pub device: Option<Duration>,
    /// The earlier of those or, while one is unknown, the side that would learn most.
    pub advice: Side,
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    seconds: f64,
    runs: u32,
    underway: u32,
    /// The seconds that the other side has been sent since this one last was.
    passed_over: f64,
}

/// A task's share of its side's backlog; see [`Forecasts::book`].
#[derive(Debug)]
#[must_use = "a booking must be settled"]
#[doc(hidden)]
pub struct Booking {
    key: u64,
    side: Side,
    seconds: f64,
    cold: bool,
}

/// The measured times of each kind of task on each side, and what each has yet to do. A kind's `key`
/// is the caller's hash of whatever makes tasks alike.
#[doc(hidden)]
#[derive(Debug)]
pub struct Forecasts {
    /// By side: how many tasks run at once, and the seconds of those that are underway.
    width: [f64; 2],
    backlog: [f64; 2],
    kinds: HashMap<u64, [Record; 2]>,
    moved: (f64, f64),
}

impl Forecasts {
    /// For `workers` workers, and a device that runs `permits` tasks at a time.
    pub fn new(workers: usize, permits: usize) -> Self {
        let (width, moved) =
            ([workers as f64, permits as f64], (1e6, 1e6 / ASSUMED_BYTES_PER_SECOND));
        Self { width, backlog: [0.0; 2], kinds: HashMap::new(), moved }
    }

    /// The outlook of a task, given the bytes that it would upload and download.
    pub fn outlook<'a>(
        &self,
        kind: &'a str,
        key: u64,
        [upload, download]: [u64; 2],
    ) -> Outlook<'a> {
        let records = self.kinds.get(&key).copied().unwrap_or_default();
        let end = |side: usize, bytes: u64| {
            let seconds = self.backlog[side] / self.width[side]
                + records[side].seconds
                + bytes as f64 * self.moved.1 / self.moved.0;
            (records[side].runs >= RUNS_TO_TRUST).then(|| Duration::from_secs_f64(seconds.max(0.0)))
        };
        let (cpu, device) = (end(0, download), end(1, upload));
        // A side that is being measured already gets no more than its share.
        let load = |side: usize| f64::from(records[side].underway) / self.width[side];
        let on_cpu = match (cpu, device) {
            (Some(cpu), Some(device)) => {
                let loser = records[usize::from(cpu < device)];
                (cpu < device)
                    != (loser.passed_over > WORK_PER_RETRIAL * cpu.max(device).as_secs_f64())
            }
            (_, None) if records[1].underway == 0 => false,
            (None, _) if records[0].underway == 0 => true,
            _ => load(0) < load(1),
        };
        Outlook { kind, cpu, device, advice: if on_cpu { Side::Cpu } else { Side::Device } }
    }

    /// Counts a task that has been sent to `side`.
    pub fn book(&mut self, key: u64, side: Side) -> Booking {
        if self.kinds.len() >= MOST_KINDS {
            self.kinds.clear();
        }
        let records = self.kinds.entry(key).or_default();
        records[1 - side as usize].passed_over += records[side as usize].seconds;
        let record = &mut records[side as usize];
        (record.underway, record.passed_over) = (record.underway + 1, 0.0);
        self.backlog[side as usize] += record.seconds;
        Booking { key, side, seconds: record.seconds, cold: record.runs == 0 }
    }

    /// Ends a booking, with the time that the task's body `took` if it ran.
    pub fn settle(
        &mut self,
        Booking { key, side, seconds, cold }: Booking,
        took: Option<Duration>,
    ) {
        self.backlog[side as usize] -= seconds;
        let Some(record) = self.kinds.get_mut(&key).map(|records| &mut records[side as usize])
        else {
            return;
        };
        record.underway = record.underway.saturating_sub(1);
        if let Some(took) = took.filter(|_| !cold || record.runs == 0) {
            let weight = if record.runs < RUNS_TO_TRUST { 1.0 } else { NEWEST_WEIGHT };
            record.seconds += weight * (took.as_secs_f64() - record.seconds);
            record.runs = record.runs.saturating_add(1);
        }
    }

    /// Learns from a transfer in either direction.
    pub fn transferred(&mut self, bytes: u64, took: Duration) {
        self.moved = (self.moved.0 + bytes as f64, self.moved.1 + took.as_secs_f64());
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
        let (mut forecasts, mut on_device) = (taught([2, 9]), 0);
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
