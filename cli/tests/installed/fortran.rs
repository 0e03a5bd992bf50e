//! The programs in Fortran of `capi/tests`.

use crate::prefix::{FLAGS, MODULE, Prefix, ROOT, VALGRIND};

#[test]
fn sections_are_lent_as_they_are_written_and_keep_their_shape() {
    let Some(prefix) = Prefix::with(&["gfortran", "valgrind"]) else { return };
    let flags = "-g -std=f2018 -Wall -Werror -fcheck=bounds";
    prefix.run(&format!("gfortran {flags} {MODULE} '{ROOT}/capi/tests/sections.f90' {FLAGS}"));
    assert_eq!(prefix.run(&format!("{VALGRIND} ./a.out")), "passed\n");
    assert!(prefix.run("! ./a.out component 2>&1").contains("a section of components"));
    assert!(prefix.run("! ./a.out gaps 2>&1").contains("the datum has gaps"));
}

#[test]
fn w5_a_large_frame_gets_its_stack_or_an_explanation_and_overwrites_nothing() {
    let Some(prefix) = Prefix::with(&["gfortran"]) else { return };
    prefix.run(&format!("gfortran -frecursive {MODULE} '{ROOT}/capi/tests/big_frame.f90' {FLAGS}"));
    for options in ["workers=1", "workers=1; submitter_works=false"] {
        assert_eq!(prefix.run(&format!("OMP_STACKSIZE=32M ./a.out '{options}'")), "1000 0\n");
        let said = prefix.run(&format!("ulimit -c 0; ulimit -s 8192; ! ./a.out '{options}' 2>&1"));
        let line = "neardag: task \"kernel\" has overflowed its stack of 16777216 bytes; raise the option stack_size";
        assert!(said.starts_with(line), "{said}");
    }
}
