//! What a trace records, and what it costs in memory.

use std::time::Duration;

use neardag::trace::{Activity, Home, Trace, Usage};
use neardag::{Builder, ErrorKind, Placement, Runtime, ZoneId};
use neardag_lab::{Bench, Graph, Kernel, Parameters, Pattern, Simulator, Workload, read_trace};
use neardag_linalg::{self as linalg, Backend, Kernels};
use neardag_tests::{Event, in_own_process, peak_resident_bytes};

pub(crate) fn traced(builder: Builder, job: impl FnOnce(&Runtime)) -> Trace {
    let rt = builder.trace_in_memory().build().unwrap();
    job(&rt);
    rt.finish_trace().unwrap().unwrap()
}

fn stencil(width: u32, steps: u32) -> Bench {
    Bench::new(Graph::new(Pattern::Stencil1d, width, steps, 3).unwrap(), Kernel::Empty)
}

/// The trace of a simulated run of a built-in graph.
fn simulated(graph: &str) -> Trace {
    let workload = Workload::built_in(graph, &Parameters::default()).unwrap();
    Simulator::with_cores(2).tracing(true).run(&workload).unwrap().trace.unwrap()
}

fn edges(trace: &Trace) -> Vec<&[u32]> {
    trace.tasks.iter().map(|task| &task.after[..]).collect()
}

#[test]
fn the_graph_is_whole_and_the_same_however_it_ran() {
    let expected = simulated("stencil_1d:8x301");
    assert_eq!(expected.tasks[8 + 3].after, [2, 3, 4]);
    // With a window of one, every predecessor has finished before its successor is submitted.
    for (workers, window, replay) in [(1, 1, false), (3, 500, false), (2, 64, true)] {
        let builder = Runtime::builder().workers(workers).window(window);
        let trace = traced(builder, |rt| _ = stencil(8, 301).replay(replay).run(rt).unwrap());
        assert_eq!(edges(&trace), edges(&expected), "{workers} workers, replay {replay}");
    }
}

#[test]
fn the_built_in_cholesky_for_faer_is_the_one_that_the_solver_submits() {
    let real = traced(Runtime::builder().workers(2), |rt| {
        let mut a = linalg::Sample::PositiveDefinite(1).matrix::<f64>(rt, 100, 100, 16).unwrap();
        let kernels = Kernels::new(Backend::Faer, 16).unwrap();
        rt.restart_trace();
        rt.scope(|s| linalg::cholesky(kernels, &a.lend(s))).unwrap().unwrap();
    });
    let outline = |trace: &Trace| -> Vec<_> {
        let task = |task: &neardag::trace::TaskRun| {
            let data: Vec<_> = task.data.iter().map(|touch| (touch.bytes, touch.usage)).collect();
            (trace.name(task).to_owned(), task.priority, task.after.clone(), data)
        };
        trace.tasks.iter().map(task).collect()
    };
    assert_eq!(outline(&real), outline(&simulated("cholesky:100/16")));
}

#[test]
fn a_task_has_its_name_its_worker_and_its_bytes_on_each_zone() {
    let name = "\"quoted\" \\ </script>\n\u{1}ünï 😀".repeat(3);
    let trace = traced(Runtime::builder().topology("pack:2 [numa] core:1 pu:1"), |rt| {
        let buffer = |placement| rt.buffer_placed::<u8>(8192, placement).unwrap();
        let [mut a, mut b] = [Placement::Zone(ZoneId(0)), Placement::Interleave].map(buffer);
        let mut small = 0_u32;
        rt.scope(|s| {
            let a = s.lend(&mut a[..]);
            let b = s.lend(&mut b[..]);
            let small = s.lend(&mut small);
            let task = s.task(name.clone()).priority(-7).bound_to(ZoneId(1));
            task.submit((a.read(), b.write(), small.write()), |_| {});
            s.submit(small.read(), |_| {});
        })
        .unwrap();
    });
    let [first, second] = &trace.tasks[..] else { panic!("{trace:?}") };
    assert_eq!((trace.name(first), first.priority, first.worker), (&name[..], -7, 1));
    let data: Vec<_> =
        first.data.iter().map(|touch| (touch.bytes, touch.usage, touch.home)).collect();
    let expected = [
        (8192, Usage::Read, Home::Zone(0)),
        (8192, Usage::Write, Home::Interleaved),
        (4, Usage::Write, Home::Unknown),
    ];
    assert_eq!(data, expected);
    assert!(trace.name(second).starts_with("tracing.rs:") && trace.locality_assumed);

    let mut text = Vec::new();
    trace.write_json(&mut text).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let event = json["traceEvents"].as_array().unwrap().iter().find(|e| e["name"] == name).unwrap();
    assert_eq!(event["args"]["bytes_per_zone"], serde_json::json!({ "0": 12288, "1": 4096 }));
    let submits = json["traceEvents"].as_array().unwrap().iter().filter(|e| e["cat"] == "submit");
    assert_eq!(submits.map(|event| event["pid"].as_u64()).max(), Some(Some(0)));
    assert_eq!(json["otherData"]["version"], 1);
}

