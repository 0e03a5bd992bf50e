//! What the simulator charges for queues, shared cache lines and wake-ups, and what caches save.

use neardag::topology::Topology;
use neardag_lab::{Outcome, Parameters, Simulator, Workload};

/// Simulates `graph` with submission, dispatch and noise left out, and with `costs`.
fn run(machine: &str, scheduler: &str, costs: &str, graph: &str) -> Outcome {
    let text = format!("submit_ns = 0\ndispatch_ns = 0\nnoise = 0\nwindow = 1000000\n{costs}");
    let simulator = Simulator::on(Topology::synthetic(machine).unwrap())
        .scheduler(scheduler)
        .parameters(Parameters::parse(&text).unwrap());
    simulator.run(&Workload::built_in(graph, &Parameters::default()).unwrap()).unwrap()
}

#[test]
fn one_queue_for_all_serves_one_worker_at_a_time() {
    let costs = "line_ns = [100, 100, 100, 100]\nqueue_ns = [0, 0, 0]";
    let makespan = |scheduler| run("core:64 pu:1", scheduler, costs, "no_comm:64x500/1us").makespan;
    // `fifo` passes each task through its queue, whose line then has to move. `ws` runs it next.
    assert!(makespan("fifo") >= 64.0 * 499.0 * 100e-9);
    assert!(makespan("ws") < 1.2 * 500.0 * 1e-6);
}

#[test]
fn a_line_costs_more_the_farther_it_goes() {
    let costs = "line_ns = [100, 200, 400, 800]\nsearch_ns = 0";
    let machines = ["l3:1 core:2", "l3:2 core:1", "group:2 [numa] core:1", "pack:2 [numa] core:1"];
    let lost = machines.map(|machine| {
        let outcome = run(&format!("{machine} pu:1"), "ws", costs, "stencil_1d:2x200/50us");
        outcome.makespan - outcome.critical_path
    });
    assert!(lost[0] >= 199.0 * 100e-9, "{lost:?}");
    assert!(lost.windows(2).all(|two| (two[1] / two[0] - 2.0).abs() < 0.1), "{lost:?}");
}

#[test]
fn a_search_pays_for_each_queue_that_it_visits() {
    // `lfq` locks every other worker's queue before it comes to the one that takes tasks from outside.
    let costs = "line_ns = [0, 0, 0, 0]\nqueue_ns = [0, 0, 1000]\nsearch_ns = 0";
    let makespan =
        |cores| run(&format!("core:{cores} pu:1"), "lfq", costs, "trivial:1x1/0s").makespan;
    assert!(makespan(2) < 10e-6 && makespan(100) >= 100e-6);
}

#[test]
fn a_parameter_file_that_makes_steals_and_searches_free_makes_all_sharing_free() {
    let costs = "steal_ns = [0, 0, 0]\nsearch_ns = 0";
    let outcome = run("pack:2 [numa] core:4 pu:1", "fifo", costs, "stencil_1d:8x100/1us");
    assert!((outcome.efficiency() - 1.0).abs() < 1e-9);
}

#[test]
fn waking_a_worker_takes_the_wakers_time() {
    let makespan = |call_ns| {
        let text = format!("search_ns = 100\nwake_call_ns = {call_ns}");
        let parameters = Parameters::parse(&text).unwrap();
        // The other worker falls asleep during `a`, and the first then has the longer task to run.
        let graph = "digraph { unit=ms; a [size=1] b [size=9] c [size=1] a -> {b c} }";
        let simulator = Simulator::with_cores(2).parameters(parameters);
        simulator.run(&Workload::parse(graph).unwrap()).unwrap().makespan
    };
    assert!((makespan(2_000_000) - makespan(0) - 2e-3).abs() < 1e-9);
}

#[test]
fn data_are_found_in_the_nearest_cache_that_holds_them_and_then_take_no_bandwidth() {
    let machine = "l3:1(size=32MiB) l2:2(size=1MiB) core:1 pu:1";
    let costs = "zone_gb_s = 0.001\nsteal_ns = [0, 0, 0]\nsearch_ns = 0";
    let chain = |bytes: u64| {
        let outcome = run(machine, "ws", costs, &format!("no_comm:1x50/{bytes}/0s"));
        assert!(outcome.lower_bound <= outcome.makespan);
        let accesses =
            [outcome.core_cache_bytes, outcome.l3_bytes, outcome.cold_bytes].map(|b| b / bytes);
        (accesses, (outcome.makespan * 1e6 / bytes as f64).round())
    };
    // The chain makes 99 accesses to two buffers, and only the cold ones wait for the zone.
    assert_eq!(chain(64 << 10), ([97, 0, 2], 2.0));
    assert_eq!(chain(4 << 20), ([0, 97, 2], 2.0));
    assert_eq!(chain(64 << 20), ([0, 0, 99], 99.0));
}
