//! Reads a number with its unit, in any letter case.

use crate::Error;
use crate::error::excerpt;

const K: f64 = 1024.0;
/// No quantity is larger, in its base unit.
const LARGEST: f64 = (1_u64 << 40) as f64;

const SECONDS: &[(&str, f64)] =
    &[("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
const BINARY_BYTES: &[(&str, f64)] =
    &[("k", K), ("kib", K), ("m", K * K), ("mib", K * K), ("g", K * K * K), ("gib", K * K * K)];
const DECIMAL_BYTES: &[(&str, f64)] =
    &[("", 1.0), ("b", 1.0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("tb", 1e12)];
const BITS: &[(&str, f64)] = &[("kbit", 125.0), ("mbit", 125e3), ("gbit", 125e6)];

/// The value of a number that is followed by one of `units`, each a name and a factor.
fn quantity(text: &str, units: &[&[(&str, f64)]]) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let factor = units.iter().copied().flatten().find(|known| known.0 == unit)?.1;
    Some(number.trim().parse::<f64>().ok()? * factor)
        .filter(|value| (0.0..=LARGEST).contains(value))
}

pub(crate) fn seconds(text: &str) -> Option<f64> {
    quantity(text, &[SECONDS])
}

pub(crate) fn in_seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

pub(crate) fn bytes(text: &str) -> Option<f64> {
    quantity(text, &[BINARY_BYTES, DECIMAL_BYTES])
}

/// The seconds of a time such as `1.5us`.
///
/// # Errors
/// If the text has another form.
pub fn parse_time(text: &str) -> Result<f64, Error> {
    let form = "write a number and then ns, us, ms or s, as in 1.5us";
    seconds(text).ok_or_else(|| Error::Input(format!("`{}` is not a time; {form}", excerpt(text))))
}

/// The bytes a second of a rate such as `12.5GB/s` or `100Gbit/s`.
///
/// # Errors
/// If the text has another form.
pub fn parse_rate(text: &str) -> Result<f64, Error> {
    let amount = text.trim().strip_suffix(['s', 'S']).and_then(|rest| rest.strip_suffix('/'));
    // `Gb` is a gigabit to some and a gigabyte to others.
    let is_clear = |amount: &&str| !amount.ends_with('b') && amount.ends_with(['B', 't', 'T']);
    let rate = amount
        .filter(is_clear)
        .and_then(|amount| quantity(amount, &[BINARY_BYTES, DECIMAL_BYTES, BITS]));
    let form = "write bytes as in 12.5GB/s, or bits as in 100Gbit/s, from 1MB/s to 1TB/s";
    rate.filter(|&rate| rate >= 1e6)
        .ok_or_else(|| Error::Input(format!("`{}` is not a rate; {form}", excerpt(text))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_in_bytes_or_bits_and_never_ambiguous() {
        let rates = ["12.5GB/s", "100 Gbit/s", "1MiB/s"].map(|text| parse_rate(text).unwrap());
        assert_eq!(rates, [12.5e9, 12.5e9, K * K]);
        assert!(
            ["100Gb/s", "100", "12GB", "-1GB/s", "/s"].iter().all(|text| parse_rate(text).is_err())
        );
    }
}
