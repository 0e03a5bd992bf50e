//! Parses numbers as programs and people spell them.

use num_complex::Complex;

use crate::error::{bad_value, quote};

/// A real number with a decimal point, which may be NaN or infinite.
pub(crate) fn real(text: &str) -> Option<f64> {
    if let Ok(value) = text.parse() {
        return Some(value);
    }
    let respelt = text.replace(['d', 'D'], "e").replace('\u{2212}', "-");
    respelt.parse().ok().or_else(|| without_exponent_letter(&respelt))
}

/// A number such as `0.1000000-119`: Fortran drops the `E` to make room for a third digit.
///
/// Only what Fortran writes is taken, so that a range such as `10-200` stays no number.
fn without_exponent_letter(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_at_checked(text.len().checked_sub(4)?)?;
    let (whole, _) = mantissa.trim_start_matches(['+', '-']).split_once('.')?;
    if whole.len() > 1 || !matches!(exponent.as_bytes(), [b'+' | b'-', b'1'..=b'9', _, _]) {
        return None;
    }
    format!("{mantissa}e{exponent}").parse().ok()
}

/// A number with an imaginary part: `2j`, `1+2i`, `1 + 2im` or `(1e+00-2e+00j)`.
pub(crate) fn complex(text: &str) -> Option<Complex<f64>> {
    let text = in_brackets(text).unwrap_or(text);
    let text = text.strip_suffix("im").or_else(|| text.strip_suffix(['i', 'j', 'I', 'J']))?;
    // The sign between the two parts is neither the first character nor that of an exponent.
    let is_between =
        |&(at, _): &(usize, &str)| at > 0 && !text[..at].ends_with(['e', 'E', 'd', 'D']);
    let Some((at, sign)) = text.match_indices(['+', '-', '\u{2212}']).find(is_between) else {
        return Some(Complex::new(0.0, real(text)?));
    };
    let re = real(text[..at].trim())?;
    let im = real(text[at + sign.len()..].trim())?;
    Some(Complex::new(re, if sign == "+" { im } else { -im }))
}

/// A complex number as Fortran, C++ and Octave write it: `(0,2)`.
pub(crate) fn pair(text: &str) -> Option<Complex<f64>> {
    let (re, im) = in_brackets(text)?.split_once(',')?;
    Some(Complex::new(real(re.trim())?, real(im.trim())?))
}

fn in_brackets(text: &str) -> Option<&str> {
    text.strip_prefix('(')?.strip_suffix(')')
}

/// The finite real number that `word` is, as a part of the entry in a row and a column from zero.
pub(crate) fn finite(word: &str, row: usize, col: usize) -> Result<f64, String> {
    let fault = match real(word) {
        Some(value) if value.is_finite() => return Ok(value),
        Some(_) => "is not finite",
        None if pair(word).is_some() => "is complex, but the header says that the matrix is real",
        None if word.contains(',') => "has a comma; use a decimal point",
        None => "is not a number",
    };
    Err(bad_value(row, col, word, fault))
}

/// The index from zero of the row or column that `word` numbers from 1 to `count`.
pub(crate) fn index(what: &str, word: &str, count: usize) -> Result<usize, String> {
    match word.parse::<usize>() {
        Ok(index) if (1..=count).contains(&index) => Ok(index - 1),
        _ => Err(format!("the {what} must be from 1 to {count}, not {}", quote(word))),
    }
}

/// The whole numbers that a line consists of, if it has nothing else.
pub(crate) fn counts(line: &str) -> Option<Vec<usize>> {
    line.split_whitespace().map(|word| word.parse().ok()).collect()
}
