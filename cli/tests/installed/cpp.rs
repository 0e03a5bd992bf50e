//! The programs in C++ of `capi/tests`.

use crate::common::MPIRUN;
use crate::prefix::{EIGEN, FLAGS, Prefix, ROOT, STRICT, VALGRIND};

/// The command that builds one of those programs as `a.out`.
fn build(compiler: &str, name: &str) -> String {
    format!("{compiler} {STRICT} '{ROOT}/capi/tests/{name}.cpp' {FLAGS} -pthread")
}

#[test]
fn lambdas_are_bodies_and_leak_nothing() {
    let Some(prefix) = Prefix::with(&["valgrind", "c++"]) else { return };
    prefix.run(&format!("{} && {VALGRIND} ./a.out", build("c++ -std=c++17", "lambdas")));
}

#[test]
fn every_feature_has_a_typed_call_on_one_rank_on_two_and_with_a_device() {
    let Some(prefix) = Prefix::with(&["valgrind", "mpirun", "c++"]) else { return };
    let source = std::fs::read_to_string(format!("{ROOT}/capi/tests/typed.cpp")).unwrap();
    assert!(!source.contains("raw()"));
    prefix.run(&build("c++ -std=c++17", "typed"));
    assert_eq!(prefix.run(&format!("{VALGRIND} ./a.out one workers=2")), "passed on 1\n");
    let two = prefix.run(&format!("{MPIRUN} -n 2 ./a.out two workers=1"));
    assert_eq!(two, "passed on 2\n".repeat(2));
    if neardag_tests::opencl().is_some() {
        assert_eq!(prefix.run("./a.out device 'workers=2; device=opencl'"), "passed on 1\n");
    }
}

#[test]
fn requests_of_mpi_are_tasks_at_either_level_of_threads() {
    let Some(prefix) = Prefix::with(&["mpicxx", "mpirun"]) else { return };
    prefix.run(&build("mpicxx -std=c++17", "requests"));
    for level in ["funneled", "multiple"] {
        assert_eq!(prefix.run(&format!("{MPIRUN} -n 2 ./a.out {level}")), "passed\n".repeat(2));
    }
}

#[test]
#[ignore = "needs a library that has <mdspan>; see `make test-languages`"]
fn an_mdspan_is_lent_and_comes_back() {
    let Some(prefix) = Prefix::with(&["clang++-19"]) else { return };
    prefix.run(&format!("{} && ./a.out", build("clang++-19 -std=c++23 -stdlib=libc++", "mdspan")));
}

#[test]
fn w11_cpp_lends_just_a_views_values_and_refuses_a_parameter_too_many() {
    let Some(prefix) = Prefix::with(&["c++"]) else { return };
    prefix.run(&format!("c++ -std=c++17 {STRICT} {EIGEN} '{ROOT}/capi/tests/views.cpp' {FLAGS} && mkdir traces && ./a.out traces"));
    let program = "#include <neardag.hpp>
        void step(neardag::Scope &s, double *y) { s.submit([](auto y, EXTRA more) { *y += more; }, s.lend(y).write()); }";
    std::fs::write(prefix.0.0.path().join("step.cpp"), program).unwrap();
    let compile = |extra| {
        format!(
            "c++ -std=c++17 -fsyntax-only -DEXTRA={extra} step.cpp $(pkg-config --cflags neardag) 2>&1"
        )
    };
    prefix.run(&["uint64_t", "int", "auto"].map(compile).join(" && "));
    assert!(
        prefix
            .run(&format!("! {}", compile("double")))
            .contains("more parameters than the task has accesses")
    );
}
