//! Chooses, among several devices, the one on which a task should end first.

use std::collections::HashMap;
use std::time::Duration;

use crate::task_time::{Estimate, MOST_KINDS, TaskTime};

/// What a task is taken to cost until its kind has been measured on some device.
const ASSUMED_SECONDS: f64 = 100e-6;

/// A task's entry in its device's backlog; see [`Balance::book`].
#[derive(Debug)]
#[must_use = "an entry must be settled"]
pub struct BacklogEntry {
    key: u64,
    device: usize,
    estimate: Estimate,
}

impl BacklogEntry {
    /// Whether the task's time is worth waiting for its kernels.
    pub fn wants_time(&self) -> bool {
        self.estimate.wants_time
    }
}

#[derive(Debug)]
struct Device {
    /// The first device with the same name. Devices of one model share their times.
    model: usize,
    /// The expected seconds of the tasks that are underway.
    backlog: f64,
}

/// The measured times of each kind of task on each model of device, and what each device has yet to do.
/// A kind's `key` is as for [`Forecasts`](crate::internal::Forecasts).
#[derive(Debug)]
pub struct Balance {
    devices: Vec<Device>,
    /// How many tasks a device runs at once.
    width: f64,
    /// By key and model.
    times: HashMap<(u64, usize), TaskTime>,
}

impl Balance {
    /// For devices with these names, each of which runs `permits` tasks at a time.
    pub fn new(names: &[&str], permits: usize) -> Self {
        let device = |name| {
            let model = names.iter().take_while(|&other| other != name).count();
            Device { model, backlog: 0.0 }
        };
        Self {
            devices: names.iter().map(device).collect(),
            width: permits as f64,
            times: HashMap::new(),
        }
    }

    /// A model that has not been measured is taken to be as fast as any, so that it is tried.
    fn seconds(&self, key: u64, device: usize) -> f64 {
        let measured = |device: &Device| self.times.get(&(key, device.model))?.trusted_seconds();
        measured(&self.devices[device])
            .or_else(|| self.devices.iter().filter_map(measured).min_by(f64::total_cmp))
            .unwrap_or(ASSUMED_SECONDS)
    }

    /// The best of the `candidates`, each of which is a device and the seconds of the transfers that the
    /// task would cause there.
    pub fn choose(
        &self,
        key: u64,
        candidates: impl Iterator<Item = (usize, f64)>,
    ) -> Option<usize> {
        let end = |(device, transfers): (usize, f64)| {
            let waits = self.devices[device].backlog / self.width;
            (device, waits + transfers + self.seconds(key, device))
        };
        candidates.map(end).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(device, _)| device)
    }

    /// Counts a task that has been sent to `device`.
    pub fn book(&mut self, key: u64, device: usize) -> BacklogEntry {
        if self.times.len() >= MOST_KINDS {
            self.times.clear();
        }
        let seconds = self.seconds(key, device);
        let mut estimate = self.times.entry((key, self.devices[device].model)).or_default().book();
        estimate.seconds = seconds;
        self.devices[device].backlog += seconds;
        BacklogEntry { key, device, estimate }
    }

    /// Ends an entry, with the time that the task's body `took` if it ran and was timed.
    pub fn settle(
        &mut self,
        BacklogEntry { key, device, estimate }: BacklogEntry,
        took: Option<Duration>,
    ) {
        let device = &mut self.devices[device];
        device.backlog -= estimate.seconds;
        if let Some(time) = self.times.get_mut(&(key, device.model)) {
            time.settle(estimate, took);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Books tasks that are all ready at once, and counts those of each device.
    fn spread(balance: &mut Balance, tasks: usize, transfers: [f64; 2]) -> [usize; 2] {
        let mut counts = [0; 2];
        for _ in 0..tasks {
            let device = balance.choose(0, transfers.into_iter().enumerate()).unwrap();
            _ = balance.book(0, device);
            counts[device] += 1;
        }
        counts
    }

    #[test]
    fn a_task_stays_with_its_data_until_the_backlog_costs_more_than_moving_them() {
        let mut balance = Balance::new(&["a", "a"], 1);
        assert_eq!(spread(&mut balance, 10, [1.05e-3, 0.0]), [0, 10]);
        assert_eq!(spread(&mut balance, 21, [1.05e-3, 0.0]), [10, 11]);
    }

    #[test]
    fn a_model_that_is_three_times_as_fast_gets_three_times_the_tasks() {
        let mut balance = Balance::new(&["slow", "fast"], 1);
        for (device, millis) in [(0, 900), (1, 900), (0, 3), (1, 1)] {
            let entry = balance.book(0, device);
            assert!(entry.wants_time());
            balance.settle(entry, Some(Duration::from_millis(millis)));
        }
        assert_eq!(spread(&mut balance, 401, [0.0; 2]), [100, 301]);
    }
}
