//! Simulated launches and expanding tasks.

use neardag::topology::Topology;
use neardag::trace::Trace;
use neardag_lab::internal::{DatumAccess, GraphBuilder, NamedDatum};
use neardag_lab::{Outcome, Parameters, Pattern, Simulator, Workload};

const SMALL_MACHINE: &str = "pack:2 group:2 [numa] l3:1 core:3 pu:1";

fn built_in(graph: &str) -> Workload {
    Workload::built_in(graph, &Parameters::default()).unwrap()
}

/// Equal cores, on which only what `costs` names takes time.
fn cores(count: usize, costs: &str) -> Simulator {
    let text = format!("dispatch_ns = 0\nsearch_ns = 0\n{costs}");
    Simulator::with_cores(count).parameters(Parameters::parse(&text).unwrap())
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-6, "{found} is not {expected}");
}

/// Every task starts after its predecessors have ended, and no worker runs two at once.
#[track_caller]
fn assert_is_a_schedule(outcome: Outcome, case: &str) {
    assert!(outcome.lower_bound <= outcome.makespan, "{case}");
    let Trace { mut tasks, .. } = outcome.trace.unwrap();
    for task in &tasks {
        assert!(task.end_ns > 0, "{case}");
        assert!(task.after.iter().all(|&t| tasks[t as usize].end_ns <= task.start_ns), "{case}");
    }
    tasks.sort_by_key(|task| (task.worker, task.start_ns, task.end_ns));
    for two in tasks.windows(2) {
        assert!(two[0].worker != two[1].worker || two[0].end_ns <= two[1].start_ns, "{case}");
    }
}

fn each_policy_and_window(mut check: impl FnMut(Simulator, &str)) {
    let machine = Simulator::on(Topology::synthetic(SMALL_MACHINE).unwrap()).tracing(true);
    for scheduler in Simulator::scheduler_names() {
        for window in [None, Some(1), Some(3)] {
            let mut parameters = Parameters::default();
            parameters.window = window;
            parameters.noise = Some(1.0);
            let simulator = machine.clone().parameters(parameters).scheduler(scheduler);
            check(simulator, &format!("{scheduler}, window {window:?}"));
        }
    }
}

#[test]
fn a_launch_keeps_every_dependency_of_its_pattern() {
    for pattern in Pattern::ALL.iter().filter(|&&pattern| pattern != Pattern::Tree) {
        for sizes in ["1x3", "5x80/r4", "31x12/8MiB/3us/r5"] {
            let graph = format!("{}:{sizes}", pattern.name());
            let workload = built_in(&graph);
            each_policy_and_window(|simulator, case| {
                let outcome = simulator.launch(true).run(&workload).unwrap();
                assert_is_a_schedule(outcome, &format!("{graph}, {case}"));
            });
        }
    }
}

#[test]
fn each_launch_after_the_first_costs_its_submitter_the_same_at_any_width() {
    let makespan = |graph, launch| {
        cores(4, "submit_ns = 1000").launch(launch).run(&built_in(graph)).unwrap().makespan
    };
    let wide = makespan("trivial:4000x20/0s", true) - makespan("trivial:4000x10/0s", true);
    assert_close(wide, makespan("trivial:4x20/0s", true) - makespan("trivial:4x10/0s", true));
    assert_close(makespan("trivial:4000x10/0s", false), 40_000.0 * 2e-6);
}

#[test]
fn launches_overlap_unless_they_read_a_whole() {
    let overlap = |graph| {
        let simulator = cores(8, "noise = 1").launch(true).tracing(true);
        let tasks = simulator.run(&built_in(graph)).unwrap().trace.unwrap().tasks;
        let steps: Vec<_> = tasks.chunks(8).collect();
        let overlaps = |earlier: usize, later: usize| {
            let end = steps[earlier].iter().map(|task| task.end_ns).max().unwrap();
            steps[later].iter().any(|task| task.start_ns < end)
        };
        (1..steps.len()).filter(|&by| (by..steps.len()).any(|s| overlaps(s - by, s))).max()
    };
    assert_eq!(overlap("all_to_all:8x300/1ms"), None);
    assert!(overlap("stencil_1d:8x300/1ms") > Some(1));
    // No cache holds these points, so only four launches are open at once.
    assert_eq!(overlap("no_comm:8x300/1ms/1GiB"), Some(3));
}

