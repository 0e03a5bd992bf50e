//! Simulated jobs of many ranks, against sums worked out by hand.

use neardag::topology::Topology;
use neardag_lab::{LimitedBy, Outcome, Parameters, Report, Simulator, Workload, scaling};

const FREE_RUNTIME: &str = "submit_ns = 0\ndispatch_ns = 0\nsearch_ns = 0\nmessage_ns = 0\n";

fn built_in(graph: &str) -> Workload {
    Workload::built_in(graph, &Parameters::default()).unwrap()
}

/// Ranks of one core, on which only tasks and the `network` take time.
fn ideal(ranks: usize, network: &str) -> Simulator {
    let parameters = Parameters::parse(&format!("{FREE_RUNTIME}{network}")).unwrap();
    Simulator::with_cores(1).ranks(ranks).parameters(parameters)
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-3, "{found} is not {expected}");
}

#[test]
fn a_small_datum_takes_the_latency_and_a_large_one_a_round_trip_more_and_its_bytes() {
    let time = |network, graph| ideal(2, network).run(&built_in(graph)).unwrap().makespan;
    // Eleven steps have ten exchanges, and the scope's end is a round trip.
    assert_close(time("network_latency_ns = 1e6", "stencil_1d:2x11/5ms"), 0.055 + 0.012);
    assert_close(
        time("network_latency_ns = 1e6\nnetwork_gb_s = 1", "stencil_1d:2x11/2MB/5ms"),
        0.055 + 0.052,
    );
    assert_close(time("network_latency_ns = 1e6", "no_comm:2x11/5ms"), 0.055 + 0.002);
}

#[test]
fn on_a_network_that_keeps_order_a_request_waits_behind_the_data_that_go_its_way() {
    let time = |is_in_order| {
        let network = format!("network_gb_s = 0.1\nnetwork_in_order = {is_in_order}");
        ideal(2, &network).run(&built_in("cholesky:4096/256")).unwrap().makespan
    };
    assert!(time(true) > time(false));
}

#[test]
fn a_rank_shares_its_bandwidth_among_its_peers() {
    // Each of three ranks sends to two, and receives from two.
    let outcome = ideal(3, "network_latency_ns = 0\nnetwork_gb_s = 1")
        .run(&built_in("all_to_all:3x2/1GB/0s"))
        .unwrap();
    assert!(
        (2.0..=3.001).contains(&outcome.makespan) && outcome.network_bytes == 6_000_000_000,
        "{outcome:?}"
    );
}

#[test]
fn a_datum_that_many_ranks_need_goes_along_the_protocol_s_tree() {
    let cholesky = ideal(16, "").tracing(true).run(&built_in("cholesky:4096/256")).unwrap();
    let trace = cholesky.trace.unwrap();
    let report = Report::new(&trace).unwrap();
    // However they are passed on, the bytes go over the network once for each rank that gets them.
    assert_eq!(
        report.traffic().iter().map(|traffic| traffic.bytes).sum::<u64>(),
        cholesky.network_bytes
    );
    assert!(
        cholesky.lower_bound <= cholesky.makespan
            && report.critical_path_seconds() <= report.seconds()
    );
}

#[test]
fn every_policy_runs_every_kind_of_graph_on_any_number_of_ranks() {
    let machine = Simulator::on(Topology::synthetic("pack:2 [numa] core:2 pu:1").unwrap());
    let graphs = [
        "cholesky:700/64",
        "cholesky:500/64/faer",
        "lu:700/64",
        "qr:700/64",
        "fft:16x9/64KiB",
        "dom:9x20",
        "tree:9x7",
    ];
    for (scheduler, ranks) in Simulator::scheduler_names()
        .filter(|&name| name != "heft")
        .zip([2, 3, 4, 6, 9, 20].into_iter().cycle())
    {
        let simulator = machine.clone().scheduler(scheduler).ranks(ranks);
        for graph in graphs {
            let outcome = simulator.run(&built_in(graph)).unwrap();
            assert!(
                outcome.lower_bound <= outcome.makespan && outcome.messages > 0,
                "{scheduler} {ranks} {graph}"
            );
            assert_eq!(outcome, simulator.run(&built_in(graph)).unwrap());
        }
    }
}

#[test]
fn a_slow_network_is_the_verdict_on_a_simulated_trace_which_can_be_simulated_again() {
    let simulator = ideal(3, "network_latency_ns = 1e6").tracing(true);
    let outcome = simulator.run(&built_in("stencil_1d:3x20/100us")).unwrap();
    let trace = outcome.trace.unwrap();
    let report = Report::new(&trace).unwrap();
    assert_eq!(report.limited_by(), LimitedBy::Ranks);
    assert!(report.findings().concat().contains("Transfers on the critical path"));
    assert_close(report.critical_path_seconds(), report.seconds());
    assert_close(
        simulator.run(&Workload::from_trace(&trace).unwrap()).unwrap().makespan,
        outcome.makespan,
    );
}

#[test]
fn weak_scaling_keeps_each_rank_s_share_and_strong_scaling_divides_the_work() {
    let run = |is_weak, ranks| {
        ideal(ranks, "").weak_scaling(is_weak).run(&built_in("stencil_1d:8x10/1ms")).unwrap()
    };
    for (is_weak, tasks) in [(false, 80), (true, 320)] {
        let outcomes: [Outcome; 2] = [1, 4].map(|ranks| run(is_weak, ranks));
        let on_four = scaling::of(&outcomes)[1];
        assert!(
            outcomes[1].tasks == tasks && (0.98..=1.0).contains(&on_four.efficiency),
            "{on_four:?}"
        );
        assert_close(on_four.speed_up, 4.0 * on_four.efficiency);
    }
}

#[test]
fn a_job_that_cannot_be_simulated_is_refused_with_its_cause() {
    let stencil = built_in("stencil_1d:4x4");
    let of_two = ideal(2, "").tracing(true).run(&stencil).unwrap().trace.unwrap();
    let file = Workload::parse("digraph { a -> b }").unwrap();
    for (simulator, workload, cause) in [
        (ideal(0, ""), &stencil, "ranks must be from 1 to 16384"),
        (ideal(16_384, "").workers(128), &stencil, "workers in all"),
        (ideal(2, "").scheduler("heft"), &stencil, "heft plans for one rank"),
        (ideal(2, ""), &file, "does not say which rank has which data"),
        (ideal(1, "").weak_scaling(true), &file, "can grow with the ranks"),
        (ideal(3, ""), &Workload::from_trace(&of_two).unwrap(), "the trace is of 2 ranks"),
        (
            ideal(16_384, "").weak_scaling(true),
            &built_in("stencil_1d:128x100"),
            "tasks, and the most is",
        ),
    ] {
        let refusal = simulator.run(workload).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_job_s_graph_as_dot_keeps_the_dependencies_between_ranks() {
    let cholesky = built_in("cholesky:2048/256/faer");
    let trace = ideal(4, "").tracing(true).run(&cholesky).unwrap().trace.unwrap();
    let mut dot = Vec::new();
    trace.write_dot(&mut dot).unwrap();
    let read = Workload::parse(&String::from_utf8(dot).unwrap()).unwrap();
    assert_close(read.critical_path(), cholesky.critical_path());
}
