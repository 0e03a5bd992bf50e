//! Reads a runtime's options from text such as `workers=2; scheduler=ws`.
#![forbid(unsafe_code)]

use neardag::Builder;
use neardag::internal::set_option;

use crate::status::{Failure, NEARDAG_CONFIG, Result};

/// A builder with the options in a text.
pub(crate) fn builder(options: &str) -> Result<Builder> {
    // Most C programs have no device bodies, so the variable starts a device only for one that asks.
    let mut builder = Builder::default().device("none");
    for option in options.split(';').map(str::trim).filter(|option| !option.is_empty()) {
        let refusal = |cause: String| {
            Failure::new(
                NEARDAG_CONFIG,
                format!("the option {option:?} is not acceptable: {cause}"),
            )
        };
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        builder = set_option(builder, name.trim(), value.trim()).map_err(refusal)?;
    }
    Ok(builder)
}
