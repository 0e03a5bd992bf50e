//! The steps on a task's path, each timed apart from the others as far as the public API allows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use neardag::Runtime;
use neardag::policy::conformance::Probe;
use neardag::policy::policies::Near;
use neardag::policy::{Crew, Policy, Search};
use neardag::topology::Topology;

const TASKS: u64 = 1000;

/// Submits a chain that fits in the window, on one worker, so that none of it runs until the
/// scope's closure returns. Gives the time to submit the chain, and the time to run and release it.
fn chain(rt: &Runtime) -> [Duration; 2] {
    let mut count = 0;
    let times = rt.scope(|s| {
        let count = s.lend(&mut count);
        let start = Instant::now();
        (0..TASKS).for_each(|_| s.submit(count.write(), |count| *count += 1));
        (start.elapsed(), Instant::now())
    });
    let (submitting, submitted) = times.expect("no task fails");
    let releasing = submitted.elapsed();
    assert_eq!(count, TASKS);
    [submitting, releasing]
}

fn submit_and_release(criterion: &mut Criterion) {
    let rt = Runtime::builder().workers(1).build().expect("a runtime starts");
    let mut group = criterion.benchmark_group("task");
    group.throughput(Throughput::Elements(TASKS));
    for (phase, name) in ["submit", "release"].into_iter().enumerate() {
        group.bench_function(name, |b| {
            b.iter_custom(|runs| (0..runs).map(|_| chain(&rt)[phase]).sum())
        });
    }
}

/// Times a steal. One thread plays thief and victim, so the time has the search and its atomics,
/// and no cache misses.
fn steal(criterion: &mut Criterion) {
    let machine =
        Topology::synthetic("pack:2 group:4 [numa] l3:4 core:4 pu:1").expect("it is well formed");
    let crew = Crew::new(machine.into(), 128);
    let mut queues: Vec<_> = crew.workers().map(&*Near.start(&crew).make_queue).collect();
    for (name, victim) in
        [("steal/same L3", 1), ("steal/same zone", 15), ("steal/other socket", 127)]
    {
        criterion.bench_function(name, |b| {
            b.iter(|| {
                queues[victim].push(Probe::default());
                assert!(
                    queues[0].pop(Search::LAST).is_some_and(|pick| pick.stolen_within.is_some())
                );
            });
        });
    }
}

/// Times the way from submitting a task to its start on a worker that was asleep.
fn wake(criterion: &mut Criterion) {
    let rt = Runtime::builder().workers(2).build().expect("a runtime starts");
    let once = || {
        let started = AtomicBool::new(false);
        let waited = rt.scope(|s| {
            let until = Instant::now() + Duration::from_micros(500);
            // This thread stays busy, as a submitter would, while the other worker falls asleep.
            while Instant::now() < until {}
            let start = Instant::now();
            s.submit((), |()| started.store(true, Ordering::Release));
            while !started.load(Ordering::Acquire) {
                std::hint::spin_loop();
            }
            start.elapsed()
        });
        waited.expect("no task fails")
    };
    let mut group = criterion.benchmark_group("worker");
    group.measurement_time(Duration::from_millis(500)).warm_up_time(Duration::from_millis(50));
    group.bench_function("wake", |b| b.iter_custom(|runs| (0..runs).map(|_| once()).sum()));
}

criterion_group!(benches, submit_and_release, steal, wake);
criterion_main!(benches);
