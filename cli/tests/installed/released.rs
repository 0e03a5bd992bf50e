//! Release 0.1's programs, unchanged, with today's library.

use crate::common::MPIRUN;
use crate::prefix::{Prefix, ROOT, STRICT, TEST_FLAGS};

/// Builds and runs each of them with the headers and the module in `include`.
fn run_all_with(include: &str) {
    let Some(prefix) = Prefix::with(&["c++", "gfortran", "mpicc", "mpirun"]) else { return };
    let run = |compiler: &str, file: &str, launcher: &str| {
        prefix.run(&format!(
            "{compiler} -I'{include}' '{ROOT}/promises/c-0.1/{file}' $(pkg-config --libs neardag) -lm && {launcher} ./a.out"
        ))
    };
    let cpp = format!("c++ -std=c++17 {STRICT}");
    run(&format!("cc {STRICT}"), "first.c", "");
    assert_eq!(run(&format!("cc {TEST_FLAGS}"), "calls.c", ""), "passed on 1\n");
    assert_eq!(prefix.run(&format!("{MPIRUN} -n 2 ./a.out")), "passed on 2\n".repeat(2));
    assert_eq!(
        run(&format!("mpicc {STRICT}"), "with_mpi.c", &format!("{MPIRUN} -n 3")),
        "0 values differ from a plain loop's\n"
    );
    run(&cpp, "lambdas.cpp", "");
    assert!(run(&cpp, "particles.cpp", "").contains("a particle has flown off"));
    run(
        &format!("gfortran -std=f2008 -fcheck=bounds '{include}/neardag.f90'"),
        "kernel_fit.f90",
        "",
    );
}

#[test]
fn they_run_when_built_with_their_own_headers() {
    run_all_with(&format!("{ROOT}/promises/c-0.1/include"));
}

#[test]
fn they_build_and_run_with_todays_headers() {
    run_all_with("prefix/include");
}
