//! Reads one datum from an archive, and checks it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::error::Fault;
use crate::manifest::Place;

/// A datum that is only checked is read in pieces of this size.
const PIECE_BYTES: u64 = 1 << 20;

/// Where a datum is. It is public only to be named by a sealed trait.
#[derive(Debug)]
pub struct Source {
    pub(crate) archive: PathBuf,
    pub(crate) archive_bytes: u64,
    pub(crate) place: Place,
    /// The datum as messages name it, such as `cells[7]`.
    pub(crate) name: String,
}

/// Gives the source of each index in a list.
pub(crate) type Sources<'a> = &'a dyn Fn(usize) -> Source;

impl Source {
    pub(crate) fn fault(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::new(&self.archive, cause)
    }

    fn open(&self) -> Result<File, Fault> {
        let file = File::open(&self.archive).map_err(|cause| self.fault(cause))?;
        let found = file.metadata().map_err(|cause| self.fault(cause))?.len();
        if found != self.archive_bytes {
            let how = if found < self.archive_bytes { "it is cut short" } else { "it is damaged" };
            return Err(self.fault(format!(
                "{how}: it has {found} bytes, and was saved with {}",
                self.archive_bytes
            )));
        }
        Ok(file)
    }

    /// Reads the datum through `room`, piece by piece. If that is large enough, it has the datum afterwards.
    fn read_through(&self, file: &File, room: &mut [u8]) -> Result<(), Fault> {
        let Place(offset, bytes, crc32) = self.place;
        let mut hasher = crc32fast::Hasher::new();
        for start in (0..bytes).step_by(room.len().max(1)) {
            let len = room.len().min((bytes - start) as usize);
            file.read_exact_at(&mut room[..len], offset + start)
                .map_err(|cause| self.fault(cause))?;
            hasher.update(&room[..len]);
        }
        if hasher.finalize() != crc32 {
            return Err(
                self.fault(format!("it is damaged: the checksum of {} does not match", self.name))
            );
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        self.read_through(&self.open()?, &mut vec![0; self.place.1.min(PIECE_BYTES) as usize])
    }

    /// `room` must be of the datum's size.
    pub(crate) fn read_into(&self, room: &mut [u8]) -> Result<(), Fault> {
        self.read_through(&self.open()?, room)
    }

    pub(crate) fn read(&self) -> Result<Vec<u8>, Fault> {
        // The file's true length bounds the allocation.
        let file = self.open()?;
        let mut bytes = vec![0; self.place.1 as usize];
        self.read_through(&file, &mut bytes).map(|()| bytes)
    }
}
