//! What runs when: conflicts, priorities, and what need not wait.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use neardag::{Data, ErrorKind, Runtime, Scope};
use neardag_tests::{Event, runtime};

type Slice<'s> = Data<'s, [u8]>;

/// Gives `submit` a whole, its first half, and the first quarter of that half's own split.
fn with_parts(
    submit: impl for<'s> FnOnce(&'s Scope<'s, '_>, [Slice<'s>; 3]),
) -> Result<(), neardag::Error> {
    let mut values = [1; 8];
    runtime(2).scope(|s| {
        let whole = s.lend(&mut values[..]);
        let half = s.split(whole, 4)[0];
        submit(s, [whole, half, s.split(half, 2)[0]]);
    })
}

#[test]
fn g4_overlapping_reads_work_and_any_write_among_them_is_refused_by_name() {
    for (i, j) in (0..3).flat_map(|i| (0..3).map(move |j| (i, j))) {
        with_parts(|s, d| {
            s.submit((d[i].read(), d[j].read()), |(a, b)| assert_eq!(a[0] + b[1], 2))
        })
        .unwrap();
        let refused = [
            with_parts(|s, d| {
                s.task("twice").submit((d[i].read(), d[j].write()), |_| unreachable!())
            }),
            with_parts(|s, d| {
                s.task("twice").submit(vec![d[i].write(), d[j].write()], |_| unreachable!())
            }),
            with_parts(|s, d| {
                s.task("twice").submit((Some(d[i].commute()), [d[j].read()]), |_| unreachable!())
            }),
            with_parts(|s, d| {
                let sum = s.reduction(d[i], || vec![0; 8], |_, _| {});
                s.task("twice").submit((sum.reduce(), d[j].read()), |_| unreachable!());
            }),
            with_parts(|s, d| {
                _ = s.record(|r| r.task("twice").submit((d[i].write(), d[j].read()), |_, _| {}))
            }),
        ];
        for error in refused.map(Result::unwrap_err) {
            assert_eq!(
                (error.kind(), error.task_name()),
                (ErrorKind::Misuse, Some("twice")),
                "{error}"
            );
            assert_eq!(error.location().unwrap().file(), file!());
        }
    }
}

#[test]
fn g4_an_undivided_datum_twice_with_a_write_is_refused() {
    let mut x = 0;
    let result = runtime(1).scope(|s| {
        let x = s.lend(&mut x);
        s.submit((x.read(), x.read()), |(a, b)| assert_eq!(a, b));
        s.inspect(x, |_| ()).unwrap();
        s.submit((x.read(), x.write()), |_| unreachable!());
    });
    assert!(result.unwrap_err().to_string().contains("twice"));
}

#[test]
fn g5_other_workers_take_urgent_tasks_at_their_next_pick() {
    for machine in ["core:4 pu:1", "pack:2 [numa] l3:2 core:1 pu:1"] {
        let rt = Runtime::builder().topology(machine).build().unwrap();
        let [all_busy, released, urgent_running] = <[Event; 3]>::default();
        let routine_started = AtomicUsize::new(0);
        let urgent_started = AtomicUsize::new(0);
        let mut gate = 0;
        rt.scope(|s| {
            let gate = s.lend(&mut gate);
            // One worker holds the gate, while the three others are each inside a routine task.
            s.task("gate").priority(1).submit(gate.write(), |_| all_busy.meet(4));
            for _ in 0..8 {
                s.task("urgent").priority(9).submit(gate.read(), |_| {
                    released.raise();
                    // No routine task starts before every worker has picked an urgent one.
                    if urgent_started.fetch_add(1, SeqCst) < 4 {
                        assert_eq!(routine_started.load(SeqCst), 3);
                    }
                    urgent_running.meet(4);
                });
            }
            for _ in 0..500 {
                s.submit((), |()| {
                    routine_started.fetch_add(1, SeqCst);
                    all_busy.raise();
                    released.wait(1);
                });
            }
        })
        .unwrap();
    }
}

/// Opens a scope whose only worker starts no task until `submit` has returned.
fn with_the_worker_held<'env>(submit: impl for<'s> FnOnce(&'s Scope<'s, 'env>)) {
    let rt = Runtime::builder().workers(1).submitter_works(false).build().unwrap();
    let held = Arc::new(Event::default());
    let result = rt.scope(|s| {
        let by_worker = Arc::clone(&held);
        s.submit((), move |()| {
            by_worker.raise();
            by_worker.wait(2);
        });
        held.wait(1);
        submit(s);
        held.raise();
    });
    result.unwrap();
}

#[test]
fn g6_extreme_priorities_keep_their_order() {
    let priorities =
        [0, i64::MIN + 1, i64::MAX - 1, -1, i64::MAX, 1, i64::MIN, 1 << 53, (1 << 53) + 1];
    let mut descending = priorities;
    descending.sort_by(|a, b| b.cmp(a));
    for released_by_a_task in [false, true] {
        let order = &Mutex::new(Vec::new());
        let mut gate = 0;
        with_the_worker_held(|s| {
            let gate = s.lend(&mut gate);
            if released_by_a_task {
                s.submit(gate.write(), |_| {});
            }
            for p in priorities {
                s.task("").priority(p).submit(gate.read(), move |_| order.lock().unwrap().push(p));
            }
        });
        assert_eq!(*order.lock().unwrap(), descending);
    }
}

#[test]
fn a_sections_offset_adds_to_its_tasks_priorities_without_overflow() {
    let order = &Mutex::new(Vec::new());
    with_the_worker_held(|s| {
        let task = |p, name: &'static str| {
            s.task(name).priority(p).submit((), move |()| order.lock().unwrap().push(name))
        };
        task(7, "seven");
        s.section(5, || {
            task(1, "six");
            s.section(3, || task(0, "eight"));
            task(i64::MAX, "most");
        });
    });
    assert_eq!(*order.lock().unwrap(), ["most", "eight", "seven", "six"]);
}

