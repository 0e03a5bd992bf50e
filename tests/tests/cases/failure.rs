//! Panics, errors, cancellation and sections.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use neardag::{ErrorKind, Runtime};
use neardag_tests::{Event, runtime};
use send_wrapper::SendWrapper;

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

impl neardag::Payload for PanicsOnDrop {
    fn extents(&self, _: &mut dyn FnMut(neardag::Extent)) {}

    fn pack(&self, _: &mut Vec<u8>) {}

    fn unpack(_: &mut &[u8]) -> Option<Self> {
        None
    }
}

struct CountsDrops<'a>(&'a AtomicUsize);

impl Drop for CountsDrops<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[track_caller]
fn assert_fails(rt: &Runtime, result: Result<(), neardag::Error>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    assert_eq!(rt.join(|| 1, || 2), (1, 2), "the runtime works afterwards");
}

#[test]
fn g7_a_panic_in_a_diamond_skips_its_dependants_and_drops_their_closures() {
    for workers in [1, 2, 4] {
        let rt = runtime(workers);
        let drops = AtomicUsize::new(0);
        let mut data = [0; 4];
        let result = rt.scope(|s| {
            let [top, left, right, bottom] = data.each_mut().map(|datum| s.lend(datum));
            s.submit(top.write(), |top| *top = 1);
            s.task(format!("left {workers}"))
                .submit((top.read(), left.write()), |_| panic!("boom {}", 7));
            s.submit((top.read(), right.write()), |(top, right)| *right = *top);
            for _ in 0..10_000 {
                let counted = CountsDrops(&drops);
                s.submit((left.read(), right.read(), bottom.write()), move |(_, _, bottom)| {
                    let _used = &counted;
                    *bottom = 1;
                });
            }
        });
        assert_fails(
            &rt,
            result,
            ErrorKind::Panicked,
            &[&format!("left {workers}"), file!(), "boom 7"],
        );
        assert_eq!((data[0], data[3], drops.load(SeqCst)), (1, 0, 10_000));
    }
}

#[test]
fn g7_panics_in_destructors_are_errors_too() {
    let rt = runtime(2);
    let mut x = 0;
    let holding = |bomb: PanicsOnDrop| move |_: &mut i32| _ = std::hint::black_box(&bomb);
    let result = rt.scope(|s| s.submit(s.lend(&mut x).write(), holding(PanicsOnDrop)));
    assert_fails(&rt, result, ErrorKind::Panicked, &["in a destructor"]);
    let result = rt.scope(|s| {
        let x = s.lend(&mut x);
        s.submit(x.write(), |_| panic!("the first cause"));
        (0..3).for_each(|_| s.submit(x.write(), holding(PanicsOnDrop)));
    });
    assert_fails(&rt, result, ErrorKind::Panicked, &["the first cause"]);
    let result = rt.scope(|s| s.submit((), |()| std::panic::panic_any(PanicsOnDrop)));
    assert_fails(&rt, result, ErrorKind::Panicked, &["not text"]);
    for discard in [false, true] {
        let result = rt.scope(|s| {
            let bombs = [(); 2].map(|()| s.own(PanicsOnDrop));
            bombs.into_iter().filter(|_| discard).for_each(|bomb| s.discard(bomb));
        });
        assert_fails(&rt, result, ErrorKind::Panicked, &["in a destructor"]);
    }
}

#[test]
fn g7_a_panic_in_the_submitting_closure_waits_for_the_running_task() {
    let rt = runtime(2);
    let [started, unwinding] = <[Event; 2]>::default();
    let mut x = 0;
    let result = rt.scope(|s| {
        let x = s.lend(&mut x);
        s.submit(x.write(), |x| {
            started.raise();
            unwinding.wait(1);
            std::thread::sleep(std::time::Duration::from_millis(50));
            *x = 1;
        });
        started.wait(1);
        s.section(0, || {
            s.submit((), |()| {});
            unwinding.raise();
            panic!("while submitting")
        });
    });
    assert_fails(&rt, result, ErrorKind::Panicked, &["while submitting", file!()]);
    assert_eq!(x, 1);
}

