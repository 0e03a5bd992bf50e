//! The drop-in libraries, under LAPACK's and ScaLAPACK's own test programs, as Debian builds them, and under other programs.

use std::fs;

use crate::common::MPIRUN;
use crate::prefix::{Prefix, ROOT, STRICT};

const LAPACK: &str = "LD_PRELOAD=$PWD/prefix/lib/libneardag_lapack.so";
const SCALAPACK: &str = "LD_PRELOAD=$PWD/prefix/lib/libneardag_scalapack.so";
const TAKE_ALL: &str = "NEARDAG_DROP_IN_MIN=0 NEARDAG_DROP_IN_REPORT=1 OPENBLAS_NUM_THREADS=1";

/// The folder under which Debian has the test programs.
fn debian() -> String {
    format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)
}

fn with_test_programs() -> Option<Prefix> {
    let programs = ["lapack/xlintstd", "blas/xblat3d", "scalapack/openmpi-tests/xdlu"];
    let [lapack, blas, scalapack] = programs.map(|program| format!("{}/{program}", debian()));
    Prefix::with(&[&lapack, &blas, &scalapack, "mpirun"])
}

fn write(prefix: &Prefix, name: &str, text: &str) {
    fs::write(prefix.0.0.path().join(name), text).unwrap();
}

/// Checks that the report in `out` has neardag run each routine at least once.
#[track_caller]
fn assert_ran(out: &str, start: &str, routines: &str) {
    for routine in routines.split(' ') {
        let words = format!("neardag: {start}{routine} ran ");
        assert!(out.split(&words).skip(1).any(|rest| !rest.starts_with('0')), "{words}\n{out}");
    }
}

/// Runs LAPACK's tests with an input file, over the reference libraries.
fn lapack_passes(prefix: &Prefix, of_type: char, input: &str, settings: &str) {
    let debian = debian();
    let out = prefix.run(&format!(
        "LD_LIBRARY_PATH={debian}/lapack:{debian}/blas {TAKE_ALL} {settings} {LAPACK} {debian}/lapack/xlintst{of_type} <{input} 2>&1"
    ));
    assert!(out.contains("End of tests") && !out.to_lowercase().contains("fail"), "{out}");
    assert_ran(&out, &of_type.to_string(), "potrf potrs posv potri getrf getrs gesv getri");
}

/// Runs the BLAS's tests on matrices of these orders, or else of Debian's.
fn blas_passes(prefix: &Prefix, of_type: char, orders: Option<&str>, settings: &str) {
    let debian = debian();
    let given = fs::read_to_string(format!("{debian}/blas/{of_type}blat3.in")).unwrap();
    let mut lines: Vec<_> = given.lines().map(String::from).collect();
    if let Some(orders) = orders {
        lines[8] = orders.split(' ').count().to_string();
        lines[9] = orders.into();
    }
    write(prefix, "input", &(lines.join("\n") + "\n"));
    let out = prefix.run(&format!(
        "LD_LIBRARY_PATH={debian}/blas {TAKE_ALL} {settings} {LAPACK} {debian}/blas/xblat3{of_type} <input 2>&1 && cat {of_type}blat3.out"
    ));
    assert!(out.contains("END OF TESTS") && !out.contains("***"), "{out}");
    let herk = if "cz".contains(of_type) { " herk" } else { "" };
    assert_ran(&out, &of_type.to_string(), &format!("gemm syrk trsm trmm{herk}"));
}

/// Runs ScaLAPACK's tests with the input files that are in the folder.
fn scalapack_passes(prefix: &Prefix, of_type: char, ranks: usize, settings: &str) {
    let run = |program: &str| {
        prefix.run(&format!(
            "{MPIRUN} -n {ranks} env {TAKE_ALL} {settings} {SCALAPACK} {}/scalapack/openmpi-tests/{program} 2>&1",
            debian()
        ))
    };
    let start = format!("p{of_type}");
    for (program, routines) in
        [("llt", "potrf potrs"), ("lu", "getrf getrs"), ("inv", "potri getri trmm trsm")]
    {
        let out = run(&format!("x{of_type}{program}"));
        assert!(out.contains(" 0 tests completed and failed") && out.contains("PASSED"), "{out}");
        assert!(!out.contains("FAILED") && !out.contains("overwrite"), "{out}");
        assert_ran(&out, &start, routines);
    }
    if prefix.0.0.path().join("PDBLAS3TST.dat").exists() {
        let out = run(&format!("PBLAS/{of_type}pb3tst"));
        // The summary has the word once, as a heading.
        assert!(out.contains("End of Tests") && out.matches("FAILED").count() == 1, "{out}");
        assert_ran(&out, &start, "gemm syrk trsm trmm");
    }
}

