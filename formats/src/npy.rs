//! Reads NumPy's `.npy` files with `npyz`, within our limits, and writes them.

use std::io::{self, BufRead, BufReader, Read, Write};

use npyz::{DType, Deserialize, Endianness, NpyHeader, Order, TypeChar, TypeRead};
use num_complex::Complex;

use crate::ReadError;
use crate::error::{bad_value, quote};
use crate::shape::{Add, Entry, Shape};
use crate::source::{Input, Pass};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest header that is read, in bytes. A matrix of numbers has one of 128.
const LONGEST_HEADER: usize = 64 << 10;

/// Reads the next value, of whatever type it is stored as.
type NextValue = Box<dyn Fn(&mut BufReader<Input<'_>>) -> io::Result<Complex<f64>>>;

/// A file whose header has been read.
pub(crate) struct Reader<'a> {
    input: BufReader<Input<'a>>,
    pub(crate) shape: Shape,
    order: Order,
    next_value: NextValue,
}

impl<'a> Reader<'a> {
    /// Reads the header, and checks the file's length if that is known.
    pub(crate) fn new(pass: Pass<'a>) -> Result<Self, ReadError> {
        let fault = |cause| ReadError::new(format!("in the .npy header: {cause}"));
        let mut input = BufReader::with_capacity(1 << 16, pass.input);
        let RawHeader { text, bytes: header_bytes } =
            read_header(&pass.start, &mut input).map_err(fault)?;
        let header = parse_header(&text).map_err(fault)?;
        let dtype = header.dtype();
        let next_value = value_reader(&dtype).map_err(fault)?;
        let shape = shape(&header).map_err(fault)?;
        let reader = Self { input, shape, order: header.order(), next_value };

        if let Some(file_bytes) = pass.bytes
            && let Some(value_bytes) = dtype.num_bytes()
        {
            let stored = file_bytes.saturating_sub(header_bytes as u64) / value_bytes as u64;
            if stored < header.len() {
                return Err(reader.cut_short(stored as usize));
            }
        }
        Ok(reader)
    }

    pub(crate) fn read(mut self, add: &mut Add) -> Result<(), ReadError> {
        for index in 0..self.shape.rows * self.shape.cols {
            let value = (self.next_value)(&mut self.input).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => self.cut_short(index),
                _ => ReadError::io(error),
            })?;
            let (row, col) = self.place(index);
            if !value.is_finite() {
                let part = if value.re.is_finite() { value.im } else { value.re };
                let cause = bad_value(row, col, &part.to_string(), "is not finite");
                return Err(ReadError::new(cause));
            }
            add(row, col, value);
        }
        // Reaching the end also verifies the checksum of a compressed file.
        if !self.input.fill_buf().map_err(ReadError::io)?.is_empty() {
            return Err(ReadError::new("more data follows the last value; save one array a file"));
        }
        Ok(())
    }

    /// The row and the column of the value that is stored after `index` others.
    fn place(&self, index: usize) -> (usize, usize) {
        let Shape { rows, cols, .. } = self.shape;
        match self.order {
            Order::Fortran => (index % rows, index / rows),
            Order::C => (index / cols, index % cols),
        }
    }

    /// The error for a file that ends after `index` values.
    fn cut_short(&self, index: usize) -> ReadError {
        let (row, col) = self.place(index);
        ReadError::new(format!(
            "the file ends before the value in row {}, column {} of its {} matrix",
            row + 1,
            col + 1,
            self.shape
        ))
    }
}

/// A file's header, before it is parsed.
struct RawHeader {
    /// The dictionary, with single blanks between its words.
    text: String,
    /// The number of bytes before the first value.
    bytes: usize,
}

/// Reads the header of a file that begins with `start`.
///
/// `npyz` is not given this job, since it would allocate whatever length the header declares.
fn read_header(start: &[u8], input: &mut dyn Read) -> Result<RawHeader, String> {
    let (text_at, length) = match *start.strip_prefix(MAGIC).ok_or("its first bytes are missing")? {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        [] | [1..=3, ..] => return Err("the file ends early".into()),
        [version, ..] => return Err(format!("the version must be 1, 2 or 3, not {version}")),
    };
    if length > LONGEST_HEADER {
        return Err(format!("its {length} bytes are over the limit of {LONGEST_HEADER}"));
    }
    let mut bytes = vec![0; text_at + length];
    input.read_exact(&mut bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file ends early".to_owned(),
        _ => error.to_string(),
    })?;
    let text = String::from_utf8_lossy(&bytes[text_at..]).replace('\0', " ");
    Ok(RawHeader {
        text: text.split_whitespace().collect::<Vec<_>>().join(" "),
        bytes: bytes.len(),
    })
}

