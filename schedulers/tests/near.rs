//! The order in which `near` gives tasks out, with one thread playing every worker.

use std::iter;

use neardag_schedulers::{Crew, DataUse, Level, Near, Policy, Scheduler, Search, Task, WorkerId};
use neardag_topology::Topology;

struct Fake {
    id: usize,
    priority: i64,
}

impl Task for Fake {
    fn priority(&self) -> i64 {
        self.priority
    }

    fn kind(&self) -> &str {
        ""
    }

    fn cost(&self) -> Option<f64> {
        None
    }

    fn successors(&self) -> usize {
        0
    }

    fn for_each_datum(&self, _: &mut dyn FnMut(DataUse)) {}
}

fn start(machine: &str, workers: usize) -> Scheduler<Fake> {
    Near.start(&Crew::new(Topology::synthetic(machine).unwrap().into(), workers))
}

const DEEP: &str = "pack:2 group:2 [numa] l3:2 core:2 pu:1";

#[test]
fn a_thief_goes_outward_level_by_level_and_waits_before_it_leaves_its_zone() {
    let mut queues = start(DEEP, 16).queues;
    for id in [8, 4, 2, 1, 0] {
        queues[id].push(Fake { id, priority: 0 });
    }
    let mut pop = |search| queues[0].pop(search).map(|pick| (pick.task.id, pick.stolen_within));
    assert_eq!(pop(Search::FIRST), Some((0, None)));
    assert_eq!(pop(Search::FIRST), Some((1, Some(Level::L3))));
    assert_eq!(pop(Search::FIRST), Some((2, Some(Level::Zone))));
    let mut after_waiting = || (0..).find_map(|n| Some((n, pop(Search::after(n))?))).unwrap();
    let ((near_wait, near), (far_wait, far)) = (after_waiting(), after_waiting());
    assert_eq!([near, far], [(4, Some(Level::Socket)), (8, Some(Level::Machine))]);
    assert!(0 < near_wait && near_wait < far_wait);
}

#[test]
fn any_worker_finds_every_task_in_its_last_search_in_order_of_priority() {
    for (machine, workers) in [
        (DEEP, 16),
        (DEEP, 5),
        (DEEP, 1),
        (DEEP, 40),
        ("pack:2 l3:1 group:2 [numa] core:1 pu:1", 4),
    ] {
        for thief in 0..workers {
            let Scheduler { inlet, mut queues, .. } = start(machine, workers);
            let task = |id: usize| Fake { id, priority: (id * 7 % 5) as i64 - 2 };
            for (worker, queue) in queues.iter_mut().enumerate() {
                queue.push(task(3 * worker));
                inlet.push(task(3 * worker + 1), Some(WorkerId(worker)));
                inlet.push(task(3 * worker + 2), None);
            }
            let mut found: Vec<_> =
                iter::from_fn(|| queues[thief].pop(Search::LAST)).map(|pick| pick.task).collect();
            assert!(found.is_sorted_by(|a, b| a.priority >= b.priority));
            found.sort_by_key(|task| task.id);
            assert!(
                found.iter().map(|task| task.id).eq(0..3 * workers),
                "{machine}, {workers} workers"
            );
        }
    }
}

#[test]
fn running_next_yields_to_a_higher_priority_anywhere() {
    let mut queues = start(DEEP, 16).queues;
    let task = |priority| Fake { id: 0, priority };
    assert_eq!([-1, 0].map(|p| queues[0].may_run_next(&task(p))), [false, true]);
    queues[15].push(task(5));
    assert_eq!([0, 4, 5].map(|p| queues[0].may_run_next(&task(p))), [false, false, true]);
}
