//! Shares and times, as a report writes them.

use neardag_support::seconds_text;

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub(super) fn duration(ns: f64) -> String {
    seconds_text(ns / 1e9)
}
