//! The traces of real jobs, and what the lab makes of them.

use std::path::PathBuf;
use std::time::Duration;

use neardag::Runtime;
use neardag::trace::{Activity, CrossingKind, Trace};
use neardag_lab::{
    Bench, Graph, Kernel, LimitedBy, Pattern, Report, Simulator, Workload, read_job_trace,
};
use neardag_test_programs::{any_scope, grids};
use neardag_tests::job::{Job, folder, on_ranks};

use crate::{builder, dense_outline, reports, words};

fn file() -> PathBuf {
    // The job's folder is made only when the ranks meet, which is after a trace's path is checked.
    folder().with_file_name("run.json")
}

fn on_one_host(ranks: usize, body: impl FnOnce(usize)) {
    Job { ranks, victim: None, over_tcp: false }.run(body);
}

fn traced_runtime() -> Runtime {
    builder().trace(file()).build().unwrap()
}

/// Has every rank write its trace. Rank 0 gets the job's, and the others wait for it at their next scope.
fn job_trace(rt: &Runtime) -> Option<Trace> {
    rt.finish_trace().unwrap();
    let world = rt.world().unwrap();
    world.all_gather(0_u8).unwrap();
    let trace = (world.rank() == 0).then(|| read_job_trace(file()).unwrap());
    world.all_gather(0_u8).unwrap();
    trace
}

/// The trace of a pattern whose tasks sleep for 10 ms.
fn sleeping(pattern: Pattern, width: u32) -> Option<Trace> {
    let rt = traced_runtime();
    let bench = Bench::new(Graph::new(pattern, width, 30, 3).unwrap(), Kernel::Sleep).task_ns(1e7);
    let world = rt.world().unwrap();
    world.all_gather(0_u8).unwrap();
    rt.restart_trace();
    bench.run_on(&world).unwrap();
    job_trace(&rt)
}

#[test]
fn t1_the_critical_path_of_independent_ranks_is_one_of_their_chains() {
    on_one_host(2, |_| {
        let Some(trace) = sleeping(Pattern::NoComm, 2) else { return };
        reports::check(&trace);
        let report = Report::new(&trace).unwrap();
        let names = report.critical_path().iter().map(|&id| trace.name(&trace.tasks[id as usize]));
        assert_eq!(names.filter(|&name| name == "no_comm").count(), 30);
    });
}

#[test]
fn t2_a_rank_with_twice_the_work_is_named_and_the_scheduler_is_not() {
    on_one_host(2, |_| {
        let Some(trace) = sleeping(Pattern::Stencil1d, 3) else { return };
        let report = Report::new(&trace).unwrap();
        let findings = report.findings().concat();
        assert_eq!(report.limited_by(), LimitedBy::Ranks, "{findings}");
        assert!(
            findings.contains("imbalance: rank 0") && findings.contains("% on rank 1"),
            "{findings}"
        );
        let [first, second] = report.ranks() else { panic!("there are two ranks") };
        assert!(first.load > 1.5 * second.load && second.waiting_share > first.waiting_share);
    });
}

#[test]
fn a_rank_whose_trace_runs_out_of_budget_first_is_not_taken_for_idle() {
    on_one_host(2, |rank| {
        let budget = if rank == 0 { 1 << 20 } else { 4000 };
        let rt = builder().trace(file()).trace_budget(budget).build().unwrap();
        let bench = Bench::new(Graph::new(Pattern::NoComm, 2, 100, 3).unwrap(), Kernel::Sleep);
        let world = rt.world().unwrap();
        world.all_gather(0_u8).unwrap();
        rt.restart_trace();
        bench.task_ns(5e6).run_on(&world).unwrap();
        let Some(trace) = job_trace(&rt) else { return };
        let report = Report::new(&trace).unwrap();
        let [first, second] = report.ranks() else { panic!("there are two ranks") };
        assert!(second.tasks < first.tasks / 2 && second.load > 0.7 * first.load, "{second:?}");
    });
}

