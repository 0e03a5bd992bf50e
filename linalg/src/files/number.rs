//! Parses numbers as programs and people spell them.

use num_complex::Complex;

/// A real number with a decimal point, which may be NaN or infinite.
pub(super) fn real(text: &str) -> Option<f64> {
    let respelt = || text.replace(['d', 'D'], "e").replace('\u{2212}', "-").parse();
    text.parse().or_else(|_| respelt()).ok()
}

/// A number with an imaginary part: `2j`, `1+2i`, `1 + 2im` or `(1e+00-2e+00j)`.
pub(super) fn complex(text: &str) -> Option<Complex<f64>> {
    let text = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text);
    let text = text.strip_suffix("im").or_else(|| text.strip_suffix(['i', 'j', 'I', 'J']))?;
    let is_between =
        |&(at, _): &(usize, &str)| at > 0 && !text[..at].ends_with(['e', 'E', 'd', 'D']);
    let Some((at, sign)) = text.match_indices(['+', '-', '\u{2212}']).find(is_between) else {
        return Some(Complex::new(0.0, real(text)?));
    };
    let (re, im) = (real(text[..at].trim())?, real(text[at + sign.len()..].trim())?);
    Some(Complex::new(re, if sign == "+" { im } else { -im }))
}