/// Two tasks that each wait for the other to start, so that the scope ends only if they overlap.
fn overlap(submit: impl for<'s> FnOnce(&'s Scope<'s, '_>, Slice<'s>, &'s (dyn Fn() + Sync))) {
    let both = Event::default();
    let mut values = [0; 8];
    let meet = || both.meet(2);
    runtime(2).scope(|s| submit(s, s.lend(&mut values[..]), &meet)).unwrap();
}

#[test]
fn readers_parts_and_reducers_run_at_the_same_time() {
    overlap(|s, x, meet| (0..2).for_each(|_| s.submit(x.read(), |_| meet())));
    overlap(|s, x, meet| s.split(x, 4).iter().for_each(|part| s.submit(part.write(), |_| meet())));
    overlap(|s, x, meet| {
        let part = s.split(x, 4)[1];
        [x, part].into_iter().for_each(|data| s.submit(data.read(), |_| meet()));
    });
    overlap(|s, x, meet| {
        let sum = s.reduction(x, || vec![0; 8], |_, _| {});
        (0..2).for_each(|_| s.submit(sum.reduce(), |_| meet()));
    });
}

#[test]
fn sections_and_replays_are_no_barriers() {
    overlap(|s, _, meet| (0..2).for_each(|_| _ = s.section(0, || s.submit((), |()| meet()))));
    overlap(|s, x, meet| {
        s.replay(&s.record(|r| r.submit(x.write(), |_, _| meet())), 1);
        s.submit((), |()| meet());
    });
    // The last iteration of one task overlaps the first of another, in one call or in two.
    for calls in [&[2][..], &[1, 1]] {
        overlap(|s, x, meet| {
            let recording = s.record(|r| {
                for (part, when) in s.split(x, 4).into_iter().zip(0..) {
                    r.submit(part.write(), move |_, iteration| {
                        if iteration == when {
                            meet();
                        }
                    });
                }
            });
            calls.iter().for_each(|&times| s.replay(&recording, times));
        });
    }
}

#[test]
fn a_commuting_task_overtakes_one_that_is_not_ready() {
    let overtaken = Event::default();
    let mut order = Vec::new();
    let mut slow = 0;
    let result = runtime(2).scope(|s| {
        let order = s.lend(&mut order);
        let slow = s.lend(&mut slow);
        s.submit(slow.write(), |_| overtaken.wait(1));
        s.submit((slow.read(), order.commute()), |(_, order)| order.push("first"));
        s.submit(order.commute(), |order| {
            order.push("second");
            overtaken.raise();
        });
    });
    result.unwrap();
    assert_eq!(order, ["second", "first"]);
}

