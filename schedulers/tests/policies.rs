//! The order in which each policy gives tasks out, with one thread playing every worker.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use neardag_schedulers::conformance::{self, Probe};
use neardag_schedulers::policies::{Dmdas, Fifo, Gather, Isolated, Lfq, Lhq, Ltq, Near, Pbq, Ws};
use neardag_schedulers::{
    Completion, Costs, Crew, DataUse, Inlet, Level, Policy, Queue, Search, Task, Warmth, WorkerId,
    ZoneId,
};
use neardag_topology::Topology;

const DEEP: &str = "pack:2 group:2 [numa] l3:2 core:2 pu:1";

/// A started policy, with every worker's queue.
struct Harness {
    inlet: Arc<dyn Inlet<Probe>>,
    queues: Vec<Box<dyn Queue<Probe>>>,
    costs: Costs,
}

fn crew(machine: &str, workers: usize) -> Crew {
    Crew::new(Topology::synthetic(machine).unwrap().into(), workers)
}

impl Harness {
    fn new(policy: impl Policy, machine: &str, workers: usize) -> Self {
        let crew = crew(machine, workers);
        let scheduler = policy.start(&crew);
        let queues = crew.workers().map(&*scheduler.make_queue).collect();
        Self { inlet: scheduler.inlet, queues, costs: Costs::new(&crew) }
    }

    /// A task that reads a MiB named `input` on `zone`.
    fn reading(&self, id: usize, input: usize, zone: usize) -> Probe {
        Probe::new(id, 0)
            .using(DataUse::new(input, 1 << 20, false, Some(ZoneId(zone))), &self.costs)
    }

    /// The id of the task that `worker` finds, and the level within which it was stolen.
    fn pop(&mut self, worker: usize, search: Search) -> Option<(usize, Option<Level>)> {
        self.queues[worker].pop(search).map(|pick| (pick.task.id, pick.stolen_within))
    }

    fn drain(&mut self, worker: usize) -> Vec<usize> {
        iter::from_fn(|| self.pop(worker, Search::LAST)).map(|(id, _)| id).collect()
    }
}

#[test]
fn every_built_in_policy_conforms_and_has_its_name() {
    fn check(policy: impl Policy) -> String {
        conformance::check(&policy).unwrap();
        let many_parts = crew("pack:9 [numa] l3:1 core:9 pu:1", 81);
        conformance::check_on(&many_parts, |crew| policy.start(crew)).unwrap();
        policy.name().to_owned()
    }
    let names = [
        check(Near),
        check(Lfq),
        check(Pbq),
        check(Ltq),
        check(Lhq),
        check(Gather),
        check(Dmdas),
        check(Isolated),
        check(Ws),
        check(Fifo),
    ];
    assert_eq!(names, neardag_schedulers::NAMES);
}

#[test]
fn the_conformance_suite_notices_a_policy_that_keeps_tasks_from_other_workers() {
    struct Private(Vec<Probe>);
    struct Nowhere;
    impl Inlet<Probe> for Nowhere {
        fn push(&self, _: Probe, _: Option<WorkerId>) -> neardag_schedulers::Placed {
            neardag_schedulers::Placed::near(WorkerId(0))
        }
    }
    impl Queue<Probe> for Private {
        fn push(&mut self, task: Probe) -> neardag_schedulers::Placed {
            self.0.push(task);
            neardag_schedulers::Placed::near(WorkerId(0))
        }

        fn pop(&mut self, _: Search) -> Option<neardag_schedulers::Pick<Probe>> {
            self.0.pop().map(neardag_schedulers::Pick::own)
        }
    }
    let start = |_: &Crew| neardag_schedulers::Scheduler::new(Nowhere, |_, _| Private(Vec::new()));
    let broken = conformance::check_on(&crew(DEEP, 2), start).unwrap_err();
    assert!(broken.to_string().contains("has not come out"), "{broken}");
}

#[test]
fn near_steals_outward_waits_longer_for_farther_zones_and_takes_light_tasks_first() {
    let mut near = Harness::new(Near, DEEP, 16);
    for (id, zone) in [(104, 1), (108, 2)] {
        let task = near.reading(id, id, zone);
        assert_eq!(near.queues[0].push(task).near, WorkerId(4 * zone));
    }
    for id in [8, 4, 2, 1, 0] {
        near.queues[id].push(Probe::new(id, 0));
    }
    let mut after_waiting =
        || (0..).find_map(|n| Some((n, near.pop(0, Search::after(n))?))).unwrap();
    let (waits, found): (Vec<_>, Vec<_>) = (0..7).map(|_| after_waiting()).unzip();
    let levels =
        [Level::L3, Level::Zone, Level::Socket, Level::Machine, Level::Socket, Level::Machine];
    assert!(
        found.into_iter().eq([0, 1, 2, 4, 8, 104, 108]
            .into_iter()
            .zip(iter::once(None).chain(levels.map(Some))))
    );
    assert!(waits[..3] == [0, 0, 1] && waits.is_sorted(), "{waits:?}");
    let [near_light, far_light, near_heavy, far_heavy] = [3, 4, 5, 6].map(|nth| waits[nth]);
    assert!(near_light < far_light && far_light < far_heavy, "{waits:?}");
    assert!(near_light < near_heavy && near_heavy < far_heavy, "{waits:?}");
}

