//! How a spare worker, which has no queues of its own, takes the crew's tasks.
//!
//! It reads the queues themselves, and leaves their summaries to the crew. Spare workers run only while every
//! worker is busy, so their searches are short.

use neardag_topology::WorkerId;

use super::state::{HEAVY, LIGHT, NearState};
use super::summary::NOTHING;
use super::thief::{holds_kept, holds_task, steal_oldest, take_kept};
use crate::Task;
use crate::sync::take_oldest;

pub(super) fn has_tasks<T: Task>(shared: &NearState<T>) -> bool {
    let holds_any = |worker: WorkerId| {
        holds_task(&shared.workers[worker.0].light)
            || holds_kept(shared, worker)
            || shared.heaps.iter().any(|heaps| heaps.best_of(worker) > NOTHING)
    };
    shared.groups.iter().flat_map(|group| &group.queues).any(|queue| !queue.is_empty())
        || shared.crew.workers().any(holds_any)
}

/// Takes an urgent task; or else one that has least to lose by leaving its worker; or else one with a negative priority.
pub(super) fn take<T: Task>(shared: &NearState<T>, near: WorkerId) -> Option<T> {
    let outward = || (near.0..shared.workers.len()).chain(0..near.0).map(WorkerId);
    let by_priority = |floor| {
        let heaps = shared.heaps.iter().filter(|heaps| heaps.may_exceed(floor));
        let all = heaps.flat_map(|heaps| outward().map(move |worker| (heaps, worker)));
        let (heaps, worker) =
            all.min_by_key(|&(heaps, worker)| std::cmp::Reverse(heaps.best_of(worker)))?;
        heaps.pop(worker, floor)
    };
    let unkept = |worker: WorkerId| {
        let queues = &shared.group_of(worker).queues;
        let deque = &shared.workers[worker.0].light;
        take_oldest(&queues[LIGHT])
            .or_else(|| if holds_task(deque) { steal_oldest(deque) } else { None })
            .or_else(|| take_oldest(&queues[HEAVY]))
    };
    by_priority(0)
        .or_else(|| outward().find_map(unkept))
        .or_else(|| outward().find_map(|worker| take_kept(shared, worker)))
        .or_else(|| by_priority(NOTHING))
}
