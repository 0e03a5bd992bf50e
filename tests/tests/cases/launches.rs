//! One submission for a task per point.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use neardag::{Data, Error, ErrorKind, Grid, Runtime, Scope, Submit, Sum, whole};
use neardag_tests::{Event, in_own_process, runtime, status_field};

fn cells<'s>(s: &'s Scope<'s, '_>, count: usize) -> Vec<Data<'s, u64>> {
    (0..count).map(|_| s.own(0)).collect()
}

fn values<'s>(s: &'s Scope<'s, '_>, cells: &[Data<'s, u64>]) -> Vec<Option<u64>> {
    cells.iter().map(|&cell| s.inspect(cell, |x| *x).ok()).collect()
}

#[test]
fn a_point_runs_launches_ahead_of_a_distant_one_that_is_slow() {
    let far_ahead = &Event::default();
    runtime(2)
        .scope(|s| {
            let rows = [cells(s, 32), cells(s, 32)];
            let grids = rows.clone().map(Grid::new);
            for step in 0..10 {
                let [old, new] = [&grids[step % 2], &grids[1 - step % 2]];
                let projections = (old.clamped([-1]), old.clamped([1]), new.write());
                s.task("step").launch([32], projections, move |[i], (left, right, new)| {
                    match (step, i) {
                        (0, 0) => far_ahead.wait(1),
                        (9, 31) => far_ahead.raise(),
                        _ => {}
                    }
                    *new = left.min(right) + 1;
                });
            }
            assert_eq!(values(s, &rows[0]), [Some(10); 32]);
        })
        .unwrap();
}

#[test]
fn a_launch_takes_little_of_the_window_whatever_its_size() {
    let submitted = &Event::default();
    let rt = Runtime::builder().workers(2).window(64).submitter_works(false).build().unwrap();
    let mut x = vec![0_u8; 1 << 16];
    rt.scope(|s| {
        let x = Grid::new(s.split(s.lend(&mut x[..]), 4));
        for _ in 0..20 {
            s.task("add").launch(x.shape(), x.write(), |_, x| {
                submitted.wait(1);
                x.iter_mut().for_each(|x| *x += 1);
            });
        }
        submitted.raise();
    })
    .unwrap();
    assert!(x.iter().all(|&x| x == 20));
    assert_eq!(rt.stats().tasks, 20 << 14);
}

#[test]
fn one_with_no_grid_runs_each_point_once_in_little_memory() {
    let rt = runtime(3);
    let mut total = 0;
    rt.scope(|s| {
        let sum = whole(s.lend(&mut total).reduce(Sum));
        s.task("sum")
            .launch([1..101, 0..100, 5..105], sum, |[i, j, k], sum| *sum += i + 2 * j + 3 * k);
        s.task("none").launch([0, 7], (), |_, ()| Err("there is no point"));
    })
    .unwrap();
    assert_eq!(total, 10_000 * (5050 + 2 * 4950 + 3 * 5450));
    assert_eq!(rt.stats().tasks, 1_000_000);
}

#[test]
fn points_that_depend_on_each_other_run_in_the_loops_order() {
    let mut order = Vec::new();
    runtime(3)
        .scope(|s| {
            let cells = cells(s, 6);
            let grid = Grid::with_shape([3, 2], cells.clone());
            let projections = (grid.shifted([-1, 0]), grid.shifted([0, -1]), grid.write());
            s.task("sweep").launch([3, 2], projections, |_, (left, above, own)| {
                *own = 1 + left.unwrap_or(&0) + above.unwrap_or(&0);
            });
            assert_eq!(values(s, &cells), [1, 2, 3, 2, 5, 9].map(Some));
            s.task("list").launch([2, 2], whole(s.lend(&mut order).write()), |point, order| {
                order.push(point)
            });
        })
        .unwrap();
    assert_eq!(order, [[0, 0], [1, 0], [0, 1], [1, 1]]);
}

#[test]
fn a_failed_point_in_a_section_spoils_only_what_it_reaches() {
    runtime(2)
        .scope(|s| {
            let rows = [cells(s, 6), cells(s, 6)];
            let [a, b] = rows.clone().map(Grid::new);
            let section = s.section(0, || {
                s.task("faulty").launch([6], a.write(), |[i], a| {
                    *a = 1;
                    if i == 2 { Err("on purpose") } else { Ok(()) }
                });
                s.task("next").launch([6], (a.wrapped([1]), b.write()), |_, (a, b)| *b = a + 1);
            });
            assert_eq!(section.wait().unwrap_err().task_name(), Some("faulty"));
            assert_eq!(values(s, &rows[1]), [Some(2), None, Some(2), Some(2), Some(2), Some(2)]);
            s.recover(rows[0][2]);
            s.recover(rows[1][1]);
            s.task("again").launch([6], (a.read(), b.write()), |_, (a, b)| *b = a + 2);
            assert_eq!(values(s, &rows[1]), [Some(3); 6]);

            // A point that reads the whole is skipped if any part is spoiled.
            let x = s.scratch::<u8>(6);
            let parts = Grid::new(s.split(x, 1));
            let ran = Arc::new(AtomicUsize::new(0));
            let count = Arc::clone(&ran);
            let section = s.section(0, || {
                s.task("one").launch([6], parts.write(), |[i], _| assert_ne!(i, 4, "on purpose"));
                s.task("all").launch([6], (whole(x.read()), b.write()), move |_, _| {
                    _ = count.fetch_add(1, SeqCst)
                });
            });
            assert_eq!(section.wait().unwrap_err().kind(), ErrorKind::Panicked);
            assert_eq!(ran.load(SeqCst), 0);
        })
        .unwrap();
}

