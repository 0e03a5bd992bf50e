//! Reads Harwell-Boeing and Rutherford-Boeing files.
//!
//! Such a file has three arrays, one after the other: where each column starts, the row of each
//! entry, and its value. Each array is read by a pass of its own, so none is held in memory.

mod fortran;
mod header;

use std::collections::VecDeque;

use num_complex::Complex;

use crate::ReadError;
use crate::error::quote;
use crate::lines::Lines;
use crate::shape::{Add, Shape};
use crate::source::Source;
use fortran::Field;
pub(crate) use header::is_header;
use header::{ArrayLines, Header};

/// A file whose header has been read.
pub(crate) struct Reader<'a> {
    source: &'a Source,
    header: Header,
    /// The number of the header's last line.
    header_end: u64,
}

/// A pass over one array.
struct Numbers<'a, T> {
    lines: Lines<'a>,
    section: &'a ArrayLines,
    parse: fn(&Field, &str) -> Result<T, &'static str>,
    /// The numbers of the current line that have not been taken.
    waiting: VecDeque<T>,
    /// How many numbers the lines so far have had.
    read: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a Source) -> Result<Self, ReadError> {
        let mut lines = source.lines()?;
        let header = Header::read(&mut lines)?;
        Ok(Self { source, header, header_end: lines.number() })
    }

    pub(crate) fn shape(&self) -> Shape {
        self.header.shape
    }

    pub(crate) fn read(self, add: &mut Add) -> Result<(), ReadError> {
        let Header { shape, entries, mut mirror, ref pointers, ref indices, ref values, rhs_lines } =
            self.header;
        let after = |sections: &[&ArrayLines]| lines_after(self.source, self.header_end, sections);
        let mut starts = Numbers::new(after(&[])?, pointers, whole);
        let mut rows = Numbers::new(after(&[pointers])?, indices, whole);
        let mut values = match values {
            Some(values) => Some(Numbers::new(after(&[pointers, indices])?, values, Field::real)),
            None => None,
        };

        let mut start = starts.next()?;
        if start != 1 {
            return Err(starts.lines.error(format!("the first column pointer is {start}, not 1")));
        }
        for col in 0..shape.cols {
            let end = starts.next()?;
            let is_last = col + 1 == shape.cols;
            if end < start || end - 1 > entries || is_last && end - 1 < entries {
                return Err(starts.lines.error(format!(
                    "column pointer {} is {end}, after {start}; the pointers must rise from 1 to \
                     one more than the {entries} entries declared",
                    col + 2
                )));
            }
            for _ in start..end {
                let row = rows.next()?;
                if !(1..=shape.rows).contains(&row) {
                    let cause = format!("the row must be from 1 to {}, not {row}", shape.rows);
                    return Err(rows.lines.error(cause));
                }
                let value = match &mut values {
                    Some(values) if shape.complex => Complex::new(values.next()?, values.next()?),
                    Some(values) => values.next()?.into(),
                    None => Complex::ONE,
                };
                mirror.add(row - 1, col, value, add).map_err(|cause| rows.lines.error(cause))?;
            }
            start = end;
        }

        let mut lines = values.map_or(rows.lines, |values| values.lines);
        skip(&mut lines, rhs_lines, "right-hand sides")?;
        if lines.advance()? {
            let found = quote(lines.text());
            return Err(lines.error(format!("{found} follows the lines that the header declares")));
        }
        Ok(())
    }
}

/// A new pass over a file, on the last line of its header and of `sections`.
fn lines_after<'a>(
    source: &'a Source,
    header_end: u64,
    sections: &[&ArrayLines],
) -> Result<Lines<'a>, ReadError> {
    let mut lines = source.lines()?;
    while lines.number() < header_end {
        skip(&mut lines, 1, "header")?;
    }
    for section in sections {
        skip(&mut lines, section.lines, section.what)?;
    }
    Ok(lines)
}

fn skip(lines: &mut Lines, count: usize, what: &str) -> Result<(), ReadError> {
    for _ in 0..count {
        if !lines.advance()? {
            return Err(lines.error(format!("the file ends within its {what}")));
        }
    }
    Ok(())
}

fn whole(_: &Field, text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "is not a whole number")
}

impl<'a, T> Numbers<'a, T> {
    fn new(
        lines: Lines<'a>,
        section: &'a ArrayLines,
        parse: fn(&Field, &str) -> Result<T, &'static str>,
    ) -> Self {
        Self { lines, section, parse, waiting: VecDeque::new(), read: 0 }
    }

    /// The next number. The caller takes no more than the section has.
    fn next(&mut self) -> Result<T, ReadError> {
        loop {
            if let Some(number) = self.waiting.pop_front() {
                return Ok(number);
            }
            let ArrayLines { what, format, numbers, .. } = self.section;
            debug_assert!(self.read < *numbers);
            skip(&mut self.lines, 1, what)?;
            let count = format.per_line().min(numbers - self.read);
            let fault = |cause| self.lines.entry_error(format!("in the {what}, {cause}"));
            for (field, text) in format.cut(self.lines.untrimmed(), count).map_err(fault)? {
                let number = (self.parse)(field, text);
                let number = number.map_err(|cause| fault(format!("{} {cause}", quote(text))))?;
                self.waiting.push_back(number);
            }
            // A line that fills its fields shows by itself that it is whole.
            if self.lines.untrimmed().len() < format.width(count) {
                self.lines.require_ending()?;
            }
            self.read += count;
        }
    }
}
