//! Nested scopes and joins.

use std::panic::catch_unwind;
use std::sync::Mutex;

use neardag::Runtime;
use neardag_tests::{Event, runtime};

/// Counts the leaves of a binary tree of nested scopes.
fn leaves(rt: &Runtime, depth: i64) -> u64 {
    if depth == 0 {
        return 1;
    }
    let mut counts = [0; 2];
    let recurse = move |count: &mut u64| *count = leaves(rt, depth - 1);
    rt.scope(|s| {
        counts
            .iter_mut()
            .for_each(|c| s.task("").priority(depth).submit(s.lend(c).write(), recurse))
    })
    .unwrap();
    counts.iter().sum()
}

fn joined_leaves(rt: &Runtime, depth: u32) -> u64 {
    if depth == 0 {
        return 1;
    }
    let (left, right) = rt.join(|| joined_leaves(rt, depth - 1), || joined_leaves(rt, depth - 1));
    left + right
}

#[test]
fn a4_a_mutex_held_across_nested_work_does_not_deadlock_with_those_who_want_it() {
    for workers in [1, 2, 4] {
        let rt = runtime(workers);
        let total = Mutex::new(0);
        let locked = || {
            let mut total = total.lock().unwrap();
            *total += leaves(&rt, 4) + joined_leaves(&rt, 6);
        };
        let siblings = || rt.scope(|s| (0..100).for_each(|_| s.submit((), |()| locked()))).unwrap();
        siblings();
        // Now the tasks of nested scopes, and the halves of joins, contend for the lock too.
        rt.join(siblings, || rt.for_each_chunk(&mut [(); 100], 1, |_, _| locked()));
        assert_eq!(*total.lock().unwrap(), 300 * (16 + 64));
    }
}

#[test]
fn a5_recursion_with_priorities_by_depth_finishes() {
    for workers in [1, 2] {
        assert_eq!(leaves(&runtime(workers), 13), 1 << 13);
    }
}

#[test]
fn g3_a_window_of_one_task_finishes_with_nested_submission() {
    for workers in [1, 2, 3] {
        let rt = Runtime::builder().workers(workers).window(1).build().unwrap();
        assert_eq!(leaves(&rt, 9), 1 << 9);
    }
}

#[test]
fn idle_workers_take_nested_tasks_and_a_waiter_helps_its_thief() {
    let rt = runtime(2);
    let [nested, stolen, helped] = <[Event; 3]>::default();
    let two_at_once = |()| rt.scope(|s| (0..2).for_each(|_| s.submit((), |()| nested.meet(2))));
    rt.scope(|s| s.try_submit((), two_at_once)).unwrap();
    rt.join(|| stolen.wait(1), || (stolen.raise(), rt.join(|| helped.meet(2), || helped.meet(2))));
}

#[test]
fn a_panic_in_a_join_comes_out_only_after_the_other_half_has_stopped() {
    let rt = runtime(2);
    let started = Event::default();
    let finished = Mutex::new(false);
    let slow = || {
        started.raise();
        std::thread::sleep(std::time::Duration::from_millis(50));
        *finished.lock().unwrap() = true;
    };
    let failing = || {
        started.wait(1);
        panic!("left")
    };
    let panic = catch_unwind(|| rt.join(failing, slow)).unwrap_err();
    assert_eq!((panic.downcast_ref(), *finished.lock().unwrap()), (Some(&"left"), true));
    assert_eq!(
        catch_unwind(|| rt.join(|| (), || panic!("right"))).unwrap_err().downcast_ref(),
        Some(&"right")
    );
    assert_eq!(joined_leaves(&rt, 12), 1 << 12);
}

#[test]
fn a_parallel_loop_visits_each_value_once_in_chunks_of_the_given_length() {
    let rt = runtime(3);
    for (count, len) in [(0, 4), (1, 4), (12, 4), (13, 4), (1000, 7), (5, usize::MAX)] {
        let mut values = vec![0; count];
        rt.for_each_chunk(&mut values, len, |start, chunk| {
            assert_eq!((start % len, chunk.len()), (0, len.min(count - start)));
            chunk.iter_mut().zip(start..).for_each(|(value, index)| *value += index + 1);
        });
        assert!(values.into_iter().eq(1..=count));
    }
}

/// The thief runs the first task, and then one of its two successors, which ends only if the waiter
/// takes the other.
#[test]
fn a_waiter_takes_a_task_that_its_thief_releases() {
    let rt = runtime(2);
    let [stolen, submitted, both] = <[Event; 3]>::default();
    let nest = |()| {
        rt.scope(|s| {
            let x = s.own(0_u8);
            s.submit(x.write(), |_| {
                stolen.raise();
                submitted.wait(1);
            });
            stolen.wait(1);
            (0..2).for_each(|_| s.submit(x.read(), |_| both.meet(2)));
            submitted.raise();
        })
    };
    rt.scope(|s| s.try_submit((), nest)).unwrap();
    assert_eq!(rt.stats().tasks, 4);
}
