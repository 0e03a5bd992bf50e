//! Reads and writes NumPy's `.npy` files.

use std::io::{self, BufRead, BufReader, Read, Write};

use num_complex::Complex;

use super::error::{bad_value, quote};
use super::source::Input;
use super::{Add, Entry, ReadError, Shape};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest header that is read, in bytes. A matrix of numbers has one of 128.
const LONGEST_HEADER: u32 = 64 << 10;

/// A file whose header has been read.
pub(super) struct Reader<'a> {
    input: BufReader<Input<'a>>,
    pub(super) shape: Shape,
    dtype: Dtype,
    fortran_order: bool,
}

#[derive(Clone, Copy)]
struct Dtype {
    class: Class,
    bytes: usize,
    big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

impl<'a> Reader<'a> {
    /// Reads the header of a file that starts with [`MAGIC`], and checks its length if known.
    pub(super) fn new(input: Input<'a>, file_bytes: Option<u64>) -> Result<Self, ReadError> {
        let fault = |cause| ReadError::new(format!("in the .npy header: {cause}"));
        let mut input = BufReader::with_capacity(1 << 16, input);
        let (header, header_bytes) = read_header(&mut input).map_err(fault)?;
        let (shape, dtype, fortran_order) = parse_header(&header).map_err(fault)?;
        let reader = Self { input, shape, dtype, fortran_order };
        let stored = file_bytes.map(|all| all.saturating_sub(header_bytes) / dtype.bytes as u64);
        match stored {
            Some(stored) if stored < (shape.rows * shape.cols) as u64 => {
                Err(reader.cut_short(stored as usize))
            }
            _ => Ok(reader),
        }
    }

    pub(super) fn read(mut self, add: &mut Add) -> Result<(), ReadError> {
        let mut buffer = [0; 16];
        let bytes = &mut buffer[..self.dtype.bytes];
        for index in 0..self.shape.rows * self.shape.cols {
            self.input.read_exact(bytes).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => self.cut_short(index),
                _ => ReadError::io(error),
            })?;
            let ((row, col), value) = (self.place(index), self.dtype.value(bytes));
            if !value.is_finite() {
                let part = if value.re.is_finite() { value.im } else { value.re };
                return Err(ReadError::new(bad_value(
                    row,
                    col,
                    &part.to_string(),
                    "is not finite",
                )));
            }
            add(row, col, value);
        }
        // Reaching the end also checks the sum of a compressed file.
        if !self.input.fill_buf().map_err(ReadError::io)?.is_empty() {
            return Err(ReadError::new("more data follows the last value; save one array a file"));
        }
        Ok(())
    }

    /// The row and the column of the value that is stored after `index` others.
    fn place(&self, index: usize) -> (usize, usize) {
        let Shape { rows, cols, .. } = self.shape;
        if self.fortran_order { (index % rows, index / rows) } else { (index / cols, index % cols) }
    }

    fn cut_short(&self, index: usize) -> ReadError {
        let ((row, col), shape) = (self.place(index), self.shape);
        let (row, col) = (row + 1, col + 1);
        ReadError::new(format!(
            "the file ends before the value in row {row}, column {col} of its {shape} matrix"
        ))
    }
}

/// The text of the header, and the number of bytes before the values.
fn read_header(input: &mut impl Read) -> Result<(String, u64), String> {
    let mut fill = |bytes: &mut [u8]| {
        input.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => "the file ends early".to_owned(),
            _ => error.to_string(),
        })
    };
    let (mut start, mut length) = ([0; 8], [0; 4]);
    fill(&mut start)?;
    let width = match start {
        [.., 1, _] => 2,
        [.., 2 | 3, _] => 4,
        [.., version, _] => return Err(format!("the version must be 1, 2 or 3, not {version}")),
    };
    fill(&mut length[..width])?;
    let length = u32::from_le_bytes(length);
    if length > LONGEST_HEADER {
        return Err(format!("its {length} bytes are over the limit of {LONGEST_HEADER}"));
    }
    let mut text = vec![0; length as usize];
    fill(&mut text)?;
    Ok((String::from_utf8_lossy(&text).into_owned(), (start.len() + width + text.len()) as u64))
}

