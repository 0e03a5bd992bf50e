//! Works out from the first lines of a table what separates its cells and where its numbers are.

use super::cells::{BLANKS, Cell, Splitter, could_be_grouped};
use crate::ReadError;
use crate::error::quote;

/// The separators of cells, in order of preference. The comma is late because it can also be a
/// decimal mark.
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
    /// The number of the row, counting from the given base.
    Counting(usize),
}

/// Where a table's numbers are, and what separates them.
pub(super) struct TableLayout {
    pub(super) splitter: Splitter,
    /// The number of the line with the first row of values.
    pub(super) first_line: u64,
    /// The number of empty columns on the left.
    pub(super) margin: usize,
    pub(super) labels: Labels,
    /// The number of cells in the header or title just above the values.
    pub(super) names: usize,
    /// The columns of values that the header calls the row and the column, as a triplet list's does.
    pub(super) index_columns: Option<[usize; 2]>,
}

impl TableLayout {
    /// The layout of a table that starts with `head`, or `None` if those lines have no values.
    pub(super) fn new(head: &[Line]) -> Result<Option<Self>, ReadError> {
        let declared = head.first().and_then(|line| declared_separator(&line.text));
        let head = &head[usize::from(declared.is_some())..];
        let splitter = Splitter::new(declared.unwrap_or_else(|| likeliest_separator(head)));
        let lines: Vec<_> = head.iter().filter(|l| !splitter.is_empty_row(&l.text)).collect();
        let has_values =
            |line: &&Line| splitter.cells(&line.text).any(|c| !c.is_empty() && !c.is_name());
        let Some(start) = lines.iter().position(has_values) else { return Ok(None) };
        // A lone "" is a missing value below the header, and an empty row above it.
        let has_text = |line: &&Line| !splitter.cells(&line.text).all(Cell::is_empty);
        let start = lines[..start].iter().rposition(has_text).map_or(0, |header| header + 1);
        let indent = |l: &&Line| splitter.cells(&l.text).take_while(|c| c.is_empty()).count();
        let margin = lines[start..].iter().map(indent).min().unwrap_or(0);
        let row = |index: usize| {
            Outline::new(lines.get(index).map_or("", |line| &line.text), &splitter, margin)
        };
        let first = row(start);
        let second = row(start + 1);

        // A header of column numbers with an empty corner, as pandas writes by default.
        let counts = |base| counts_from(base, splitter.cells(&lines[start].text).skip(margin + 1));
        if let Some(base) = (0..2).find(|&base| counts(base))
            && let (Some(corner), Some(label)) = (first.first, second.first)
            && corner.is_empty()
            && first.width == second.width
        {
            let labels = if label.is_name() { Labels::Names } else { Labels::Counting(base) };
            let first_line = lines[start + 1].number;
            let names = first.width;
            let index_columns = None;
            return Ok(Some(Self { splitter, first_line, margin, labels, names, index_columns }));
        }

        let header = start.checked_sub(1).map_or_else(Outline::default, row);
        let labels = labels(header, first, second);
        let fits = header.width == first.width
            || labels != Labels::None && header.width + 1 == first.width;
        if header.width > 1 && !fits && splitter.separator != BLANKS {
            let names = header.width;
            let values = first.width;
            let line = lines[start].number;
            return Err(ReadError::on_line(
                lines[start - 1].number,
                format!(
                    "the header {} has {names} names, but line {line} has {values} cells; give \
                     each column one name, or start this line with # if it is a title",
                    quote(&lines[start - 1].text)
                ),
            ));
        }
        let first_line = lines[start].number;
        let header_text = start.checked_sub(1).map_or("", |header| &lines[header].text);
        let has_corner = labels != Labels::None && header.width == first.width;
        let index_columns =
            index_columns(splitter.cells(header_text).skip(margin + usize::from(has_corner)));
        Ok(Some(Self { splitter, first_line, margin, labels, names: header.width, index_columns }))
    }
}

/// The places of the names of a row and of a column, if a header has both.
fn index_columns<'a>(names: impl Iterator<Item = Cell<'a>> + Clone) -> Option<[usize; 2]> {
    let place = |known: &[&str]| {
        names.clone().position(|name| known.iter().any(|k| name.text.eq_ignore_ascii_case(k)))
    };
    Some([place(&["row", "rows", "i"])?, place(&["col", "cols", "column", "columns", "j"])?])
}

/// The outline of a line, to the right of the margin.
#[derive(Clone, Copy, Default)]
struct Outline<'a> {
    first: Option<Cell<'a>>,
    width: usize,
    /// Whether the first cell is quoted and no other is, as R writes row names.
    named: bool,
}

impl<'a> Outline<'a> {
    fn new(line: &'a str, splitter: &Splitter, margin: usize) -> Self {
        let mut cells = splitter.cells(line).skip(margin);
        let width = cells.clone().count();
        let first = cells.next();
        let named = first.is_some_and(|cell| cell.quoted) && cells.all(|cell| !cell.quoted);
        Self { first, width, named }
    }
}

/// Tells what the first column holds from the header and the first two rows.
fn labels(header: Outline, first: Outline, second: Outline) -> Labels {
    let Some(label) = first.first.filter(|_| first.width > 1) else { return Labels::None };
    let full = header.width == first.width;
    let short = header.width + 1 == first.width;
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
    let tabs = Splitter::new('\t');
    let score = |separator| {
        let splitter = Splitter::new(separator);
        let is_misread = |line: &str| separator == BLANKS && has_spaced_thousands(line, &tabs);
        let lines = head.iter().filter(|line| !is_misread(&line.text));
        lines.map(|line| numbers(&line.text, &splitter)).sum::<usize>()
    };
    let best = SEPARATORS.into_iter().rev().map(|s| (score(s), s)).max_by_key(|&(score, _)| score);
    if let Some((1.., separator)) = best {
        return separator;
    }
    let last = head.last().map_or("", |line| &line.text);
    let splits = |&separator: &char| Splitter::new(separator).cells(last).nth(1).is_some();
    SEPARATORS.into_iter().find(splits).unwrap_or(',')
}

/// Whether a line has a cell such as "1 234" between tabs, which is one number and not two.
fn has_spaced_thousands(line: &str, tabs: &Splitter) -> bool {
    let is_spaced =
        |cell: Cell| could_be_grouped(cell.text.split(['.', ',']).next().unwrap_or(""), ' ');
    line.trim().contains('\t') && tabs.cells(line).any(is_spaced)
}

/// The number of numbers in a line, if the separator makes it a label and nothing but numbers.
fn numbers(line: &str, splitter: &Splitter) -> usize {
    if !line.contains(splitter.separator) {
        return 0;
    }
    let mut cells = splitter.cells(line).filter(|cell| !cell.is_empty()).peekable();
    cells.next_if(|cell| cell.is_name());
    let mut count = 0;
    for cell in cells {
        if !cell.is_number() {
            return 0;
        }
        count += 1;
    }
    count
}
