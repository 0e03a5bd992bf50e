//! A file that is written whole or not at all.
#![forbid(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A file that is written as a draft, which then replaces it. A stream is appended to instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WholeFile(pub(crate) PathBuf);

impl WholeFile {
    /// Finds out now, rather than after a long run, whether the file could be written.
    ///
    /// # Errors
    /// If it could not.
    pub fn check(path: &Path) -> io::Result<Self> {
        let given = Self(path.into());
        if given.is_stream() {
            return Ok(given);
        }
        // Links stay links, and the program may change its folder before the file is written.
        let file = Self(fs::canonicalize(path).or_else(|_| std::path::absolute(path))?);
        if file.0.exists() {
            File::options().append(true).open(&file.0)?;
        }
        fs::remove_file(file.draft()?.0).map(|()| file)
    }

    /// Writes it.
    ///
    /// # Errors
    /// If `fill` or the system fails. The old file then stays.
    pub fn write(
        &self,
        fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> io::Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            fill(&mut out).and_then(|()| out.flush())
        };
        let old = fs::metadata(&self.0).ok();
        if self.is_stream() {
            let reopen = || File::options().append(true).open(&self.0);
            return fill(&old.as_ref().and_then(standard_stream).map_or_else(reopen, Ok)?);
        }
        let (draft, file) = self.draft()?;
        fill(&file)
            .and_then(|()| old.map_or(Ok(()), |old| file.set_permissions(old.permissions())))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&draft, &self.0))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// A device or a pipe cannot be replaced; nor can a file that others write to through a descriptor.
    pub(crate) fn is_stream(&self) -> bool {
        let is_open = ["/dev/fd", "/proc/self/fd"].iter().any(|folder| self.0.starts_with(folder));
        fs::metadata(&self.0).is_ok_and(|old| {
            !old.is_dir() && (is_open || !old.is_file() || standard_stream(&old).is_some())
        })
    }

    fn draft(&self) -> io::Result<(PathBuf, File)> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        loop {
            let name = format!(".neardag-{}-{}", std::process::id(), DRAFTS.fetch_add(1, Relaxed));
            let path = self.0.with_file_name(name);
            return match File::create_new(&path) {
                // A process on another host, or one that was killed, may have had our id.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => continue,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    Err(io::Error::new(cause.kind(), "its folder does not exist"))
                }
                made => made.map(|file| (path, file)),
            };
        }
    }
}

/// Standard output or standard error, if it is this file. Opening that again would lose its offset.
fn standard_stream(file: &Metadata) -> Option<File> {
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_it = |stream: &File| {
        stream.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (file.dev(), file.ino()))
    };
    streams.into_iter().flatten().map(File::from).find(is_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_others_drafts_do_not_get_in_the_way() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("result");
        for number in 0..100 {
            let name = format!(".neardag-{}-{number}", std::process::id());
            fs::write(folder.path().join(name), "").unwrap();
        }
        let file = WholeFile::check(&path).unwrap();
        file.write(|out| out.write_all(b"old")).unwrap();
        let full = || Err(io::ErrorKind::StorageFull.into());
        file.write(|out| out.write_all(b"new").and(out.flush()).and(full())).unwrap_err();
        assert_eq!(fs::read(path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 101);
    }
}