#[test]
fn a_tasks_error_can_be_downcast_through_a_nested_scope() {
    let rt = runtime(2);
    let parse = |()| "x".parse::<u8>().map(drop);
    let error =
        rt.scope(|s| s.try_submit((), |()| rt.scope(|s| s.try_submit((), parse)))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert_eq!(error.downcast_ref(), parse(()).err().as_ref());
}

#[test]
fn another_thread_cancels_an_endless_replay_and_a_late_cancel_does_nothing() {
    let rt = runtime(2);
    let running = Event::default();
    let mut x = 0_u64;
    let mut late = None;
    let result = std::thread::scope(|threads| {
        rt.scope(|s| {
            let x = s.lend(&mut x);
            let canceller = s.canceller();
            let running = &running;
            late = Some(s.canceller());
            threads.spawn(move || {
                running.wait(100);
                canceller.cancel();
            });
            s.replay(&s.record(|r| r.submit(x.write(), |_, _| running.raise())), u64::MAX);
            assert_eq!(s.inspect(x, |_| ()).unwrap_err().kind(), ErrorKind::Cancelled);
            assert_eq!(s.fetch(x).wait().unwrap_err().kind(), ErrorKind::Cancelled);
        })
    });
    assert_fails(&rt, result, ErrorKind::Cancelled, &["cancelled"]);
    rt.scope(|_| late.unwrap().cancel()).unwrap();
}

#[test]
fn a_failed_scope_still_splits_parts_as_the_program_expects() {
    let rt = runtime(1);
    let mut x = [0_u8; 11];
    let mut counts = Vec::new();
    let result = rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        s.canceller().cancel();
        counts.extend(s.split(x, 4).into_iter().map(|part| s.split(part, 1).len()));
        counts.push(s.split(s.split_at(s.split_at(x, 5).1, 2).1, 1).len());
    });
    assert_fails(&rt, result, ErrorKind::Cancelled, &["cancelled"]);
    assert_eq!(counts, [4, 4, 3, 4]);
}

#[test]
fn re_entering_a_scope_from_its_own_task_is_an_error() {
    let rt = runtime(1);
    let re_enter = |_| {
        rt.scope(|s| {
            let smuggled = SendWrapper::new(s);
            s.submit((), move |()| {
                if smuggled.valid() {
                    smuggled.submit((), |()| unreachable!());
                }
            });
        })
    };
    let result = (0..crate::TRIES_FOR_THE_OPENER).map(re_enter).find(Result::is_err).unwrap();
    assert_fails(&rt, result, ErrorKind::Misuse, &["from inside one of its own tasks"]);
}

#[test]
fn a_sections_failure_skips_only_its_dependants_even_long_afterwards() {
    let rt = Runtime::builder().workers(2).window(4).build().unwrap();
    let mut data = [0; 5];
    let result = rt.scope(|s| {
        let [input, spoiled, copy, sibling, other] = data.each_mut().map(|datum| s.lend(datum));
        let section = s.section(0, || {
            s.task("singular").try_submit((input.read(), spoiled.write()), |_| Err("no pivot"));
            s.submit(sibling.write(), |sibling| *sibling = 1);
        });
        // The failed task's block is reused many times over.
        (0..100).for_each(|_| s.submit(other.write(), |other| *other += 1));
        s.submit((spoiled.read(), copy.write()), |_| unreachable!());
        s.submit(copy.write(), |_| unreachable!());
        s.submit(input.write(), |input| *input = 1);
        assert_eq!(s.inspect(copy, |_| ()).unwrap_err().task_name(), Some("singular"));
        assert_eq!(s.fetch(copy).wait().unwrap_err().task_name(), Some("singular"));
        assert_eq!(section.wait().unwrap_err().task_name(), Some("singular"));
        s.recover(spoiled);
        s.submit(spoiled.write(), |spoiled| *spoiled = 7);
    });
    result.unwrap();
    assert_eq!(data, [1, 7, 0, 1, 100]);
}

#[test]
fn a_sections_failure_is_never_lost() {
    let rt = runtime(2);
    let mut x = 0;
    let fail = |_: &mut i32| Err("no pivot");
    let unseen = rt.scope(|s| _ = s.section(0, || s.try_submit(s.lend(&mut x).write(), fail)));
    assert_fails(&rt, unseen, ErrorKind::Failed, &["no pivot"]);
    let not_recovered = rt.scope(|s| {
        let x = s.lend(&mut x);
        s.section(0, || s.try_submit(x.write(), fail)).wait().unwrap_err();
        s.submit(x.read(), |_| unreachable!());
    });
    assert_fails(&rt, not_recovered, ErrorKind::Misuse, &["recover", "no pivot"]);
    let through_an_outer_section = rt.scope(|s| {
        s.section(0, || _ = s.section(0, || s.submit((), |()| panic!("inner")))).wait().unwrap_err()
    });
    assert!(through_an_outer_section.unwrap().to_string().contains("inner"));
}