#[test]
fn near_gives_any_worker_every_task_in_order_of_priority() {
    for (machine, workers) in [
        (DEEP, 16),
        (DEEP, 5),
        (DEEP, 1),
        (DEEP, 40),
        ("pack:2 l3:1 group:2 [numa] core:1 pu:1", 4),
    ] {
        for thief in 0..workers {
            let mut near = Harness::new(Near, machine, workers);
            let task = |id: usize| Probe::new(id, (id * 7 % 5) as i64 - 2);
            for (worker, queue) in near.queues.iter_mut().enumerate() {
                queue.push(task(3 * worker));
                near.inlet.push(task(3 * worker + 1), Some(WorkerId(worker)));
                near.inlet.push(task(3 * worker + 2), None);
            }
            let found = near.drain(thief);
            assert!(found.len() == 3 * workers && found.is_sorted_by_key(|&id| -task(id).priority));
        }
    }
}

#[test]
fn near_runs_a_task_next_unless_it_is_outranked_or_belongs_elsewhere() {
    let mut near = Harness::new(Near, DEEP, 16);
    let tasks = [Probe::new(0, -1), Probe::new(0, 0), near.reading(0, 0, 0), near.reading(0, 0, 1)];
    assert_eq!(tasks.map(|task| near.queues[0].may_run_next(&task)), [false, true, true, false]);
    near.queues[15].push(Probe::new(0, 5));
    assert_eq!(
        [0, 4, 5].map(|p| near.queues[0].may_run_next(&Probe::new(0, p))),
        [false, false, true]
    );
}

fn homed(id: usize, home: usize) -> Probe {
    let mut task = Probe::new(id, 0);
    task.home = Some(WorkerId(home));
    task
}

fn warm(mut task: Probe, holder: usize) -> Probe {
    task.warmth = Some(Warmth::new(WorkerId(holder), Level::Core));
    task
}

#[test]
fn near_keeps_any_number_of_tasks_with_their_home_in_order() {
    const TASKS: usize = 10_000;
    let mut near = Harness::new(Near, DEEP, 16);
    for id in 0..TASKS {
        let placed = near.queues[9].push(homed(id, 2));
        assert!(placed.near == WorkerId(2) && placed.addressed);
        near.queues[2].push(homed(TASKS + id, 2));
    }
    assert_eq!([2, 3].map(|worker| near.queues[worker].may_run_next(&homed(0, 2))), [true, false]);
    // The worker's own tasks come newest first, and then those that were sent to it oldest first.
    let expected = (TASKS..2 * TASKS).rev().chain(0..TASKS).map(|id| (id, None));
    assert!(iter::from_fn(|| near.pop(2, Search::FIRST)).eq(expected));
}

#[test]
fn near_steals_kept_tasks_from_the_cold_end_nearest_first_and_only_after_waiting() {
    let mut near = Harness::new(Near, DEEP, 16);
    for (id, home) in [(0, 8), (1, 2), (2, 1), (3, 1)] {
        near.inlet.push(homed(id, home), None);
    }
    near.queues[1].push(homed(4, 1));
    near.queues[1].push(homed(5, 1));
    // However long a thief has been idle, it leaves a task that it has only just seen.
    assert_eq!(near.pop(0, Search::after(300)), None);
    let mut after_waiting =
        || (0..).find_map(|n| Some((n, near.pop(0, Search::after(n))?.0))).unwrap();
    let (waits, found): (Vec<_>, Vec<_>) = (0..6).map(|_| after_waiting()).unzip();
    assert_eq!(found, [3, 2, 4, 5, 1, 0]);
    assert!(waits[1..4] == [0; 3] && 0 < waits[0] && waits[0] < waits[4] && waits[4] < waits[5]);
}

#[test]
fn near_steals_from_anywhere_for_a_worker_that_never_comes_to_its_last_search() {
    let mut near = Harness::new(Near, DEEP, 16);
    let longest = Search::after(Search::MOST_FAILURES);
    assert_eq!(near.pop(0, longest), None);
    assert!(!near.inlet.push(homed(0, 15), None).addressed);
    near.queues[15].push(Probe::new(1, 0));
    let found: Vec<_> = (0..3).filter_map(|_| Some(near.pop(0, longest)?.0)).collect();
    assert_eq!(found, [1, 0]);
}

#[test]
fn near_gives_a_task_whose_data_are_far_from_its_home_one_worker_beside_them() {
    let mut near = Harness::new(Near, DEEP, 16);
    let mut task = near.reading(0, 0, 3);
    task.home = Some(WorkerId(5));
    assert_eq!([0, 7].map(|pusher| near.queues[pusher].push(task.clone()).near), [WorkerId(13); 2]);
}