#[test]
fn lapacks_and_the_blass_tests_pass_on_a_few_orders() {
    let Some(prefix) = with_test_programs() else { return };
    // One tile size is too small to be packed, and the other is not.
    for (of_type, tile, order) in [('s', 5, 11), ('d', 48, 61), ('c', 48, 53), ('z', 5, 11)] {
        let letter = of_type.to_ascii_uppercase();
        let sizes = format!("2\n1 {order}\n").repeat(2);
        let input = format!(
            "title\n{sizes}1\n3\n1\n3\n0\n1\n50\n30.0\nT\nT\nT\n{letter}GE 11\n{letter}PO 9\n"
        );
        write(&prefix, "input", &input);
        let settings = format!("NEARDAG_DROP_IN_TILE={tile}");
        lapack_passes(&prefix, of_type, "input", &settings);
        blas_passes(&prefix, of_type, Some(&order.to_string()), &settings);
    }
}

#[test]
fn scalapacks_tests_pass_on_two_grids() {
    let Some(prefix) = with_test_programs() else { return };
    let head = "'title'\n'machine'\n'unused'\n6\n";
    let grids = "2\n1 2\n2 1\n3.0\n";
    let rest = format!("1\n3\n1\n4\n1\n3\n{grids}F\n");
    write(&prefix, "LLT.dat", &format!("{head}'U'\n1\n17\n{rest}"));
    write(&prefix, "LU.dat", &format!("{head}2\n17 13\n17 19\n{rest}"));
    write(
        &prefix,
        "INV.dat",
        &format!("{head}5\n'GEN' 'UTR' 'LTR' 'UPD' 'LPD'\n1\n17\n1\n3\n{grids}"),
    );
    scalapack_passes(&prefix, 'd', 2, "NEARDAG_DROP_IN_TILE=5");
    scalapack_passes(&prefix, 'z', 2, "");
}

#[test]
fn a_program_that_is_linked_to_it_first_solves_on_threads_and_after_forks_and_leaves_a_trace() {
    let Some(prefix) = Prefix::with(&["cc"]) else { return };
    prefix.run(&format!(
        "cc {STRICT} '{ROOT}/drop-in/tests/host.c' -pthread -Lprefix/lib -Wl,-rpath,$PWD/prefix/lib -lneardag_lapack -Wl,--no-as-needed -lopenblas -lm"
    ));
    let out = prefix.run("NEARDAG_DROP_IN_REPORT=1 NEARDAG_TRACE=run.json ./a.out 2>&1");
    assert!(out.contains("solved") && out.contains("neardag: dgesv ran 16 passed on 1\n"), "{out}");
    assert!(prefix.0.read("run.json").contains("getrf"));
}

#[test]
#[ignore = "see `make test-drop-in`"]
fn all_of_lapacks_and_the_blass_tests_pass() {
    let Some(prefix) = with_test_programs() else { return };
    for of_type in ['s', 'd', 'c', 'z'] {
        lapack_passes(&prefix, of_type, &format!("{}/lapack/{of_type}test.in", debian()), "");
        blas_passes(&prefix, of_type, None, "NEARDAG_DROP_IN_TILE=4");
    }
}

#[test]
#[ignore = "see `make test-drop-in`"]
fn all_of_scalapacks_tests_of_these_routines_pass() {
    let Some(prefix) = with_test_programs() else { return };
    let folder = format!("{}/scalapack/openmpi-tests", debian());
    prefix.run(&format!("cp {folder}/*.dat {folder}/PBLAS/*.dat ."));
    for of_type in ['d', 'z', 's', 'c'] {
        if of_type == 's' {
            // With or without neardag, Debian's `xsllt` never ends if it tests the condition estimate on several ranks.
            prefix.run("sed -i '$s/^T/F/' LLT.dat LU.dat");
        }
        scalapack_passes(&prefix, of_type, 4, "NEARDAG_DROP_IN_TILE=7");
    }
}

#[test]
#[ignore = "see `make test-drop-in`"]
fn numpy_solves_through_it_unchanged() {
    let python = format!("{ROOT}/target/openblas/bin/python");
    let Some(prefix) = Prefix::with(&[&python]) else { return };
    let program = "
import numpy as np
a = np.random.default_rng(1).random((500, 500)) + 30 * np.eye(500)
assert np.allclose(np.linalg.solve(a, a.sum(axis=1)), 1)
root = np.linalg.cholesky((a + a.T).astype(complex))
assert np.allclose(root @ root.conj().T, a + a.T)
";
    let out =
        prefix.run(&format!("NEARDAG_DROP_IN_REPORT=1 {LAPACK} {python} -c '{program}' 2>&1"));
    assert_ran(&out, "", "dgesv zpotrf");
}

#[test]
#[ignore = "see `make test-drop-in`"]
fn mkl_serves_as_the_kernels() {
    let libraries = format!("{ROOT}/target/mkl/lib");
    let Some(prefix) = Prefix::with(&[&libraries]) else { return };
    for method in ["cholesky", "lu", "qr"] {
        let out = prefix.run(&format!(
            "LD_LIBRARY_PATH={libraries} prefix/bin/neardag solve --size 500 --method {method} --kernels mkl"
        ));
        assert!(out.contains("mkl") && out.contains("residual"), "{out}");
    }
}
