//! Figures as people read them.
#![forbid(unsafe_code)]

/// A number to four significant digits, or to its units if it has more.
///
/// ```
/// assert_eq!([131.0, 0.012_345, 1e11].map(neardag_support::number_text), ["131", "0.01235", "1.000e11"]);
/// ```
pub fn number_text(number: f64) -> String {
    if number != 0.0 && !(1e-4..1e9).contains(&number.abs()) {
        return format!("{number:.3e}");
    }
    let decimals = (3.0 - number.abs().log10().floor()).clamp(0.0, 8.0) as usize;
    let text = format!("{number:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

/// A time in the unit that suits it.
///
/// ```
/// assert_eq!(neardag_support::seconds_text(0.0025), "2.5 ms");
/// ```
pub fn seconds_text(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units.into_iter().find(|unit| seconds >= unit.0).unwrap_or((1e-9, "ns"));
    format!("{} {unit}", number_text(seconds / size))
}

/// A size with a binary prefix.
pub fn bytes_text(bytes: f64) -> String {
    const UNITS: [&str; 7] = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = ((bytes.max(1.0).log2() / 10.0) as usize).min(UNITS.len() - 1);
    let number = format!("{:.1}", bytes / 1024_f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power])
}
