//! Saves bytes as a file, and reads the file as a dense matrix.

use std::io::Write;

use neardag_formats::{MatrixFile, ReadError};
use num_complex::Complex;
use tempfile::NamedTempFile;

pub(crate) type Rows<T> = Vec<Vec<T>>;

pub(crate) fn save(suffix: &str, bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(suffix).unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub(crate) fn dense(file: &MatrixFile) -> Result<Rows<Complex<f64>>, ReadError> {
    let mut rows = vec![vec![Complex::ZERO; file.cols()]; file.rows()];
    file.for_each(&mut |row, col, value| rows[row][col] += value)?;
    Ok(rows)
}

#[track_caller]
pub(crate) fn open(bytes: &[u8]) -> MatrixFile {
    MatrixFile::open(save("", bytes).path())
        .unwrap_or_else(|error| panic!("{:?}: {error}", String::from_utf8_lossy(bytes)))
}

#[track_caller]
pub(crate) fn read(bytes: &[u8]) -> Result<Rows<f64>, ReadError> {
    let file = open(bytes);
    assert!(!file.is_complex());
    Ok(dense(&file)?.iter().map(|row| row.iter().map(|value| value.re).collect()).collect())
}

#[track_caller]
pub(crate) fn assert_refused(suffix: &str, bytes: &[u8], start: &str, cause: &str) {
    let result = MatrixFile::open(save(suffix, bytes).path()).and_then(|file| dense(&file));
    let message = result.map_or_else(|error| error.to_string(), |rows| format!("read {rows:?}"));
    let text = String::from_utf8_lossy(bytes);
    assert!(message.starts_with(start) && message.contains(cause), "{text:?}: {message}");
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