#[test]
fn a_failure_drops_the_launches_that_wait_and_their_bodies() {
    let witness = Arc::new(AtomicU64::new(0));
    let result = runtime(2).scope(|s| {
        let grid = Grid::new(cells(s, 1000));
        for step in 0..5000 {
            let ran = Arc::clone(&witness);
            s.task("step").launch([1000], grid.write(), move |[i], _| {
                ran.fetch_add(1, SeqCst);
                assert!((step, i) != (3, 500), "on purpose");
            });
        }
    });
    assert_eq!(result.unwrap_err().task_name(), Some("step"));
    assert_eq!(Arc::strong_count(&witness), 1);
    assert!(witness.load(SeqCst) <= 1000 * (4 + 64));
}

#[test]
fn misuse_fails_the_scope_with_the_cause() {
    type Program = for<'s> fn(&'s Scope<'s, '_>, &[Data<'s, u64>], Grid<'s, u64>);
    let cases: [(Program, &str); 7] = [
        (|s, _, grid| s.task("").launch([5], grid.read(), |_, _| {}), "beyond a grid of shape [4]"),
        (|s, _, _| s.task("").launch([usize::MAX, 2], (), |_, ()| {}), "too many points"),
        (|s, _, grid| s.task("").launch([4], (grid.read(), grid.write()), |_, _| {}), "twice"),
        (
            |s, cells, grid| {
                s.task("").launch([4], (whole(cells[1].read()), grid.write()), |_, _| {})
            },
            "twice",
        ),
        (
            |s, cells, grid| {
                s.task("").launch([4], (whole(cells[1].reduce(Sum)), grid.read()), |_, _| {})
            },
            "twice",
        ),
        (
            |s, cells, grid| {
                s.task("").launch([4], (Grid::new(cells.to_vec()).read(), grid.write()), |_, _| {})
            },
            "twice",
        ),
        (
            |s, cells, grid| {
                s.discard(cells[2]);
                s.task("").launch([4], grid.read(), |_, _| {});
            },
            "discarded",
        ),
    ];
    let rt = runtime(2);
    for (program, cause) in cases {
        let result = rt.scope(|s| {
            let cells = cells(s, 4);
            let grid = Grid::new(cells.clone());
            s.task("first").launch([4], grid.write(), |_, x| *x = 1);
            program(s, &cells, grid);
        });
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn another_owned_scopes_grid_is_refused_even_once_that_has_ended() -> Result<(), Error> {
    let rt = runtime(2);
    for has_ended in [false, true] {
        let first = rt.owned_scope()?;
        let grid = Grid::new((0..4).map(|_| first.own(0_u64)));
        first.task("own").launch([4], grid.write(), |_, x| *x = 1);
        if has_ended {
            first.end()?;
        }
        let second = rt.owned_scope()?;
        second.task("foreign").launch([4], grid.write(), |_, x| *x = 2);
        assert_eq!(second.end().unwrap_err().kind(), ErrorKind::Misuse);
    }
    Ok(())
}

#[test]
fn a_recorded_launch_gets_its_iteration_and_a_traced_one_its_edges() -> Result<(), Error> {
    let rt = Runtime::builder().workers(2).trace_in_memory().build()?;
    for rt in [&runtime(2), &rt] {
        rt.scope(|s| {
            let cells = cells(s, 4);
            let grid = Grid::new(cells.clone());
            let recording = Submit::record(s, |r| {
                r.task(format!("add {}", 1)).launch_numbered(
                    [4],
                    grid.write(),
                    |_, x, iteration| *x += iteration,
                );
            });
            assert_eq!(recording.tasks(), 4);
            s.replay(&recording, 5);
            drop(recording);
            assert_eq!(values(s, &cells), [Some(10); 4]);
        })?;
    }
    let trace = rt.finish_trace()?.expect("it was asked for");
    let points = || trace.tasks.iter().filter(|task| trace.name(task) == "add 1");
    assert_eq!((points().count(), points().map(|task| task.after.len()).sum()), (20, 16));
    Ok(())
}

#[test]
fn points_keep_to_the_zone_that_they_are_bound_to() {
    let rt = Runtime::builder().topology("pack:2 [numa] core:2 pu:1").workers(4).build().unwrap();
    rt.scope(|s| {
        let grid = Grid::new(cells(s, 16));
        for zone in [1, 0, 1].map(neardag::ZoneId) {
            s.task("bound").bound_to(zone).launch([16], grid.write(), move |_, _| {
                assert_eq!(neardag::worker().unwrap().zone, zone);
            });
        }
    })
    .unwrap();
}

#[test]
fn a_replay_does_not_take_another_owned_scopes_shared_member_for_its_own() -> Result<(), Error> {
    let rt = runtime(2);
    let world = rt.world()?;
    let [own, other] = [world.owned_scope()?, world.owned_scope()?];
    let bytes = own.slices::<u8>("bytes", |_| 0, |_| 1);
    let words = own.slices::<u64>("words", |_| 0, |_| 1);
    let foreign = other.slices::<u64>("words", |_| 0, |_| 1).get(0);
    own.submit((bytes.get(0).write(), [0, 1, 2].map(|key| words.get(key).write())), |_| {});
    let grid = Grid::new([words.get(0), words.get(1), words.get(2), foreign]);
    own.replay(&own.record(|r| r.task("inside").launch(0..3, grid.write(), |_, _| {})), 1);
    own.task("all").launch([4], grid.write(), |_, _| {});
    assert_eq!(own.end().unwrap_err().kind(), ErrorKind::Misuse);
    Ok(())
}

#[test]
fn new_grids_for_each_launch_and_wholes_after_a_failure_take_little_memory() {
    in_own_process(&[], || {
        const POINTS: usize = 10_000;
        let rt = Runtime::builder().workers(1).window(100_000).build().unwrap();
        let mut x = vec![0_u8; POINTS];
        rt.scope(|s| {
            s.section(0, || s.try_submit((), |()| Err("on purpose"))).wait().unwrap_err();
            let x = s.lend(&mut x[..]);
            let parts = Grid::new(s.split(x, 1));
            let cells = cells(s, POINTS);
            s.task("fill").launch([POINTS], parts.write(), |_, part| part[0] = 1);
            for _ in 0..150 {
                let grid = Grid::new(cells.iter().copied());
                s.task("add").launch([POINTS], grid.write(), |_, cell| *cell += 1);
            }
            let projections = (whole(x.read()), Grid::new(cells.clone()).write());
            s.task("read").launch([POINTS], projections, |[i], (x, cell)| *cell += u64::from(x[i]));
            assert_eq!(values(s, &cells[..1]), [Some(151)]);
        })
        .unwrap();
        let peak = status_field("/proc/self/status", "VmHWM");
        assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 300_000, "{peak}");
    });
}

#[test]
fn launches_reach_every_share_of_many_workers_however_often_those_catch_up() {
    runtime(12)
        .scope(|s| {
            let cells = cells(s, 30);
            let grid = Grid::new(cells.iter().copied());
            for round in 1..=100 {
                for _ in 0..3 {
                    s.task("add").launch([30], grid.write(), |_, cell| *cell += 1);
                }
                assert_eq!(values(s, &cells), [Some(3 * round); 30]);
            }
        })
        .unwrap();
}

#[test]
fn an_error_names_the_point_that_failed_and_keeps_its_source() {
    type Program = for<'s> fn(&'s Scope<'s, '_>, Grid<'s, u64, 2>);
    fn checks(point: [usize; 2]) -> Result<(), std::fmt::Error> {
        if point == [2, 1] { Err(std::fmt::Error) } else { Ok(()) }
    }
    let failure = |program: Program| {
        runtime(2).scope(|s| program(s, Grid::with_shape([4, 3], cells(s, 12)))).unwrap_err()
    };
    // As a whole, in ranges of points, and point by point.
    let programs: [Program; 3] = [
        |s, grid| s.task("").launch([4, 3], grid.write(), |point, _| checks(point)),
        |s, _| s.task("").launch([4, 3], (), |point, ()| checks(point)),
        |s, _| s.task("").launch([4, 3], whole(s.own(0).write()), |point, _| checks(point)),
    ];
    for error in programs.map(failure) {
        assert!(error.to_string().ends_with("(at point [2, 1])"), "{error}");
        assert!(std::error::Error::source(&error).unwrap().is::<std::fmt::Error>());
    }
    let panic = failure(|s, grid| {
        let recording = s.record(|r| {
            r.task("").launch_numbered([4, 3], grid.write(), |point, _, iteration| {
                assert!(iteration != 3 || point != [0, 2], "boom");
            });
        });
        s.replay(&recording, 5);
    });
    assert!(panic.to_string().ends_with("boom (at point [0, 2] of iteration 3)"), "{panic}");
    let beyond = failure(|s, _| {
        let grid = Grid::new(s.split(s.scratch::<u8>(8), 4));
        s.task("").launch([2], grid.read().range(3..5), |_, _| {});
    });
    assert!(beyond.to_string().contains("3..5 reaches beyond a member of 4 values"), "{beyond}");
}
