//! Reads lists of a matrix's entries: a row, a column and a value on each line.
//!
//! The list is a table like any other, and the `csv` module cuts it up. Only the whole list shows
//! whether it counts from 0 or 1, and whether its first line gives the sizes or is an entry.

use num_complex::Complex;

use crate::ReadError;
use crate::csv::{self, Row};
use crate::lines::Lines;
use crate::shape::{Add, Shape};
use crate::triplet_sizes::{DeclaredSizes, LARGEST_INDEX, as_index};

/// How the lines of a list become entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Numbering {
    pub(crate) shape: Shape,
    /// The number of the first row and the first column: 0 or 1.
    base: usize,
    /// Whether the first line has the numbers of rows, columns and entries.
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
struct ListSummary {
    first: Option<FirstLine>,
    /// The number of lines after the first.
    others: usize,
    /// The largest row and column after the first line.
    last_row: usize,
    last_col: usize,
    /// Whether a line after the first has row or column 0.
    has_zero: bool,
    /// The number of later lines whose row and column are at most those of the first.
    enclosed: usize,
    /// Whether the lines have a fourth column, for the imaginary part.
    has_four_columns: bool,
}

/// The first line of a list, which is an entry or gives the sizes.
#[derive(Clone, Copy)]
struct FirstLine {
    triplet: Triplet,
    line: u64,
    sizes: Option<DeclaredSizes>,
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

/// Gives `take` each line of a list with its index, and returns how the list is numbered.
fn scan(lines: Lines, take: &mut dyn FnMut(usize, Triplet)) -> Result<Numbering, ReadError> {
    let mut survey = ListSummary::default();
    let table = csv::read_list(lines, &mut |row| {
        let triplet = Triplet::new(row.values)?;
        survey.take(row, triplet);
        take(row.index, triplet);
        Ok(())
    })?;
    survey.numbering(table.complex)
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

impl ListSummary {
    fn take(&mut self, row: Row, triplet: Triplet) {
        let Some(first) = self.first else {
            self.has_four_columns = row.values.len() == 4;
            self.first = Some(FirstLine { triplet, line: row.line, sizes: DeclaredSizes::of(row) });
            return;
        };
        self.others += 1;
        self.last_row = self.last_row.max(triplet.row);
        self.last_col = self.last_col.max(triplet.col);
        self.has_zero |= triplet.row == 0 || triplet.col == 0;
        self.enclosed +=
            usize::from(triplet.row <= first.triplet.row && triplet.col <= first.triplet.col);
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

    /// Whether the first line gives the sizes. A line that could as well be an entry is an error.
    fn starts_with_sizes(&self, first: FirstLine, base: usize) -> Result<bool, ReadError> {
        let Some(DeclaredSizes { rows, cols, entries }) = first.sizes else { return Ok(false) };
        if self.others == 0 && [rows, cols] == [1, 1] {
            return Ok(false);
        }
        let used_rows = self.last_row + 1 - base;
        let used_cols = self.last_col + 1 - base;
        let counts_others = entries == self.others;
        if counts_others && used_rows == rows && used_cols == cols {
            return Ok(true);
        }
        // Sizes that the list contradicts, as when it was cut short, must not become an entry.
        let encloses_all = self.enclosed == self.others;
        let nearly_fits = 2 * self.enclosed > self.others && 2 * entries >= self.others;
        let could_fill = (rows.max(cols)..=rows.saturating_mul(cols)).contains(&entries);
        if encloses_all || nearly_fits || counts_others && could_fill {
            let cause = format!(
                "this line could declare a {rows} x {cols} matrix with {entries} entries, but {} \
                 follow, and they span {used_rows} x {used_cols}; if it has the sizes, correct \
                 them or replace it by an entry of 0 in the last row and column, and if it is an \
                 entry, write its row and column in digits and its value as {entries}.0",
                self.others
            );
            return Err(ReadError::on_line(first.line, cause));
        }
        Ok(false)
    }
}
