//! Reads the variables that a launcher sets.
#![forbid(unsafe_code)]

use crate::Error;

/// A variable's value, trimmed. An empty one counts as not set.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The number that the variable `name` must hold.
pub(super) fn number(name: &'static str) -> Result<u32, Error> {
    let text = variable(name).unwrap_or_default();
    text.parse().map_err(|_| Error::NotANumber { name, text })
}
