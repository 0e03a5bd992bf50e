//! Cuts a line into cells, and tells numbers from words.

use std::cell::RefCell;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use crate::number;

/// The separator that stands for any run of spaces and tabs.
pub(super) const BLANKS: char = ' ';

/// What programs put in place of a value, other than with a `#`.
const MISSING: [&str; 10] =
    ["na", "n/a", "<na>", "null", "none", "missing", "true", "false", "-", "?"];

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    /// The cell's text, without quotes or the space around it.
    pub(super) text: &'a str,
    pub(super) quoted: bool,
}

impl Cell<'_> {
    pub(super) fn is_empty(self) -> bool {
        self.text.is_empty()
    }

    /// Whether the cell is a number, with either decimal mark.
    pub(super) fn is_number(self) -> bool {
        if number::pair(self.text).is_some() {
            return true;
        }
        let text = self.text.replace(',', ".");
        !self.text.ends_with(',')
            && (number::real(&text).is_some() || number::complex(&text).is_some())
    }

    /// Whether the cell can only be a name. A mistyped or missing number, such as `$5`, `1.2.3` or
    /// `NA`, is not one: its row must be refused, and not passed over as a header.
    pub(super) fn is_name(self) -> bool {
        let text = self.text;
        let has_word = text.split(|c: char| !c.is_alphabetic()).any(|run| run.chars().count() > 2);
        let starts_with_digit =
            text.chars().find(|c| c.is_alphanumeric()).is_some_and(|c| c.is_numeric());
        !self.is_empty()
            && (has_word || !starts_with_digit)
            && !self.is_number()
            && !MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing))
            && !is_spreadsheet_error(text)
    }
}

/// Whether the text starts with a spreadsheet's error, such as `#N/A`, `#DIV/0!` or `#WERT!`.
fn is_spreadsheet_error(text: &str) -> bool {
    let Some(text) = text.strip_prefix('#') else { return false };
    let rest = text.trim_start_matches(char::is_uppercase);
    let code = &text[..text.len() - rest.len()];
    code == "NV" || !code.is_empty() && rest.starts_with(['/', '!', '?'])
}

/// What starts a comment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comments {
    Hash,
    HashOrPercent,
}

pub(super) fn is_comment(line: &str, comments: Comments) -> bool {
    let line = line.trim_start();
    line.starts_with('#') && !is_spreadsheet_error(line)
        || comments == Comments::HashOrPercent && line.starts_with('%')
}

/// Cuts lines into cells at one separator.
pub(super) struct Splitter {
    pub(super) separator: char,
    /// The reader is reset for each cell, so any number of iterators can share it.
    reader: RefCell<Reader>,
}

impl Splitter {
    /// A splitter at `separator`, which must be ASCII.
    pub(super) fn new(separator: char) -> Self {
        debug_assert!(separator.is_ascii());
        // A line has no line feed, so the reader's terminator is free to be the second blank.
        let terminator = if separator == BLANKS { b'\t' } else { b'\n' };
        let reader = ReaderBuilder::new()
            .delimiter(separator as u8)
            .terminator(Terminator::Any(terminator))
            .build();
        Self { separator, reader: RefCell::new(reader) }
    }

    /// The cells of a line, without the empty ones at its end.
    pub(super) fn cells<'a>(&self, line: &'a str) -> impl Iterator<Item = Cell<'a>> + Clone {
        let mut rest = line.trim_end_matches(|c: char| c == self.separator || c.is_whitespace());
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            rest = rest.trim_start_matches(|c| c == ' ' || c == '\t' && self.separator != '\t');
            let (text, after) = match self.next_separator(rest) {
                Some(at) => (rest[..at].trim(), &rest[at + 1..]),
                None => (rest.trim(), ""),
            };
            rest = after;
            // `csv_core` accepts any quoting, and would make 12 of `"1"2`. Taking off only a whole
            // pair of quotes leaves such a cell no number, and needs no copy.
            let inner = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
            Some(Cell { text: inner.map_or(text, str::trim), quoted: inner.is_some() })
        })
    }

    /// Where the cell that starts `text` ends, unless it is the last.
    fn next_separator(&self, text: &str) -> Option<usize> {
        let mut reader = self.reader.borrow_mut();
        reader.reset();
        // The reader's copy of the cell is dropped, since cells borrow from their line.
        let mut copy = [0; 64];
        let mut at = closing_bracket_of_pair(text).unwrap_or(0);
        while at < text.len() {
            let (result, read, _) = reader.read_field(&text.as_bytes()[at..], &mut copy);
            at += read;
            match result {
                ReadFieldResult::Field { .. } => return Some(at - 1),
                ReadFieldResult::OutputFull => {}
                ReadFieldResult::InputEmpty | ReadFieldResult::End => break,
            }
        }
        None
    }

    /// Whether a line is an empty row. A lone `""` is not: pandas writes `""` for a missing value.
    pub(super) fn is_empty_row(&self, line: &str) -> bool {
        self.cells(line).all(Cell::is_empty) && line.trim() != "\"\""
    }
}

/// Where the pair such as `(0, 2)` that starts `text` closes. Nothing within it separates cells.
fn closing_bracket_of_pair(text: &str) -> Option<usize> {
    let close = 1 + text.strip_prefix('(')?.find(['(', ')'])?;
    number::pair(&text[..=close]).map(|_| close)
}

/// Whether the text could be a whole number with `mark` between its thousands.
pub(super) fn could_be_grouped(text: &str, mark: char) -> bool {
    let Some((first, rest)) = text.trim_start_matches(['+', '-']).split_once(mark) else {
        return false;
    };
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && digits(first)
        && rest.split(mark).all(|group| group.len() == 3 && digits(group))
}
