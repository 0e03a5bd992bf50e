//! The tar file in which one rank saves its data. Several threads write to it at once, each at an offset of its own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

use crate::error::Fault;
use crate::manifest::{ArchiveEntry, Place};

/// A tar file is made of blocks, and ends with two of zeros.
const BLOCK_BYTES: u64 = 512;

pub(crate) struct Archive {
    folder: PathBuf,
    name: String,
    /// The file is made for the first datum, so that a rank with none leaves no file.
    file: OnceLock<Result<File, String>>,
    /// Where the next member goes. Relaxed: the tasks' own order makes the last value visible.
    end: AtomicU64,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    data: Vec<Written>,
    fault: Option<Fault>,
    is_closed: bool,
}

/// The index of a datum's list, its index there, and its place.
pub(crate) type Written = (usize, usize, Place);

/// What a rank has to say of its archive.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) archive: ArchiveEntry,
    pub(crate) data: Vec<Written>,
    pub(crate) fault: Option<Fault>,
}

impl Archive {
    pub(crate) fn new(folder: PathBuf, name: String) -> Self {
        Self {
            folder,
            name,
            file: OnceLock::new(),
            end: AtomicU64::new(0),
            progress: Mutex::default(),
        }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a datum as the member `LIST_NAME/INDEX`. A failure is kept for [`close`](Self::close) to report.
    pub(crate) fn add(&self, (list, list_name): (usize, &str), index: usize, bytes: &[u8]) {
        if self.progress().fault.is_some() {
            return;
        }
        match self.write_member(&format!("{list_name}/{index}"), bytes) {
            Ok(place) => self.progress().data.push((list, index, place)),
            Err(cause) => self.progress().fault = Some(Fault::new(&self.path(), cause)),
        }
    }

    fn write_member(&self, member: &str, bytes: &[u8]) -> io::Result<Place> {
        let create =
            || fs::create_dir_all(&self.folder).and_then(|()| File::create_new(self.path()));
        let file = self.file.get_or_init(|| create().map_err(|cause| cause.to_string()));
        let file = file.as_ref().map_err(|cause| io::Error::other(cause.clone()))?;
        let len = bytes.len() as u64;
        let mut header = tar::Header::new_gnu();
        header.set_path(member)?;
        header.set_size(len);
        header.set_mode(0o644);
        header.set_cksum();
        let start = self.end.fetch_add(BLOCK_BYTES + len.next_multiple_of(BLOCK_BYTES), Relaxed);
        file.write_all_at(header.as_bytes(), start)?;
        file.write_all_at(bytes, start + BLOCK_BYTES)?;
        Ok(Place(start + BLOCK_BYTES, len, crc32fast::hash(bytes)))
    }

    /// Ends the file, and waits until it is on the disk. `None` if the rank had no data.
    pub(crate) fn close(&self) -> Option<Report> {
        let file = self.file.get()?;
        let mut progress = self.progress();
        let ending = [0; 2 * BLOCK_BYTES as usize];
        let end = self.end.load(Relaxed);
        if let (Ok(file), None) = (file, &progress.fault) {
            let ended = file.write_all_at(&ending, end).and_then(|()| file.sync_all());
            progress.fault = ended.err().map(|cause| Fault::new(&self.path(), cause));
        }
        progress.is_closed = true;
        let archive = ArchiveEntry { name: self.name.clone(), bytes: end + ending.len() as u64 };
        Some(Report {
            archive,
            data: std::mem::take(&mut progress.data),
            fault: progress.fault.take(),
        })
    }
}

impl Drop for Archive {
    /// An archive that was never closed is of a scope that has failed.
    fn drop(&mut self) {
        if !self.progress().is_closed && self.file.get().is_some() {
            _ = fs::remove_file(self.path());
        }
    }
}
