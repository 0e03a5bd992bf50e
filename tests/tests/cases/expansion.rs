//! Tasks that submit tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use neardag::trace::Home;
use neardag::{Data, Error, ErrorKind, Extent, Payload, Runtime, Scope, Submit, Sum, ZoneId};
use neardag_lab::{Report, Simulator, Workload};
use neardag_tests::{Event, runtime};

/// Adds one to each value, through a tree of expansions whose leaves are single values.
fn increment<'s>(s: &'s Scope<'s, '_>, x: Data<'s, [u64]>) {
    let len = s.length(x);
    if len == 1 {
        return s.submit(x.write(), |x| x[0] += 1);
    }
    let (left, right) = s.split_at(x, len / 2);
    for half in [left, right] {
        s.task("half").expand(half.write(), |e, half| increment(e, half));
    }
}

#[test]
fn they_nest_to_any_depth_whatever_the_window_and_inside_a_nested_scope() {
    for (workers, window) in [(1, 1), (1, 1000), (3, 2), (3, 1000)] {
        let rt = Runtime::builder().workers(workers).window(window).build().unwrap();
        let mut x = [0; 100];
        let twice = |x: &mut [u64]| {
            rt.scope(|s| {
                let x = s.lend(x);
                increment(s, x);
                increment(s, x);
            })
        };
        twice(&mut x).unwrap();
        rt.scope(|s| s.try_submit(s.lend(&mut x[..]).write(), twice)).unwrap();
        assert_eq!(x, [4; 100]);
    }
}

#[test]
fn a_chain_of_ten_thousand_needs_no_stack() {
    fn descend<'s>(s: &'s Scope<'s, '_>, depth: Data<'s, u64>, left: u32) {
        s.submit(depth.write(), |depth| *depth += 1);
        if left > 1 {
            s.task("deeper").expand(depth.write(), move |e, depth| descend(e, depth, left - 1));
        }
    }
    let mut depth = 0;
    runtime(2).scope(|s| descend(s, s.lend(&mut depth), 10_000)).unwrap();
    assert_eq!(depth, 10_000);
}

#[test]
fn one_runs_before_its_inputs_are_ready_and_releases_its_outputs_one_by_one() {
    let [started_inside, consumed] = [(); 2].map(|()| Event::default());
    let [mut early, mut late] = [0, 0];
    runtime(3)
        .scope(|s| {
            let [early, late] = [&mut early, &mut late].map(|x| s.lend(x));
            s.submit(late.write(), |late| {
                started_inside.wait(1);
                *late = 1;
            });
            s.task("both").expand((early.write(), late.write()), |e, (early, late)| {
                e.submit(late.write(), |late| {
                    consumed.wait(1);
                    *late *= 10;
                });
                e.submit(early.write(), |early| {
                    started_inside.raise();
                    *early = 2;
                });
            });
            s.submit(early.write(), |early| {
                consumed.raise();
                *early += 1;
            });
        })
        .unwrap();
    assert_eq!([early, late], [3, 10]);
}

#[test]
fn their_data_may_be_scratch_growing_or_reduced_and_count_against_the_budget() {
    runtime(2)
        .scope(|s| {
            let zeros = s.scratch::<u64>(100);
            let list = s.own(Vec::<u64>::new());
            let total = s.own(0_u64);
            let before = s.memory().reserved_bytes;
            let access = (zeros.read(), list.write(), total.commute());
            s.task("fill").expand(access, |e, (zeros, list, total)| {
                let ones = e.scratch::<u64>(1 << 16);
                e.submit(ones.write(), |ones| ones.fill(1));
                for part in e.split(ones, 1 << 12) {
                    e.submit((part.read(), total.reduce(Sum)), |(part, total)| {
                        *total += part.iter().sum::<u64>();
                    });
                }
                e.submit((zeros.read(), list.write()), |(zeros, list)| list.extend(zeros));
            });
            assert_eq!(s.inspect(total, |total| *total).unwrap(), 1 << 16);
            assert_eq!(s.inspect(list, Vec::clone).unwrap(), [0; 100]);
            assert!(s.memory().peak_bytes >= 8 << 16);
            s.throttle(before + 4096);
            assert!(s.memory().reserved_bytes <= before + 4096);
        })
        .unwrap();
}

