//! Reads the rows of a table, and refuses those that could mean other numbers.

use std::borrow::Cow;

use num_complex::Complex;

use super::cells::{Cell, could_be_grouped};
use super::layout::{Labels, TableLayout, counts_from};
use super::row::{Row, TakeRow};
use crate::error::{bad_value, quote};
use crate::shape::Shape;
use crate::{ReadError, number};

/// What the rows so far have shown.
pub(super) struct Table {
    pub(super) shape: Shape,
    /// The values of the current row.
    values: Vec<Complex<f64>>,
    /// How many values at the start of the current row are in digits alone.
    leading_in_digits: usize,
    /// How the first value is written. A table that has pairs has nothing else.
    notation: Option<Notation>,
    mark: Option<DecimalMark>,
    /// The number of values that are written with neither a decimal mark nor an exponent.
    whole: usize,
    /// Whether the first row is 0, 1, 2 and so on.
    first_row_counts: bool,
    /// For a base of 0 and of 1, whether the first column counts up from that base.
    first_col_counts: [bool; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Plain,
    /// A complex number in brackets, such as `(0,2)`.
    Pair,
}

/// The decimal mark, and where it first occurs.
struct DecimalMark {
    mark: char,
    line: u64,
    example: String,
    /// Whether the mark could separate thousands wherever it has occurred.
    could_group: bool,
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            shape: Shape::default(),
            values: Vec::new(),
            leading_in_digits: 0,
            notation: None,
            mark: None,
            whole: 0,
            first_row_counts: false,
            first_col_counts: [true; 2],
        }
    }

    /// Reads a line, which is no comment, and gives its row to `take`.
    pub(super) fn read_line(
        &mut self,
        layout: &TableLayout,
        line: u64,
        text: &str,
        take: &mut TakeRow,
    ) -> Result<(), ReadError> {
        if line < layout.first_line || layout.splitter.is_empty_row(text) {
            return Ok(());
        }
        let on_line = |cause| ReadError::on_line(line, cause);
        let index = self.shape.rows;
        self.row(layout, line, text).map_err(on_line)?;
        let leading_in_digits = self.leading_in_digits;
        take(Row { index, line, values: &self.values, leading_in_digits }).map_err(on_line)
    }

    /// Parses a line into `values`, and counts it as a row.
    fn row(&mut self, layout: &TableLayout, line: u64, text: &str) -> Result<(), String> {
        let row = self.shape.rows;
        let mut cells = layout.splitter.cells(text);
        if let Some(cell) = cells.by_ref().take(layout.margin).find(|cell| !cell.is_empty()) {
            let found = quote(cell.text);
            return Err(format!("{found} is in a column that is empty above; fill that with 0"));
        }
        if layout.labels != Labels::None
            && let Some(label) = cells.next()
        {
            self.check_label(layout.labels, label)?;
        }
        for (base, counts) in self.first_col_counts.iter_mut().enumerate() {
            *counts = *counts && counts_from(base + row, cells.clone().take(1));
        }
        if row == 0 {
            self.first_row_counts = counts_from(0, cells.clone());
        }
        self.values.clear();
        self.leading_in_digits = 0;
        let mut gap = None;
        for (col, cell) in cells.enumerate() {
            if cell.is_empty() {
                gap.get_or_insert(col);
                continue;
            }
            if let Some(col) = gap {
                return Err(empty_cell(row, col));
            }
            let value = self.value(line, cell.text);
            self.values.push(value.map_err(|fault| bad_value(row, col, cell.text, &fault))?);
        }
        let count = self.values.len();
        if count == 0 {
            return Err(empty_cell(row, 0));
        }
        if count == 1 && self.notation == Some(Notation::Pair) && is_python_tuple(text) {
            return Err(format!(
                "{} could be a complex number or a row of two values; remove the space if it is \
                 a number, and the brackets if it is a row",
                quote(text)
            ));
        }
        let cols = self.shape.cols;
        let first = layout.first_line;
        if row > 0 && count != cols {
            let commas =
                if layout.splitter.separator == ',' { ", and no comma in a number" } else { "" };
            return Err(format!(
                "the row {} has length {count}, but that on line {first} has {cols}; give every \
                 row the same length, with 0 in an empty cell{commas}",
                quote(text)
            ));
        }
        self.shape.rows = row + 1;
        self.shape.cols = count;
        Ok(())
    }

    fn check_label(&self, labels: Labels, label: Cell) -> Result<(), String> {
        let wanted = match labels {
            Labels::Names if !label.is_name() => "a row's name".to_owned(),
            Labels::Counting(base) if label.text.parse() != Ok(base + self.shape.rows) => {
                format!("the row number {}", base + self.shape.rows)
            }
            _ => return Ok(()),
        };
        Err(format!(
            "the first column seems to hold labels, but has {} for {wanted}; save the values \
             alone (in pandas, index=False and header=False), with 0 in an empty cell",
            quote(label.text)
        ))
    }

    /// Parses a cell, and holds it to the notation and the decimal mark of the cells before it.
    fn value(&mut self, line: u64, text: &str) -> Result<Complex<f64>, String> {
        let pair = number::pair(text);
        let notation = if pair.is_some() { Notation::Pair } else { Notation::Plain };
        // Beside plain numbers, "(1,5)" is as likely an accountant's -1,5 or an entry's place.
        if *self.notation.get_or_insert(notation) != notation {
            return Err("is not written like the first value; write every value as a pair \
                        (re,im), or none, with a minus sign for a negative number"
                .into());
        }
        if let Some(pair) = pair {
            self.shape.complex = true;
            return if pair.is_finite() { Ok(pair) } else { Err("is not finite".into()) };
        }

        let point = text.contains('.');
        let comma = text.contains(',');
        let respelt = if comma { Cow::from(text.replace(',', ".")) } else { Cow::from(text) };
        let plain = &*respelt;
        let mut parsed = number::real(plain).map(Complex::from);
        if parsed.is_none() {
            self.shape.complex = true;
            parsed = number::complex(plain);
        }
        let value = parsed.ok_or_else(|| self.why_no_number(text))?;
        if !value.is_finite() {
            return Err("is not finite".into());
        }
        if text.parse::<i64>().is_ok() {
            self.whole += 1;
            if self.leading_in_digits == self.values.len() {
                self.leading_in_digits += 1;
            }
        }
        for (mark, _) in [('.', point), (',', comma)].into_iter().filter(|&(_, found)| found) {
            let first = || DecimalMark { mark, line, example: quote(text), could_group: true };
            let first = self.mark.get_or_insert_with(first);
            if first.mark != mark {
                return Err(format!(
                    "has another decimal mark than {} on line {}; use one mark throughout, and no \
                     thousands separators",
                    first.example, first.line
                ));
            }
            first.could_group = first.could_group && could_be_grouped(text, mark);
        }
        Ok(value)
    }

    fn why_no_number(&self, text: &str) -> &'static str {
        let marks = ['.', ',', '\'', '\u{2019}', '_', ' ', '\u{a0}', '\u{202f}'];
        if text.replace(marks, "").parse::<i128>().is_ok() {
            "is not a number; remove any thousands separators, and put one kind of separator \
             between values"
        } else if self.shape.rows == 0 {
            "is not a number; if this line is a header or a title, start it with #, and if the \
             column holds text, remove it"
        } else {
            "is not a number; correct it, or start the line with # if it is a remark"
        }
    }

    /// Refuses a whole table whose decimal mark could as well separate thousands.
    pub(super) fn check_mark(&self, layout: &TableLayout) -> Result<(), ReadError> {
        let separator = layout.splitter.separator;
        let (usual, name) = if separator == ';' { (',', "comma") } else { ('.', "point") };
        if let Some(DecimalMark { mark, line, example, could_group: true }) = &self.mark
            && *mark != usual
        {
            let cause = format!(
                "{example} could have a decimal mark or a thousands separator; use a decimal \
                 {name}, and no thousands separators"
            );
            return Err(ReadError::on_line(*line, cause));
        }
        Ok(())
    }

    /// Refuses a whole table whose first row or column could be labels.
    pub(super) fn check_labels(&self, layout: &TableLayout) -> Result<(), ReadError> {
        let TableLayout { first_line, labels, names, .. } = *layout;
        let Shape { rows, cols, .. } = self.shape;
        let bare = labels == Labels::None && rows > 1;
        let doubt = if bare
            && self.first_row_counts
            && names != cols
            && (rows == cols + 1 || self.whole < rows * cols)
        {
            "this row counts from \"0\", so it could be column numbers or values; if it is a \
             header, remove it (in pandas, header=False), and if not, write its 0 as 0.0"
        } else if bare && self.first_col_counts.contains(&true) && names > 0 && names + 1 == cols {
            "the first column counts the rows and has no name above it, so it could be labels or \
             values; remove it, or start the line above with # if that is a title"
        } else if bare && self.first_col_counts[0] && cols > 1 && self.whole == rows {
            "the first column counts from \"0\" and no other has a whole number, so it could be \
             labels or values; remove it (in pandas, index=False), or write its 0 as 0.0"
        } else {
            return Ok(());
        };
        Err(ReadError::on_line(first_line, doubt))
    }
}

fn empty_cell(row: usize, col: usize) -> String {
    let corner = match (row, col) {
        (0, 0) => ", or, if this is a header with numbers for names, save the values alone",
        _ => "",
    };
    let place = format!("row {}, column {}", row + 1, col + 1);
    format!("the cell in {place} is empty; write 0 if it is zero{corner}")
}

/// Whether a line that is one pair is spaced as Python prints a tuple: `(1, 2)`.
fn is_python_tuple(line: &str) -> bool {
    line.starts_with('(') && line.contains(", ") && line.trim_end().matches(' ').count() == 1
}
