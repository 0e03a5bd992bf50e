//! Cuts lines into numbers by a Fortran format, such as `(16I5)` or `(1P,4D20.12)`.

use std::ops::Range;

use crate::error::quote;

/// The most columns that a format may span. A card has 80.
const WIDEST_LINE: usize = 4096;

/// The deepest that a format's brackets may be nested.
const DEEPEST: usize = 4;

/// The fields of a line.
pub(super) struct LineFormat {
    fields: Vec<Field>,
}

/// The place and the notation of one number on a line.
#[derive(Clone)]
pub(super) struct Field {
    columns: Range<usize>,
    /// `I`, `F`, `E`, `D` or `G`.
    letter: char,
    /// The digits that follow the decimal point, if the point is left out.
    decimals: usize,
    /// The power of ten by which a number without an exponent has been multiplied, from `kP`.
    scale: i64,
}

/// The state of parsing a format.
struct Parser<'a> {
    rest: &'a str,
    fields: Vec<Field>,
    column: usize,
    scale: i64,
}

impl LineFormat {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let compact: String = text.to_ascii_uppercase().split_whitespace().collect();
        let mut parser = Parser { rest: &compact, fields: Vec::new(), column: 0, scale: 0 };
        if parser.item(0).is_none() || !parser.rest.is_empty() || parser.fields.is_empty() {
            return Err(format!(
                "the Fortran format {} is not read; expected one such as (16I5) or (1P,4E20.12), \
                 of at most {WIDEST_LINE} columns",
                quote(text)
            ));
        }
        Ok(Self { fields: parser.fields })
    }

    pub(super) fn per_line(&self) -> usize {
        self.fields.len()
    }

    /// The number of columns up to the end of the first `count` fields.
    pub(super) fn width(&self, count: usize) -> usize {
        self.fields[count - 1].columns.end
    }

    /// The first `count` fields of a line, each with its text.
    pub(super) fn cut<'a>(
        &'a self,
        line: &'a str,
        count: usize,
    ) -> Result<Vec<(&'a Field, &'a str)>, String> {
        let fields = &self.fields[..count];
        let width = fields[0].columns.len();
        let line = line.trim_end();

        // Many programs put blanks between numbers and heed no widths. Where the words are just
        // the numbers wanted, cutting by the widths could only give those words, or split one.
        let words: Vec<_> = line.split_whitespace().take(count + 1).collect();
        let is_one_number = |word: &&str| {
            Number::split(word).is_some() && (word.len() <= width || word.contains('.'))
        };
        if words.len() == count && words.iter().all(is_one_number) {
            return Ok(fields.iter().zip(words).collect());
        }

        // SciPy writes real numbers one column narrower than it declares.
        let is_narrow = fields[0].letter == 'E' && line.len() == count * (width - 1);
        let mut cut = Vec::with_capacity(count);
        let mut end = 0;
        for (index, field) in fields.iter().enumerate() {
            let start = if is_narrow { index * (width - 1) } else { field.columns.start };
            end = if is_narrow { start + width - 1 } else { field.columns.end };
            let text = line.get(start..end.min(line.len())).unwrap_or_default().trim();
            // Blanks in a field mean that the numbers are not where the format says, except for
            // the one that old compilers put in place of an exponent's plus sign.
            let is_split = text.contains(char::is_whitespace) && Number::split(text).is_none();
            if text.is_empty() || is_split {
                return Err(format!(
                    "expected {count} numbers of {width} columns each, found {}",
                    quote(line)
                ));
            }
            cut.push((field, text));
        }
        // Columns 73 to 80 of a card may have its sequence number.
        let surplus = line.get(end..line.len().min(72)).unwrap_or_default();
        if !surplus.trim().is_empty() {
            return Err(format!(
                "{} follows the {count} numbers that are declared",
                quote(surplus)
            ));
        }
        Ok(cut)
    }
}

