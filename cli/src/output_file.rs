//! The files that a command writes.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use neardag::WholeFile;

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

    /// The same for several, none of which may replace another or one of the command's `inputs`.
    pub(crate) fn check_all<const N: usize>(
        names: [Option<&Path>; N],
        inputs: &[Option<&Path>],
    ) -> Result<[Option<Self>; N], Failure> {
        let whole =
            |name: &Path| fs::canonicalize(name).or_else(|_| std::path::absolute(name)).ok();
        let mut taken: Vec<_> =
            inputs.iter().flatten().map(|&name| (whole(name), "an input")).collect();
        let mut files = [const { None }; N];
        for (file, name) in
            files.iter_mut().zip(names).filter_map(|(file, name)| Some((file, name?)))
        {
            let is_device = fs::metadata(name).is_ok_and(|old| !old.is_file());
            if let Some((_, role)) =
                taken.iter().find(|(other, _)| *other == whole(name) && !is_device)
            {
                return Err(Failure::input(format!(
                    "cannot write {}: it is {role}",
                    name.display()
                )));
            }
            taken.push((whole(name), "another output too"));
            *file = Some(Self::check(name)?);
        }
        Ok(files)
    }

    pub(crate) fn write(
        self,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.file.write(|out| fill(out)).map_err(|cause| Failure::job(refusal(&self.name, &cause)))
    }
}

fn refusal(name: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", name.display())
}
