//! Programs in C, C++ and Fortran, built against an installed prefix.

mod c;
#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod common;
mod cpp;
mod drop_in;
mod examples;
mod fortran;
mod prefix;
mod released;

use crate::prefix::{EIGEN, FLAGS, MODULE, Prefix, ROOT, STRICT};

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
                "cpp" => format!("c++ -std=c++17 {STRICT} {EIGEN} -x c++ code {FLAGS} && ./a.out"),
                "fortran" => format!(
                    "gfortran -std=f2008 -ffree-form {MODULE} -x f95 code {FLAGS} && ./a.out"
                ),
                "sh" => "bash -n code".into(),
                _ => continue,
            };
            std::fs::write(prefix.0.0.path().join("code"), code).unwrap();
            prefix.run(&format!("{command} # {}", page.display()));
            count += usize::from(language != "sh");
        }
    }
    assert!(count >= 7);
}
