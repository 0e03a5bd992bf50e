//! Shares, times and names, as a report writes them.

use neardag::trace::Trace;
use neardag_support::seconds_text;

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub(super) fn duration(ns: f64) -> String {
    seconds_text(ns / 1e9)
}

/// A merged trace numbers all its ranks' zones in one series. If each rank has as many, they are named by rank.
pub(super) fn zone_name(trace: &Trace, ranks: usize, zone: usize) -> String {
    if ranks == 1 || !trace.zones.is_multiple_of(ranks) {
        return format!("zone {zone}");
    }
    let each = trace.zones / ranks;
    format!("rank {}, zone {}", zone / each, zone % each)
}

/// Escapes a user's text for HTML.
pub(super) fn text(user: &str) -> String {
    user.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
