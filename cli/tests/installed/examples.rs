//! The programs of `examples`, with each compiler and under each checker.

use crate::common::MPIRUN;
use crate::prefix::{FLAGS, MODULE, Prefix, ROOT, SCALAPACK, STRICT, VALGRIND};

const HEAT_STEPS: [&str; 4] = ["0_original", "1_one_loop", "2_one_scope", "3_shared"];

#[test]
fn a_cmake_project_builds_every_example_and_each_gives_its_result() {
    let Some(prefix) = Prefix::with(&["cmake", "c++", "gfortran", "mpicc", "mpirun"]) else {
        return;
    };
    let flags = format!(
        "-DCMAKE_C_FLAGS='{STRICT}' -DCMAKE_CXX_FLAGS='{STRICT}' -DCMAKE_Fortran_FLAGS='-std=f2008 -fcheck=bounds'"
    );
    prefix.run(&format!("cmake -S '{ROOT}/examples' -B build -DCMAKE_PREFIX_PATH=$PWD/prefix {flags} && cmake --build build"));
    let said = prefix.run("build/first && build/particles && build/kernel_fit && build/blocks");
    assert!(said.contains("task \"advance\" failed: a particle has flown off"), "{said}");
    assert_eq!(prefix.run(&format!("{MPIRUN} -n 2 build/words")), prefix.run("build/words"));

    a7_a_host_keeps_its_mpi(&prefix);
    cholesky_on_a_block_cyclic_array_matches_pdpotrf(&prefix);
    each_step_of_the_guide_gives_the_originals_result(&prefix);
}

fn a7_a_host_keeps_its_mpi(prefix: &Prefix) {
    // The rank that is left out could not load UCX if it tried.
    let ranks =
        format!("{MPIRUN} -n 1 env NEARDAG_UCX=missing.so build/with_mpi : -n 3 build/with_mpi");
    assert_eq!(prefix.run(&ranks), "0 values differ from a plain loop's\n");
}

fn cholesky_on_a_block_cyclic_array_matches_pdpotrf(prefix: &Prefix) {
    for (rows, cols) in [(1, 2), (2, 1), (2, 2)] {
        let said =
            prefix.run(&format!("{MPIRUN} -n {} build/block_cyclic {rows} 300 32", rows * cols));
        let words =
            format!("on a grid of {rows} x {cols}, the largest difference from pdpotrf is ");
        let difference: f64 = said.strip_prefix(&words).unwrap().trim().parse().unwrap();
        assert!(difference < 1e-13, "{said}");
    }
}

fn each_step_of_the_guide_gives_the_originals_result(prefix: &Prefix) {
    for (ranks, size) in [(1, "40 48 10"), (3, "50 32 21")] {
        let checksums = HEAT_STEPS.map(|step| {
            let said = prefix.run(&format!("{MPIRUN} -n {ranks} build/heat_{step} {size}"));
            said.split(' ').next().unwrap().parse::<f64>().unwrap()
        });
        assert!(checksums[0] > 0.0);
        assert_eq!(checksums, [checksums[0]; 4]);
    }
}

#[derive(Clone, Copy)]
struct Compilers {
    c: &'static str,
    cpp: &'static str,
    fortran: Option<&'static str>,
}

const GCC: Compilers = Compilers { c: "gcc", cpp: "g++", fortran: Some("gfortran") };
const CLANG: Compilers = Compilers { c: "clang", cpp: "clang++", fortran: None };

/// What watches a program.
struct Checker {
    flags: &'static str,
    /// What the program's command starts with.
    runner: String,
    /// What the command starts with for a program that uses Open MPI.
    runner_with_mpi: String,
}

fn valgrind() -> Checker {
    let theirs = format!("--keep-debuginfo=yes --suppressions='{ROOT}/capi/tests/open-mpi.supp'");
    Checker {
        // valgrind 3.19 cannot read Clang's DWARF 5.
        flags: "-gdwarf-4",
        runner: VALGRIND.into(),
        runner_with_mpi: format!("{VALGRIND} {theirs}"),
    }
}

