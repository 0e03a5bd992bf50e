//! The file that a trace goes to, whole or not at all.
#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Trace;
use crate::sync::lock;
use crate::{Error, ErrorKind};

pub(crate) struct Destination(PathBuf);

impl Trace {
    /// Where a rank writes when the job is to trace to `path`: rank 0 there, and the others to
    /// `name.rank1.json` and so on.
    #[doc(hidden)]
    pub fn file_of_rank(path: &Path, rank: usize) -> PathBuf {
        let extension = path.extension().map(|e| format!(".{}", e.display())).unwrap_or_default();
        if rank == 0 { path.into() } else { path.with_extension(format!("rank{rank}{extension}")) }
    }

    /// Writes the trace to a file, whole or not at all: its graph if the name ends in `.dot` or
    /// `.gv`, and otherwise JSON.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        Destination::check(path.as_ref())?.write(self)
    }
}

impl Destination {
    /// Fails now, rather than after the run, if the file could not be written.
    pub(crate) fn check(path: &Path) -> Result<Self, Error> {
        // Links stay links, and the program may change its folder before the trace is written.
        let target = if is_stream(path) {
            Ok(path.into())
        } else {
            fs::canonicalize(path).or_else(|_| std::path::absolute(path))
        };
        let checked = target.map(Self).and_then(|file| {
            match fs::metadata(&file.0) {
                Ok(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                Ok(_) if is_stream(&file.0) => return Ok(file),
                Ok(_) => drop(File::options().append(true).open(&file.0)?),
                Err(_) => {}
            }
            fs::remove_file(file.draft()?.0).map(|()| file)
        });
        checked.map_err(|cause| refusal(ErrorKind::Config, path, &cause))
    }

    /// As [`check`](Self::check) for a name that every runtime of the process is given. The second
    /// gets `name.1.json`, and so on.
    pub(crate) fn next_of(path: &Path) -> Result<Self, Error> {
        static GIVEN: Mutex<Vec<(PathBuf, u64)>> = Mutex::new(Vec::new());
        let (first, mut given) = (Self::check(path)?, lock(&GIVEN));
        let Some((_, count)) = given.iter_mut().find(|(earlier, _)| *earlier == first.0) else {
            given.push((first.0.clone(), 0));
            return Ok(first);
        };
        *count += 1;
        let extension = path.extension().map(|e| format!(".{}", e.display())).unwrap_or_default();
        Self::check(&path.with_extension(format!("{count}{extension}")))
    }

    /// The file of one rank of a job.
    pub(crate) fn of_rank(&self, rank: usize) -> Self {
        Self(if is_stream(&self.0) { self.0.clone() } else { Trace::file_of_rank(&self.0, rank) })
    }

    fn draft(&self) -> io::Result<(PathBuf, File)> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let name = format!(".neardag-{}-{}", std::process::id(), DRAFTS.fetch_add(1, Relaxed));
        let path = self.0.with_file_name(name);
        File::create_new(&path).map(|file| (path, file))
    }

    pub(crate) fn write(&self, trace: &Trace) -> Result<(), Error> {
        let extension = self.0.extension().unwrap_or_default().to_ascii_lowercase();
        let graph_only = extension == "dot" || extension == "gv";
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            if graph_only { trace.write_dot(&mut out) } else { trace.write_json(&mut out) }?;
            out.flush()
        };
        let written = match fs::metadata(&self.0) {
            _ if is_stream(&self.0) => {
                File::options().append(true).open(&self.0).and_then(|file| fill(&file))
            }
            old => self.draft().and_then(|(draft, file)| {
                let filled = fill(&file).and_then(|()| {
                    old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))
                });
                let done = filled
                    .and_then(|()| file.sync_all())
                    .and_then(|()| fs::rename(&draft, &self.0));
                done.inspect_err(|_| _ = fs::remove_file(&draft))
            }),
        };
        written.map_err(|cause| refusal(ErrorKind::System, &self.0, &cause))
    }
}

/// A device or a pipe cannot be replaced; nor can a file that is open as a standard stream.
fn is_stream(path: &Path) -> bool {
    let is_open = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|name| path.starts_with(name));
    is_open || fs::metadata(path).is_ok_and(|old| !old.is_file() && !old.is_dir())
}

fn refusal(kind: ErrorKind, path: &Path, cause: &io::Error) -> Error {
    let cause = match cause.kind() {
        io::ErrorKind::NotFound => "its folder does not exist".into(),
        _ => cause.to_string(),
    };
    Error::new(kind, format!("cannot write the trace {}: {cause}", path.display()))
}