#[test]
fn they_run_only_about_a_window_ahead() {
    const WINDOW: usize = 256;
    const EACH: usize = 100;
    let rt = Runtime::builder().workers(2).window(WINDOW).build().unwrap();
    let [unfinished, most] = [(); 2].map(|()| AtomicUsize::new(0));
    let mut x = 0;
    rt.scope(|s| {
        let x = s.lend(&mut x);
        for _ in 0..500 {
            s.task("many").expand(x.write(), |e, x| {
                most.fetch_max(unfinished.fetch_add(EACH, SeqCst) + EACH, SeqCst);
                for _ in 0..EACH {
                    e.submit(x.write(), |x| {
                        *x += 1;
                        unfinished.fetch_sub(1, SeqCst);
                    });
                }
            });
        }
    })
    .unwrap();
    assert_eq!(x, 500 * EACH);
    // Each worker may begin one as the window fills, and the oldest may always begin.
    assert!(most.load(SeqCst) <= WINDOW + 3 * EACH, "{most:?}");
}

#[test]
fn a_failure_inside_is_the_sections_and_spoils_only_what_it_reaches() {
    runtime(2)
        .scope(|s| {
            let [bad, good, after, unfinished] = [0; 4].map(|x| s.own(x));
            let section = s.section(0, || {
                let access = (bad.write(), good.write(), after.write());
                s.task("mixed").expand(access, |e, (bad, good, after)| {
                    e.task("faulty").try_submit(bad.write(), |_| Err("on purpose"));
                    e.submit(good.write(), |good| *good = 1);
                    e.submit((bad.read(), after.write()), |(_, after)| *after = 1);
                });
            });
            assert_eq!(section.wait().unwrap_err().task_name(), Some("faulty"));
            assert_eq!(s.inspect(good, |good| *good).unwrap(), 1);
            assert!(s.inspect(bad, |_| ()).is_err() && s.inspect(after, |_| ()).is_err());

            let section = s.section(0, || {
                s.task("broken")
                    .expand((good.read(), unfinished.write()), |_, _| Err("on purpose"));
            });
            assert_eq!(section.wait().unwrap_err().task_name(), Some("broken"));
            assert!(s.inspect(good, |_| ()).is_ok() && s.inspect(unfinished, |_| ()).is_err());
        })
        .unwrap();
}