#[test]
fn inspect_fetch_and_a_full_window_do_not_wait_for_an_unrelated_task() {
    let [started, finished] = <[Event; 2]>::default();
    let mut x = 0;
    let result = Runtime::builder().workers(2).window(4).build().unwrap().scope(|s| {
        s.submit((), |()| {
            started.raise();
            finished.wait(1);
        });
        started.wait(1);
        let x = s.lend(&mut x);
        (0..100).for_each(|_| s.submit(x.write(), |x| *x += 1));
        let ticket = s.fetch(x);
        s.submit(x.write(), |x| *x = -1);
        assert_eq!((s.inspect(x, |x| *x).unwrap(), ticket.wait().unwrap()), (-1, 100));
        finished.raise();
    });
    result.unwrap();
}

#[test]
fn inspect_allows_reads_but_refuses_every_way_of_changing_its_datum() {
    with_parts(|s, d| s.inspect(d[1], |_| s.submit(d[0].read(), |_| {})).unwrap()).unwrap();
    let refused = [
        with_parts(|s, d| _ = s.inspect(d[1], |_| s.submit(d[1].write(), |_| unreachable!()))),
        with_parts(|s, d| _ = s.inspect(d[1], |_| s.submit(d[0].commute(), |_| unreachable!()))),
        with_parts(|s, d| _ = s.inspect(d[1], |_| s.submit(d[2].write(), |_| unreachable!()))),
        with_parts(|s, d| _ = s.inspect(d[1], |_| s.discard(d[0]))),
        with_parts(|s, d| {
            let recording = s.record(|r| r.submit(d[2].write(), |_, _| unreachable!()));
            _ = s.inspect(d[1], |_| s.replay(&recording, 1));
        }),
    ];
    for error in refused.map(Result::unwrap_err) {
        assert!(error.to_string().contains("inside `inspect`"), "{error}");
    }
}

#[test]
fn a_replay_starts_with_its_critical_path() {
    let order = &Mutex::new(String::new());
    let mut chain = 0;
    with_the_worker_held(|s| {
        let chain = s.lend(&mut chain);
        let recording = s.record(|r| {
            (0..3).for_each(|_| r.submit((), |(), _| order.lock().unwrap().push('.')));
            (0..3).for_each(|_| r.submit(chain.write(), |_, _| order.lock().unwrap().push('c')));
            r.task("").cost(5.0).submit((), |(), _| order.lock().unwrap().push('L'));
        });
        s.replay(&recording, 1);
    });
    assert_eq!(*order.lock().unwrap(), "Lccc...");
}

#[test]
fn a_reduction_merges_nearest_first() {
    let rt =
        Runtime::builder().topology("pack:3 core:2 pu:1").submitter_works(false).build().unwrap();
    let all = Event::default();
    let merges = Mutex::new(Vec::new());
    let mut workers = 0_u32;
    let result = rt.scope(|s| {
        let merge = |into: &mut u32, from: &u32| {
            *into |= from;
            merges.lock().unwrap().push(*into);
        };
        let workers = s.reduction(s.lend(&mut workers), || 0, merge);
        for _ in 0..6 {
            s.submit(workers.reduce(), |workers| {
                all.meet(6);
                let name = std::thread::current().name().unwrap().replace("neardag-", "");
                *workers |= 1 << name.parse::<u32>().unwrap();
            });
        }
    });
    result.unwrap();
    let merges = merges.into_inner().unwrap();
    assert!([0b11, 0b1100, 0b11_0000].iter().all(|socket| merges.contains(socket)), "{merges:?}");
    assert_eq!(workers, 0b11_1111);
}

#[test]
fn a_replay_merges_every_reduction_of_a_split_before_another_split_reads() {
    for order in [[1, 2], [2, 1]] {
        let mut x = [0_u64; 2];
        let result = runtime(2).scope(|s| {
            let x = s.lend(&mut x[..]);
            let mut splits = order.map(|len| s.split(x, len));
            splits.sort_by_key(Vec::len);
            let [both, each] = splits;
            let sums = [0, 1].map(|i| s.reduction(each[i], || vec![0], |a, b| a[0] += b[0]));
            let recording = s.record(|r| {
                r.submit(sums.map(|sum| sum.reduce()), |sums, _| {
                    sums.into_iter().for_each(|sum| sum[0] += 1)
                });
                r.submit(both[0].read(), |both, iteration| assert_eq!(both, [iteration + 1; 2]));
            });
            s.replay(&recording, 3);
        });
        result.unwrap();
    }
}
