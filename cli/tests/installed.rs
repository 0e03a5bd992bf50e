//! Programs in C, C++ and Fortran, built against an installed prefix that has been moved since.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use std::path::Path;

use neardag_tests::has_programs;

use crate::common::{Folder, MPIRUN};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const STRICT: &str = "-g -Wall -Wextra -Wpedantic -Werror";
const FLAGS: &str = "$(pkg-config --cflags --libs neardag)";
/// hwloc's x86 back end only says that it cannot work under valgrind.
const VALGRIND: &str = concat!(
    "env HWLOC_COMPONENTS=-x86 valgrind -q --error-exitcode=9 --leak-check=full --fair-sched=yes --num-callers=60 ",
    "--suppressions='",
    env!("CARGO_MANIFEST_DIR"),
    "/../capi/tests/crossbeam.supp'"
);

struct Prefix(Folder);

impl Prefix {
    /// Installs into a new prefix, or gives `None` if one of the `programs` that a test needs is
    /// missing.
    fn with(programs: &[&str]) -> Option<Self> {
        if !has_programs(programs) {
            return None;
        }
        let prefix = Self(Folder::with(&[]));
        let program = env!("CARGO_BIN_EXE_neardag");
        let libraries = Path::new(program).with_file_name("deps");
        prefix.run(&format!(
            "'{ROOT}/scripts/install' '{program}' '{}' staged && mv staged prefix",
            libraries.display()
        ));
        Some(prefix)
    }

    #[track_caller]
    fn run(&self, command: &str) -> String {
        let (status, out, err) = self.0.run(&format!(
            "export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig; unset LD_LIBRARY_PATH; {command}"
        ));
        assert_eq!(status, 0, "{command}\n{out}{err}");
        out
    }
}

#[test]
fn the_program_comes_with_its_manual_and_completions() {
    let Some(prefix) = Prefix::with(&["bash"]) else { return };
    assert!(prefix.run("prefix/bin/neardag solve --size 50").contains("residual"));
    assert!(prefix.0.read("prefix/share/man/man1/neardag-solve.1").contains("device\\-memory"));
    let complete =
        "COMP_WORDS=(neardag so) COMP_CWORD=1; _neardag neardag so neardag; echo $COMPREPLY";
    assert_eq!(
        prefix.run(&format!(
            "bash -c '. prefix/share/bash-completion/completions/neardag; {complete}'"
        )),
        "solve\n"
    );
}

#[test]
fn a_cmake_project_builds_every_example_and_a7_a_host_keeps_its_mpi() {
    let Some(prefix) = Prefix::with(&["cmake", "c++", "gfortran", "mpicc", "mpirun"]) else {
        return;
    };
    let flags = format!(
        "-DCMAKE_C_FLAGS='{STRICT}' -DCMAKE_CXX_FLAGS='{STRICT}' -DCMAKE_Fortran_FLAGS='-std=f2008 -fcheck=bounds'"
    );
    prefix.run(&format!("cmake -S '{ROOT}/examples' -B build -DCMAKE_PREFIX_PATH=$PWD/prefix {flags} && cmake --build build"));
    assert!(
        prefix
            .run("build/first && build/particles && build/kernel_fit")
            .contains("task \"advance\" failed: a particle has flown off")
    );
    // The rank that is left out could not load UCX if it tried.
    let ranks =
        format!("{MPIRUN} -n 1 env NEARDAG_UCX=missing.so build/with_mpi : -n 3 build/with_mpi");
    assert_eq!(prefix.run(&ranks), "0 values differ from a plain loop's\n");
}

#[test]
fn every_call_works_or_names_its_misuse_on_one_rank_and_on_two() {
    let Some(prefix) = Prefix::with(&["valgrind", "mpirun", "c++"]) else { return };
    prefix.run(&format!("cc {STRICT} -Wno-missing-field-initializers '{ROOT}/capi/tests/calls.c' {FLAGS} -lm -pthread -o calls"));
    assert_eq!(
        prefix.run(&format!("{VALGRIND} ./calls && {MPIRUN} -n 2 ./calls")),
        "passed on 1\npassed on 2\npassed on 2\n"
    );
    prefix.run(&format!(
        "c++ -std=c++17 {STRICT} '{ROOT}/capi/tests/lambdas.cpp' {FLAGS} && {VALGRIND} ./a.out"
    ));
}

