//! Moves shared data so that the ranks' tasks take equally long.
#![forbid(unsafe_code)]

use super::data::Target;
use super::gather;
use super::scope::AnyScope;
use crate::engines::ranks::lifetime::Stay;
use crate::engines::ranks::shared_use::SharedDatum;
use crate::engines::ranks::timing;
use crate::graph::{prepare, read};
use crate::kernel::access::{Mode, Use};
use crate::kernel::spec::Spec;
use crate::support::error::Error;

/// Data move only if the busiest rank would be this much less busy. Times that are measured twice
/// differ by nearly as much.
const LEAST_GAIN: f64 = 1.1;

/// What [`Submit::rebalance`](crate::Submit::rebalance) found and did. It is the same on every rank.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Balance {
    /// The indices of the data that have moved.
    pub moved: Vec<usize>,
    /// The busiest rank's time over the mean of all ranks, as it was measured. The least is 1.
    pub imbalance_before: f64,
    /// The busiest rank's time over the mean, from the measured times but with the data where they are now.
    pub imbalance_after: f64,
}

impl AnyScope<'_, '_> {
    #[track_caller]
    pub(super) fn time_targets(self, targets: &[Target]) {
        let spec = Spec::of_call("time_tasks");
        for &target in targets {
            if let Some(target) =
                self.accept_shared(target, &spec).filter(|_| self.rank_count() > 1)
            {
                timing::start(&self.shared(), target);
            }
        }
    }

    #[track_caller]
    pub(super) fn rebalance_targets(self, targets: &[Target]) -> Result<Balance, Error> {
        let _call = self.call();
        let spec = Spec::of_call("rebalance");
        let shared: Vec<_> =
            targets.iter().filter_map(|&target| self.accept_shared(target, &spec)).collect();
        self.graph().submitter.succeeded(prepare::check_not_recording(self.graph(), &spec));
        self.local.check()?;
        if shared.is_empty() || self.rank_count() == 1 {
            return Ok(Balance { moved: Vec::new(), imbalance_before: 1.0, imbalance_after: 1.0 });
        }
        let is_fit = |target: &SharedDatum| {
            target.part.is_none() && timing::is_started(&self.shared(), *target)
        };
        if shared.len() < targets.len() || !shared.iter().all(is_fit) {
            let fault = "needs whole shared data, each of which has been given to `time_tasks`";
            self.graph().submitter.fail(spec.misuse(&fault));
            return Err(self.failure());
        }
        let loads = self.measured_loads(&shared)?;
        let owners: Vec<_> = targets.iter().map(|&target| self.owner_of(target)).collect();
        let dealt = timing::deal_in_runs(&loads, self.rank_count());
        let imbalance_before = imbalance(&loads, &owners, self.rank_count());
        let imbalance_after = imbalance(&loads, &dealt, self.rank_count());
        if imbalance_after * LEAST_GAIN > imbalance_before {
            return Ok(Balance {
                moved: Vec::new(),
                imbalance_before,
                imbalance_after: imbalance_before,
            });
        }
        let moved: Vec<_> =
            (0..targets.len()).filter(|&index| dealt[index] != owners[index]).collect();
        for &index in &moved {
            self.move_target(targets[index], dealt[index], Stay::ForGood);
        }
        Ok(Balance { moved, imbalance_before, imbalance_after })
    }

    /// The seconds that each datum's tasks have taken, on whichever rank owns it.
    #[track_caller]
    fn measured_loads(self, targets: &[SharedDatum]) -> Result<Vec<f64>, Error> {
        let mut own = Vec::new();
        for (index, &target) in targets.iter().enumerate() {
            if let Some(slot) = timing::own_slot(&self.shared(), target) {
                // A spoiled datum has a time like any other, and the scope's failure ends the gathering.
                drop(read::inspect(self.graph(), Use::of(slot, Mode::Read)));
                own.push([index as f64, timing::take_seconds(slot)]);
            }
        }
        let mut loads = vec![0.0; targets.len()];
        for [index, seconds] in gather::all(self, own)? {
            if let Some(load) = loads.get_mut(index as usize) {
                *load = seconds;
            }
        }
        Ok(loads)
    }
}

fn imbalance(loads: &[f64], owners: &[usize], ranks: usize) -> f64 {
    let mut sums = vec![0.0; ranks];
    for (load, &owner) in loads.iter().zip(owners) {
        sums[owner] += load;
    }
    let mean = loads.iter().sum::<f64>() / ranks as f64;
    if mean > 0.0 { sums.into_iter().fold(0.0, f64::max) / mean } else { 1.0 }
}