#[test]
fn steals_sleeps_joins_and_nested_tasks_are_recorded_and_times_are_real() {
    let pause = Duration::from_millis(20);
    let rt = Runtime::builder().workers(2).trace_in_memory().build().unwrap();
    let both = Event::default();
    let halves = Event::default();
    let start = std::time::Instant::now();
    let submitted = Event::default();
    let mut x = 0;
    rt.scope(|s| {
        let x = s.lend(&mut x);
        s.task("pause").submit(x.write(), |_| (submitted.wait(1), std::thread::sleep(pause)).1);
        // One worker releases both, so the other has to steal.
        (0..2).for_each(|_| s.submit(x.read(), |_| both.meet(2)));
        s.task("outer").submit(x.write(), |_| {
            rt.join(|| halves.meet(2), || halves.meet(2));
            rt.scope(|inner| inner.task("inner").submit((), |()| {})).unwrap();
        });
        submitted.raise();
    })
    .unwrap();
    let elapsed = start.elapsed();
    let trace = rt.finish_trace().unwrap().unwrap();
    let count =
        |wanted: fn(&Activity) -> bool| trace.spans.iter().filter(|s| wanted(&s.activity)).count();
    let steals: u64 = rt.stats().steals.iter().map(|(_, steals)| steals).sum();
    assert!(steals > 0 && count(|a| matches!(a, Activity::Steal(_))) as u64 == steals);
    assert_eq!(count(|a| *a == Activity::Join), 1);
    let took = Duration::from_nanos(trace.tasks[0].end_ns - trace.tasks[0].start_ns);
    assert!(pause.mul_f64(0.9) < took && took < elapsed.mul_f64(1.1), "{took:?}");
    let [.., outer, inner] = &trace.tasks[..] else { panic!() };
    assert!(
        inner.nested
            && !outer.nested
            && outer.start_ns <= inner.start_ns
            && inner.end_ns <= outer.end_ns
    );
    assert_eq!(rt.finish_trace().unwrap(), None);

    // An idle worker is bound to sleep in the end, and shows as asleep while it still is.
    let idle = Runtime::builder().workers(2).trace_in_memory().build().unwrap();
    assert!((0..500).any(|_| {
        idle.restart_trace();
        std::thread::sleep(pause);
        idle.finish_trace()
            .unwrap()
            .unwrap()
            .spans
            .iter()
            .any(|span| span.activity == Activity::Sleep)
    }));
}

#[test]
fn a_trace_stays_within_its_budget_and_says_what_is_missing() {
    in_own_process(&[], || {
        let rt =
            Runtime::builder().workers(2).trace_in_memory().trace_budget(1 << 20).build().unwrap();
        stencil(16, 100).run(&rt).unwrap();
        rt.restart_trace();
        let before = peak_resident_bytes();
        stencil(16, 50_000).run(&rt).unwrap();
        assert!(rt.warnings().iter().any(|warning| warning.contains("NEARDAG_TRACE_BUDGET")));
        let trace = rt.finish_trace().unwrap().unwrap();
        assert!(peak_resident_bytes() - before < 16 << 20);
        assert!(trace.tasks.len() > 4000 && trace.tasks.len() as u64 + trace.dropped == 800_000);
        assert!(trace.submissions().any(|(_, submission)| submission.missing > 0));
        let report = neardag_lab::Report::new(&trace).unwrap();
        assert!(report.findings().concat().contains(&format!("{} later tasks", trace.dropped)));
    });
}

#[test]
fn the_file_is_checked_at_once_and_written_even_after_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let error = Runtime::builder().trace(folder.path().join("no/t.json")).build().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("folder does not exist")
    );
    let file = folder.path().join("t.json");
    let rt = Runtime::builder().trace(&file).build().unwrap();
    rt.scope(|s| s.task("fails").try_submit((), |()| Err("no"))).unwrap_err();
    drop(rt);
    assert_eq!(read_trace(&file).unwrap().names, ["fails"]);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn each_runtime_gets_a_file_of_its_own_from_the_variable() {
    let folder = std::env::temp_dir().join(format!("neardag-traces-{}", std::process::id()));
    let variable = format!("NEARDAG_TRACE={}/t.json", folder.display());
    in_own_process(&["env", &variable], || {
        let first = std::path::PathBuf::from(std::env::var("NEARDAG_TRACE").unwrap());
        std::fs::create_dir(first.parent().unwrap()).unwrap();
        (1..=2).for_each(|steps| _ = stencil(1, steps).run(&Runtime::new().unwrap()).unwrap());
        let tasks = ["json", "1.json"]
            .map(|end| read_trace(first.with_extension(end)).unwrap().tasks.len());
        std::fs::remove_dir_all(first.parent().unwrap()).unwrap();
        assert_eq!(tasks, [1, 2]);
    });
}

#[test]
fn a_recorded_run_is_simulated_with_its_waits_and_pauses() {
    let pause = Duration::from_millis(5);
    let trace = traced(Runtime::builder().workers(2), |rt| {
        let mut values = [0; 3];
        for _ in 0..2 {
            rt.scope(|s| {
                let [a, b, _] = values.each_mut().map(|value| s.lend(value));
                s.submit(a.write(), |_| std::thread::sleep(pause));
                s.inspect(a, |_| {}).unwrap();
                s.submit(b.write(), |_| std::thread::sleep(pause));
            })
            .unwrap();
            std::thread::sleep(pause);
        }
    });
    assert!(trace.tasks.iter().all(|task| task.after.is_empty()));
    let workload = Workload::from_trace(&trace).unwrap();
    assert!((workload.critical_path() / workload.work() - 1.0).abs() < 1e-9);
    let outcome = Simulator::with_cores(8).run(&workload).unwrap();
    assert!(outcome.makespan >= workload.work() + 0.9 * pause.as_secs_f64());
}
