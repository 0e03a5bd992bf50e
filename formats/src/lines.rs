//! Cuts a text file into numbered lines, whatever their endings.

use std::io::{BufRead, BufReader};

use encoding_rs::UTF_8;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::ReadError;
use crate::source::{Input, Source};

/// The longest line that is read, in bytes: a CSV row of two million numbers with all their digits.
const LONGEST_LINE: usize = 64 << 20;

impl Source {
    /// Starts a pass as text, at the first line that is not blank.
    pub(crate) fn lines(&self) -> Result<Lines<'_>, ReadError> {
        Lines::at_first(self.pass()?.input)
    }
}

/// A cursor over the lines of one pass through a file.
pub(crate) struct Lines<'a> {
    input: BufReader<DecodeReaderBytes<Input<'a>, Vec<u8>>>,
    text: String,
    number: u64,
    /// Whether the last line ended in a carriage return. A line feed that follows is then part of
    /// the ending.
    after_return: bool,
    /// Whether the current line had an ending. The last line of a file that was cut short has none.
    ended: bool,
}

impl<'a> Lines<'a> {
    /// The lines of `input`, at the first that is not blank.
    pub(crate) fn at_first(input: Input<'a>) -> Result<Self, ReadError> {
        // Bytes that are not text become U+FFFD, which does no harm in a comment and is no number.
        let decoded =
            DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(input);
        let mut lines = Self {
            input: BufReader::with_capacity(1 << 16, decoded),
            text: String::new(),
            number: 0,
            after_return: false,
            ended: true,
        };
        if !lines.advance()? {
            return Err(lines.error("the file is empty"));
        }
        Ok(lines)
    }

    /// An error on the current line.
    pub(crate) fn error(&self, cause: impl Into<String>) -> ReadError {
        ReadError::on_line(self.number.max(1), cause)
    }

    /// An error in an entry on the current line, which also says if the file was cut there.
    pub(crate) fn entry_error(&self, cause: String) -> ReadError {
        let cut = if self.ended { "" } else { "; the file ends in the middle of this line" };
        self.error(cause + cut)
    }

    /// Refuses a current line whose last number runs into the end of the file.
    pub(crate) fn require_ending(&self) -> Result<(), ReadError> {
        if self.ended || self.text.ends_with(char::is_whitespace) {
            return Ok(());
        }
        Err(self.error(
            "the file ends in the middle of this line, so its last number may be cut short; if \
             the file is whole, end the line",
        ))
    }

    /// The current line, trimmed. It is empty at the end of the file, and only there.
    pub(crate) fn text(&self) -> &str {
        self.text.trim()
    }

    /// The current line, with the blanks at its ends, which can be empty cells or fixed columns.
    pub(crate) fn untrimmed(&self) -> &str {
        &self.text
    }

    /// The number of the current line, from one.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// Moves to the next line that is not blank, and returns whether there is one.
    pub(crate) fn advance(&mut self) -> Result<bool, ReadError> {
        while self.read_line()? {
            if !self.text().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves to the next line, even a blank one, and returns whether there is one.
    fn read_line(&mut self) -> Result<bool, ReadError> {
        let next = self.number + 1;
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        let ended = loop {
            let buffer =
                self.input.fill_buf().map_err(|e| ReadError::on_line(next, e.to_string()))?;
            if buffer.is_empty() {
                break false;
            }
            if std::mem::take(&mut self.after_return) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let length = end.unwrap_or(buffer.len());
            bytes.extend_from_slice(&buffer[..length]);
            self.after_return = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if bytes.len() > LONGEST_LINE {
                let cause = format!("the line is over {LONGEST_LINE} bytes long");
                return Err(ReadError::on_line(next, cause));
            }
            if end.is_some() {
                break true;
            }
        };
        if !ended && bytes.is_empty() {
            return Ok(false);
        }
        self.text =
            String::from_utf8(bytes).map_err(|e| ReadError::on_line(next, e.to_string()))?;
        self.number = next;
        self.ended = ended;
        Ok(true)
    }
}
