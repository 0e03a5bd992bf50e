//! Checks the fields that all graph formats have: a task's id and its work.

use crate::error::excerpt;
use crate::workload::unordered::MOST_WORK;

/// Refuses the id of a task or a file if the id had bytes that are not text.
///
/// All such bytes have become U+FFFD, so two names that differ in the file could now be equal.
pub(super) fn check_id(id: &str) -> Result<(), String> {
    if id.contains(char::REPLACEMENT_CHARACTER) {
        return Err(format!("the name `{}` is not UTF-8; save the file as UTF-8", excerpt(id)));
    }
    Ok(())
}

pub(super) fn is_work(work: &f64) -> bool {
    (0.0..=MOST_WORK).contains(work)
}

pub(super) fn parse_work(text: &str) -> Result<f64, String> {
    let refusal = || {
        format!("a task's work must be a number from 0 to {MOST_WORK:e}, not `{}`", excerpt(text))
    };
    text.trim().parse().ok().filter(is_work).ok_or_else(refusal)
}
