//! The main oracle: a random program gives on the runtime what it gives run in order.

mod parallel;
mod program;
mod sequential;

use neardag::Runtime;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// `NEARDAG_TEST_PROGRAMS` raises the number of programs per runtime, for a longer search.
fn check(rt: &Runtime, seed: usize) {
    let cases = std::env::var("NEARDAG_TEST_PROGRAMS").map_or(40, |count| count.parse().unwrap());
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed as u8; 32]);
    let result = TestRunner::new_with_rng(config, rng).run(&program::program(), |program| {
        assert_eq!(parallel::run(rt, &program), sequential::run(&program));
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
        check(&builder.clone().build().unwrap(), workers);
        for (index, (machine, window)) in machines.into_iter().zip([1, 7, 300]).enumerate() {
            let builder = builder
                .clone()
                .topology(machine)
                .window(window)
                .submitter_works(workers % 3 != index);
            check(&builder.build().unwrap(), 10 * workers + index);
        }
    }
}
