//! The policy's side for threads that are none of its crew.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use neardag_topology::WorkerId;

use super::spare;
use super::state::{NearState, Stealing};
use crate::operation::Observe;
use crate::{Inlet, Placed, Task};

impl<T: Task + Observe> Inlet<T> for NearState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let next = |count: &AtomicUsize| T::modifying(count).fetch_add(1, Relaxed);
        let from = match self.stealing {
            Stealing::AcrossZones => from.unwrap_or(WorkerId(0)),
            Stealing::WithinZone => WorkerId(next(&self.round_robin) % self.workers.len()),
        };
        let route = self.router.route(&task);
        // A submitter may have a task for every worker. If it woke each itself, the first would be
        // asleep again before the last: simulated on 128 cores, a launched stencil took 20× as long.
        // Those that it does wake will wake the others.
        let placed = self.send(task, route, from, |zone| next(&self.dealt[zone.0]));
        Placed { addressed: false, ..placed }
    }

    fn admits_spares(&self) -> bool {
        self.stealing == Stealing::AcrossZones
    }

    fn has_tasks_for_spares(&self) -> bool {
        spare::has_tasks(self)
    }

    fn take_for_spare(&self, near: WorkerId) -> Option<T> {
        spare::take(self, near)
    }
}