/// The shape, the type and whether the order is Fortran's, from a Python dictionary.
fn parse_header(header: &str) -> Result<(Shape, Dtype, bool), String> {
    let text: String = header.replace('"', "'").split_whitespace().collect();
    let malformed = |key| format!("expected a value for '{key}' in {}", quote(header.trim()));
    let after = |key| text.split_once(&format!("'{key}':")).map_or("", |(_, rest)| rest);
    let between = |key, open, close| {
        let inside = after(key).strip_prefix(open).and_then(|rest| rest.split_once(close));
        inside.map(|(inside, _)| inside).ok_or_else(|| malformed(key))
    };
    if after("descr").starts_with('[') {
        return Err("the dtype is structured; save a plain array of numbers".into());
    }
    let dtype = Dtype::parse(between("descr", '\'', '\'')?)?;
    let fortran_order = match after("fortran_order").split([',', '}']).next() {
        Some("True") => true,
        Some("False") => false,
        _ => return Err(malformed("fortran_order")),
    };
    let tuple = between("shape", '(', ')')?;
    // Python 2 puts an L after long integers.
    let sizes: Option<Vec<usize>> =
        tuple.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok()).collect();
    let (rows, cols, vector) = match *sizes.ok_or_else(|| malformed("shape"))? {
        [rows] => (rows, 1, true),
        [rows, cols] => (rows, cols, false),
        ref sizes => {
            return Err(format!("the array has {} dimensions; reshape it to 1 or 2", sizes.len()));
        }
    };
    if rows.checked_mul(cols).is_none() {
        return Err(format!("no file can hold {rows} x {cols} values"));
    }
    let shape = Shape { rows, cols, complex: dtype.class == Class::Complex, vector };
    Ok((shape.nonempty()?, dtype, fortran_order))
}

impl Dtype {
    fn parse(descr: &str) -> Result<Self, String> {
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let (class, bytes) = match code.split_at_checked(1).map(|(c, n)| (c, n.parse::<usize>())) {
            Some(("b", Ok(1))) => (Class::Bool, 1),
            Some(("i", Ok(bytes @ (1 | 2 | 4 | 8)))) => (Class::Signed, bytes),
            Some(("u", Ok(bytes @ (1 | 2 | 4 | 8)))) => (Class::Unsigned, bytes),
            Some(("f", Ok(bytes @ (2 | 4 | 8)))) => (Class::Float, bytes),
            Some(("c", Ok(bytes @ (8 | 16)))) => (Class::Complex, bytes),
            other => {
                let what = if let Some(("O", _)) = other { "object".into() } else { quote(descr) };
                return Err(format!(
                    "the dtype {what} is not read; convert with astype(float) or astype(complex)"
                ));
            }
        };
        let native = !descr.starts_with(['<', '>']);
        let big_endian = descr.starts_with('>') || native && cfg!(target_endian = "big");
        Ok(Self { class, bytes, big_endian })
    }

    fn value(self, bytes: &[u8]) -> Complex<f64> {
        match self.class {
            Class::Bool => f64::from(bytes[0] != 0).into(),
            Class::Unsigned => (self.bits(bytes) as f64).into(),
            Class::Signed => {
                let unused = 64 - 8 * bytes.len();
                (((self.bits(bytes) << unused) as i64 >> unused) as f64).into()
            }
            Class::Float => self.float(bytes).into(),
            Class::Complex => {
                let (re, im) = bytes.split_at(bytes.len() / 2);
                Complex::new(self.float(re), self.float(im))
            }
        }
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, &byte: &u8| (bits << 8) | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }

    fn float(self, bytes: &[u8]) -> f64 {
        let bits = self.bits(bytes);
        match bytes.len() {
            2 => half(bits as u16),
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }
}

/// The value of an IEEE 754 number of 16 bits.
fn half(bits: u16) -> f64 {
    let size = match ((bits >> 10) & 31, bits & 1023) {
        (31, 0) => f64::INFINITY,
        (31, _) => f64::NAN,
        (0, fraction) => f64::from(fraction) / f64::from(1 << 24),
        (exponent, fraction) => {
            f64::from(1024 + fraction) * f64::from(1 << exponent) / f64::from(1 << 25)
        }
    };
    if bits >> 15 == 0 { size } else { -size }
}

/// Writes version 1, little-endian doubles, in C's order.
pub(super) fn write(shape: Shape, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let Shape { rows, cols, complex, vector } = shape;
    let descr = if complex { "<c16" } else { "<f8" };
    let sizes = if vector { format!("{rows},") } else { format!("{rows}, {cols}") };
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The values start at byte 128, a multiple of 64 as the format asks.
    out.write_all(MAGIC)?;
    out.write_all(&[1, 0, 118, 0])?;
    writeln!(out, "{header:117}")?;
    for row in 0..rows {
        for col in 0..cols {
            let value = entry(row, col);
            out.write_all(&value.re.to_le_bytes())?;
            if complex {
                out.write_all(&value.im.to_le_bytes())?;
            }
        }
    }
    Ok(())
}
