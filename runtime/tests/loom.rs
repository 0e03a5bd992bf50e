//! Model-checks the shipped source of `src/protocol`, with loom's atomics in place of the real.
#![allow(dead_code, reason = "the models do not use all of each protocol")]

#[path = "../src/protocol/mod.rs"]
mod protocol;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
    pub(crate) use loom::sync::atomic::{Ordering, fence};
    pub(crate) use loom::sync::{Condvar, Mutex};

    /// Small, so that four edges reach a second chunk.
    pub(crate) const INLINE_EDGES: usize = 1;
    pub(crate) const CHUNK_EDGES: usize = 2;

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread;

use crate::protocol::edges::{Edges, SpareChunks};
use crate::protocol::latch::Latch;
use crate::protocol::page::Page;
use crate::protocol::parker::Parker;
use crate::protocol::returns::Returns;
use crate::protocol::sleep::Sleep;
use crate::sync::AtomicBool;
use crate::sync::Ordering::Relaxed;

/// loom runs a model's threads on one of ours, and reports any race on a [`Cell`].
fn share<T>(value: T) -> Arc<T> {
    Arc::new(value)
}

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// Edges lead to a task's index, disguised as a pointer.
struct Task {
    edges: Edges<u8>,
    runs: Cell<u32>,
}

fn tasks<const N: usize>() -> Arc<[Task; N]> {
    share(std::array::from_fn(|_| Task { edges: Edges::new(), runs: Cell::new(0) }))
}

