//! Reads a file with one variable, as Octave's `save -text` writes it.

mod keywords;
mod kind;

use std::collections::HashSet;

use num_complex::Complex;

use crate::error::{bad_value, quote};
use crate::lines::Lines;
use crate::shape::{Add, Shape};
use crate::{ReadError, number};
pub(crate) use keywords::Keywords;
use kind::{Kind, MatrixStorage};

/// The most values of a range. Its file is tiny however many it has, so nothing else bounds the work.
const LONGEST_RANGE: usize = 1 << 24;

/// What the lines after the header hold.
#[derive(Clone, Copy)]
enum ValueLines {
    /// Each line has a row of the matrix.
    Rows,
    /// Each line has a value, column by column.
    Columns,
    /// Each line has a value of the diagonal.
    Diagonal,
    /// Each line has the row of a column's 1, or else the column of a row's 1.
    Permutation { by_column: bool },
    /// Each line has a row, a column and a value.
    Sparse { entries: usize },
    /// No lines follow: the matrix is one row of evenly spaced values.
    Range { base: f64, limit: f64, step: f64 },
}

/// A file whose header has been read.
pub(crate) struct Reader<'a> {
    /// The cursor, at the first line that has not been used.
    lines: Lines<'a>,
    pub(crate) shape: Shape,
    body: ValueLines,
    /// Whether Octave itself has written the file, and so has ended every line.
    signed: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(mut lines: Lines<'a>) -> Result<Self, ReadError> {
        let keywords = Keywords::read(&mut lines)?;
        let declared = keywords.required("type")?;
        let fault = |cause| ReadError::on_line(declared.line, cause);
        let Some(kind) = Kind::parse(&declared.value) else {
            return Err(fault(format!(
                "the variable has Octave's type {}; save one matrix of numbers",
                quote(&declared.value)
            )));
        };
        let sizes = || Ok::<_, ReadError>([keywords.count("rows")?, keywords.count("columns")?]);
        let (body, [rows, cols]) = match kind.storage {
            MatrixStorage::Scalar => (ValueLines::Rows, [1, 1]),
            MatrixStorage::Full if keywords.get("ndims").is_some() => {
                (ValueLines::Columns, dimensions(&keywords, &mut lines)?)
            }
            MatrixStorage::Full => (ValueLines::Rows, sizes()?),
            MatrixStorage::Diagonal => (ValueLines::Diagonal, sizes()?),
            MatrixStorage::Sparse => {
                (ValueLines::Sparse { entries: keywords.count("nnz")? }, sizes()?)
            }
            MatrixStorage::Permutation => (permutation(&keywords)?, [keywords.count("size")?; 2]),
            MatrixStorage::Range => {
                let (body, length) = range(lines.text()).map_err(|cause| lines.error(cause))?;
                if keywords.signed {
                    lines.require_ending()?;
                }
                lines.advance()?;
                (body, [1, length])
            }
        };
        let shape = Shape::new(rows, cols, kind.complex).map_err(fault)?;
        Ok(Self { lines, shape, body, signed: keywords.signed })
    }

    pub(crate) fn read(mut self, add: &mut Add) -> Result<(), ReadError> {
        let shape @ Shape { rows, cols, .. } = self.shape;
        match self.body {
            ValueLines::Rows => self.each_line(rows, "rows", &mut |row, line| {
                let found = line.split_whitespace().count();
                if found != cols {
                    return Err(format!("the row has {found} values, but {cols} are declared"));
                }
                for (col, word) in line.split_whitespace().enumerate() {
                    add(row, col, value(word, row, col, shape)?);
                }
                Ok(())
            }),
            ValueLines::Columns => {
                self.each_line(rows.saturating_mul(cols), "values", &mut |at, line| {
                    let row = at % rows;
                    let col = at / rows;
                    add(row, col, value(line, row, col, shape)?);
                    Ok(())
                })
            }
            ValueLines::Diagonal => self.each_line(rows.min(cols), "values", &mut |at, line| {
                add(at, at, value(line, at, at, shape)?);
                Ok(())
            }),
            ValueLines::Permutation { by_column } => {
                let mut taken = HashSet::new();
                self.each_line(rows, "indices", &mut |at, line| {
                    let other = number::index("index", line, rows)?;
                    if !taken.insert(other) {
                        return Err(format!("the permutation has {} twice", other + 1));
                    }
                    let (row, col) = if by_column { (other, at) } else { (at, other) };
                    add(row, col, Complex::ONE);
                    Ok(())
                })
            }
            ValueLines::Sparse { entries } => self.each_line(entries, "entries", &mut |_, line| {
                let mut words = line.split_whitespace();
                let [Some(row), Some(col), Some(word), None] =
                    std::array::from_fn(|_| words.next())
                else {
                    let found = quote(line);
                    return Err(format!("expected a row, a column and a value, found {found}"));
                };
                let row = number::index("row", row, rows)?;
                let col = number::index("column", col, cols)?;
                add(row, col, value(word, row, col, shape)?);
                Ok(())
            }),
            ValueLines::Range { base, limit, step } => {
                for col in 0..cols {
                    // Rounding may carry the last value past the limit, where Octave stops it.
                    let value = base + col as f64 * step;
                    let value = if step > 0.0 { value.min(limit) } else { value.max(limit) };
                    add(0, col, value.into());
                }
                self.each_line(0, "lines after a range", &mut |_, _| Ok(()))
            }
        }
    }

    /// Calls `take` with the index and the text of each remaining line. There must be `count` such
    /// lines.
    fn each_line(
        &mut self,
        count: usize,
        what: &str,
        take: &mut dyn FnMut(usize, &str) -> Result<(), String>,
    ) -> Result<(), ReadError> {
        let lines = &mut self.lines;
        let mut read = 0;
        while !lines.text().is_empty() {
            if let Some(("name", name)) = keywords::keyword(lines.text()) {
                return Err(lines.error(format!(
                    "the file has a second variable, {}; save each matrix in a file of its own, \
                     as with: save A.txt A",
                    quote(name)
                )));
            }
            if keywords::comment(lines.text()).is_none() {
                if read == count {
                    let cause = format!("there are more {what} than the {count} declared");
                    return Err(lines.error(cause));
                }
                take(read, lines.text()).map_err(|cause| lines.entry_error(cause))?;
                if self.signed {
                    lines.require_ending()?;
                }
                read += 1;
            }
            lines.advance()?;
        }
        if read < count {
            return Err(lines.error(format!("the file ends after {read} of its {count} {what}")));
        }
        Ok(())
    }
}