#[test]
fn near_sends_a_task_to_the_core_that_has_its_data_and_runs_warm_tasks_before_cold() {
    let mut near = Harness::new(Near, DEEP, 16);
    let tasks = [0, 1, 2].map(|id| near.reading(id, id, 0));
    let [cold, sent, own] = tasks;
    near.queues[0].push(cold.clone());
    assert_eq!(near.queues[3].push(warm(sent, 0)).near, WorkerId(0));
    near.queues[0].push(warm(own, 0));
    assert!(!near.queues[0].may_run_next(&cold));
    assert!(!near.queues[3].may_run_next(&warm(cold.clone(), 0)));
    assert_eq!(near.drain(0), [2, 1, 0]);
    // Warmth on another zone than the data's is not followed.
    assert_eq!(near.queues[0].push(warm(cold, 8)).near, WorkerId(0));
}

#[test]
fn near_takes_the_nearest_of_equally_urgent_tasks() {
    let mut near = Harness::new(Near, DEEP, 16);
    for worker in [12, 0, 4, 5, 7] {
        near.queues[worker].push(Probe::new(worker, 3));
    }
    assert_eq!(near.drain(5)[..3], [5, 4, 7]);
}

#[test]
fn a_task_follows_its_output_unless_its_inputs_are_far_larger() {
    let near = Harness::new(Near, DEEP, 16);
    let best = |written| {
        let inputs = near
            .reading(0, 0, 2)
            .using(DataUse::new(1, 1 << 20, false, Some(ZoneId(2))), &near.costs);
        inputs.using(DataUse::new(2, written, true, Some(ZoneId(1))), &near.costs).best_zone()
    };
    assert_eq!([1 << 20, 1 << 16].map(best), [1, 2].map(|zone| Some(ZoneId(zone))));
}

#[test]
fn isolated_never_lets_a_task_leave_its_zone() {
    let mut isolated = Harness::new(Isolated, DEEP, 16);
    let task = isolated.reading(7, 0, 1);
    assert!(isolated.queues[0].push(task).confined);
    assert_eq!([0, 8, 7].map(|worker| isolated.drain(worker)), [vec![], vec![], vec![7]]);
}

#[test]
fn bounded_queues_overflow_and_differ_in_order() {
    fn orders(policy: impl Policy + Copy) -> [Vec<usize>; 2] {
        [0, 15].map(|worker| {
            let mut harness = Harness::new(policy, DEEP, 16);
            for id in 0..10 {
                harness.queues[0].push(Probe::new(id, id as i64));
            }
            harness.queues[1].push(Probe::new(99, 99));
            harness.drain(worker)
        })
    }
    assert_eq!(orders(Lfq)[0], [0, 1, 2, 3, 4, 5, 6, 7, 99, 8, 9]);
    assert_eq!(orders(Pbq)[0], [7, 6, 5, 4, 3, 2, 1, 0, 99, 9, 8]);
    // The overflow stays in the L3's queue, which comes before a neighbour's own.
    assert_eq!(orders(Lhq)[0], [7, 6, 5, 4, 3, 2, 1, 0, 9, 8, 99]);
    assert_eq!(orders(Lhq)[1].len(), 11);
}

#[test]
fn ltq_lets_a_thief_take_all_the_tasks_that_were_released_with_one_input() {
    let mut ltq = Harness::new(Ltq, DEEP, 16);
    for id in 0..6 {
        let task = ltq.reading(id, id % 2, 0);
        ltq.queues[0].push(task);
    }
    assert_eq!(ltq.pop(1, Search::FIRST), Some((0, Some(Level::L3))));
    assert_eq!([(); 2].map(|()| ltq.pop(1, Search::FIRST)), [Some((2, None)), Some((4, None))]);
    assert_eq!(ltq.drain(0), [1, 3, 5]);
}

#[test]
fn gather_regroups_tasks_that_became_ready_apart() {
    let mut gather = Harness::new(Gather, DEEP, 16);
    for id in 0..6 {
        let task = gather.reading(id, id % 2, 0);
        gather.queues[id].push(task);
        if id % 3 == 2 {
            assert!(gather.inlet.maintain().is_some());
        }
    }
    assert_eq!(gather.drain(9), [0, 2, 4, 1, 3, 5]);
}

#[test]
fn dmdas_learns_times_and_weighs_them_against_moving_data() {
    for (micros, spreads) in [(1, false), (100_000, true)] {
        let mut dmdas = Harness::new(Dmdas, "pack:2 [numa] core:1 pu:1", 2);
        dmdas.queues[0].completed(&Completion::new("", 1 << 20, Duration::from_micros(micros)));
        let workers = [0, 1, 2].map(|id| dmdas.inlet.push(dmdas.reading(id, id, 1), None).near.0);
        assert_eq!(workers, if spreads { [1, 0, 1] } else { [1; 3] });
    }
}

#[test]
fn ws_runs_its_newest_and_fifo_the_oldest() {
    fn order(policy: impl Policy) -> Vec<usize> {
        let mut harness = Harness::new(policy, DEEP, 2);
        for id in 0..3 {
            harness.queues[0].push(Probe::new(id, -(id as i64)));
        }
        harness.drain(0)
    }
    assert_eq!([order(Ws), order(Fifo)], [[2, 1, 0], [0, 1, 2]]);
}