impl Field {
    /// The value that Fortran reads from this field when it has `text`, or what is wrong with the
    /// text.
    pub(super) fn real(&self, text: &str) -> Result<f64, &'static str> {
        let Some(Number { mantissa, exponent }) = Number::split(text) else {
            return Err("is not a finite number");
        };
        let mut power = exponent.unwrap_or(-self.scale);
        if !mantissa.contains('.') && self.decimals > 0 {
            if self.letter == 'F' {
                power -= self.decimals as i64;
            } else if mantissa.contains(|digit| ('1'..='9').contains(&digit)) {
                // Fortran would read "5" in E25.16 as 5e-16, which its writer hardly meant.
                return Err("has no decimal point, so Fortran and C would read it differently");
            }
        }
        match format!("{mantissa}e{power}").parse::<f64>() {
            Ok(value) if value.is_finite() => Ok(value),
            _ => Err("is not a finite number"),
        }
    }
}

/// The parts of a number as Fortran reads it: `5`, `-.5D+01`, `0.5E 01` or `0.5-119`.
struct Number<'a> {
    mantissa: &'a str,
    exponent: Option<i64>,
}

impl<'a> Number<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let mantissa = &text[..text.len() - rest.len()];
        mantissa.parse::<f64>().ok()?;
        if rest.is_empty() {
            return Some(Self { mantissa, exponent: None });
        }
        let exponent =
            rest.strip_prefix(['E', 'e', 'D', 'd', 'Q', 'q']).map_or(rest, str::trim_start);
        Some(Self { mantissa, exponent: Some(exponent.parse::<i32>().ok()?.into()) })
    }
}

impl Parser<'_> {
    /// Takes one item of a list: a scale factor, a gap, or a field or a group with its repeat count.
    fn item(&mut self, depth: usize) -> Option<()> {
        let sign = if self.skip("-") { -1 } else { 1 };
        let count = self.number();
        if self.skip("P") {
            self.scale = sign * count? as i64;
            return Some(());
        }
        let count = count.unwrap_or(1);
        if sign < 0 || count == 0 || count > WIDEST_LINE || depth > DEEPEST {
            return None;
        }
        if self.skip("X") {
            self.take_columns(count)?;
            return Some(());
        }
        let first_field = self.fields.len();
        let first_column = self.column;
        if self.skip("(") {
            while !self.skip(")") {
                self.item(depth + 1)?;
                self.skip(",");
            }
        } else {
            self.field()?;
        }
        let once = self.fields[first_field..].to_vec();
        let width = self.column - first_column;
        for _ in 1..count {
            let shift = self.take_columns(width)?.start - first_column;
            for field in &once {
                let columns = field.columns.start + shift..field.columns.end + shift;
                self.fields.push(Field { columns, ..field.clone() });
            }
        }
        Some(())
    }

    /// Takes an edit descriptor such as `I5`, `ES20.12` or `E26.18E3`.
    fn field(&mut self) -> Option<()> {
        let name =
            ["ES", "EN", "E", "D", "F", "G", "I"].into_iter().find(|name| self.skip(name))?;
        let letter = name.chars().next()?;
        let width = self.number().filter(|&width| width > 0)?;
        let mut decimals = if self.skip(".") { self.number()? } else { 0 };
        if self.skip("E") {
            self.number()?;
        }
        let mut scale = self.scale;
        if letter == 'I' {
            decimals = 0;
            scale = 0;
        }
        let columns = self.take_columns(width)?;
        self.fields.push(Field { columns, letter, decimals, scale });
        Some(())
    }

    /// Takes the next `width` columns, unless the line would then be too wide.
    fn take_columns(&mut self, width: usize) -> Option<Range<usize>> {
        let start = self.column;
        self.column += width;
        if self.column > WIDEST_LINE { None } else { Some(start..self.column) }
    }

    /// Takes `prefix` if it comes next, and returns whether it did.
    fn skip(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn number(&mut self) -> Option<usize> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let number: u16 = self.rest[..self.rest.len() - rest.len()].parse().ok()?;
        self.rest = rest;
        Some(number.into())
    }
}
