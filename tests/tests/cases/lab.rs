//! What the report and the simulator make of real runs on one rank. Tasks sleep, so that no core is needed for them.

use std::task::Poll;
use std::time::{Duration, Instant};

use neardag::trace::Trace;
use neardag::{Grid, Runtime};
use neardag_lab::{LimitedBy, Report, Simulator, Workload};

use crate::tracing::traced;
use crate::{dense_outline, reports};

fn nap(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

fn on_workers(workers: usize, job: impl FnOnce(&Runtime)) -> Trace {
    let trace = traced(Runtime::builder().workers(workers), job);
    reports::check(&trace);
    trace
}

fn simulated_seconds(trace: &Trace, workers: usize) -> f64 {
    Simulator::with_cores(workers).run(&Workload::from_trace(trace).unwrap()).unwrap().makespan
}

/// The time in the tasks of a name, and the longest of them.
fn seconds_in(trace: &Trace, name: &str) -> (f64, f64) {
    let named = trace.tasks.iter().filter(|task| trace.name(task) == name);
    named
        .map(|task| (task.end_ns - task.start_ns) as f64 / 1e9)
        .fold((0.0, 0.0), |(sum, most), own| (sum + own, own.max(most)))
}

#[test]
fn t4_a_nested_scope_is_simulated_as_its_tasks_and_its_time_counts_once() {
    let trace = on_workers(2, |rt| {
        let outer =
            |()| rt.scope(|s| (0..256).for_each(|_| s.task("inner").submit((), |()| nap(1))));
        rt.scope(|s| s.task("outer").try_submit((), outer)).unwrap();
    });
    let (all, _) = seconds_in(&trace, "inner");
    let workload = Workload::from_trace(&trace).unwrap();
    assert_eq!(workload.tasks(), 257);
    assert!((all..1.2 * all).contains(&workload.work()));
    assert!((all..1.2 * all).contains(&simulated_seconds(&trace, 1)));
    assert!(
        simulated_seconds(&trace, 128) < all / 128.0 + 2.0 * workload.critical_path() + 0.02 * all
    );
    let report = Report::new(&trace).unwrap();
    let in_tasks = report.share(LimitedBy::Tasks) * 2.0 * report.seconds();
    assert!(
        (in_tasks / workload.work() - 1.0).abs() < 1e-6
            && report.critical_path_seconds() < all / 4.0
    );
}

#[test]
fn a_wait_in_a_nested_scope_keeps_its_later_tasks_back() {
    let trace = on_workers(2, |rt| {
        let outer = |()| {
            rt.scope(|s| {
                for _ in 0..5 {
                    let x = s.own(0);
                    s.task("inner").submit(x.write(), |_| nap(5));
                    s.inspect(x, |_| {}).unwrap();
                }
            })
        };
        rt.scope(|s| s.task("outer").try_submit((), outer)).unwrap();
    });
    assert!(simulated_seconds(&trace, 16) >= seconds_in(&trace, "inner").0);
}

#[test]
fn joins_are_simulated_side_by_side_whether_or_not_they_were_stolen() {
    fn halve(rt: &Runtime, leaves: u32) {
        if leaves == 1 {
            return nap(2);
        }
        rt.join(|| halve(rt, leaves / 2), || halve(rt, leaves / 2));
    }
    for workers in [1, 3] {
        let trace = on_workers(workers, |rt| halve(rt, 64));
        let workload = Workload::from_trace(&trace).unwrap();
        assert!(workload.work() >= 0.128 && workload.critical_path() < workload.work() / 4.0);
        assert!(simulated_seconds(&trace, 1) >= workload.work());
        assert!(simulated_seconds(&trace, 64) < workload.critical_path() + 0.05 * workload.work());
    }
}

#[test]
fn an_expansion_is_simulated_with_the_tasks_inside_it_between_those_outside() {
    let trace = on_workers(2, |rt| {
        let ran = rt.scope(|s| {
            let x = s.scratch::<u64>(32);
            s.task("before").submit(x.write(), |_| nap(20));
            s.task("expands").expand(x.write(), |e, x| {
                e.split(x, 1)
                    .into_iter()
                    .for_each(|part| e.task("inner").submit(part.write(), |_| nap(4)));
            });
            s.task("after").submit(x.read(), |_| nap(20));
        });
        ran.unwrap();
    });
    let report = Report::new(&trace).unwrap();
    let path = report.critical_path().iter().map(|&id| &trace.tasks[id as usize]);
    let names: Vec<_> = path.filter(|task| !task.internal).map(|task| trace.name(task)).collect();
    assert_eq!(names[names.len() - 2..], ["inner", "after"]);
    let outside = seconds_in(&trace, "before").0 + seconds_in(&trace, "after").0;
    let (inside, longest) = seconds_in(&trace, "inner");
    assert!(simulated_seconds(&trace, 1) >= outside + inside);
    assert!(
        (outside + longest..outside + longest + inside / 2.0)
            .contains(&simulated_seconds(&trace, 64))
    );
}

#[test]
fn a_launch_is_simulated_as_one_submission() {
    let run = |is_launched: bool| {
        on_workers(1, |rt| {
            let ran = rt.scope(|s| {
                let cells: Vec<_> = (0..500).map(|_| s.own(0_u64)).collect();
                let grid = Grid::new(cells.clone());
                for _ in 0..4 {
                    if is_launched {
                        s.task("point").launch([500], grid.write(), |_, _| {});
                    } else {
                        cells.iter().for_each(|cell| s.submit(cell.write(), |_| {}));
                    }
                }
            });
            ran.unwrap();
        })
    };
    let launched = run(true);
    let launches: Vec<_> = launched.tasks.iter().filter_map(|task| task.launch).collect();
    assert!(launches.len() == 2000 && launches[499..501] == [0, 1]);
    let slow_submitter = neardag_lab::Parameters::parse("submit_ns = 1e7").unwrap();
    let simulator = Simulator::with_cores(64).parameters(slow_submitter);
    let [whole, each] = [launched, run(false)]
        .map(|trace| simulator.run(&Workload::from_trace(&trace).unwrap()).unwrap().makespan);
    assert!(whole < each / 10.0, "{whole} {each}");
}

#[test]
fn a_deferred_task_is_on_the_critical_path_and_holds_no_simulated_worker() {
    let trace = on_workers(1, |rt| {
        let ran = rt.scope(|s| {
            for _ in 0..8 {
                let mut began = None;
                s.task("waits").deferred().submit_polled(s.own(0).write(), move |_| {
                    let waited = began.get_or_insert_with(Instant::now).elapsed();
                    if waited < Duration::from_millis(100) {
                        Poll::Pending
                    } else {
                        Poll::Ready(())
                    }
                });
            }
        });
        ran.unwrap();
    });
    let report = Report::new(&trace).unwrap();
    assert!(
        report.critical_path_seconds() >= 0.1 && report.limited_by() == LimitedBy::Dependencies
    );
    assert!((0.1..2.0 * report.seconds()).contains(&simulated_seconds(&trace, 1)));
}

/// The sixth cause, waiting for other ranks, is among the tests of many ranks.
#[test]
fn a_run_that_is_built_to_be_limited_by_one_cause_gets_that_verdict() {
    let verdict = |job: &dyn Fn(&Runtime)| {
        let trace = on_workers(2, job);
        Report::new(&trace).unwrap().limited_by()
    };
    // The tasks are few and long, since on a busy machine each start can cost milliseconds.
    let independent =
        |rt: &Runtime| rt.scope(|s| (0..4).for_each(|_| s.submit((), |()| nap(500)))).unwrap();
    assert_eq!(verdict(&independent), LimitedBy::Tasks);
    let chain = |rt: &Runtime| {
        let ran = rt.scope(|s| {
            let x = s.own(0);
            (0..10).for_each(|_| s.submit(x.write(), |_| nap(20)));
        });
        ran.unwrap();
    };
    assert_eq!(verdict(&chain), LimitedBy::Dependencies);
    let slow_submitter = |rt: &Runtime| {
        let ran = rt.scope(|s| {
            for _ in 0..10 {
                nap(20);
                s.submit((), |()| nap(1));
            }
        });
        ran.unwrap();
    };
    assert_eq!(verdict(&slow_submitter), LimitedBy::Submission);
    let one_worker = |rt: &Runtime| {
        rt.scope(|s| (0..10).for_each(|_| s.task("").on_worker(1).submit((), |()| nap(20))))
            .unwrap()
    };
    assert_eq!(verdict(&one_worker), LimitedBy::Scheduling);
    let pauses = |rt: &Runtime| {
        for _ in 0..5 {
            rt.scope(|s| s.submit((), |()| nap(1))).unwrap();
            nap(40);
        }
    };
    assert_eq!(verdict(&pauses), LimitedBy::Program);
}

#[test]
fn the_built_in_factorisations_are_those_that_the_solver_submits() {
    for (case, workers) in dense_outline::CASES.into_iter().flat_map(|case| [(case, 1), (case, 3)])
    {
        let trace =
            traced(Runtime::builder().workers(workers), |rt| dense_outline::run_real(case, rt));
        dense_outline::assert_built_in_is(case, &trace, workers);
    }
}
