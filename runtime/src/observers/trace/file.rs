//! The file that a trace goes to.
#![forbid(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use neardag_support::WholeFile;

use super::model::Trace;
use crate::support::error::{Error, ErrorKind};
use crate::support::sync::lock;

pub(crate) struct TraceFile(WholeFile);

impl Trace {
    /// Where a rank writes when the job is to trace to `path`: rank 0 there, and the others to
    /// `name.rank1.json` and so on.
    ///
    /// ```
    /// use std::path::Path;
    ///
    /// let file = neardag::trace::Trace::file_of_rank(Path::new("run.json"), 2);
    /// assert_eq!(file, Path::new("run.rank2.json"));
    /// ```
    pub fn file_of_rank(path: &Path, rank: usize) -> PathBuf {
        if rank == 0 { path.into() } else { tagged(path, &format!("rank{rank}")) }
    }

    /// Writes the trace to a file, whole or not at all: its graph if the name ends in `.dot` or
    /// `.gv`, and otherwise JSON.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        TraceFile::check(path.as_ref())?.write(self)
    }
}

impl TraceFile {
    /// Fails now, rather than after the run, if the file could not be written.
    pub(crate) fn check(path: &Path) -> Result<Self, Error> {
        WholeFile::check(path).map(Self).map_err(|cause| refusal(ErrorKind::Config, path, &cause))
    }

    /// As [`check`](Self::check) for a name that every runtime of the process is given. The second
    /// runtime gets `name.1.json`, and so on.
    pub(crate) fn next_of(path: &Path) -> Result<Self, Error> {
        /// Each file that has been asked for, and how many runtimes after the first have asked.
        static GIVEN: Mutex<Vec<(PathBuf, u64)>> = Mutex::new(Vec::new());
        let first = Self::check(path)?;
        let mut given = lock(&GIVEN);
        let target = WholeFile::target(path);
        let Some((_, count)) = given.iter_mut().find(|(earlier, _)| *earlier == target) else {
            given.push((target, 0));
            return Ok(first);
        };
        *count += 1;
        Self::check(&tagged(path, &count.to_string()))
    }

    /// The file of one rank of a job. A stream is rank 0's alone, as several traces would mingle in it.
    pub(crate) fn of_rank(&self, rank: usize) -> Option<Self> {
        if rank != 0 && self.0.is_stream() {
            return None;
        }
        Some(Self(WholeFile::at(Trace::file_of_rank(self.0.path(), rank))))
    }

    pub(crate) fn write(&self, trace: &Trace) -> Result<(), Error> {
        let Self(file) = self;
        let path = file.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let graph_only = extension == "dot" || extension == "gv";
        file.write(|out| if graph_only { trace.write_dot(out) } else { trace.write_json(out) })
            .map_err(|cause| refusal(ErrorKind::System, path, &cause))
    }
}

/// Puts `tag` before the extension: `name.json` becomes `name.tag.json`.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    match path.extension() {
        Some(extension) => path.with_extension(format!("{tag}.{}", extension.display())),
        None => path.with_extension(tag),
    }
}

fn refusal(kind: ErrorKind, path: &Path, cause: &io::Error) -> Error {
    Error::new(kind, format!("cannot write the trace {}: {cause}", path.display()))
}
