//! Models of sleeping. Each worker needs a task before it ends, so a lost wake-up is a deadlock.

use crate::harness::{join_all, model, search_until, share, spawn};
use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::AtomicBool;
use crate::support::sync::Ordering::Relaxed;

struct Team {
    sleep: Sleep,
    /// For each task, whether it is queued. Relaxed, and so as weak as any queue can be.
    queued: Vec<AtomicBool>,
}

impl Team {
    /// `groups` gives each worker's zone.
    fn new(groups: &[usize], tasks: usize) -> Self {
        let zones = groups.iter().max().unwrap() + 1;
        let outward = (0..zones).map(|own| (0..zones).map(|step| (own + step) % zones).collect());
        let queued = (0..tasks).map(|_| AtomicBool::new(false)).collect();
        Self { sleep: Sleep::new(groups, outward.collect()), queued }
    }

    fn queue_all(&self) {
        for task in &self.queued {
            task.swap(true, Relaxed);
        }
    }

    fn take_one(&self, worker: usize) {
        // The load comes first, so that a look that sees nothing changes nothing.
        let take = |task: &AtomicBool| task.load(Relaxed) && task.swap(false, Relaxed);
        search_until(&self.sleep, worker, || self.queued.iter().any(take));
    }
}

fn every_worker_gets_a_task(groups: &[usize]) {
    let team = share(Team::new(groups, groups.len()));
    let workers: Vec<_> =
        (0..groups.len()).map(|worker| spawn(&team, move |team| team.take_one(worker))).collect();
    team.queue_all();
    team.sleep.notify(0);
    join_all(workers);
}

#[test]
fn a_task_queued_as_the_last_worker_falls_asleep_is_not_missed() {
    model(5, || every_worker_gets_a_task(&[0]));
}

#[test]
fn one_notice_wakes_as_many_workers_as_there_are_tasks() {
    model(2, || every_worker_gets_a_task(&[0, 0]));
}

#[test]
fn a_wake_up_travels_to_another_zone() {
    model(2, || every_worker_gets_a_task(&[0, 1]));
}

#[test]
fn a_confined_task_wakes_a_worker_of_its_own_zone_though_another_zone_is_searching() {
    model(4, || {
        let team = share(Team::new(&[0, 1], 1));
        team.sleep.start_searching(0);
        let worker = spawn(&team, |team| team.take_one(1));
        team.queue_all();
        team.sleep.notify_group(1);
        worker.join().unwrap();
    });
}

#[test]
fn a_task_for_one_worker_is_not_missed_as_that_worker_falls_asleep() {
    model(5, || {
        let team = share(Team::new(&[0], 1));
        let worker = spawn(&team, |team| team.take_one(0));
        team.queue_all();
        team.sleep.notify_worker(0, false);
        worker.join().unwrap();
    });
}

#[test]
fn a_task_for_a_busy_worker_wakes_another() {
    model(4, || {
        let team = share(Team::new(&[0, 1], 1));
        let thief = spawn(&team, |team| team.take_one(1));
        team.queue_all();
        team.sleep.notify_worker(0, false);
        thief.join().unwrap();
    });
}

#[test]
fn searchers_that_step_back_over_the_cap_leave_no_task_unattended() {
    model(2, || {
        let team = share(Team::new(&[0, 0, 0], 1));
        let sleeper = spawn(&team, |team| team.take_one(2));
        // Neither of these looks for the task, so the sleeper must be woken for it.
        let step_back = |team: &Team, worker| {
            if !team.sleep.stop_searching_over(worker, 1) {
                team.sleep.stop_searching(worker);
            }
        };
        team.sleep.start_searching(0);
        team.sleep.start_searching(1);
        let other = spawn(&team, move |team| step_back(team, 1));
        team.queue_all();
        team.sleep.notify(0);
        step_back(&team, 0);
        join_all([other, sleeper]);
    });
}
