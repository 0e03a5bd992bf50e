//! Works out from the first lines of a table what separates its cells and where its numbers are.

use super::cells::{BLANKS, Cell, cells, could_be_grouped, is_empty_row};
use crate::files::ReadError;
use crate::files::error::quote;

/// In order of preference. The comma is late because it can also be a decimal mark.
const SEPARATORS: [char; 5] = [';', '\t', '|', ',', BLANKS];

/// A line of the file that is neither blank nor a comment.
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) text: String,
}

/// What stands before the numbers of each row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Labels {
    None,
    /// Anything, since the header shows that the column holds no values.
    Any,
    /// Names, which are not numbers.
    Names,
    /// The number of the row, counting from this.
    Counting(usize),
}

pub(super) struct Layout {
    pub(super) separator: char,
    /// The number of the line with the first row of values.
    pub(super) first_line: u64,
    /// The number of empty columns on the left.
    pub(super) margin: usize,
    pub(super) labels: Labels,
    /// The number of cells in the header or title just above the values.
    pub(super) names: usize,
}

impl Layout {
    /// The layout of a table that starts with `head`, or `None` if that has no values.
    pub(super) fn new(head: &[Line]) -> Result<Option<Self>, ReadError> {
        let declared = head.first().and_then(|line| declared_separator(&line.text));
        let head = &head[usize::from(declared.is_some())..];
        let separator = declared.unwrap_or_else(|| likeliest_separator(head));
        let lines: Vec<_> = head.iter().filter(|l| !is_empty_row(&l.text, separator)).collect();
        let has_values =
            |line: &&Line| cells(&line.text, separator).any(|c| !c.is_empty() && !c.is_name());
        let Some(start) = lines.iter().position(has_values) else { return Ok(None) };
        // A lone "" is a missing value below the header, and an empty row above it.
        let has_text = |line: &&Line| !cells(&line.text, separator).all(Cell::is_empty);
        let start = lines[..start].iter().rposition(has_text).map_or(0, |header| header + 1);
        let indent = |l: &&Line| cells(&l.text, separator).take_while(|c| c.is_empty()).count();
        let margin = lines[start..].iter().map(indent).min().unwrap_or(0);
        let row = |index: usize| {
            Row::new(lines.get(index).map_or("", |line| &line.text), separator, margin)
        };
        let (first, second) = (row(start), row(start + 1));
        let layout = |line: &Line, labels, names| {
            Ok(Some(Self { separator, first_line: line.number, margin, labels, names }))
        };

        // A header of column numbers with an empty corner, as pandas writes by default.
        let numbers = cells(&lines[start].text, separator).skip(margin + 1);
        if let Some(base) = (0..2).find(|&base| counts_from(base, numbers.clone()))
            && let (Some(corner), Some(label)) = (first.first, second.first)
            && corner.is_empty()
            && first.width == second.width
        {
            let labels = if label.is_name() { Labels::Names } else { Labels::Counting(base) };
            return layout(lines[start + 1], labels, first.width);
        }

        let header = start.checked_sub(1).map_or_else(Row::default, row);
        let labels = labels(header, first, second);
        let fits = header.width == first.width
            || labels != Labels::None && header.width + 1 == first.width;
        if header.width > 1 && !fits && separator != BLANKS {
            let (names, values, line) = (header.width, first.width, lines[start].number);
            return Err(ReadError::on_line(
                lines[start - 1].number,
                format!(
                    "the header {} has {names} names, but line {line} has {values} cells; give \
                     each column one name, or start this line with # if it is a title",
                    quote(&lines[start - 1].text)
                ),
            ));
        }
        layout(lines[start], labels, header.width)
    }
}

/// The outline of a line, to the right of the margin.
#[derive(Clone, Copy, Default)]
struct Row<'a> {
    first: Option<Cell<'a>>,
    width: usize,
    /// The first cell is quoted and no other is, as R writes row names.
    named: bool,
}

impl<'a> Row<'a> {
    fn new(line: &'a str, separator: char, margin: usize) -> Self {
        let mut cells = cells(line, separator).skip(margin);
        let (width, first) = (cells.clone().count(), cells.next());
        let named = first.is_some_and(|cell| cell.quoted) && cells.all(|cell| !cell.quoted);
        Self { first, width, named }
    }
}

/// Tells what the first column holds from the header and the first two rows.
fn labels(header: Row, first: Row, second: Row) -> Labels {
    let Some(label) = first.first.filter(|_| first.width > 1) else { return Labels::None };
    let (full, short) = (header.width == first.width, header.width + 1 == first.width);
    let no_corner = header.first.is_some_and(|cell| matches!(cell.text, "" | "Unnamed: 0"));
    // One cell is more likely a title, and the row below it a header with numbers for names.
    let above = full || short && header.width > 1;
    if full && no_corner || short && first.named && header.first.is_some_and(|cell| cell.quoted) {
        Labels::Any
    } else if label.is_name() && second.first.is_none_or(Cell::is_name) && above {
        Labels::Names
    } else if first.named && label.text == "1" && !full {
        Labels::Counting(1)
    } else {
        Labels::None
    }
}

/// Whether there are cells, and they are exactly `base`, `base + 1` and so on.
pub(super) fn counts_from<'a>(base: usize, cells: impl Iterator<Item = Cell<'a>>) -> bool {
    let mut cells = cells.zip(base..).peekable();
    cells.peek().is_some() && cells.all(|(cell, index)| cell.text.parse() == Ok(index))
}

/// The separator in Excel's line `sep=;`.
fn declared_separator(line: &str) -> Option<char> {
    let (key, rest) = line.trim_start().trim_start_matches('"').split_once('=')?;
    let separator = rest.chars().next().filter(|c| c.is_ascii() && !c.is_alphanumeric());
    separator.filter(|_| key.eq_ignore_ascii_case("sep"))
}

/// The separator that gives the most numbers or, if none gives any, one that occurs.
fn likeliest_separator(head: &[Line]) -> char {
    let score = |separator| head.iter().map(|line| numbers(&line.text, separator)).sum::<usize>();
    let best = SEPARATORS.into_iter().rev().map(|s| (score(s), s)).max_by_key(|&(score, _)| score);
    if let Some((1.., separator)) = best {
        return separator;
    }
    let last = head.last().map_or("", |line| &line.text);
    let splits = |&separator: &char| cells(last, separator).nth(1).is_some();
    SEPARATORS.into_iter().find(splits).unwrap_or(',')
}

/// The number of numbers in a line, if the separator makes it a label and nothing but numbers.
fn numbers(line: &str, separator: char) -> usize {
    // Between tabs, "1 234" is one number with a space after its thousands, and not two.
    let spaced =
        |cell: Cell| could_be_grouped(cell.text.split(['.', ',']).next().unwrap_or(""), ' ');
    let misread =
        separator == BLANKS && line.trim().contains('\t') && cells(line, '\t').any(spaced);
    if misread || !line.contains(separator) {
        return 0;
    }
    let mut cells = cells(line, separator).filter(|cell| !cell.is_empty()).peekable();
    cells.next_if(|cell| cell.is_name());
    cells.try_fold(0, |count, cell| cell.is_number().then_some(count + 1)).unwrap_or(0)
}
