//! Reads the variables that a launcher sets.
#![forbid(unsafe_code)]

use neardag_support::variable;

use crate::Error;

/// The number that the variable `name` must hold.
pub(super) fn number(name: &'static str) -> Result<u32, Error> {
    let text = variable(name).unwrap_or_default();
    text.parse().map_err(|_| Error::NotANumber { name, text })
}
