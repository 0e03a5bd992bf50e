//! A user's own policy, sound or faulty.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use neardag::policy::{
    Completion, Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId,
};
use neardag::{ErrorKind, Runtime};
use neardag_lab::{Bench, Graph, Kernel, Pattern};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Drops,
    Leaks,
    Hoards,
    Panics,
}

/// One queue for all, which notes what it sees and mistreats the tasks named `victim`.
#[derive(Clone)]
struct Fifo {
    fault: Fault,
    notes: Arc<Mutex<Vec<String>>>,
}

struct Side<T> {
    policy: Fifo,
    queue: Mutex<VecDeque<T>>,
    hoard: Mutex<Vec<T>>,
}

impl Policy for Fifo {
    fn name(&self) -> &str {
        "my-fifo"
    }

    fn start<T: Task>(&self, _: &Crew) -> Scheduler<T> {
        let shared =
            Side { policy: self.clone(), queue: Mutex::default(), hoard: Mutex::default() };
        Scheduler::new(shared, |shared, _| Handle(shared)).with_completions()
    }
}

struct Handle<T>(Arc<Side<T>>);

impl<T: Task> Inlet<T> for Side<T> {
    fn push(&self, task: T, _: Option<WorkerId>) -> Placed {
        if task.kind() == "noted" {
            let mut bytes = [0];
            task.add_bytes_per_zone(&mut bytes);
            let note =
                format!("{} {:?} {bytes:?} {}", task.priority(), task.cost(), task.successors());
            self.policy.notes.lock().unwrap().push(note);
        }
        match self.policy.fault {
            _ if task.kind() != "victim" => {
                // What was hoarded comes back long after its scope has ended.
                let stale = self.hoard.lock().unwrap().pop().filter(|_| task.kind() == "later");
                self.queue.lock().unwrap().extend(stale.into_iter().chain([task]));
            }
            Fault::Drops => {}
            Fault::Leaks => std::mem::forget(task),
            Fault::Hoards => self.hoard.lock().unwrap().push(task),
            Fault::Panics => panic!("a bug in the policy"),
        }
        Placed::near(WorkerId(usize::MAX))
    }
}

impl<T: Task> Queue<T> for Handle<T> {
    fn push(&mut self, task: T) -> Placed {
        self.0.push(task, None)
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        self.0.queue.lock().unwrap().pop_front().map(Pick::own)
    }

    fn completed(&mut self, &Completion { kind, took, .. }: &Completion<'_>) {
        if kind == "noted" {
            self.0
                .policy
                .notes
                .lock()
                .unwrap()
                .push(format!("slept: {}", took >= Duration::from_millis(2)));
        }
    }
}

#[test]
fn a_users_policy_runs_graphs_and_sees_what_it_asks_for() {
    let policy = Fifo { fault: Fault::Drops, notes: Arc::default() };
    let builder = Runtime::builder().policy(policy.clone()).topology("core:3 pu:1");
    let graph = Graph::new(Pattern::Fft, 16, 200, 3).unwrap();
    let run = Bench::new(graph, Kernel::Empty).run(&builder.clone().build().unwrap()).unwrap();
    assert_eq!(run.stats.tasks, 3200);

    let rt = builder.workers(1).build().unwrap();
    let mut values = [0_u64; 100];
    rt.scope(|s| {
        let values = s.lend(&mut values);
        s.submit(values.write(), |_| {});
        s.task("noted")
            .priority(4)
            .cost(2.5)
            .submit(values.write(), |_| std::thread::sleep(Duration::from_millis(2)));
        (0..2).for_each(|_| s.submit(values.read(), |_| {}));
    })
    .unwrap();
    assert_eq!(*policy.notes.lock().unwrap(), ["4 Some(2.5) [800] 2", "slept: true"]);
}

#[test]
fn g8_a_policy_that_loses_a_task_is_named_and_nothing_hangs() {
    for fault in [Fault::Drops, Fault::Leaks, Fault::Hoards, Fault::Panics] {
        for (workers, submitter_works) in [(1, true), (1, false), (3, true)] {
            let builder = Runtime::builder().workers(workers).submitter_works(submitter_works);
            let rt = builder.policy(Fifo { fault, notes: Arc::default() }).build().unwrap();
            let mut x = 0;
            let result = rt.scope(|s| {
                let x = s.lend(&mut x);
                s.submit(x.write(), |x| *x += 1);
                (0..5).for_each(|_| s.task("victim").submit(x.write(), |x| *x += 10));
            });
            let error = result.unwrap_err();
            assert_eq!((error.kind(), error.task_name()), (ErrorKind::Policy, Some("victim")));
            assert!(error.to_string().contains("\"my-fifo\""), "{error}");
            rt.scope(|s| s.task("later").submit(s.lend(&mut x).write(), |x| *x += 1)).unwrap();
            assert_eq!(x, 2);
        }
    }
}