fn name(index: usize) -> *mut u8 {
    std::ptr::without_provenance_mut(index + 1)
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
        .map(|index| {
            let tasks = Arc::clone(&tasks);
            thread::spawn(move || complete(&tasks[..], index, predecessors))
        })
        .collect();
    let spare = SpareChunks::default();
    for index in predecessors..N {
        // Twice each, as when two data lead to one predecessor.
        let twice = tasks[..predecessors].iter().flat_map(|task| [task, task]);
        let edges = twice.filter(|task| task.edges.add(name(index), &spare)).count();
        if tasks[index].edges.seal(edges as u32) {
            run(&tasks[..], index, predecessors);
        }
    }
    workers.into_iter().for_each(|worker| worker.join().unwrap());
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
fn a_submitter_that_watches_a_task_is_woken_or_sees_it_finished() {
    model(4, || {
        let (tasks, parker) = (tasks::<1>(), share(Parker::new()));
        let worker = thread::spawn({
            let (tasks, parker) = (Arc::clone(&tasks), Arc::clone(&parker));
            move || {
                run(&tasks[..], 0, 0);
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

/// A writer and two readers recur twice; each task that becomes ready gets a thread.
#[test]
fn the_iterations_of_recurring_tasks_do_not_mix_in_their_counts() {
    type Threads = Arc<std::sync::Mutex<Vec<thread::JoinHandle<()>>>>;
    fn recur(tasks: Arc<[Task; 3]>, index: usize, threads: Threads) {
        let iteration = tasks[index].runs.replace(tasks[index].runs.get() + 1);
        match index {
            0 => assert_eq!([1, 2].map(|reader| tasks[reader].runs.get()), [iteration; 2]),
            _ => assert_eq!(tasks[0].runs.get(), iteration + 1),
        }
        let (successors, predecessors) = if index == 0 { (&[1, 2][..], 2) } else { (&[0][..], 1) };
        if iteration == 0 {
            tasks[index].edges.rearm(predecessors);
        } else if index != 0 {
            return;
        }
        let mut own = None;
        for &next in successors.iter().filter(|&&next| tasks[next].edges.release()) {
            if next == 1 {
                let (tasks, list) = (Arc::clone(&tasks), Arc::clone(&threads));
                let thread = thread::spawn(move || recur(tasks, next, list));
                threads.lock().unwrap().push(thread);
            } else {
                own = Some(next);
            }
        }
        own.inspect(|&next| recur(tasks, next, threads));
    }
    model(3, || {
        let (tasks, threads) = (tasks::<3>(), Threads::default());
        assert!(!tasks[1].edges.seal(1) && !tasks[2].edges.seal(1));
        recur(Arc::clone(&tasks), 0, Arc::clone(&threads));
        let next = || threads.lock().unwrap().pop();
        std::iter::from_fn(next).for_each(|thread| thread.join().unwrap());
        assert!(tasks.iter().all(|task| task.runs.get() == 2));
    });
}

/// Searches as `Worker::search` does, until it takes one of the `queued` tasks.
fn take_one(sleep: &Sleep, worker: usize, queued: &[AtomicBool]) {
    // Relaxed, and so as weak as any queue can be. A look that sees nothing changes nothing.
    let look = || queued.iter().any(|task| task.load(Relaxed) && task.swap(false, Relaxed));
    sleep.start_searching(worker);
    let last_look = |parker: &Parker| {
        let found = look();
        if !found {
            parker.park(None);
        }
        found
    };
    while !sleep.sleep(worker, last_look) {}
    sleep.stop_searching(worker);
}

/// Each worker needs a task before it ends, so a lost wake-up is a deadlock, which loom reports.
fn every_worker_gets_a_task(groups: &'static [usize]) {
    let count = groups.iter().max().unwrap() + 1;
    let outward = (0..count).map(|own| (0..count).map(|step| (own + step) % count).collect());
    let sleep = share(Sleep::new(groups, outward.collect()));
    let queued = share(groups.iter().map(|_| AtomicBool::new(false)).collect::<Vec<_>>());
    let workers: Vec<_> = (0..groups.len())
        .map(|worker| {
            let (sleep, queued) = (Arc::clone(&sleep), Arc::clone(&queued));
            thread::spawn(move || take_one(&sleep, worker, &queued))
        })
        .collect();
    queued.iter().for_each(|task| _ = task.swap(true, Relaxed));
    sleep.notify(0);
    workers.into_iter().for_each(|worker| worker.join().unwrap());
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
        let sleep = share(Sleep::new(&[0, 1], vec![vec![0, 1], vec![1, 0]]));
        let queued = share([AtomicBool::new(false)]);
        sleep.start_searching(0);
        let worker = thread::spawn({
            let (sleep, queued) = (Arc::clone(&sleep), Arc::clone(&queued));
            move || take_one(&sleep, 1, &queued[..])
        });
        queued[0].swap(true, Relaxed);
        sleep.notify_group(1);
        worker.join().unwrap();
    });
}

#[test]
fn a_submitter_sleeping_for_blocks_is_woken_and_finds_them_all() {
    model(3, || {
        let (returns, parker) = (share(Returns::<u8>::new()), share(Parker::new()));
        let links = share([0, 1].map(|_| Cell::new(0)));
        let workers = [0, 1].map(|block| {
            let (returns, parker, links) =
                (Arc::clone(&returns), Arc::clone(&parker), Arc::clone(&links));
            thread::spawn(move || {
                if returns.give(name(block), 1, |next| links[block].set(next.addr())) {
                    parker.unpark();
                }
            })
        });
        returns.wake_at(2);
        while returns.count() < 2 {
            parker.park(None);
        }
        let named = |address: usize| address.checked_sub(1);
        let chain = std::iter::successors(named(returns.take().addr()), |&b| named(links[b].get()));
        assert_eq!(chain.map(|block| 1 << block).sum::<u32>(), 0b11);
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}

#[test]
fn the_owner_of_a_join_wakes_and_sees_the_stolen_result() {
    model(4, || {
        let join = share((Latch::new(), Parker::new(), Cell::new(0)));
        let thief = thread::spawn({
            let join = Arc::clone(&join);
            move || {
                join.2.set(7);
                // SAFETY: the `Arc` keeps the latch.
                unsafe { Latch::set(&join.0, &join.1) };
            }
        });
        while !join.0.is_set() {
            join.1.park(None);
        }
        assert_eq!(join.2.get(), 7);
        thief.join().unwrap();
    });
}

#[test]
fn a_reader_of_a_page_sees_whole_records_only() {
    model(4, || {
        let page = share(Page::new(5));
        let writer = thread::spawn({
            let page = Arc::clone(&page);
            move || {
                let append = |word| page.append(|room| (room.put(0, [word; 2]), 2).1);
                assert_eq!([1, 2, 3].map(append), [Ok(()), Ok(()), Err(2)]);
            }
        });
        let seen: Vec<_> = page.read().collect();
        assert!(seen.len() % 2 == 0 && [1, 1, 2, 2].starts_with(&seen), "{seen:?}");
        writer.join().unwrap();
    });
}
