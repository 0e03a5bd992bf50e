//! Reads and writes Matrix Market files.

use std::io::{self, Write};

use num_complex::Complex;

use crate::error::quote;
use crate::lines::Lines;
use crate::shape::{Add, Entry, Shape};
use crate::symmetry::{Mirror, Symmetry};
use crate::{ReadError, number};

#[derive(Clone, Copy, PartialEq)]
enum ValueType {
    Pattern,
    Real,
    Complex,
}

/// The first line of a file.
struct Banner {
    /// Whether each entry has its row and column. Otherwise the values come column by column.
    coordinate: bool,
    field: ValueType,
    symmetry: Symmetry,
}

/// A file whose header has been read.
pub(crate) struct Reader<'a> {
    lines: Lines<'a>,
    pub(crate) shape: Shape,
    /// The number of entries of a coordinate file; `None` for an array.
    coordinates: Option<u64>,
    field: ValueType,
    mirror: Mirror,
}

impl<'a> Reader<'a> {
    /// Reads the banner, which is the current line, and the sizes.
    pub(crate) fn new(mut lines: Lines<'a>) -> Result<Self, ReadError> {
        let Banner { coordinate, field, symmetry } =
            banner(lines.text()).map_err(|cause| lines.error(cause))?;
        if !next_data(&mut lines)? {
            return Err(lines.error("the file ends before the line with the sizes"));
        }
        let sizes: Option<Vec<usize>> = words(lines.text()).map(|word| word.parse().ok()).collect();
        let (rows, cols, coordinates) = match (coordinate, sizes.as_deref()) {
            (true, Some(&[rows, cols, entries])) => (rows, cols, Some(entries as u64)),
            (false, Some(&[rows, cols])) => (rows, cols, None),
            _ => {
                let wanted =
                    if coordinate { "rows, columns and entries" } else { "rows and columns" };
                let found = quote(lines.text());
                return Err(lines.error(format!("expected the numbers of {wanted}, found {found}")));
            }
        };
        let in_sizes = |cause| lines.error(cause);
        let shape = Shape::new(rows, cols, field == ValueType::Complex).map_err(in_sizes)?;
        let mirror = Mirror::new(symmetry, shape).map_err(in_sizes)?;
        Ok(Self { lines, shape, coordinates, field, mirror })
    }

    /// Gives each entry, and the mirror image that symmetry implies.
    pub(crate) fn read(mut self, add: &mut Add) -> Result<(), ReadError> {
        match self.coordinates {
            Some(entries) => self.read_coordinates(entries, add),
            None => self.read_array(add),
        }
    }

    fn read_coordinates(&mut self, entries: u64, add: &mut Add) -> Result<(), ReadError> {
        for read in 0..entries {
            if !next_data(&mut self.lines)? {
                return Err(self
                    .lines
                    .error(format!("the file ends after {read} of its {entries} entries")));
            }
            let (row, col, value) =
                self.coordinate().map_err(|cause| self.lines.entry_error(cause))?;
            self.mirror.add(row, col, value, add).map_err(|cause| self.lines.error(cause))?;
        }
        if next_data(&mut self.lines)? {
            return Err(self
                .lines
                .error(format!("there are more entries than the {entries} declared")));
        }
        Ok(())
    }

    /// Parses the current line of a coordinate file into a row, a column and a value.
    fn coordinate(&self) -> Result<(usize, usize, Complex<f64>), String> {
        let mut words = words(self.lines.text());
        let (row, col, re, im) = match (std::array::from_fn(|_| words.next()), self.field) {
            ([Some(row), Some(col), None, _, _], ValueType::Pattern) => (row, col, "1", None),
            ([Some(row), Some(col), Some(re), None, _], ValueType::Real) => (row, col, re, None),
            ([Some(row), Some(col), Some(re), im @ Some(_), None], ValueType::Complex) => {
                (row, col, re, im)
            }
            (_, field) => {
                let wanted = match field {
                    ValueType::Pattern => "a row and a column",
                    ValueType::Real => "a row, a column and a value",
                    ValueType::Complex => "a row, a column, a real part and an imaginary part",
                };
                return Err(format!("expected {wanted}, found {}", quote(self.lines.text())));
            }
        };
        let row = number::index("row", row, self.shape.rows)?;
        let col = number::index("column", col, self.shape.cols)?;
        Ok((row, col, value(re, im, row, col)?))
    }

