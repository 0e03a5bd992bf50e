//! Cuts a text file into numbered lines, however it was saved.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::ReadError;
use super::source::Input;

/// The longest line that is read, in bytes: a CSV row of two million numbers with all their digits.
const LONGEST_LINE: usize = 64 << 20;

pub(super) struct Lines<'a> {
    input: BufReader<DecodeReaderBytes<Input<'a>, Vec<u8>>>,
    bytes: Vec<u8>,
    text: String,
    number: u64,
    /// The last line ended in a carriage return, so a line feed now is part of that ending.
    after_return: bool,
    ended: bool,
}

impl<'a> Lines<'a> {
    /// The lines of `input`, whose first bytes are `start`.
    pub(super) fn new(start: &[u8], input: Input<'a>) -> Self {
        // UTF-16 is given the byte-order mark that it lacks.
        let mark: &[u8] = match start {
            [1..=255, 0, 1..=255, 0, ..] => b"\xff\xfe",
            [0, 1..=255, 0, 1..=255, ..] => b"\xfe\xff",
            _ => b"",
        };
        let input: Input = Box::new(mark.chain(input));
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let (bytes, text) = Default::default();
        let input = BufReader::with_capacity(1 << 16, decoded);
        Self { input, bytes, text, number: 0, after_return: false, ended: true }
    }

    /// An error on the current line.
    pub(super) fn error(&self, cause: impl Into<String>) -> ReadError {
        ReadError::on_line(self.number.max(1), cause)
    }

    /// The current line, trimmed.
    pub(super) fn text(&self) -> &str {
        self.text.trim()
    }

    /// The current line, with any tabs that stand for empty cells at its ends.
    pub(super) fn untrimmed(&self) -> &str {
        &self.text
    }

    /// The number of the current line, from one.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Whether the current line had an ending, as the last line of a file that was cut has not.
    pub(super) fn was_ended(&self) -> bool {
        self.ended
    }

    /// Moves to the next line that is not blank, and returns whether there is one.
    pub(super) fn advance(&mut self) -> Result<bool, ReadError> {
        while self.read_line()? {
            self.text.clear();
            // Comments can be in any encoding.
            self.text.push_str(&String::from_utf8_lossy(&self.bytes));
            if !self.text().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_line(&mut self) -> Result<bool, ReadError> {
        self.bytes.clear();
        let fault = |line, cause: String| ReadError::on_line(line, cause);
        loop {
            let buffer =
                self.input.fill_buf().map_err(|e| fault(self.number + 1, e.to_string()))?;
            if std::mem::take(&mut self.after_return) && buffer.first() == Some(&b'\n') {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let (finished, length) = (buffer.is_empty(), end.unwrap_or(buffer.len()));
            self.bytes.extend_from_slice(&buffer[..length]);
            self.after_return = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if self.bytes.len() > LONGEST_LINE {
                return Err(fault(
                    self.number + 1,
                    format!("the line is over {LONGEST_LINE} bytes long"),
                ));
            }
            if finished && self.bytes.is_empty() {
                return Ok(false);
            }
            if finished || end.is_some() {
                (self.number, self.ended) = (self.number + 1, end.is_some());
                return Ok(true);
            }
        }
    }
}