#[test]
fn t3_a_transfer_has_its_ranks_its_datum_and_the_task_that_waited_and_the_path_follows_it() {
    on_ranks(3, |_| {
        let rt = traced_runtime();
        let hops = rt.world().unwrap().scope(|s| {
            let x = words(s, 5000);
            for hop in 0..9 {
                let access = (x.get(hop).read(), x.get(hop + 1).write());
                s.task("hop").submit(access, |_| std::thread::sleep(Duration::from_millis(3)));
            }
        });
        hops.unwrap();
        let Some(trace) = job_trace(&rt) else { return };
        let mut receives: Vec<_> =
            trace.crossings().filter(|(_, own)| own.kind == CrossingKind::Receive).collect();
        receives.sort_by_key(|(_, receive)| &receive.name);
        assert_eq!(receives.len(), 9);
        for ((span, receive), hop) in receives.into_iter().zip(0..) {
            assert_eq!(
                (&receive.name, receive.peer, span.rank),
                (&format!("x[{hop}]"), hop % 3, (hop + 1) % 3)
            );
            assert_eq!(span.activity, Activity::Transfer(40_000));
            let (sent, _) = trace
                .crossings()
                .find(|(_, own)| (own.kind, own.id) == (CrossingKind::Send, receive.id))
                .unwrap();
            let waiter = &trace.tasks[receive.consumer.unwrap() as usize];
            assert!(
                trace.name(waiter) == "hop"
                    && sent.start_ns <= span.start_ns
                    && span.end_ns <= waiter.start_ns
            );
        }
        let report = Report::new(&trace).unwrap();
        let path = report.critical_path().iter().map(|&id| &trace.tasks[id as usize]);
        let ranks: Vec<_> = path
            .filter(|task| !task.internal)
            .map(|task| trace.workers[task.worker as usize].rank)
            .collect();
        assert_eq!(ranks, [1, 2, 0, 1, 2, 0, 1, 2, 0]);
        let traffic: Vec<_> =
            report.traffic().iter().map(|own| (own.from, own.to, own.bytes)).collect();
        assert_eq!(traffic, [(0, 1, 120_000), (1, 2, 120_000), (2, 0, 120_000)]);

        // The simulation is of the whole job: nine hops in a row, each of which waits for the network.
        let workload = Workload::read(file()).unwrap();
        let slow = neardag_lab::Parameters::parse("network_latency_ns = 1e9").unwrap();
        let outcome = Simulator::with_cores(1).parameters(slow).run(&workload).unwrap();
        assert!(
            outcome.ranks == 3 && outcome.makespan > 9.0 && outcome.network_bytes == 9 * 40_000
        );
    });
}

#[test]
fn t6_a_file_from_another_run_is_refused() {
    on_one_host(2, |rank| {
        let [own, kept] = [Trace::file_of_rank(&file(), 1), folder().join("kept.json")];
        for run in 0..2 {
            let rt = traced_runtime();
            rt.world().unwrap().scope(|s| s.submit(words(s, 1).get(0).write(), |_| {})).unwrap();
            if job_trace(&rt).is_some() && run == 0 {
                std::fs::copy(&own, &kept).unwrap();
            }
        }
        if rank == 0 {
            std::fs::copy(&kept, &own).unwrap();
            for refusal in
                [read_job_trace(file()).unwrap_err(), Workload::read(file()).unwrap_err()]
            {
                assert!(
                    refusal.to_string().contains("run.rank1.json: this trace is from another run"),
                    "{refusal}"
                );
            }
        }
    });
}

#[test]
fn a_clock_that_is_an_hour_ahead_is_put_right_by_its_offset_or_else_by_the_transfers() {
    const HOUR_NS: i64 = 3_600_000_000_000;
    on_one_host(2, |_| {
        let Some(trace) = sleeping(Pattern::Stencil1d, 2) else { return };
        let own = Trace::file_of_rank(&file(), 1);
        let mut skewed = neardag_lab::read_trace(&own).unwrap();
        let mut clock = skewed.clock.expect("the clocks were compared");
        assert!(
            clock.peer == 0 && clock.ahead_ns.unsigned_abs() <= clock.error_ns,
            "one host has one clock"
        );
        skewed.began_ns += HOUR_NS as u64;
        clock.ahead_ns = HOUR_NS;
        let length = |trace: &Trace| trace.extent_ns().count() as f64;
        for clock in [Some(clock), None] {
            skewed.clock = clock;
            skewed.save(&own).unwrap();
            let job = read_job_trace(file()).unwrap();
            assert!((length(&job) / length(&trace) - 1.0).abs() < 0.1);
        }
    });
}

#[test]
fn the_reports_on_random_programs_hold_together() {
    for ranks in [3, 7] {
        on_one_host(ranks, |rank| {
            let rt = builder()
                .workers(1 + rank % 2)
                .window([1000, 2, 30][rank % 3])
                .trace(file())
                .build()
                .unwrap();
            let world = rt.world().unwrap();
            for seed in any_scope::seeds(0, 6) {
                rt.restart_trace();
                world.scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
                world.scope(|s| grids::check(s, seed)).unwrap();
                let Some(trace) = job_trace(&rt) else { continue };
                let count = |kind| trace.crossings().filter(|(_, own)| own.kind == kind).count();
                let ids: std::collections::HashSet<_> =
                    trace.crossings().map(|(_, own)| own.id).collect();
                let agreements =
                    (count(CrossingKind::Agree) + count(CrossingKind::End)) / world.size();
                assert_eq!(
                    (count(CrossingKind::Receive), ids.len() - agreements),
                    (count(CrossingKind::Send), count(CrossingKind::Send))
                );
                reports::check(&trace);
            }
        });
    }
}

#[test]
fn the_built_in_factorisations_have_the_tasks_and_transfers_of_the_real_ones() {
    for ranks in [2, 6] {
        on_one_host(ranks, |_| {
            let rt = traced_runtime();
            for case in dense_outline::CASES {
                dense_outline::run_real(case, &rt);
                if let Some(trace) = job_trace(&rt) {
                    dense_outline::assert_built_in_is(case, &trace, 1);
                }
            }
        });
    }
}
