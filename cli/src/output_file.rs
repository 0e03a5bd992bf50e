//! The files that a command writes.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use neardag_support::WholeFile;

use crate::failure::Failure;

/// A file that is written whole or not at all.
pub(crate) struct OutputFile {
    name: PathBuf,
    file: WholeFile,
}

impl OutputFile {
    /// Checks that the file could be written, so that a long job is not run for nothing.
    pub(crate) fn check(name: &Path) -> Result<Self, Failure> {
        let file = WholeFile::check(name).map_err(|cause| Failure::input(refusal(name, &cause)))?;
        Ok(Self { name: name.to_owned(), file })
    }

    /// Checks that several files could be written, and that none would replace another or one of
    /// the command's `inputs`.
    pub(crate) fn check_all<const N: usize>(
        names: [Option<&Path>; N],
        inputs: &[Option<&Path>],
    ) -> Result<[Option<Self>; N], Failure> {
        refuse_overlap(&names, inputs)?;
        let mut files = [const { None }; N];
        for (file, name) in files.iter_mut().zip(names) {
            *file = name.map(Self::check).transpose()?;
        }
        Ok(files)
    }

    pub(crate) fn write(
        self,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.file.write(fill).map_err(|cause| Failure::job(refusal(&self.name, &cause)))
    }
}

/// Fails if one of `outputs` would replace another, or one of `inputs`.
pub(crate) fn refuse_overlap(
    outputs: &[Option<&Path>],
    inputs: &[Option<&Path>],
) -> Result<(), Failure> {
    let inputs = inputs.iter().flatten().filter(|name| name.exists());
    let mut taken: Vec<_> = inputs.map(|name| (WholeFile::target(name), "an input")).collect();
    let is_device = |name: &Path| fs::metadata(name).is_ok_and(|old| !old.is_file());
    for name in outputs.iter().flatten().filter(|name| !is_device(name)) {
        let target = WholeFile::target(name);
        if let Some((_, role)) = taken.iter().find(|(other, _)| *other == target) {
            return Err(Failure::input(format!("cannot write {}: it is {role}", name.display())));
        }
        taken.push((target, "another output too"));
    }
    Ok(())
}

fn refusal(name: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", name.display())
}