    fn read_array(&mut self, add: &mut Add) -> Result<(), ReadError> {
        let Shape { rows, cols, complex, .. } = self.shape;
        let symmetry = self.mirror.symmetry;
        let first_row = move |col: usize| match symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric | Symmetry::Hermitian => col,
            Symmetry::Skew => col + 1,
        };
        let mut places =
            (0..cols).flat_map(|col| (first_row(col)..rows).map(move |row| (row, col)));
        while next_data(&mut self.lines)? {
            let mut words = words(self.lines.text());
            let (re, im) = match std::array::from_fn(|_| words.next()) {
                [Some(re), im, None] if im.is_some() == complex => (re, im),
                // Rows written across the lines would silently give the transpose.
                _ => {
                    let wanted = if complex { "a real and an imaginary part" } else { "one value" };
                    let found = quote(self.lines.text());
                    return Err(self.lines.entry_error(format!(
                        "expected {wanted} a line, column by column, found {found}"
                    )));
                }
            };
            let Some((row, col)) = places.next() else {
                return Err(self.lines.error("there are more values than the sizes allow"));
            };
            let value = value(re, im, row, col).map_err(|cause| self.lines.entry_error(cause))?;
            self.mirror.add(row, col, value, add).map_err(|cause| self.lines.error(cause))?;
        }
        if let Some((row, col)) = places.next() {
            let place = format!("row {}, column {}", row + 1, col + 1);
            return Err(self.lines.error(format!("the file ends before the value in {place}")));
        }
        Ok(())
    }
}

/// Whether a line is meant as a banner, well formed or not.
pub(crate) fn is_banner(line: &str) -> bool {
    let start = line.trim_start_matches('%').trim_start().get(.."matrixmarket".len());
    start.is_some_and(|start| start.eq_ignore_ascii_case("matrixmarket"))
}

fn banner(line: &str) -> Result<Banner, String> {
    let lower = line.to_lowercase();
    let words: Vec<_> = lower.trim_start_matches('%').split_whitespace().collect();
    let ["matrixmarket", "matrix", format, field, symmetry] = words[..] else {
        let example = "%%MatrixMarket matrix coordinate real general";
        return Err(format!("expected a banner such as {example:?}, found {}", quote(line)));
    };
    let unknown = |what, word, known| format!("the {what} must be {known}, not {}", quote(word));
    let coordinate = match format {
        "coordinate" => true,
        "array" => false,
        _ => return Err(unknown("format", format, "coordinate or array")),
    };
    let field = match field {
        "real" | "double" | "integer" | "unsigned-integer" => ValueType::Real,
        "complex" => ValueType::Complex,
        "pattern" if coordinate => ValueType::Pattern,
        _ => {
            let known = "real, integer, complex or, with coordinates, pattern";
            return Err(unknown("field", field, known));
        }
    };
    let symmetry = match symmetry {
        "general" => Symmetry::General,
        "hermitian" => Symmetry::Hermitian,
        "symmetric" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::Skew,
        _ => {
            return Err(unknown(
                "symmetry",
                symmetry,
                "general, symmetric, skew-symmetric or hermitian",
            ));
        }
    };
    Ok(Banner { coordinate, field, symmetry })
}

/// The words of a line, up to any comment.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('%').next().unwrap_or_default().split_whitespace()
}

/// Moves to the next line that is not a comment, and returns whether there is one.
fn next_data(lines: &mut Lines) -> Result<bool, ReadError> {
    while lines.advance()? {
        if !lines.text().starts_with('%') {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Parses the parts of the entry in a row and a column from zero.
fn value(re: &str, im: Option<&str>, row: usize, col: usize) -> Result<Complex<f64>, String> {
    let part = |word| number::finite(word, row, col);
    Ok(Complex::new(part(re)?, im.map_or(Ok(0.0), part)?))
}

/// Writes a general array.
pub(crate) fn write(shape: Shape, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let Shape { rows, cols, complex, .. } = shape;
    let field = if complex { "complex" } else { "real" };
    writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {cols}")?;
    for col in 0..cols {
        for row in 0..rows {
            let Complex { re, im } = entry(row, col);
            if complex { writeln!(out, "{re:e} {im:e}") } else { writeln!(out, "{re:e}") }?;
        }
    }
    Ok(())
}