#[test]
fn spoiling_follows_parts_reductions_and_replays_and_recovery_undoes_it() {
    let rt = runtime(2);
    let mut total = 0;
    let result = rt.scope(|s| {
        let values = s.scratch::<u32>(4);
        let total = s.lend(&mut total);
        let sum = s.reduction(total, || 0, |a, b| *a += b);
        let halves = s.split(values, 2);
        let fail_second = s.record(|r| {
            r.try_submit(
                halves[0].write(),
                |_, iteration| if iteration == 1 { Err("bad") } else { Ok(()) },
            );
        });
        let section = s.section(0, || s.replay(&fail_second, 5));
        s.submit(halves[1].write(), |half| half.fill(3));
        assert!(s.inspect(halves[1], |_| ()).is_ok() && s.inspect(values, |_| ()).is_err());
        s.submit(sum.reduce(), |sum| *sum += 100);
        s.submit((s.split(values, 1)[0].read(), sum.reduce()), |_| unreachable!());
        assert!(s.inspect(total, |_| ()).is_err());
        section.wait().unwrap_err();
        s.recover(values);
        s.recover(total);
        s.submit((values.read(), sum.reduce()), |(values, sum)| *sum += values.iter().sum::<u32>());
    });
    result.unwrap();
    assert_eq!(total, 6);
}

#[test]
fn recovering_a_datum_drops_the_failed_contributions_to_all_that_overlaps_it() {
    let rt = runtime(2);
    // The lengths of the parts that are reduced into and recovered: in one split and its whole, or in two splits.
    for (reduced, recovered) in [(1, 4), (4, 1), (2, 1), (1, 2)] {
        let mut values = [0_u32; 4];
        let result = rt.scope(|s| {
            let whole = s.lend(&mut values[..]);
            let parts = |length| if length == 4 { vec![whole] } else { s.split(whole, length) };
            let target = parts(reduced)[0];
            let fail = |total: &mut [u32]| {
                total[0] += 100;
                Err("bad")
            };
            let recording =
                s.record(|r| r.try_submit(target.reduce(neardag::Sum), move |x, _| fail(x)));
            for replays in [false, false, true, true, true] {
                let section = s.section(0, || match replays {
                    true => s.replay(&recording, 1),
                    false => s.try_submit(target.reduce(neardag::Sum), fail),
                });
                section.wait().unwrap_err();
                parts(recovered).into_iter().for_each(|part| s.recover(part));
            }
            s.submit(target.reduce(neardag::Sum), |total| total[0] += 1);
        });
        result.unwrap();
        assert_eq!(values, [1, 0, 0, 0], "{reduced}, {recovered}");
    }
}

#[test]
fn a_failed_contribution_loses_no_earlier_ones_and_later_ones_are_not_lost_in_silence() {
    let rt = runtime(2);
    for (recovers, replays) in [(true, false), (false, false), (false, true)] {
        let mut x = 0;
        let result = rt.scope(|s| {
            let x = s.lend(&mut x);
            let sum = s.reduction(x, || 0, |a, b| *a += b);
            (0..10).for_each(|_| s.submit(sum.reduce(), |sum| *sum += 1));
            s.section(0, || s.try_submit(sum.reduce(), |_| Err("no"))).wait().unwrap_err();
            if recovers {
                s.recover(x);
            }
            match replays {
                true => s.replay(&s.record(|r| r.submit(sum.reduce(), |sum, _| *sum += 100)), 1),
                false => s.submit(sum.reduce(), |sum| *sum += 100),
            }
        });
        match recovers {
            true => assert_eq!((result.unwrap(), x), ((), 110)),
            false => assert_fails(&rt, result, ErrorKind::Misuse, &["recover", file!()]),
        }
    }
}

#[test]
fn what_a_scope_keeps_outlasts_the_destructors_that_borrow_it() {
    struct Looks<'a>(&'a std::sync::Arc<()>, &'a std::sync::Weak<()>);
    impl Drop for Looks<'_> {
        fn drop(&mut self) {
            assert!(self.1.upgrade().is_some_and(|alive| std::sync::Arc::ptr_eq(&alive, self.0)));
        }
    }
    let value = std::sync::Arc::new(());
    let watcher = std::sync::Arc::downgrade(&value);
    let outcome = runtime(1).scope(|s| {
        let looks = Looks(s.keep(value), &watcher);
        s.record(|r| r.submit((), move |(), _| _ = std::hint::black_box(&looks)));
    });
    assert!(outcome.is_ok() && watcher.strong_count() == 0);
}

#[test]
fn an_inner_section_still_fails_long_after_the_outer_one_has_reported_it() {
    let rt = runtime(1);
    rt.scope(|s| {
        let fail = || s.try_submit((), |()| Err("no"));
        let mut inner = None;
        assert!(s.section(0, || inner = Some(s.section(0, fail))).wait().is_err());
        for _ in 0..2000 {
            assert!(s.section(0, fail).wait().is_err());
        }
        assert_eq!(inner.unwrap().wait().unwrap_err().kind(), ErrorKind::Failed);
    })
    .unwrap();
}
