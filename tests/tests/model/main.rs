//! The main oracle: a random program gives on the runtime what it gives run in order.

use std::sync::Arc;

use neardag::Runtime;
use neardag::policy::{self, Crew, conformance};
use neardag::topology::Topology;
use neardag_lab::{Bench, Graph, Kernel, Pattern, Simulator, Workload};
use neardag_test_programs::{any_scope, grids, local};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// `NEARDAG_TEST_PROGRAMS` raises the number of programs per runtime, for a longer search.
fn check(rt: &Runtime, seed: usize, programs: u32) {
    let cases =
        std::env::var("NEARDAG_TEST_PROGRAMS").map_or(programs, |count| count.parse().unwrap());
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed as u8; 32]);
    let result = TestRunner::new_with_rng(config, rng).run(&local::program(), |program| {
        assert_eq!(
            local::run(rt, &program, &Default::default()).unwrap(),
            local::run_in_order(&program)
        );
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{rt:?}, seed {seed}: {failure}"));
}

#[test]
fn random_programs_give_the_sequential_result_on_one_to_eight_workers() {
    let machines =
        ["core:8 pu:1", "pack:2 [numa] l3:2 core:2 pu:1", "pack:2 l3:1 group:2 [numa] core:2 pu:2"];
    for workers in 1..=8 {
        let builder = Runtime::builder().workers(workers);
        check(&builder.clone().build().unwrap(), workers, 40);
        for (index, (machine, window)) in machines.into_iter().zip([1, 7, 300]).enumerate() {
            let builder = builder
                .clone()
                .topology(machine)
                .window(window)
                .submitter_works(workers % 3 != index);
            check(&builder.build().unwrap(), 10 * workers + index, 40);
        }
    }
}

#[test]
fn a_program_that_is_written_once_gives_the_sequential_result_in_every_kind_of_scope() {
    // The small budget is too small for a plan to keep its temporaries.
    let settings = [(1, 1000, 1 << 30), (2, 3, 1 << 30), (4, 1000, 1 << 30), (3, 40, 20 << 10)];
    for (index, (workers, window, budget)) in settings.into_iter().enumerate() {
        let rt = Runtime::builder().workers(workers).window(window).memory_budget(budget);
        let rt =
            rt.topology(if workers == 4 { "pack:2 [numa] core:2 pu:1" } else { "core:4 pu:1" });
        let rt = rt.build().unwrap();
        for seed in any_scope::seeds(index as u64, 48) {
            rt.scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
            rt.world().unwrap().scope(|s| any_scope::check(s, seed, &|| Ok(()))).unwrap();
            let owned = rt.owned_scope().unwrap();
            any_scope::check(&owned, seed, &|| owned.wait());
            owned.end().unwrap();
        }
    }
}

#[test]
fn launches_and_expanding_tasks_give_the_sequential_result_in_every_kind_of_scope() {
    let settings =
        [(1, 1000, "near"), (2, 3, "near"), (4, 1000, "near"), (3, 40, "lfq"), (7, 300, "dmdas")];
    for (index, (workers, window, scheduler)) in settings.into_iter().enumerate() {
        let machine = if workers == 4 { "pack:2 [numa] core:2 pu:1" } else { "core:8 pu:1" };
        let rt = Runtime::builder().workers(workers).window(window).scheduler(scheduler);
        let rt = rt.topology(machine).build().unwrap();
        for seed in any_scope::seeds(index as u64, 40) {
            rt.scope(|s| grids::check(s, seed)).unwrap();
            rt.scope(|s| s.try_submit((), |()| rt.scope(|s| grids::check(s, seed)))).unwrap();
            rt.world().unwrap().scope(|s| grids::check(s, seed)).unwrap();
            let owned = rt.owned_scope().unwrap();
            grids::check(&owned, seed);
            owned.end().unwrap();
        }
    }
}

#[test]
fn traces_of_random_programs_are_whole_and_true_and_can_be_read_back_and_simulated() {
    let folder = tempfile::tempdir().unwrap();
    for (seed, (workers, window)) in [(1, 5), (2, 300), (4, 1), (4, 30)].into_iter().enumerate() {
        let file = folder.path().join("trace.json");
        let builder = Runtime::builder().workers(workers).window(window).trace(&file);
        let rt = builder.topology("pack:2 [numa] core:2 pu:1").build().unwrap();
        check(&rt, seed, 40);
        let trace = rt.finish_trace().unwrap().unwrap();
        assert_eq!(
            trace.tasks.iter().filter(|task| !task.internal).count() as u64,
            rt.stats().tasks
        );
        for task in &trace.tasks {
            let mut earlier = task.after.iter().map(|&id| &trace.tasks[id as usize]);
            // Two cores' clocks may differ by a little.
            assert_eq!(
                earlier.find(|earlier| earlier.end_ns > task.start_ns + 100),
                None,
                "{task:?}"
            );
        }
        let read = neardag_lab::read_trace(&file).unwrap();
        assert!(read.spans == trace.spans && read.tasks.len() == trace.tasks.len());
        for (read, task) in read.tasks.iter().map(|task| (read.name(task), task)).zip(&trace.tasks)
        {
            let mut renamed = read.1.clone();
            renamed.name = task.name;
            assert_eq!((read.0, &renamed), (trace.name(task), task));
        }
        let workload = Workload::from_trace(&read).unwrap();
        for scheduler in ["near", "heft"] {
            let outcome = Simulator::with_cores(3).scheduler(scheduler).run(&workload).unwrap();
            assert!(outcome.lower_bound <= outcome.makespan);
        }
    }
}

/// Every policy keeps the rules and gives the sequential result on `topology`.
fn check_every_policy(topology: Topology, programs: u32) {
    let topology = Arc::new(topology);
    let crew = Crew::new(Arc::clone(&topology), topology.cores().len());
    for (seed, &name) in policy::NAMES.iter().enumerate() {
        let kept = conformance::check_on(&crew, |crew| policy::by_name(name, crew).unwrap());
        kept.unwrap_or_else(|broken| panic!("{name}: {broken}"));
        let rt = Runtime::builder().machine(Arc::clone(&topology)).scheduler(name).build().unwrap();
        check(&rt, seed, programs);
        // The programs' data are too small to be placed, and these are not.
        let placed =
            Bench::new(Graph::new(Pattern::Spread, 24, 10, 3).unwrap(), Kernel::Memory).bytes(8192);
        assert_eq!(placed.replay(seed % 2 == 0).run(&rt).unwrap().stats.tasks, 240);
    }
}

#[test]
fn every_policy_gives_the_sequential_result() {
    check_every_policy(Topology::synthetic("pack:2 group:2 [numa] l3:1 core:2 pu:1").unwrap(), 40);
}

#[test]
fn every_policy_gives_the_sequential_result_on_every_real_topology() {
    let Some(machines) = neardag_tests::real_topologies() else { return };
    machines.into_iter().for_each(|topology| check_every_policy(topology, 4));
}
