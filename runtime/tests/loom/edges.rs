//! Models of a task's edges: each task runs once, and after all its predecessors.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread::{self, JoinHandle};

use crate::harness::{join_all, model, pointer_to, share, spawn};
use crate::kernel::protocol::edges::{Edges, SpareChunks};
use crate::kernel::protocol::parker::Parker;

/// Each edge leads to a `pointer_to` a task's index.
struct Task {
    edges: Edges<u8>,
    runs: Cell<u32>,
}

fn tasks<const N: usize>() -> Arc<[Task; N]> {
    share(std::array::from_fn(|_| Task { edges: Edges::new(), runs: Cell::new(0) }))
}

/// Runs a task that reads the first `inputs` tasks' results.
fn run(tasks: &[Task], index: usize, inputs: usize) {
    assert!(tasks[..inputs].iter().all(|input| input.runs.get() == 1));
    tasks[index].runs.set(tasks[index].runs.get() + 1);
}

/// Runs a predecessor, and each successor that it makes ready.
fn complete(tasks: &[Task], index: usize, predecessors: usize) {
    run(tasks, index, 0);
    tasks[index].edges.close().for_each(|successor| {
        if tasks[successor.addr() - 1].edges.release() {
            run(tasks, successor.addr() - 1, predecessors);
        }
    });
}

/// The first `predecessors` tasks finish while the rest are linked to each of them.
fn link_while_completing<const N: usize>(predecessors: usize) {
    let tasks = tasks::<N>();
    let workers: Vec<_> = (0..predecessors)
        .map(|index| spawn(&tasks, move |tasks| complete(tasks, index, predecessors)))
        .collect();
    let spare = SpareChunks::default();
    for index in predecessors..N {
        // Each edge is added twice, as when two data lead to one predecessor.
        let twice = tasks[..predecessors].iter().flat_map(|task| [task, task]);
        let edges = twice.filter(|task| task.edges.add(pointer_to(index), &spare)).count();
        if tasks[index].edges.seal(edges as u32) {
            run(&tasks[..], index, predecessors);
        }
    }
    join_all(workers);
    assert!(tasks.iter().all(|task| task.runs.get() == 1));
}

#[test]
fn an_edge_that_races_two_completions_runs_its_task_once_and_after_both() {
    model(3, || link_while_completing::<3>(2));
}

#[test]
fn edges_that_spill_into_chunks_race_a_completion_safely() {
    model(3, || link_while_completing::<5>(1));
}

#[test]
fn a_task_that_two_workers_try_to_reserve_runs_once_and_after_its_predecessors() {
    fn try_to_reserve(tasks: &[Task]) {
        if tasks[2].edges.reserve() && tasks[2].edges.end_reservation() {
            run(tasks, 2, 2);
        }
    }
    model(3, || {
        let tasks = tasks::<3>();
        let spare = SpareChunks::default();
        assert!(tasks[..2].iter().all(|task| task.edges.add(pointer_to(2), &spare)));
        let workers = [0, 1].map(|index| {
            spawn(&tasks, move |tasks| {
                complete(tasks, index, 2);
                try_to_reserve(tasks);
            })
        });
        if tasks[2].edges.seal(2) {
            run(&tasks[..], 2, 2);
        }
        join_all(workers);
        assert_eq!(tasks[2].runs.get(), 1);
    });
}

#[test]
fn a_submitter_that_watches_a_task_is_woken_or_sees_it_finished() {
    model(4, || {
        let tasks = tasks::<1>();
        let parker = share(Parker::new());
        let worker = spawn(&tasks, {
            let parker = Arc::clone(&parker);
            move |tasks| {
                run(tasks, 0, 0);
                if tasks[0].edges.close().is_watched() {
                    parker.unpark();
                }
            }
        });
        tasks[0].edges.watch();
        while !tasks[0].edges.is_closed() {
            parker.park(None);
        }
        assert_eq!(tasks[0].runs.get(), 1);
        worker.join().unwrap();
    });
}

type Threads = Arc<std::sync::Mutex<Vec<JoinHandle<()>>>>;

/// Runs one iteration of task 0, a writer, or of one of its two readers; and then what that makes
/// ready. Reader 1 always gets a thread of its own.
fn recur(tasks: Arc<[Task; 3]>, index: usize, threads: Threads) {
    let is_writer = index == 0;
    let iteration = tasks[index].runs.replace(tasks[index].runs.get() + 1);
    if is_writer {
        assert_eq!([1, 2].map(|reader| tasks[reader].runs.get()), [iteration; 2]);
    } else {
        assert_eq!(tasks[0].runs.get(), iteration + 1);
    }
    // A task's successors are also its predecessors.
    let successors: &[usize] = if is_writer { &[1, 2] } else { &[0] };
    if iteration == 0 {
        tasks[index].edges.rearm(successors.len() as u32);
    } else if !is_writer {
        return;
    }
    let mut runs_here = None;
    for &next in successors.iter().filter(|&&next| tasks[next].edges.release()) {
        if next == 1 {
            let tasks = Arc::clone(&tasks);
            let list = Arc::clone(&threads);
            let thread = thread::spawn(move || recur(tasks, next, list));
            threads.lock().unwrap().push(thread);
        } else {
            runs_here = Some(next);
        }
    }
    if let Some(next) = runs_here {
        recur(tasks, next, threads);
    }
}

#[test]
fn the_iterations_of_recurring_tasks_do_not_mix_in_their_counts() {
    model(3, || {
        let tasks = tasks::<3>();
        let threads = Threads::default();
        assert!(!tasks[1].edges.seal(1) && !tasks[2].edges.seal(1));
        recur(Arc::clone(&tasks), 0, Arc::clone(&threads));
        join_all(std::iter::from_fn(|| threads.lock().unwrap().pop()));
        assert!(tasks.iter().all(|task| task.runs.get() == 2));
    });
}
