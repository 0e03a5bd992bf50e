//! Cuts a line into cells, and tells numbers from words.

use crate::files::number;

/// The separator that stands for any run of spaces and tabs.
pub(super) const BLANKS: char = ' ';

/// What programs put in place of a value, other than with a `#`.
const MISSING: [&str; 10] =
    ["na", "n/a", "<na>", "null", "none", "missing", "true", "false", "-", "?"];

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    /// Without quotes or the space around it.
    pub(super) text: &'a str,
    pub(super) quoted: bool,
}

impl Cell<'_> {
    pub(super) fn is_empty(self) -> bool {
        self.text.is_empty()
    }

    /// Whether it is a number, with either decimal mark.
    pub(super) fn is_number(self) -> bool {
        let text = self.text.replace(',', ".");
        !self.text.ends_with(',')
            && (number::real(&text).is_some() || number::complex(&text).is_some())
    }

    /// Whether it can only be a name. A mistyped or missing number, such as `$5`, `1.2.3` or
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
            && !is_failure(text)
    }
}

/// Whether the text starts with a spreadsheet's error, such as `#N/A`, `#DIV/0!` or `#WERT!`.
fn is_failure(text: &str) -> bool {
    let Some(text) = text.strip_prefix('#') else { return false };
    let rest = text.trim_start_matches(char::is_uppercase);
    let code = &text[..text.len() - rest.len()];
    code == "NV" || !code.is_empty() && rest.starts_with(['/', '!', '?'])
}

pub(super) fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with('#') && !is_failure(line)
}

/// The cells of a line, without the empty ones at its end.
pub(super) fn cells(line: &str, separator: char) -> impl Iterator<Item = Cell<'_>> + Clone {
    let line = line.trim_end_matches(|c: char| c == separator || c.is_whitespace());
    let separates = move |c| c == separator || separator == BLANKS && c == '\t';
    let mut rest = Some(line).filter(|line| !line.is_empty());
    std::iter::from_fn(move || {
        let text = rest?.trim_start_matches(|c| c == ' ' || c == '\t' && separator != '\t');
        let mut inside = false;
        let end = text.find(|c| {
            inside ^= c == '"' && text.starts_with('"');
            !inside && separates(c)
        });
        rest = end.map(|end| &text[end + 1..]);
        let text = text[..end.unwrap_or(text.len())].trim();
        let inner = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        Some(Cell { text: inner.map_or(text, str::trim), quoted: inner.is_some() })
    })
}

/// Whether a line is an empty row. A lone `""` is not: pandas writes that for a missing value.
pub(super) fn is_empty_row(line: &str, separator: char) -> bool {
    cells(line, separator).all(Cell::is_empty) && line.trim() != "\"\""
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