/// The sanitizers cannot start in every layout that a recent kernel may draw, and so run under `setarch`.
fn address_sanitizer() -> Checker {
    Checker {
        flags: "-fsanitize=address",
        runner: "setarch -R".into(),
        // Open MPI leaks from libraries that it has unloaded, which no suppression can name. valgrind finds our leaks.
        runner_with_mpi: "env ASAN_OPTIONS=detect_leaks=0 setarch -R".into(),
    }
}

fn thread_sanitizer() -> Checker {
    Checker {
        flags: "-fsanitize=thread",
        runner: "setarch -R".into(),
        runner_with_mpi: format!(
            "env UCX_MEM_EVENTS=no TSAN_OPTIONS=suppressions='{ROOT}/capi/tests/open-mpi.tsan' setarch -R"
        ),
    }
}

/// Builds and runs one example. A checker's finding makes its exit status other than zero.
fn check(
    prefix: &Prefix,
    compilers: Compilers,
    checker: &Checker,
    file: &str,
    mpi_run: Option<(u32, &str)>,
) {
    let compiler = match (file.rsplit('.').next().unwrap(), mpi_run) {
        ("c", Some(_)) => format!("OMPI_CC={} mpicc {STRICT}", compilers.c),
        ("c", None) => format!("{} {STRICT}", compilers.c),
        ("cpp", _) => format!("{} -std=c++17 {STRICT}", compilers.cpp),
        _ => match compilers.fortran {
            Some(fortran) => format!("{fortran} -std=f2008 -g -Wall -Werror {MODULE}"),
            None => return,
        },
    };
    let libraries = if file.contains("block_cyclic") { SCALAPACK } else { "-lm" };
    prefix.run(&format!(
        "{compiler} -O1 {} '{ROOT}/examples/{file}' {FLAGS} {libraries}",
        checker.flags
    ));
    prefix.run(&match mpi_run {
        Some((ranks, words)) => {
            format!("{MPIRUN} -n {ranks} {} ./a.out {words} # {file}", checker.runner_with_mpi)
        }
        None => format!("NEARDAG_WORKERS=2 {} ./a.out # {file}", checker.runner),
    });
}

#[test]
fn the_first_c_examples_build_with_pkg_config_and_are_clean_under_valgrind() {
    let Some(prefix) = Prefix::with(&["valgrind", "mpicc", "mpirun"]) else { return };
    check(&prefix, GCC, &valgrind(), "c/first.c", None);
    check(&prefix, GCC, &valgrind(), "c/with_mpi.c", Some((3, "")));
}

/// Checks every example but the guide's original, which does not use neardag.
fn check_all(compilers: Compilers) {
    let programs =
        [compilers.c, compilers.cpp, "gfortran", "valgrind", "setarch", "mpicc", "mpirun"];
    let Some(prefix) = Prefix::with(&programs) else { return };
    for checker in [valgrind(), address_sanitizer(), thread_sanitizer()] {
        let check = |file: &str, mpi_run| check(&prefix, compilers, &checker, file, mpi_run);
        for file in [
            "c/first.c",
            "cpp/particles.cpp",
            "cpp/words.cpp",
            "fortran/kernel_fit.f90",
            "fortran/blocks.f90",
        ] {
            check(file, None);
        }
        check("c/with_mpi.c", Some((3, "")));
        check("c/block_cyclic.c", Some((2, "1 100 16")));
        for step in &HEAT_STEPS[1..] {
            check(&format!("c/heat/{step}.c"), Some((2, "40 48 11")));
        }
    }
}

#[test]
#[ignore = "see `make test-languages`"]
fn gcc_builds_every_example_and_no_checker_finds_a_fault() {
    check_all(GCC);
}

#[test]
#[ignore = "see `make test-languages`"]
fn clang_builds_every_example_and_no_checker_finds_a_fault() {
    check_all(CLANG);
}
