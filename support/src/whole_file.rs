//! A file that is written whole or not at all.

mod draft;

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use self::draft::DraftFile;

/// As many links in a row as Linux follows.
const MOST_LINKS: usize = 40;

type Fill<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

/// A file that is written as a draft, which then replaces it. A stream is appended to instead.
///
/// On most local file systems the draft has no name, so none stays even if the process is killed.
#[derive(Debug)]
pub struct WholeFile(PathBuf);

impl WholeFile {
    /// Finds out now, rather than after a long run, whether the file could be written.
    ///
    /// # Errors
    /// If it could not.
    pub fn check(path: &Path) -> io::Result<Self> {
        // The program may change its folder before the file is written.
        let file = Self(std::path::absolute(path)?);
        if file.is_stream() {
            return Ok(file);
        }
        if file.is_descriptor() {
            return Err(io::Error::other("that descriptor is not open"));
        }
        if [&b"/"[..], b"/."].iter().any(|end| path.as_os_str().as_bytes().ends_with(end)) {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        match File::options().append(true).open(path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => DraftFile::of(&Self::target(path)).map(|_| file),
        }
    }

    /// The file's absolute name.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Another file, which is not checked.
    #[must_use]
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// The one name of what `path` leads to, whether or not that exists. Links to it stay links.
    pub fn target(path: &Path) -> PathBuf {
        let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let links = std::iter::successors(std::path::absolute(path).ok(), follow);
        let last = links.take(MOST_LINKS + 1).last().unwrap_or_default();
        let folder = last.parent().and_then(|folder| fs::canonicalize(folder).ok());
        folder.zip(last.file_name()).map_or(last.clone(), |(folder, name)| folder.join(name))
    }

    /// Writes it.
    ///
    /// # Errors
    /// If `fill` or the system fails. The old file then stays.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        self.write_boxed(Box::new(fill))
    }

    /// The part of [`write`](Self::write) that is compiled only once.
    fn write_boxed(&self, fill: Fill<'_>) -> io::Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            fill(&mut out).and_then(|()| out.flush())
        };
        if self.is_stream() {
            let standard = fs::metadata(&self.0).ok().as_ref().and_then(standard_stream);
            let reopen = || File::options().append(true).open(&self.0);
            return fill(&standard.map_or_else(reopen, Ok)?);
        }
        let target = Self::target(&self.0);
        let draft = DraftFile::of(&target)?;
        fill(&draft.file)?;
        draft.publish()
    }

    /// From now on, lists the drafts that have a name, for [`abandon_drafts`](Self::abandon_drafts).
    pub fn list_drafts() {
        draft::start_listing();
    }

    /// Removes the listed drafts, in a process that is about to die: threads that write may then wait
    /// for ever. It takes a lock, so it is not for a signal handler.
    pub fn abandon_drafts() {
        draft::abandon_all();
    }

    /// A device or a pipe cannot be replaced; nor can a file that others write to through a descriptor.
    pub fn is_stream(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|old| {
            let is_shared = self.is_descriptor() || standard_stream(&old).is_some();
            !old.is_dir() && (is_shared || !old.is_file())
        })
    }

    fn is_descriptor(&self) -> bool {
        ["/dev/fd", "/proc/self/fd"].iter().any(|folder| self.0.starts_with(folder))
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

    #[test]
    fn links_stay_links_and_names_that_cannot_be_files_are_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        for (link, target) in [("link", "new"), ("loop", "loop"), ("astray", "no/new")] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        WholeFile::check(&at("link")).unwrap().write(|out| out.write_all(b"text")).unwrap();
        assert!(at("link").is_symlink() && fs::read(at("new")).unwrap() == b"text");
        for name in ["loop", "astray", "", "no/", "no/.", "new/", &"n".repeat(300), "/dev/fd/999"] {
            assert!(WholeFile::check(&at(name)).is_err(), "{name}");
        }
    }
}
