//! Reads and writes tables of numbers, a row to a line.
//!
//! The first lines, called the head, settle the [`TableLayout`]. A [`Table`] then holds every row to
//! that layout.

mod cells;
mod layout;
mod lookalike;
mod row;
mod table;

use std::io::{self, Write};

use crate::lines::Lines;
use crate::shape::{Add, Entry, Shape};
use crate::{ReadError, market, octave};
use cells::Comments;
use layout::{Line, TableLayout};
use lookalike::Lookalike;
pub(crate) use row::Row;
use row::TakeRow;
use table::Table;

/// The most lines that the layout is told from, and so the most that can be above the numbers.
const HEAD_LINES: usize = 100;

/// A head of long lines ends early, once it has this many bytes and enough lines for a header and
/// two rows.
const HEAD_BYTES: usize = 1 << 20;

/// What becomes of a table that looks like a list of triplets, or seems to start with its sizes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lookalikes {
    Accept,
    Refuse,
}

/// Reads a whole table for its shape, and refuses one that could mean another matrix.
pub(crate) fn measure(lines: Lines, lookalikes: Lookalikes) -> Result<Shape, ReadError> {
    let mut lookalike = Lookalike::default();
    let (layout, table) = scan(lines, Comments::Hash, &mut |row| {
        lookalike.take(row);
        Ok(())
    })?;
    if lookalikes == Lookalikes::Refuse {
        lookalike.check(&layout, table.shape)?;
    }
    table.check_labels(&layout)?;
    Ok(table.shape)
}

/// Gives each value of a table as the entry in its row and column.
pub(crate) fn read(lines: Lines, add: &mut Add) -> Result<Shape, ReadError> {
    let (_, table) = scan(lines, Comments::Hash, &mut |row| {
        for (col, &value) in row.values.iter().enumerate() {
            add(row.index, col, value);
        }
        Ok(())
    })?;
    Ok(table.shape)
}

/// Gives each row of a table that is a list of triplets, and returns the shape of the table.
pub(crate) fn read_list(lines: Lines, take: &mut TakeRow) -> Result<Shape, ReadError> {
    let (layout, table) = scan(lines, Comments::HashOrPercent, take)?;
    if layout.index_columns.is_some_and(|columns| columns != [0, 1]) {
        let cause = "by the header above this line, the columns are in another order; put the row \
                     first, then the column, then the value";
        return Err(ReadError::on_line(layout.first_line, cause));
    }
    Ok(table.shape)
}

/// Reads a whole table, whose first line is the current one.
fn scan(
    mut lines: Lines,
    comments: Comments,
    take: &mut TakeRow,
) -> Result<(TableLayout, Table), ReadError> {
    let head = head(&mut lines, comments)?;
    let mut more = !lines.text().is_empty();
    let Some(layout) = TableLayout::new(&head)? else {
        return Err(lines.error(if more {
            format!("the file is in no known format: {} lines have no values", head.len())
        } else {
            "the matrix is empty: 0 x 0, as the file has no row of numbers".into()
        }));
    };
    let mut table = Table::new();
    for line in head {
        table.read_line(&layout, line.number, &line.text, take)?;
    }
    while more {
        if !cells::is_comment(lines.text(), comments) {
            table.read_line(&layout, lines.number(), lines.untrimmed(), take)?;
        }
        more = lines.advance()?;
    }
    table.check_mark(&layout)?;
    Ok((layout, table))
}

/// Reads the lines that the layout is told from.
fn head(lines: &mut Lines, comments: Comments) -> Result<Vec<Line>, ReadError> {
    let mut head = Vec::new();
    let mut bytes = 0;
    while head.len() < HEAD_LINES && (bytes < HEAD_BYTES || head.len() < 5) {
        if lines.text().contains('\0') {
            return Err(lines.error(
                "the file is binary and in no known format, or it is UTF-16 without a byte-order \
                 mark; save text as UTF-8",
            ));
        }
        if market::is_banner(lines.text()) {
            return Err(lines.error("a Matrix Market banner must be on the first line"));
        }
        if !head.is_empty() && octave::declares_other_than_rows(lines.text()) {
            return Err(lines.error("only comments may be above an Octave header"));
        }
        if !cells::is_comment(lines.text(), comments) {
            bytes += lines.untrimmed().len();
            head.push(Line { number: lines.number(), text: lines.untrimmed().to_owned() });
        }
        if !lines.advance()? {
            break;
        }
    }
    Ok(head)
}

/// Writes the values alone. Each has a point or an exponent, so no row looks like a header.
pub(crate) fn write(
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
