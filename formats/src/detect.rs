//! Recognises the formats that announce themselves, and refuses by name those that are not read.

use crate::lines::Lines;
use crate::source::Source;
use crate::{InputFormat, ReadError, boeing, foreign, market, npy, octave};

/// The marks of text formats are within this many lines, not counting blank ones.
const FIRST_LINES: usize = 4;

/// No mark in a line of text goes beyond this many characters.
const MARK_CHARACTERS: usize = 200;

/// What becomes of a file that starts with the mark of a text format which is not read. Such a
/// mark could also be a table's title.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ForeignText {
    Refuse,
    Ignore,
}

/// The format that the content announces, or `None` for text that can only be tried as a table.
pub(crate) fn announced(
    source: &Source,
    foreign_text: ForeignText,
) -> Result<Option<InputFormat>, ReadError> {
    let pass = source.pass()?;
    if pass.start.starts_with(npy::MAGIC) {
        return Ok(Some(InputFormat::Npy));
    }
    foreign::refuse_binary(&pass.start)?;

    let mut lines = Lines::at_first(pass.input)?;
    let mut first = Vec::new();
    loop {
        first.push(lines.text().chars().take(MARK_CHARACTERS).collect::<String>());
        if first.len() == FIRST_LINES || !lines.advance()? {
            break;
        }
    }
    if market::is_banner(&first[0]) {
        return Ok(Some(InputFormat::MatrixMarket));
    }
    if boeing::is_header(&first) {
        return Ok(Some(InputFormat::HarwellBoeing));
    }
    if octave::Keywords::read(&mut source.lines()?)?.are_octaves() {
        return Ok(Some(InputFormat::Octave));
    }
    if foreign_text == ForeignText::Refuse {
        foreign::refuse_text(&first)?;
    }
    Ok(None)
}