/// Whether a line is Octave's for a type of matrix that is not written a row to a line.
pub(crate) fn declares_other_than_rows(line: &str) -> bool {
    match keywords::keyword(line) {
        Some(("type", name)) => Kind::parse(name).is_some_and(|kind| {
            matches!(
                kind.storage,
                MatrixStorage::Diagonal | MatrixStorage::Permutation | MatrixStorage::Sparse
            )
        }),
        _ => false,
    }
}

/// Reads the line of sizes that follows `# ndims:`.
fn dimensions(keywords: &Keywords, lines: &mut Lines) -> Result<[usize; 2], ReadError> {
    let count = keywords.count("ndims")?;
    if count != 2 {
        return Err(lines.error(format!("the array has {count} dimensions; reshape it to 2")));
    }
    let Some(&[rows, cols]) = number::counts(lines.text()).as_deref() else {
        let found = quote(lines.text());
        return Err(lines.error(format!("expected the numbers of rows and columns, found {found}")));
    };
    lines.advance()?;
    Ok([rows, cols])
}

fn permutation(keywords: &Keywords) -> Result<ValueLines, ReadError> {
    let orient = keywords.required("orient")?;
    match orient.value.as_str() {
        "c" => Ok(ValueLines::Permutation { by_column: true }),
        "r" => Ok(ValueLines::Permutation { by_column: false }),
        other => {
            let cause = format!("orient must be c or r, not {}", quote(other));
            Err(ReadError::on_line(orient.line, cause))
        }
    }
}

/// The range whose base, limit and step a line has, and its length.
fn range(line: &str) -> Result<(ValueLines, usize), String> {
    let finite = |word| number::real(word).filter(|value| value.is_finite());
    let numbers: Option<Vec<f64>> = line.split_whitespace().map(finite).collect();
    let Some(&[base, limit, step]) = numbers.as_deref() else {
        return Err(format!("expected a range's base, limit and increment, found {}", quote(line)));
    };
    if step == 0.0 {
        return Err("the range's increment is zero".into());
    }
    // A limit that is missed only by rounding, as in 0:0.1:0.3, is reached.
    let slack = 3.0 * f64::EPSILON * base.abs().max(limit.abs()) / step.abs();
    let length = ((limit - base) / step + slack.min(0.5)).floor() + 1.0;
    if length > LONGEST_RANGE as f64 {
        return Err(format!("the range has over {LONGEST_RANGE} values"));
    }
    Ok((ValueLines::Range { base, limit, step }, length as usize))
}

/// The value that `word` gives the entry in a row and a column of a matrix.
fn value(word: &str, row: usize, col: usize, shape: Shape) -> Result<Complex<f64>, String> {
    match number::pair(word) {
        Some(pair) if shape.complex && pair.is_finite() => Ok(pair),
        Some(_) if shape.complex => Err(bad_value(row, col, word, "is not finite")),
        _ => number::finite(word, row, col).map(Complex::from),
    }
}
