//! Reads the rows of a table, and refuses those that could mean other numbers.

use num_complex::Complex;

use super::cells::{Cell, cells, could_be_grouped, is_empty_row};
use super::layout::{Labels, Layout, counts_from};
use crate::files::error::{bad_value, quote};
use crate::files::{Add, ReadError, Shape, number};

/// What the rows so far have shown.
pub(super) struct Table {
    layout: Layout,
    shape: Shape,
    mark: Option<Mark>,
    /// The number of values that are written with neither a decimal mark nor an exponent.
    whole: usize,
    /// The first row is 0, 1, 2 and so on.
    first_row_counts: bool,
    /// The first column is 0, 1, 2 and so on; and the same from 1.
    first_col_counts: [bool; 2],
}

/// The decimal mark, and where it first occurs.
struct Mark {
    mark: char,
    line: u64,
    example: String,
    /// Wherever it occurs, it could separate thousands.
    could_group: bool,
}

impl Table {
    pub(super) fn new(layout: Layout) -> Self {
        let shape = Shape { rows: 0, cols: 0, complex: false, vector: false };
        let (first_row_counts, first_col_counts) = (false, [true; 2]);
        Self { layout, shape, mark: None, whole: 0, first_row_counts, first_col_counts }
    }

    /// Takes the line with that number, which is no comment.
    pub(super) fn take(&mut self, line: u64, text: &str, add: &mut Add) -> Result<(), ReadError> {
        if line < self.layout.first_line || is_empty_row(text, self.layout.separator) {
            return Ok(());
        }
        self.row(line, text, add).map_err(|cause| ReadError::on_line(line, cause))
    }

    fn row(&mut self, line: u64, text: &str, add: &mut Add) -> Result<(), String> {
        let (row, mut cells) = (self.shape.rows, cells(text, self.layout.separator));
        if let Some(cell) = cells.by_ref().take(self.layout.margin).find(|cell| !cell.is_empty()) {
            let found = quote(cell.text);
            return Err(format!("{found} is in a column that is empty above; fill that with 0"));
        }
        if self.layout.labels != Labels::None {
            cells.next().map_or(Ok(()), |label| self.check_label(label))?;
        }
        for (base, counts) in self.first_col_counts.iter_mut().enumerate() {
            *counts = *counts && counts_from(base + row, cells.clone().take(1));
        }
        if row == 0 {
            self.first_row_counts = counts_from(0, cells.clone());
        }
        let (mut count, mut gap) = (0, None);
        for (col, cell) in cells.enumerate() {
            if cell.is_empty() {
                gap.get_or_insert(col);
                continue;
            }
            if let Some(col) = gap {
                return Err(empty_cell(row, col));
            }
            let value = self.value(line, cell.text);
            add(row, col, value.map_err(|fault| bad_value(row, col, cell.text, &fault))?);
            count += 1;
        }
        if count == 0 {
            return Err(empty_cell(row, 0));
        }
        let (cols, first) = (self.shape.cols, self.layout.first_line);
        if row > 0 && count != cols {
            let commas =
                if self.layout.separator == ',' { ", and no comma in a number" } else { "" };
            return Err(format!(
                "the row {} has length {count}, but that on line {first} has {cols}; give every \
                 row the same length, with 0 in an empty cell{commas}",
                quote(text)
            ));
        }
        (self.shape.rows, self.shape.cols) = (row + 1, count);
        Ok(())
    }

    fn check_label(&self, label: Cell) -> Result<(), String> {
        let wanted = match self.layout.labels {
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

    fn value(&mut self, line: u64, text: &str) -> Result<Complex<f64>, String> {
        let (point, comma) = (text.contains('.'), text.contains(','));
        let respelt = comma.then(|| text.replace(',', "."));
        let plain = respelt.as_deref().unwrap_or(text);
        let parsed = number::real(plain).map(Complex::from).or_else(|| {
            self.shape.complex = true;
            number::complex(plain)
        });
        let value = parsed.ok_or_else(|| self.why_no_number(text))?;
        if !value.is_finite() {
            return Err("is not finite".into());
        }
        self.whole += usize::from(text.parse::<i64>().is_ok());
        for (mark, _) in [('.', point), (',', comma)].into_iter().filter(|&(_, found)| found) {
            let first = || Mark { mark, line, example: quote(text), could_group: true };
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

    /// The shape of the matrix, unless the table as a whole can be read in two ways.
    pub(super) fn finish(self) -> Result<Shape, ReadError> {
        let Layout { separator, first_line, labels, names, .. } = self.layout;
        let Shape { rows, cols, .. } = self.shape;
        let (usual, name) = if separator == ';' { (',', "comma") } else { ('.', "point") };
        if let Some(Mark { mark, line, example, could_group: true }) = self.mark
            && mark != usual
        {
            let cause = format!(
                "{example} could have a decimal mark or a thousands separator; use a decimal \
                 {name}, and no thousands separators"
            );
            return Err(ReadError::on_line(line, cause));
        }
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
            return Ok(self.shape);
        };
        Err(ReadError::on_line(first_line, doubt))
    }
}

fn empty_cell(row: usize, col: usize) -> String {
    let corner = match (row, col) {
        (0, 0) => ", or, if this is a header with numbers for names, save the values alone",
        _ => "",
    };
    let (row, col) = (row + 1, col + 1);
    format!("the cell in row {row}, column {col} is empty; write 0 if it is zero{corner}")
}
