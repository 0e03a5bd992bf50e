//! Parses a Matrix Market file.

use std::fmt;
use std::io::Read;

use super::ReadError;
use super::lines::Lines;

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

/// A file whose header has been read.
pub struct Reader<R> {
    lines: Lines<R>,
    rows: usize,
    cols: usize,
    /// The number of entries of a coordinate file; `None` for an array.
    coordinates: Option<u64>,
    pattern: bool,
    symmetry: Symmetry,
}

impl<R: Read> Reader<R> {
    /// Reads the banner and the sizes, and nothing more.
    ///
    /// # Errors
    /// If they are missing or malformed, or the matrix is complex.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let mut lines = Lines::new(input);
        if !lines.advance()? {
            return Err(lines.error("the file is empty"));
        }
        let (coordinate, pattern, symmetry) =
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
        if symmetry != Symmetry::General && rows != cols {
            return Err(lines.error(format!("a symmetric matrix cannot be {rows} x {cols}")));
        }
        Ok(Self { lines, rows, cols, coordinates, pattern, symmetry })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Calls `add(row, column, value)`, counting from zero, for each entry and for the mirror
    /// image that symmetry implies. An entry can come more than once, and is then to be summed.
    ///
    /// # Errors
    /// If an entry is malformed, out of range or not finite, or there are too few or too many.
    pub fn for_each(mut self, mut add: impl FnMut(usize, usize, f64)) -> Result<(), ReadError> {
        let symmetry = self.symmetry;
        let mut mirrored = |row, col, value: f64| {
            add(row, col, value);
            if row != col && symmetry != Symmetry::General {
                add(col, row, if symmetry == Symmetry::Skew { -value } else { value });
            }
        };
        match self.coordinates {
            Some(entries) => self.read_coordinates(entries, &mut mirrored),
            None => self.read_array(&mut mirrored),
        }
    }

    fn read_coordinates(
        &mut self,
        entries: u64,
        add: &mut impl FnMut(usize, usize, f64),
    ) -> Result<(), ReadError> {
        let mut triangle = None;
        for read in 0..entries {
            if !next_data(&mut self.lines)? {
                return Err(self
                    .lines
                    .error(format!("the file ends after {read} of its {entries} entries")));
            }
            let (row, col, value) = self.coordinate().map_err(|cause| self.fault(cause))?;
            // With both triangles present, mirroring would silently double the entries.
            if self.symmetry != Symmetry::General
                && row != col
                && *triangle.get_or_insert(row > col) != (row > col)
            {
                return Err(self.lines.error(
                    "the file has entries on both sides of the diagonal, but a symmetric one \
                     stores one triangle; if it holds the whole matrix, call it \"general\"",
                ));
            }
            add(row, col, value);
        }
        if next_data(&mut self.lines)? {
            return Err(self
                .lines
                .error(format!("there are more entries than the {entries} declared")));
        }
        Ok(())
    }

    fn coordinate(&self) -> Result<(usize, usize, f64), String> {
        let mut words = words(self.lines.text());
        let (row, col, value) = match (std::array::from_fn(|_| words.next()), self.pattern) {
            ([Some(row), Some(col), Some(value), None], false) => (row, col, Some(value)),
            ([Some(row), Some(col), None, None], true) => (row, col, None),
            (_, pattern) => {
                let wanted =
                    if pattern { "a row and a column" } else { "a row, a column and a value" };
                return Err(format!("expected {wanted}, found {}", quote(self.lines.text())));
            }
        };
        let index = |what, word: &str, count| match word.parse::<usize>() {
            Ok(index) if (1..=count).contains(&index) => Ok(index - 1),
            _ => Err(format!("the {what} must be from 1 to {count}, not {}", quote(word))),
        };
        let (row, col) = (index("row", row, self.rows)?, index("column", col, self.cols)?);
        Ok((row, col, value.map_or(Ok(1.0), |word| number(word, row, col))?))
    }

    fn read_array(&mut self, add: &mut impl FnMut(usize, usize, f64)) -> Result<(), ReadError> {
        let (rows, cols, symmetry) = (self.rows, self.cols, self.symmetry);
        let first_row = move |col: usize| match symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric => col,
            Symmetry::Skew => col + 1,
        };
        let cols = if rows == 0 { 0 } else { cols };
        let mut places =
            (0..cols).flat_map(|col| (first_row(col)..rows).map(move |row| (row, col)));
        while next_data(&mut self.lines)? {
            let mut words = words(self.lines.text());
            let (Some(word), None) = (words.next(), words.next()) else {
                // Rows written across the lines would silently give the transpose.
                let found = quote(self.lines.text());
                return Err(self
                    .fault(format!("expected one value a line, column by column, found {found}")));
            };
            let Some((row, col)) = places.next() else {
                return Err(self.lines.error("there are more values than the sizes allow"));
            };
            add(row, col, number(word, row, col).map_err(|cause| self.fault(cause))?);
        }
        places.next().map_or(Ok(()), |(row, col)| {
            let (row, col) = (row + 1, col + 1);
            Err(self
                .lines
                .error(format!("the file ends before the value in row {row}, column {col}")))
        })
    }

    /// An error in an entry.
    fn fault(&self, cause: String) -> ReadError {
        let cut =
            if self.lines.was_ended() { "" } else { "; the file ends in the middle of this line" };
        self.lines.error(cause + cut)
    }
}

impl<R> fmt::Debug for Reader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("rows", &self.rows)
            .field("cols", &self.cols)
            .finish_non_exhaustive()
    }
}

/// Whether the file has coordinates, whether it has no values, and its symmetry.
fn banner(line: &str) -> Result<(bool, bool, Symmetry), String> {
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
    let pattern = match field {
        "real" | "double" | "integer" => false,
        "pattern" if coordinate => true,
        _ => return Err(unknown("field", field, "real, integer or, with coordinates, pattern")),
    };
    let symmetry = match symmetry {
        "general" => Symmetry::General,
        "symmetric" | "hermitian" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::Skew,
        _ => {
            return Err(unknown(
                "symmetry",
                symmetry,
                "general, symmetric, skew-symmetric or hermitian",
            ));
        }
    };
    Ok((coordinate, pattern, symmetry))
}

/// The words of a line, up to any comment.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('%').next().unwrap_or_default().split_whitespace()
}

/// Moves to the next line that is not a comment, and returns whether there is one.
fn next_data(lines: &mut Lines<impl Read>) -> Result<bool, ReadError> {
    while lines.advance()? {
        if !lines.text().starts_with('%') {
            return Ok(true);
        }
    }
    Ok(false)
}

fn number(word: &str, row: usize, col: usize) -> Result<f64, String> {
    let place = || format!("the value in row {}, column {}, {},", row + 1, col + 1, quote(word));
    match word.parse::<f64>().or_else(|_| word.replace(['d', 'D'], "e").parse()) {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(_) => Err(format!("{} is not finite", place())),
        Err(_) if word.contains(',') => {
            Err(format!("{} has a comma; use a decimal point", place()))
        }
        Err(_) => Err(format!("{} is not a number", place())),
    }
}

/// The start of some of the file's text, with control characters escaped.
fn quote(text: &str) -> String {
    let start: String = text.chars().take(48).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
