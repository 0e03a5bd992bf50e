//! Gives the bytes of a file or a pipe any number of times, without their compression.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use flate2::read::MultiGzDecoder;

use crate::ReadError;

/// The bytes of one pass over a file.
pub(crate) type Input<'a> = Box<dyn Read + 'a>;

/// An open file or pipe.
#[derive(Debug)]
pub(crate) struct Source(Mutex<InputStore>);

#[derive(Debug)]
struct InputStore {
    /// The input itself, or as much of a pipe as has been read.
    file: File,
    /// Input that cannot be read twice, until it ends.
    pipe: Option<File>,
    /// Whether bytes from the pipe could not be kept, so that no later pass would be whole.
    lost: bool,
}

/// One reading of a file from its first byte.
pub(crate) struct Pass<'a> {
    /// A copy of the first bytes, enough to tell the format by.
    pub(crate) start: Vec<u8>,
    pub(crate) input: Input<'a>,
    /// The number of bytes, if that is known without reading them.
    pub(crate) bytes: Option<u64>,
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Self, ReadError> {
        let input = File::open(path).map_err(ReadError::io)?;
        let store = if input.metadata().map_err(ReadError::io)?.is_file() {
            InputStore { file: input, pipe: None, lost: false }
        } else {
            let file = tempfile::tempfile().map_err(|error| ReadError::io(spool_error(error)))?;
            InputStore { file, pipe: Some(input), lost: false }
        };
        Ok(Self(Mutex::new(store)))
    }

    /// Starts a pass from the first byte. Passes do not disturb each other.
    pub(crate) fn pass(&self) -> Result<Pass<'_>, ReadError> {
        let mut pass = Pass::new(Box::new(Raw { source: self, offset: 0 }))?;
        if pass.start.starts_with(b"\x1f\x8b") {
            return Pass::new(Box::new(Gzip(MultiGzDecoder::new(pass.input))));
        }
        let store = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if store.pipe.is_none() {
            pass.bytes = Some(store.file.metadata().map_err(ReadError::io)?.len());
        }
        Ok(pass)
    }
}

impl<'a> Pass<'a> {
    fn new(mut input: Input<'a>) -> Result<Self, ReadError> {
        let mut start = Vec::new();
        // One block of a tar archive, whose mark lies furthest in.
        input.by_ref().take(512).read_to_end(&mut start).map_err(ReadError::io)?;
        Ok(Self { input: Box::new(Cursor::new(start.clone()).chain(input)), start, bytes: None })
    }
}

impl InputStore {
    /// Reads from `offset` on. A pipe is copied only as far as it is read, so that endless garbage
    /// is refused at once.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if self.lost {
            return Err(spool_error(io::Error::other("an earlier write failed")));
        }
        self.file.seek(SeekFrom::Start(offset))?;
        let count = self.file.read(buffer)?;
        if count > 0 || buffer.is_empty() {
            return Ok(count);
        }
        // The copy has run out, so the next bytes must come from the pipe, if there still is one.
        let Some(pipe) = &mut self.pipe else { return Ok(0) };
        let count = pipe.read(buffer)?;
        if count == 0 {
            self.pipe = None;
        }
        if let Err(error) = self.file.write_all(&buffer[..count]) {
            self.lost = true;
            return Err(spool_error(error));
        }
        Ok(count)
    }
}

/// Says that a pipe's bytes could not be kept in a temporary file.
fn spool_error(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot copy the input to a temporary file (see TMPDIR): {error}"))
}

/// A reader of a source's bytes as they are stored, with a position of its own.
struct Raw<'a> {
    source: &'a Source,
    offset: u64,
}

impl Read for Raw<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut store = self.source.0.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match store.read_at(self.offset, buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
                Ok(count) => {
                    self.offset += count as u64;
                    return Ok(count);
                }
            }
        }
    }
}

/// A decoder whose errors say that they come from gzip.
struct Gzip<'a>(MultiGzDecoder<Input<'a>>);

impl Read for Gzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        self.0.read(buffer).map_err(|error| match error.kind() {
            InvalidData | InvalidInput | UnexpectedEof => {
                io::Error::other(format!("the gzip data is damaged or cut short: {error}"))
            }
            _ => error,
        })
    }
}
