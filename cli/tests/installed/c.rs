//! The programs in C of `capi/tests`.

use crate::common::MPIRUN;
use crate::prefix::{FLAGS, Prefix, ROOT, STRICT, TEST_FLAGS, VALGRIND};

/// The command that builds one of those programs as `a.out`.
fn build(name: &str) -> String {
    format!("cc {TEST_FLAGS} '{ROOT}/capi/tests/{name}.c' {FLAGS} -lm")
}

#[test]
fn every_call_works_or_names_its_misuse_on_one_rank_and_on_two() {
    let Some(prefix) = Prefix::with(&["valgrind", "mpirun"]) else { return };
    prefix.run(&build("calls"));
    assert_eq!(prefix.run(&format!("{VALGRIND} ./a.out")), "passed on 1\n");
    assert_eq!(prefix.run(&format!("{MPIRUN} -n 2 ./a.out")), "passed on 2\n".repeat(2));
}

#[test]
fn blocks_of_arrays_are_lent_and_split_and_travel_to_ranks_and_a_device() {
    let Some(prefix) = Prefix::with(&["valgrind", "mpirun"]) else { return };
    prefix.run(&build("arrays"));
    assert_eq!(prefix.run(&format!("{VALGRIND} ./a.out")), "passed on 1\n");
    assert_eq!(prefix.run(&format!("{MPIRUN} -n 3 ./a.out")), "passed on 3\n".repeat(3));
    if neardag_tests::opencl().is_some() {
        assert_eq!(prefix.run("./a.out 'workers=2; device=opencl'"), "passed on 1\n");
    }
}

#[test]
fn factors_solve_many_times_on_one_rank_and_on_three() {
    let Some(prefix) = Prefix::with(&["mpirun"]) else { return };
    prefix.run(&build("factors"));
    assert_eq!(prefix.run("./a.out"), "passed on 1\n");
    assert_eq!(prefix.run(&format!("{MPIRUN} -n 3 ./a.out")), "passed on 3\n".repeat(3));
}

#[test]
fn b8_a_begun_scope_lasts_across_calls_and_its_errors_and_trace_name_their_lines() {
    let Some(prefix) = Prefix::with(&["valgrind"]) else { return };
    prefix.run(&build("begun"));
    assert_eq!(prefix.run(&format!("{VALGRIND} ./a.out trace.json")), "passed\n");
    let trace = prefix.0.read("trace.json");
    assert!(trace.contains("\"stuck\"") && trace.contains("begun.c:"), "{trace}");
}

#[test]
fn every_kind_of_task_and_datum_works_on_three_ranks_and_under_thread_sanitizer() {
    let Some(prefix) = Prefix::with(&["setarch", "mpirun"]) else { return };
    prefix.run(&build("kinds"));
    assert_eq!(prefix.run(&format!("{MPIRUN} -n 3 ./a.out three")), "passed on 3\n".repeat(3));
    prefix.run(&format!("{} -fsanitize=thread", build("kinds")));
    assert_eq!(prefix.run("setarch -R ./a.out one 2>&1"), "passed on 1\n");
}

#[test]
#[ignore = "see `make test-languages`"]
fn every_kind_of_task_and_datum_is_clean_under_valgrind() {
    let Some(prefix) = Prefix::with(&["valgrind"]) else { return };
    prefix.run(&build("kinds"));
    assert_eq!(prefix.run(&format!("{VALGRIND} ./a.out one")), "passed on 1\n");
}

#[test]
fn b9_a_host_may_enter_a_collective_in_an_open_scope_with_one_worker() {
    let Some(source) = neardag_tests::shared_data("../cases/collective_hang.c") else { return };
    let Some(prefix) = Prefix::with(&["mpicc", "mpirun"]) else { return };
    let out = prefix
        .run(&format!("mpicc '{}' {FLAGS} && {MPIRUN} -n 2 ./a.out workers=1", source.display()));
    assert_eq!(out.matches("done, got 7").count(), 2, "{out}");
}

#[test]
fn e5_e11_w2_w15_a_c_program_is_told_each_cause_in_its_own_words() {
    let Some(prefix) = Prefix::with(&["mpirun"]) else { return };
    prefix.run(&format!("cc {STRICT} '{ROOT}/capi/tests/causes.c' {FLAGS}"));
    prefix.run(&format!("mkdir traces && ./a.out traces && {MPIRUN} -n 2 ./a.out unused"));
}

#[test]
fn e10_thread_sanitizer_reports_only_an_undeclared_access() {
    let Some(prefix) = Prefix::with(&["setarch", "mpirun"]) else { return };
    // GCC 12's sanitizer cannot start in every layout that a recent kernel may draw.
    let build = format!("cc {TEST_FLAGS} -fsanitize=thread");
    prefix.run(&format!("{build} '{ROOT}/capi/tests/sanitized.c' {FLAGS}"));
    assert_eq!(prefix.run("setarch -R ./a.out 2>&1"), "60 90 465 465\n");
    let report = prefix.run("! setarch -R ./a.out race 2>&1");
    assert!(report.contains("data race") && report.contains("global 'undeclared'"), "{report}");
    prefix.run(&format!("{build} '{ROOT}/capi/tests/calls.c' {FLAGS} -lm"));
    assert_eq!(prefix.run("setarch -R ./a.out 2>&1"), "passed on 1\n");
}