#[test]
fn a_panic_or_a_cancel_inside_ends_the_scope_and_drops_every_body() {
    let rt = runtime(2);
    for cancels in [false, true] {
        let witness = Arc::new(());
        let result = rt.scope(|s| {
            let x = s.own(0);
            for number in 0..100 {
                let witness = Arc::clone(&witness);
                s.task("outer").expand(x.write(), move |e, x| {
                    e.submit(x.write(), move |_| drop(witness));
                    match number {
                        50 if cancels => e.cancel(),
                        50 => panic!("on purpose"),
                        _ => {}
                    }
                });
            }
        });
        let kind = if cancels { ErrorKind::Cancelled } else { ErrorKind::Panicked };
        assert_eq!(result.unwrap_err().kind(), kind);
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}

#[test]
fn what_a_body_may_not_do_fails_the_scope_with_the_cause() {
    type Body = for<'e> fn(&'e Scope<'e, '_>, Data<'e, [u8]>, Data<'e, u64>);
    let cases: [(Body, &str); 9] = [
        (|e, read, _| e.submit(read.write(), |_| {}), "only reads"),
        (|e, read, _| e.submit(e.split(read, 1)[0].commute(), |_| {}), "only reads"),
        (|e, read, _| drop(e.record(|r| r.submit(read.write(), |_, _| {}))), "only reads"),
        (|e, read, _| e.task("").expand(read.write(), |_, _| {}), "only reads"),
        (|e, _, written| e.discard(written), "discard it outside"),
        (|e, _, written| drop(e.inspect(written, |_| ())), "waited for a result"),
        (|e, _, _| drop(e.inspect(e.own(0), |_| ())), "waited for a result"),
        (|e, _, _| drop(e.section(0, || {})), "put that task in the section"),
        (|e, _, _| e.task("").on_submitter().submit((), |()| {}), "submitter's thread"),
    ];
    let rt = runtime(2);
    for (body, cause) in cases {
        let result = rt.scope(|s| {
            let access = (s.scratch::<u8>(4).read(), s.own(0_u64).write());
            s.task("misused").expand(access, move |e, (read, written)| body(e, read, written));
        });
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn they_work_in_owned_scopes_and_recordings_and_under_a_trace() -> Result<(), Error> {
    let rt = Runtime::builder().workers(2).trace_in_memory().build()?;
    let scope = rt.owned_scope()?;
    let x = scope.scratch::<u64>(8);
    let recording = scope.record(|r| r.task("all").expand(x.write(), |e, x| increment(e, x)));
    scope.replay(&recording, 3);
    assert_eq!(scope.inspect(x, <[u64]>::to_vec)?, [3; 8]);
    drop(recording);
    scope.end()?;
    let trace = rt.finish_trace()?.expect("it was asked for");
    assert_eq!(trace.tasks.iter().filter(|task| !task.internal).count(), 3 * (1 + 14 + 8));

    crate::reports::check(&trace);

    // A trace that does not say which tasks were inside which.
    let mut old = trace;
    for task in &mut old.tasks {
        (task.parent, task.held_by) = (None, None);
    }
    let refusal = Simulator::with_cores(2).run(&Workload::from_trace(&old).unwrap()).unwrap_err();
    assert!(refusal.to_string().contains("has expanding tasks"), "{refusal}");
    assert!(Report::new(&old).unwrap().findings()[0].contains("has expanding tasks"));
    Ok(())
}

#[test]
fn one_that_was_held_back_still_runs_on_the_worker_that_it_is_tied_to() {
    let rt = Runtime::builder().workers(3).window(16).build().unwrap();
    rt.scope(|s| {
        let x = s.own(0);
        for worker in (0..60).map(|number| number % 3) {
            s.task("tied").on_worker(worker).expand(x.write(), move |e, x| {
                assert_eq!(neardag::worker().unwrap().number, worker);
                (0..50).for_each(|_| e.submit(x.write(), |x| *x += 1));
            });
        }
    })
    .unwrap();
}

#[test]
fn a_growing_value_is_measured_only_once_the_tasks_inside_have_ended() {
    /// Counts the times that it is measured.
    struct Measured(Arc<AtomicUsize>);
    impl Payload for Measured {
        fn extents(&self, _: &mut dyn FnMut(Extent)) {
            self.0.fetch_add(1, SeqCst);
        }

        fn pack(&self, _: &mut Vec<u8>) {}

        fn unpack(_: &mut &[u8]) -> Option<Self> {
            None
        }
    }
    runtime(1)
        .scope(|s| {
            let count = Arc::new(AtomicUsize::new(0));
            let value = s.own(Measured(Arc::clone(&count)));
            count.store(0, SeqCst);
            s.task("grows").expand(value.write(), |e, value| {
                e.submit(value.write(), |value| assert_eq!(value.0.load(SeqCst), 0));
            });
            assert_ne!(s.inspect(value, |value| value.0.load(SeqCst)).unwrap(), 0);
        })
        .unwrap();
}

#[test]
fn scratch_that_they_first_write_is_dealt_to_the_zones_unless_they_are_steered() {
    let zones_of_scratch = |steered: Option<ZoneId>| {
        let rt = Runtime::builder().topology("pack:4 [numa] core:1 pu:1").trace_in_memory();
        let rt = rt.build().unwrap();
        rt.scope(|s| {
            for _ in 0..8 {
                let task =
                    steered.into_iter().fold(s.task("expands"), |task, zone| task.near(zone));
                let x = s.scratch::<u8>(8192);
                task.expand(x.write(), |_, _| {});
                s.task("reads").submit(x.read(), |_| {});
            }
        })
        .unwrap();
        let trace = rt.finish_trace().unwrap().unwrap();
        let readers = trace.tasks.iter().filter(|task| trace.name(task) == "reads");
        Vec::from_iter(readers.map(|task| task.data[0].home))
    };
    assert_eq!(zones_of_scratch(None), [0, 1, 2, 3, 0, 1, 2, 3].map(Home::Zone));
    assert_eq!(zones_of_scratch(Some(ZoneId(2))), [Home::Zone(2); 8]);
}

#[test]
fn a_datum_of_many_parts_leaves_after_its_last_reader_and_spoiled_if_any_part_is() {
    let reads = &AtomicUsize::new(0);
    runtime(2)
        .scope(|s| {
            let x = s.scratch::<u64>(100);
            s.task("reads").expand(x.write(), move |e, x| {
                for part in e.split(x, 1) {
                    e.submit(part.read(), move |_| _ = reads.fetch_add(1, SeqCst));
                }
            });
            assert_eq!(s.inspect(x, |_| reads.load(SeqCst)).unwrap(), 100);
            let fails = || {
                s.task("fails").expand(x.write(), |e, x| {
                    e.try_submit(e.split(x, 1)[70].write(), |_| Err("on purpose"));
                });
            };
            s.section(0, fails).wait().unwrap_err();
            s.inspect(x, |_| ()).unwrap_err();
        })
        .unwrap();
}