/// Has `npyz` parse a header, within our limits.
fn parse_header(text: &str) -> Result<NpyHeader, String> {
    let malformed = || {
        let start: String = text.chars().take(200).collect();
        format!("expected a dtype such as '<f8', 'fortran_order' and 'shape', found {start:?}")
    };
    let text = respelt(text);
    // `npyz` backtracks through nested brackets, and multiplies the sizes unchecked.
    if text.matches(['(', '[', '{']).count() > 2 {
        return Err("the dtype is structured, or has a unit; save a plain array of numbers".into());
    }
    let sizes = text.split(['(', '[', ')', ']']).nth(1).unwrap_or_default();
    let mut values = 1_usize;
    for size in sizes.split(',').map(str::trim).filter(|size| !size.is_empty()) {
        let size: usize = size.parse().map_err(|_| malformed())?;
        let too_many = || format!("no file can hold the values of the shape {}", quote(sizes));
        values = values.checked_mul(size.max(1)).ok_or_else(too_many)?;
    }
    let length = (text.len() as u32).to_le_bytes();
    let bytes = [MAGIC, &[3, 0], &length, text.as_bytes()].concat();
    NpyHeader::from_reader(&bytes[..]).map_err(|_| malformed())
}

/// A header without the spellings that NumPy reads and `npyz` does not: Python 2's `2L` and
/// `u'shape'`, and a dtype that leaves its byte order to the machine.
fn respelt(header: &str) -> String {
    let native = if cfg!(target_endian = "big") { '>' } else { '<' };
    let mut parts: Vec<String> = header.split(['\'', '"']).map(String::from).collect();
    for between_strings in parts.iter_mut().step_by(2) {
        *between_strings = between_strings.trim_end_matches('u').replace('L', "");
    }
    if let Some(key) = parts.iter().position(|part| part == "descr")
        && let Some(dtype) = parts.get_mut(key + 2)
        && !dtype.starts_with(['<', '>'])
    {
        *dtype = format!("{native}{}", dtype.trim_start_matches(['=', '|']));
    }
    parts.join("'")
}

fn shape(header: &NpyHeader) -> Result<Shape, String> {
    let complex =
        matches!(header.dtype(), DType::Plain(code) if code.type_char() == TypeChar::Complex);
    match *header.shape() {
        [rows] => Ok(Shape { vector: true, ..Shape::new(rows as usize, 1, complex)? }),
        [rows, cols] => Shape::new(rows as usize, cols as usize, complex),
        ref sizes => Err(format!("the array has {} dimensions; reshape it to 1 or 2", sizes.len())),
    }
}

fn value_reader(dtype: &DType) -> Result<NextValue, String> {
    let DType::Plain(code) = dtype else {
        return Err("the dtype is structured; save a plain array of numbers".into());
    };
    match (code.type_char(), code.size_field()) {
        (TypeChar::Bool, 1) => {
            // Any byte but 0 is true to NumPy, while `npyz` takes only 1.
            converting(&plain("|u1"), |byte: u8| f64::from(byte != 0).into())
        }
        (TypeChar::Int, 1) => converting(dtype, |value: i8| f64::from(value).into()),
        (TypeChar::Int, 2) => converting(dtype, |value: i16| f64::from(value).into()),
        (TypeChar::Int, 4) => converting(dtype, |value: i32| f64::from(value).into()),
        (TypeChar::Int, 8) => converting(dtype, |value: i64| (value as f64).into()),
        (TypeChar::Uint, 1) => converting(dtype, |value: u8| f64::from(value).into()),
        (TypeChar::Uint, 2) => converting(dtype, |value: u16| f64::from(value).into()),
        (TypeChar::Uint, 4) => converting(dtype, |value: u32| f64::from(value).into()),
        (TypeChar::Uint, 8) => converting(dtype, |value: u64| (value as f64).into()),
        (TypeChar::Float, 2) => {
            // Reading the bits saves building the `half` crate and its procedural macros.
            let bits = if code.endianness() == Endianness::Big { ">u2" } else { "<u2" };
            converting(&plain(bits), |bits: u16| half(bits).into())
        }
        (TypeChar::Float, 4) => converting(dtype, |value: f32| f64::from(value).into()),
        (TypeChar::Float, 8) => converting(dtype, |value: f64| value.into()),
        (TypeChar::Complex, 8) => {
            converting(dtype, |value: Complex<f32>| Complex::new(value.re.into(), value.im.into()))
        }
        (TypeChar::Complex, 16) => converting(dtype, |value: Complex<f64>| value),
        (class, _) => {
            let what =
                if class == TypeChar::Object { "object".into() } else { quote(&code.to_string()) };
            Err(format!(
                "the dtype {what} is not read; convert with astype(float) or astype(complex)"
            ))
        }
    }
}

fn plain(code: &'static str) -> DType {
    DType::Plain(code.parse().expect("the code is one of NumPy's"))
}

/// A reader of values that are stored as `T`.
fn converting<T: Deserialize + 'static>(
    dtype: &DType,
    convert: impl Fn(T) -> Complex<f64> + 'static,
) -> Result<NextValue, String> {
    let reader = T::reader(dtype).map_err(|error| error.to_string())?;
    Ok(Box::new(move |input| reader.read_one(input).map(&convert)))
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
pub(crate) fn write(shape: Shape, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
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