#[test]
fn the_c_examples_build_with_pkg_config_and_are_clean_under_valgrind() {
    let Some(prefix) = Prefix::with(&["valgrind", "mpicc", "mpirun"]) else { return };
    prefix.run(&format!("cc {STRICT} '{ROOT}/examples/c/first.c' {FLAGS} && {VALGRIND} ./a.out"));
    let theirs = format!("--keep-debuginfo=yes --suppressions='{ROOT}/capi/tests/open-mpi.supp'");
    prefix.run(&format!("mpicc {STRICT} '{ROOT}/examples/c/with_mpi.c' {FLAGS} && {MPIRUN} -n 3 {VALGRIND} {theirs} ./a.out"));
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
fn the_guides_programs_compile_and_run_and_its_job_scripts_parse() {
    let Some(prefix) = Prefix::with(&["c++", "gfortran"]) else { return };
    let mut count = 0;
    for page in
        std::fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path())
    {
        let text = std::fs::read_to_string(&page).unwrap_or_default();
        for (language, code) in
            text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
        {
            let command = match language {
                "c" => format!("cc {STRICT} -fopenmp -x c code {FLAGS} && ./a.out"),
                "cpp" => format!("c++ -std=c++17 {STRICT} -x c++ code {FLAGS} && ./a.out"),
                "fortran" => format!(
                    "gfortran -std=f2008 -ffree-form $(pkg-config --variable=fortran_module neardag) -x f95 code {FLAGS} && ./a.out"
                ),
                "sh" => "bash -n code".into(),
                _ => continue,
            };
            std::fs::write(prefix.0.0.path().join("code"), code).unwrap();
            prefix.run(&format!("{command} # {}", page.display()));
            count += usize::from(language != "sh");
        }
    }
    assert!(count >= 4);
}

#[test]
fn w5_a_large_frame_gets_its_stack_or_an_explanation_and_overwrites_nothing() {
    let Some(prefix) = Prefix::with(&["gfortran"]) else { return };
    let module = "$(pkg-config --variable=fortran_module neardag)";
    prefix.run(&format!("gfortran -frecursive {module} '{ROOT}/capi/tests/big_frame.f90' {FLAGS}"));
    for options in ["workers=1", "workers=1; submitter_works=false"] {
        assert_eq!(prefix.run(&format!("OMP_STACKSIZE=32M ./a.out '{options}'")), "1000 0\n");
        let said = prefix.run(&format!("ulimit -c 0; ulimit -s 8192; ! ./a.out '{options}' 2>&1"));
        let line = "neardag: task \"kernel\" has overflowed its stack of 16777216 bytes; raise the option stack_size";
        assert!(said.starts_with(line), "{said}");
    }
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
    let build = format!("cc {STRICT} -Wno-missing-field-initializers -fsanitize=thread -pthread");
    prefix.run(&format!("{build} '{ROOT}/capi/tests/sanitized.c' {FLAGS}"));
    assert_eq!(prefix.run("setarch -R ./a.out 2>&1"), "60 90 465 465\n");
    let report = prefix.run("! setarch -R ./a.out race 2>&1");
    assert!(report.contains("data race") && report.contains("global 'undeclared'"), "{report}");
    prefix.run(&format!("{build} '{ROOT}/capi/tests/calls.c' {FLAGS} -lm"));
    assert_eq!(prefix.run("setarch -R ./a.out 2>&1"), "passed on 1\n");
}

#[test]
fn w11_cpp_lends_just_a_views_values_and_refuses_a_parameter_too_many() {
    let Some(prefix) = Prefix::with(&["c++"]) else { return };
    let eigen = "$(pkg-config --cflags eigen3 | sed s/-I/-isystem/)";
    prefix.run(&format!("c++ -std=c++17 {STRICT} {eigen} '{ROOT}/capi/tests/views.cpp' {FLAGS} && mkdir traces && ./a.out traces"));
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
