//! Reads and writes tables of numbers, a row to a line.
//!
//! The first lines settle the [`Layout`]. Every row is then held to it by a [`Table`].

mod cells;
mod layout;
mod table;

use std::io::{self, Write};

use super::lines::Lines;
use super::{Add, Entry, ReadError, Shape, market};
use layout::{Layout, Line};
use table::Table;

/// The most lines that the layout is told from, and so the most that can be above the numbers.
const HEAD_LINES: usize = 100;

/// Long lines end the head early, once it has this many bytes and a header and two rows fit in.
const HEAD_BYTES: usize = 1 << 20;

/// Reads a whole table, whose first line is the current one.
pub(super) fn read(mut lines: Lines, add: &mut Add) -> Result<Shape, ReadError> {
    let (mut head, mut bytes, mut more) = (Vec::new(), 0, true);
    while more && head.len() < HEAD_LINES && (bytes < HEAD_BYTES || head.len() < 5) {
        if lines.text().contains('\0') {
            return Err(lines.error("the file is binary, and not Matrix Market, .npy or CSV"));
        }
        if market::is_banner(lines.text()) {
            return Err(lines.error("a Matrix Market banner must be on the first line"));
        }
        if !cells::is_comment(lines.text()) {
            bytes += lines.untrimmed().len();
            head.push(Line { number: lines.number(), text: lines.untrimmed().to_owned() });
        }
        more = lines.advance()?;
    }
    let Some(layout) = Layout::new(&head)? else {
        return Err(lines.error(if more {
            format!("expected Matrix Market, .npy or CSV, but {} lines have no values", head.len())
        } else {
            "the matrix is empty: 0 x 0, as the file has no row of numbers".into()
        }));
    };
    let mut table = Table::new(layout);
    head.into_iter().try_for_each(|line| table.take(line.number, &line.text, add))?;
    while more {
        if !cells::is_comment(lines.text()) {
            table.take(lines.number(), lines.untrimmed(), add)?;
        }
        more = lines.advance()?;
    }
    table.finish()
}

/// Writes the values alone. Each has a point or an exponent, so no row looks like a header.
pub(super) fn write(
    shape: Shape,
    entry: &Entry,
    separator: char,
    out: &mut impl Write,
) -> io::Result<()> {
    for row in 0..shape.rows {
        for col in 0..shape.cols {
            let value = entry(row, col);
            write!(out, "{:?}", value.re)?;
            if shape.complex {
                let sign = if value.im.is_sign_negative() { '-' } else { '+' };
                write!(out, "{sign}{:?}j", value.im.abs())?;
            }
            write!(out, "{}", if col + 1 == shape.cols { '\n' } else { separator })?;
        }
    }
    Ok(())
}
