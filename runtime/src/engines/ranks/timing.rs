//! Measures the tasks that write shared data, and deals those data out so that the ranks take equally long.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use super::shared_graph::{SharedGraph, start_timing};
use super::shared_use::LocalCopy;
use super::shared_use::SharedDatum;
use crate::graph::family;
use crate::kernel::slot::SlotPtr;

/// Has the tasks that write a datum timed, wherever it moves.
pub(crate) fn start(shared: &SharedGraph, target: SharedDatum) {
    if shared.timed.borrow_mut().insert(target.datum)
        && let Some(master) = shared.find_slot(target.datum, LocalCopy::Master)
    {
        start_timing(master);
    }
}

pub(crate) fn is_started(shared: &SharedGraph, target: SharedDatum) -> bool {
    shared.timed.borrow().contains(&target.datum)
}

/// This rank's master copy of a datum, if it has one.
pub(crate) fn own_slot(shared: &SharedGraph, target: SharedDatum) -> Option<SlotPtr> {
    shared.find_slot(target.datum, LocalCopy::Master).filter(|_| shared.owns(target))
}

/// The seconds that a datum's finished tasks have taken since this was last asked.
pub(crate) fn take_seconds(whole: SlotPtr) -> f64 {
    let slots = family::descendants(whole).into_iter().chain([whole]);
    slots.map(|slot| slot.busy_nanoseconds.swap(0, Relaxed)).sum::<u64>() as f64 * 1e-9
}

/// A rank for each of `loads`, such that each rank has one run of them and the largest sum is least.
pub(crate) fn deal_in_runs(loads: &[f64], ranks: usize) -> Vec<usize> {
    let fill = |most: f64| {
        let mut rank = 0;
        let mut sum = 0.0;
        loads.iter().map(move |load| {
            if sum + load > most && sum > 0.0 {
                rank += 1;
                sum = 0.0;
            }
            sum += load;
            rank
        })
    };
    let mut too_little = loads.iter().copied().fold(0.0, f64::max) * (1.0 - 1e-9);
    let mut enough = loads.iter().sum::<f64>() * (1.0 + 1e-9);
    // Each halving gains a bit, and the loads have far fewer than this.
    for _ in 0..40 {
        let middle = f64::midpoint(too_little, enough);
        if fill(middle).all(|rank| rank < ranks) {
            enough = middle;
        } else {
            too_little = middle;
        }
    }
    fill(enough).collect()
}

#[cfg(test)]
mod tests {
    use super::deal_in_runs;

    #[test]
    fn the_longest_run_is_as_short_as_it_can_be() {
        assert_eq!(deal_in_runs(&[1.0; 6], 3), [0, 0, 1, 1, 2, 2]);
        assert_eq!(deal_in_runs(&[9.0, 1.0, 1.0, 4.0, 3.0, 2.0], 2), [0, 0, 1, 1, 1, 1]);
        assert_eq!(deal_in_runs(&[0.0, 0.0], 2), [0, 0]);
        assert!(deal_in_runs(&[], 2).is_empty());
    }
}
