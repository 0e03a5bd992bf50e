//! An installed prefix that has been moved since, and the flags that programs are built with.

use std::path::Path;

use neardag_tests::has_programs;

use crate::common::Folder;

pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub(crate) const STRICT: &str = "-g -Wall -Wextra -Wpedantic -Werror";
/// For the tests in C, which give only the first fields of some structs.
pub(crate) const TEST_FLAGS: &str =
    "-g -Wall -Wextra -Wpedantic -Werror -Wno-missing-field-initializers -pthread";
pub(crate) const MODULE: &str = "$(pkg-config --variable=fortran_module neardag)";
pub(crate) const EIGEN: &str = "$(pkg-config --cflags eigen3 | sed s/-I/-isystem/)";
pub(crate) const SCALAPACK: &str = "-lscalapack-openmpi -lopenblas -lm";
pub(crate) const FLAGS: &str = "$(pkg-config --cflags --libs neardag)";
/// hwloc's x86 back end only says that it cannot work under valgrind.
pub(crate) const VALGRIND: &str = concat!(
    "env HWLOC_COMPONENTS=-x86 valgrind -q --error-exitcode=9 --leak-check=full --fair-sched=yes --num-callers=60 ",
    "--suppressions='",
    env!("CARGO_MANIFEST_DIR"),
    "/../capi/tests/crossbeam.supp'"
);

pub(crate) struct Prefix(pub(crate) Folder);

impl Prefix {
    /// Installs into a new prefix, or gives `None` if one of the `programs` that a test needs is
    /// missing.
    pub(crate) fn with(programs: &[&str]) -> Option<Self> {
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
    pub(crate) fn run(&self, command: &str) -> String {
        let (status, out, err) = self.0.run(&format!(
            "export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig; unset LD_LIBRARY_PATH; {command}"
        ));
        assert_eq!(status, 0, "{command}\n{out}{err}");
        out
    }
}
