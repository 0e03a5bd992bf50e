//! What must hold for the report on any run, and for its simulation.

use neardag::trace::Trace;
use neardag_lab::{LimitedBy, Report, Simulator, Workload};

/// Checks the report on a trace, on the simulation of that trace, and on a copy that has been through a file.
pub(crate) fn check(trace: &Trace) {
    check_report(trace);
    let workload = Workload::from_trace(trace).unwrap();
    let tasks = trace.tasks.iter().filter(|task| !task.internal).count();
    let expanding: std::collections::HashSet<_> =
        trace.tasks.iter().filter_map(|task| task.parent).collect();
    assert!(workload.tasks() + expanding.len() >= tasks, "{} of {tasks}", workload.tasks());
    for workers in [1, 5] {
        let outcome = Simulator::with_cores(workers).tracing(true).run(&workload).unwrap();
        assert!(outcome.lower_bound <= outcome.makespan);
        check_report(&outcome.trace.unwrap());
    }
}

fn check_report(trace: &Trace) {
    let report = Report::new(trace).unwrap();
    assert!(report.critical_path_seconds() <= report.seconds());
    let path: Vec<_> = report.critical_path().iter().map(|&id| &trace.tasks[id as usize]).collect();
    for pair in path.windows(2) {
        let began = |task: &neardag::trace::TaskRun| task.deferred_ns.unwrap_or(task.start_ns);
        // A nested task starts while the task before it on the path goes on.
        let earliest = if pair[1].nested { began(pair[0]) } else { pair[0].end_ns };
        assert!(earliest <= began(pair[1]), "{pair:?}");
    }
    let shares: Vec<_> = LimitedBy::ALL.iter().map(|&limit| report.share(limit)).collect();
    assert!(shares.iter().all(|&share| share >= 0.0), "{shares:?}");
    assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9, "{shares:?}");
    report.write_html("", &mut std::io::sink()).unwrap();

    let file = tempfile::NamedTempFile::new().unwrap();
    trace.save(file.path()).unwrap();
    let read = neardag_lab::read_trace(file.path()).unwrap();
    let spans = |trace: &Trace| {
        let mut spans: Vec<_> = trace.spans.iter().map(|span| format!("{span:?}")).collect();
        spans.sort_unstable();
        spans
    };
    assert_eq!(spans(&read), spans(trace));
    assert_eq!(Report::new(&read).unwrap().critical_path(), report.critical_path());
}
