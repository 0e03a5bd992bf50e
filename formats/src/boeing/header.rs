//! Reads the header of a Harwell-Boeing or Rutherford-Boeing file, and checks it against itself.

use super::fortran::LineFormat;
use crate::error::quote;
use crate::lines::Lines;
use crate::shape::Shape;
use crate::symmetry::{Mirror, Symmetry};
use crate::{ReadError, number};

pub(super) struct Header {
    pub(super) shape: Shape,
    pub(super) entries: usize,
    pub(super) mirror: Mirror,
    pub(super) pointers: ArrayLines,
    pub(super) indices: ArrayLines,
    /// The section of values, which a pattern lacks.
    pub(super) values: Option<ArrayLines>,
    /// The lines of right-hand sides that follow the matrix.
    pub(super) rhs_lines: usize,
}

/// A run of lines that hold one array.
pub(super) struct ArrayLines {
    pub(super) what: &'static str,
    pub(super) format: LineFormat,
    pub(super) numbers: usize,
    pub(super) lines: usize,
}

/// The third line of the header.
struct TypeLine {
    /// `R`, `C`, `I` or `P`: real, complex, integer or pattern.
    field: u8,
    symmetry: Symmetry,
    shape: Shape,
    entries: usize,
}

/// Whether the `first` lines of a file are meant as a header, whose title may be blank.
pub(crate) fn is_header(first: &[String]) -> bool {
    first.windows(2).take(2).any(|pair| has_line_counts(&pair[0]) && type_code(&pair[1]).is_some())
}

fn has_line_counts(line: &str) -> bool {
    number::counts(line).is_some_and(|counts| (3..=5).contains(&counts.len()))
}

/// The three letters that start a line, in upper case, if they are a type such as `RUA`.
fn type_code(line: &str) -> Option<[u8; 3]> {
    let word = line.split_whitespace().next()?.to_ascii_uppercase();
    let code: [u8; 3] = word.as_bytes().try_into().ok()?;
    let known =
        b"RCIPQ".contains(&code[0]) && b"URSZH".contains(&code[1]) && b"AE".contains(&code[2]);
    if known { Some(code) } else { None }
}

impl Header {
    /// Reads from the first line of a file, and stays on the last line of the header.
    pub(super) fn read(lines: &mut Lines) -> Result<Self, ReadError> {
        let mut counts_text = lines.text().to_owned();
        let mut counts_line = lines.number();
        next_line(lines)?;
        // The first line was the title, unless the title is blank.
        if type_code(lines.text()).is_none() {
            counts_text = lines.text().to_owned();
            counts_line = lines.number();
            next_line(lines)?;
        }
        let in_counts = |cause| ReadError::on_line(counts_line, cause);
        let [total, pointer_lines, index_lines, value_lines, rhs_lines] =
            line_counts(&counts_text).map_err(in_counts)?;

        let TypeLine { field, symmetry, shape, entries } =
            TypeLine::parse(lines.text()).map_err(|cause| lines.error(cause))?;
        let mirror = Mirror::new(symmetry, shape).map_err(|cause| lines.error(cause))?;

        next_line(lines)?;
        let formats_text = lines.text().to_owned();
        let mut formats = bracketed(&formats_text);
        let mut section = |what, numbers: usize, declared| {
            let missing = || format!("expected a Fortran format for the {what}, such as (10I8)");
            let format = formats.next().ok_or_else(missing).and_then(LineFormat::parse);
            let format = format.map_err(|cause| lines.error(cause))?;
            let needed = numbers.div_ceil(format.per_line());
            if needed != declared {
                return Err(in_counts(format!(
                    "the header gives the {what} {declared} lines, but by its sizes and format \
                     there are {numbers}, on {needed} lines"
                )));
            }
            Ok(ArrayLines { what, format, numbers, lines: declared })
        };
        let pointers = section("column pointers", shape.cols.saturating_add(1), pointer_lines)?;
        let indices = section("row indices", entries, index_lines)?;
        let values = match field {
            b'P' if value_lines > 0 => {
                return Err(in_counts("the header has lines of values for a pattern".into()));
            }
            b'P' => None,
            b'C' => Some(section("values", entries.saturating_mul(2), value_lines)?),
            _ => Some(section("values", entries, value_lines)?),
        };

        let parts = [pointer_lines, index_lines, value_lines, rhs_lines];
        let sum = parts.into_iter().fold(0, usize::saturating_add);
        if sum != total {
            return Err(in_counts(format!(
                "the header declares {total} lines in all, but its parts have {sum}"
            )));
        }
        if rhs_lines > 0 {
            // A fifth line describes the right-hand sides.
            next_line(lines)?;
        }
        Ok(Self { shape, entries, mirror, pointers, indices, values, rhs_lines })
    }
}

fn next_line(lines: &mut Lines) -> Result<(), ReadError> {
    if !lines.advance()? {
        return Err(lines.error("the file ends within its Harwell-Boeing header"));
    }
    Ok(())
}

/// The lines in all, and those of pointers, indices, values and right-hand sides. Blanks are zeros.
fn line_counts(line: &str) -> Result<[usize; 5], String> {
    match number::counts(line) {
        Some(counts) if has_line_counts(line) => {
            Ok(std::array::from_fn(|index| counts.get(index).copied().unwrap_or(0)))
        }
        _ => Err(format!("expected a Harwell-Boeing header's line counts, found {}", quote(line))),
    }
}

impl TypeLine {
    fn parse(line: &str) -> Result<Self, String> {
        let malformed = || {
            format!(
                "expected a type such as RUA and the numbers of rows, columns and entries, found {}",
                quote(line)
            )
        };
        let [field, symmetry, storage] = type_code(line).ok_or_else(malformed)?;
        let sizes = number::counts(&line[3..]);
        let Some(&[rows, cols, entries] | &[rows, cols, entries, _]) = sizes.as_deref() else {
            return Err(malformed());
        };
        if storage == b'E' {
            return Err("the matrix is stored as finite elements; assemble it first".into());
        }
        if field == b'Q' {
            return Err("the matrix has type Q, so its values are in another file".into());
        }
        let symmetry = match symmetry {
            b'S' => Symmetry::Symmetric,
            b'Z' => Symmetry::Skew,
            b'H' => Symmetry::Hermitian,
            _ => Symmetry::General,
        };
        Ok(Self { field, symmetry, shape: Shape::new(rows, cols, field == b'C')?, entries })
    }
}

/// The outermost brackets of a line, each with what it encloses. An unclosed bracket runs to the
/// end.
fn bracketed(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        line = &line[line.find('(')?..];
        let mut depth = 0;
        let close = line.find(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        });
        let (group, rest) = line.split_at(close.map_or(line.len(), |close| close + 1));
        line = rest;
        Some(group)
    })
}