#[test]
fn what_cannot_be_launched_is_refused_with_the_cause() {
    for (graph, cause) in [("tree:8x4", "inputs of tree"), ("cholesky:64/16", "has no steps")] {
        let refusal = Simulator::with_cores(2).launch(true).run(&built_in(graph)).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

fn access(datum: u32, writes: bool) -> DatumAccess {
    DatumAccess { datum, writes, bytes: 8 }
}

/// `count` chains of `length` empty tasks, each chain on a datum of its own.
fn chains(count: u32, length: u32, expanded: bool) -> Workload {
    let mut graph = GraphBuilder::default();
    let name = graph.name("link");
    for datum in 0..count {
        let chain = |graph: &mut GraphBuilder| {
            for _ in 0..length {
                graph.submit(name, 0.0, 0, &[access(datum, true)]);
            }
        };
        if expanded {
            graph.expand(name, 0, &[NamedDatum::one(datum, true)], chain);
        } else {
            chain(&mut graph);
        }
    }
    graph.finish()
}

#[test]
fn expanders_submit_side_by_side_and_pay_for_their_gates() {
    let makespan = |expanded| {
        cores(16, "submit_ns = 500").run(&chains(4, 1000, expanded)).unwrap().makespan * 1e6
    };
    assert_close(makespan(false), 4000.0);
    // Each expansion costs the outer submitter an entry, an exit and itself. The last one's worker
    // then pays for opening it, an arrival, the tasks and a departure.
    assert!((1000.0..1200.0).contains(&makespan(true)), "{}", makespan(true));
}

#[test]
fn a_full_window_holds_back_every_expander_but_the_oldest() {
    let second_start = |window: &str| {
        let mut graph = GraphBuilder::default();
        let [first, second, inner] = ["first", "second", "inner"].map(|name| graph.name(name));
        for (name, datum) in [(first, 0), (second, 1)] {
            graph.expand(name, 0, &[NamedDatum::one(datum, true)], |graph| {
                for _ in 0..100 {
                    graph.submit(name, 1.0, 0, &[access(datum, true)]);
                }
            });
            // These tasks delay the next expander until the last one has submitted its own.
            for _ in 0..2000 {
                graph.submit(inner, 0.0, 0, &[]);
            }
        }
        let trace = cores(4, window).tracing(true).run(&graph.finish()).unwrap().trace.unwrap();
        let mut inner = trace.tasks.iter().filter(|task| trace.name(task) == "second");
        inner.nth(1).unwrap().start_ns as f64 / 1e9
    };
    assert!(second_start("window = 9000") < 0.001);
    assert_eq!(second_start("window = 40").round(), 100.0);
}

#[test]
fn an_exit_waits_for_the_inner_readers_of_its_datum() {
    let mut graph = GraphBuilder::default();
    let name = graph.name("task");
    graph.submit(name, 1.0, 0, &[access(0, true)]);
    let named = [NamedDatum::one(0, false), NamedDatum { parts: 1..3, writes: true }];
    graph.expand(name, 0, &named, |graph| {
        graph.submit(name, 2.0, 0, &[access(0, false), access(1, true)]);
        graph.submit(name, 4.0, 0, &[access(1, false)]);
    });
    // A datum that the expansion only reads can be read beside it. A written one leaves as a whole.
    graph.submit(name, 13.0, 0, &[access(0, false)]);
    graph.submit(name, 8.0, 0, &[access(2, false)]);
    assert_close(cores(4, "submit_ns = 0").run(&graph.finish()).unwrap().makespan, 15.0);
}

#[test]
fn nested_expansions_finish_under_every_policy_and_window() {
    fn halves(graph: &mut GraphBuilder, parts: std::ops::Range<u32>) {
        let name = graph.name("half");
        if parts.len() == 1 {
            return graph.submit(name, 1e-6, 0, &[access(0, false), access(parts.start, true)]);
        }
        let middle = parts.start.midpoint(parts.end);
        let named = [NamedDatum::one(0, false), NamedDatum { parts: parts.clone(), writes: true }];
        graph.expand(name, 1, &named, |graph| {
            halves(graph, parts.start..middle);
            halves(graph, middle..parts.end);
        });
    }
    let mut graph = GraphBuilder::default();
    for _ in 0..3 {
        halves(&mut graph, 1..20);
    }
    let workload = graph.finish();
    assert_eq!(workload.tasks(), 57);
    each_policy_and_window(|simulator, case| {
        assert_is_a_schedule(simulator.run(&workload).unwrap(), case);
    });
}

#[test]
fn scratch_that_an_expanding_task_first_writes_lies_whole_on_one_zone() {
    let mut graph = GraphBuilder::default();
    let name = graph.name("task");
    graph.scratch(0..40);
    graph.expand(name, 0, &[NamedDatum { parts: 0..40, writes: true }], |graph| {
        // The later data are the expansion's own.
        for datum in 0..80 {
            graph.submit(name, 1e-3, 0, &[DatumAccess { datum, writes: true, bytes: 4096 }]);
        }
    });
    let machine = Simulator::on(Topology::synthetic(SMALL_MACHINE).unwrap()).tracing(true);
    let trace = machine.run(&graph.finish()).unwrap().trace.unwrap();
    let homes: Vec<_> = trace.tasks.iter().flat_map(|task| &task.data).map(|t| t.home).collect();
    assert!(homes[..40].iter().all(|&home| home == homes[0]));
    assert!(homes[40..].iter().any(|&home| home != homes[0]));
}

#[test]
#[should_panic = "an expansion uses datum 0, and does not name it"]
fn an_expansion_must_name_the_outer_data_that_it_uses() {
    let mut graph = GraphBuilder::default();
    let name = graph.name("task");
    graph.submit(name, 1.0, 0, &[access(0, true)]);
    graph.expand(name, 0, &[], |graph| graph.submit(name, 1.0, 0, &[access(0, false)]));
}
