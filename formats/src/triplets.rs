//! Reads lists of a matrix's entries: a row, a column and a value on each line.
//!
//! The list is a table like any other, and the `csv` module cuts it up. Only the whole list shows
//! whether it counts from 0 or 1, and whether its first line gives the sizes or is an entry.

use num_complex::Complex;

use crate::csv::{self, Row};
use crate::lines::Lines;
use crate::{Add, ReadError, Shape};

/// No index is larger, so that every index is exact as a double and no sum of two overflows.
const LARGEST_INDEX: f64 = u32::MAX as f64;

/// How the lines of a list become entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Numbering {
    pub(crate) shape: Shape,
    /// The number of the first row and the first column: 0 or 1.
    base: usize,
    /// The first line has the numbers of rows, columns and entries.
    has_sizes: bool,
}

/// A line of the list, with its row and column as written.
#[derive(Clone, Copy)]
struct Triplet {
    row: usize,
    col: usize,
    value: Complex<f64>,
}

/// What the lines of a list have shown.
#[derive(Default)]
struct Survey {
    first: Option<First>,
    /// The number of lines after the first.
    others: usize,
    /// The largest row and column after the first line.
    last_row: usize,
    last_col: usize,
    /// A line after the first has row or column 0.
    has_zero: bool,
    /// A later line has the row and the column of the first.
    repeats_first: bool,
    /// The lines have a fourth column, for the imaginary part.
    has_four_columns: bool,
}

#[derive(Clone, Copy)]
struct First {
    triplet: Triplet,
    line: u64,
    /// The third number, if the line is three positive numbers in digits alone, as sizes are.
    count: Option<usize>,
}

impl Numbering {
    /// Reads a whole list, to find out how it is numbered.
    pub(crate) fn find(lines: Lines) -> Result<Self, ReadError> {
        scan(lines, &mut |_, _| {})
    }

    /// Gives each entry of a list, and returns how the list has turned out to be numbered.
    pub(crate) fn read(self, lines: Lines, add: &mut Add) -> Result<Self, ReadError> {
        scan(lines, &mut |index, Triplet { row, col, value }| {
            let is_entry = index > 0 || !self.has_sizes;
            if is_entry && row >= self.base && col >= self.base {
                add(row - self.base, col - self.base, value);
            }
        })
    }
}

fn scan(lines: Lines, take: &mut dyn FnMut(usize, Triplet)) -> Result<Numbering, ReadError> {
    let mut survey = Survey::default();
    let table = csv::read_list(lines, &mut |row| {
        let triplet = Triplet::new(row.values)?;
        survey.take(row, triplet);
        take(row.index, triplet);
        Ok(())
    })?;
    survey.numbering(table.complex)
}

/// The row or column that a value is, if it is a whole number that can be one.
pub(crate) fn as_index(value: Complex<f64>) -> Option<usize> {
    let is_index =
        value.im == 0.0 && value.re.fract() == 0.0 && (0.0..=LARGEST_INDEX).contains(&value.re);
    if is_index { Some(value.re as usize) } else { None }
}

impl Triplet {
    fn new(values: &[Complex<f64>]) -> Result<Self, String> {
        let value = match *values {
            [_, _, value] => value,
            [_, _, re, im] if re.im == 0.0 && im.im == 0.0 => Complex::new(re.re, im.re),
            _ => {
                return Err(format!(
                    "expected a row, a column and a value, or its real and imaginary parts; found \
                     {} numbers",
                    values.len()
                ));
            }
        };
        let index = |what, value: Complex<f64>| {
            as_index(value).ok_or_else(|| {
                let found =
                    if value.im == 0.0 { format!("{:?}", value.re) } else { "complex".into() };
                format!("the {what} must be a whole number from 0 to {LARGEST_INDEX}, not {found}")
            })
        };
        Ok(Self { row: index("row", values[0])?, col: index("column", values[1])?, value })
    }
}

impl Survey {
    fn take(&mut self, row: Row, triplet: Triplet) {
        let Some(first) = self.first else {
            self.has_four_columns = row.values.len() == 4;
            let could_be_sizes = row.in_digits
                && !self.has_four_columns
                && row.values.iter().all(|value| value.re > 0.0);
            let count = if could_be_sizes { Some(triplet.value.re as usize) } else { None };
            self.first = Some(First { triplet, line: row.line, count });
            return;
        };
        self.others += 1;
        self.last_row = self.last_row.max(triplet.row);
        self.last_col = self.last_col.max(triplet.col);
        self.has_zero |= triplet.row == 0 || triplet.col == 0;
        self.repeats_first |= triplet.row == first.triplet.row && triplet.col == first.triplet.col;
    }

    fn numbering(&self, complex: bool) -> Result<Numbering, ReadError> {
        let Some(first) = self.first else { return Err(ReadError::new("the list is empty")) };
        let Triplet { row, col, .. } = first.triplet;
        let base = if self.has_zero || row == 0 || col == 0 { 0 } else { 1 };
        let has_sizes = self.starts_with_sizes(first, base)?;
        let (rows, cols) = if has_sizes {
            (row, col)
        } else {
            (self.last_row.max(row) + 1 - base, self.last_col.max(col) + 1 - base)
        };
        let shape = Shape::new(rows, cols, complex || self.has_four_columns);
        Ok(Numbering { shape: shape.map_err(ReadError::new)?, base, has_sizes })
    }

    /// Whether the first line gives the sizes. It is an error if the line only might.
    fn starts_with_sizes(&self, first: First, base: usize) -> Result<bool, ReadError> {
        let Some(count) = first.count.filter(|_| self.others > 0) else { return Ok(false) };
        let Triplet { row: rows, col: cols, .. } = first.triplet;
        let used_rows = self.last_row + 1 - base;
        let used_cols = self.last_col + 1 - base;
        let counts_others = count == self.others;
        if counts_others && used_rows == rows && used_cols == cols {
            return Ok(true);
        }
        // Sizes that the list contradicts, as when it was cut short, must not become an entry.
        let encloses_others = used_rows <= rows && used_cols <= cols;
        let is_doubtful = encloses_others || counts_others && self.repeats_first;
        if is_doubtful && count <= rows.saturating_mul(cols) {
            let cause = format!(
                "this line could declare a {rows} x {cols} matrix with {count} entries, but {} \
                 follow, and they span {used_rows} x {used_cols}; if it has the sizes, correct \
                 them or replace it by an entry of 0 in the last row and column, and if it is an \
                 entry, write its value as {count}.0",
                self.others
            );
            return Err(ReadError::on_line(first.line, cause));
        }
        Ok(false)
    }
}
