//! Gives the bytes of a file or a pipe any number of times, without their compression.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use flate2::read::MultiGzDecoder;

/// The bytes of one pass over a file.
pub(super) type Input<'a> = Box<dyn Read + 'a>;

#[derive(Debug)]
pub(super) struct Source(Mutex<Store>);

#[derive(Debug)]
struct Store {
    /// The input itself, or as much of a pipe as has been read.
    file: File,
    /// Input that cannot be read twice, until it ends.
    pipe: Option<File>,
    /// Bytes from the pipe could not be kept, so no later pass would be whole.
    lost: bool,
}

/// The start of a file, and all of it.
pub(super) struct Pass<'a> {
    /// Enough to tell the format by.
    pub(super) start: Vec<u8>,
    pub(super) input: Input<'a>,
    /// The number of bytes, if that is known without reading them.
    pub(super) bytes: Option<u64>,
}

impl Source {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let input = File::open(path)?;
        let (file, pipe) = if input.metadata()?.is_file() {
            (input, None)
        } else {
            (tempfile::tempfile().map_err(unkept)?, Some(input))
        };
        Ok(Self(Mutex::new(Store { file, pipe, lost: false })))
    }

    /// Starts from the first byte. Passes do not disturb each other.
    pub(super) fn pass(&self) -> io::Result<Pass<'_>> {
        let mut pass = Pass::new(Raw { source: self, offset: 0 })?;
        if pass.start.starts_with(b"\x1f\x8b") {
            return Pass::new(Gzip(MultiGzDecoder::new(pass.input)));
        }
        let store = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if store.pipe.is_none() {
            pass.bytes = Some(store.file.metadata()?.len());
        }
        Ok(pass)
    }
}

impl<'a> Pass<'a> {
    fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        // One block of a tar archive, whose mark lies furthest in.
        input.by_ref().take(512).read_to_end(&mut start)?;
        Ok(Self { input: Box::new(Cursor::new(start.clone()).chain(input)), start, bytes: None })
    }
}

impl Store {
    /// Copies a pipe only as far as it is read, so that endless garbage is refused at once.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if self.lost {
            return Err(unkept(io::Error::other("an earlier write failed")));
        }
        self.file.seek(SeekFrom::Start(offset))?;
        let count = self.file.read(buffer)?;
        let Some(pipe) = self.pipe.as_mut().filter(|_| count == 0 && !buffer.is_empty()) else {
            return Ok(count);
        };
        let count = pipe.read(buffer)?;
        if count == 0 {
            self.pipe = None;
        }
        self.file.write_all(&buffer[..count]).inspect_err(|_| self.lost = true).map_err(unkept)?;
        Ok(count)
    }
}

fn unkept(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot copy the input to a temporary file (see TMPDIR): {error}"))
}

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
                result => return result.inspect(|&count| self.offset += count as u64),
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
