//! Cuts the DOT language into tokens.

use std::borrow::Cow;

use crate::error::{Error, at_line, excerpt};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DotToken<'t> {
    /// A name or a number without quotes, which may be a keyword.
    Word(&'t str),
    Quoted(Cow<'t, str>),
    Sign(&'t str),
    End,
}

impl DotToken<'_> {
    pub(super) fn is(&self, text: &str) -> bool {
        matches!(self, Self::Word(own) | Self::Sign(own) if own.eq_ignore_ascii_case(text))
    }
}

pub(super) struct Tokens<'t> {
    rest: &'t str,
    /// The line that `rest` starts on.
    rest_line: usize,
    /// The line of the current token.
    line: usize,
    pub(super) current: DotToken<'t>,
}

impl<'t> Tokens<'t> {
    pub(super) fn new(text: &'t str) -> Result<Self, Error> {
        let mut tokens = Self { rest: text, rest_line: 1, line: 1, current: DotToken::End };
        tokens.advance()?;
        Ok(tokens)
    }

    pub(super) fn line(&self) -> usize {
        self.line
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = match &self.current {
            DotToken::Word(text) | DotToken::Sign(text) => format!("`{}`", excerpt(text)),
            DotToken::Quoted(text) => format!("\"{}\"", excerpt(text)),
            DotToken::End => "the end of the file".into(),
        };
        at_line(self.line, format!("expected {what}, but found {found}"))
    }

    /// Passes the current token if it is `text`, and says whether it was.
    pub(super) fn skip(&mut self, text: &str) -> Result<bool, Error> {
        let is_there = self.current.is(text);
        if is_there {
            self.advance()?;
        }
        Ok(is_there)
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<(), Error> {
        if self.skip(text)? { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Passes a name, a number, or quoted strings that `+` joins.
    pub(super) fn name(&mut self, what: &str) -> Result<Cow<'t, str>, Error> {
        let mut name = self.piece(what)?;
        while self.skip("+")? {
            name.to_mut().push_str(&self.piece("a string")?);
        }
        Ok(name)
    }

    fn piece(&mut self, what: &str) -> Result<Cow<'t, str>, Error> {
        let piece = match &self.current {
            DotToken::Word(word) => Cow::Borrowed(*word),
            DotToken::Quoted(text) => text.clone(),
            _ => return Err(self.expected(what)),
        };
        self.advance()?;
        Ok(piece)
    }

    fn take(&mut self, bytes: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.rest_line += taken.matches('\n').count();
        taken
    }

    fn unclosed(&self, what: &str) -> Error {
        at_line(self.rest_line, format!("this {what} is never closed"))
    }

    fn advance(&mut self) -> Result<(), Error> {
        self.pass_blanks()?;
        let Some(first) = self.rest.chars().next() else {
            self.current = DotToken::End;
            return Ok(());
        };
        self.line = self.rest_line;
        let in_word = |c: char| {
            c.is_alphanumeric() || "_.".contains(c) || !c.is_ascii() && !c.is_whitespace()
        };
        self.current = match first {
            '"' => DotToken::Quoted(self.quoted()?),
            '<' => DotToken::Quoted(self.markup()?.into()),
            '-' if self.rest[1..].starts_with(['>', '-']) => DotToken::Sign(self.take(2)),
            _ if first == '-' || in_word(first) => {
                let text = self.rest;
                let numeric = first.is_ascii_digit() || "-.".contains(first);
                // The sign of an exponent, which generators write although the language has none.
                let in_exponent = |at: usize| {
                    let sign = text[at..].strip_prefix(['+', '-']);
                    numeric
                        && text[..at].ends_with(['e', 'E'])
                        && sign.is_some_and(|after| after.starts_with(|c: char| c.is_ascii_digit()))
                };
                let end =
                    text.char_indices().skip(1).find(|&(at, c)| !in_word(c) && !in_exponent(at));
                DotToken::Word(self.take(end.map_or(text.len(), |(at, _)| at)))
            }
            _ => DotToken::Sign(self.take(first.len_utf8())),
        };
        Ok(())
    }

    fn pass_blanks(&mut self) -> Result<(), Error> {
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            let length = if self.rest.starts_with("//") || self.rest.starts_with('#') {
                self.rest.find('\n').unwrap_or(self.rest.len())
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                comment.find("*/").ok_or_else(|| self.unclosed("comment"))? + 4
            } else {
                return Ok(());
            };
            self.take(length);
        }
    }

    fn quoted(&mut self) -> Result<Cow<'t, str>, Error> {
        let mut escaped = false;
        let end = self.rest[1..].find(|c| {
            let closes = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        });
        let end = end.ok_or_else(|| self.unclosed("string"))?;
        let text = &self.take(end + 2)[1..=end];
        if !text.contains('\\') {
            return Ok(text.into());
        }
        let mut plain = String::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            match if c == '\\' { chars.next() } else { None } {
                None => plain.push(c),
                Some('\n') => {}
                Some(literal @ ('"' | '\\')) => plain.push(literal),
                Some(other) => plain.extend([c, other]),
            }
        }
        Ok(plain.into())
    }

    /// Passes an HTML string, in which `<` and `>` nest, and returns what its outer pair encloses.
    fn markup(&mut self) -> Result<&'t str, Error> {
        let mut depth = 0_i64;
        let end = self.rest.find(|c| {
            depth += i64::from(c == '<') - i64::from(c == '>');
            depth == 0
        });
        let end = end.ok_or_else(|| self.unclosed("`<`"))?;
        Ok(&self.take(end + 1)[1..end])
    }
}
