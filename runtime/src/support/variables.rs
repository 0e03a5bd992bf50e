//! Takes an option from the program, or else from its variable, and names whichever is at fault.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use neardag_support::{parse_bytes, variable};

use super::error::{Error, ErrorKind};

/// A size that was `given`, or else the value of the variable `name`.
pub(crate) fn size(given: Option<usize>, name: &str) -> Result<Option<usize>, Error> {
    let parse = |text: String| {
        parse_bytes(&text).ok_or_else(|| {
            config(format!("{name} must be a size such as 4096, 8k or inf, not {text:?}"))
        })
    };
    if given.is_some() {
        return Ok(given);
    }
    variable(name).map(parse).transpose()
}

/// A value that was `given`, or else the value of the variable `name`, or else the default.
pub(crate) fn parsed<T>(given: Option<T>, name: &str) -> Result<T, Error>
where
    T: Default + FromStr<Err: fmt::Display>,
{
    let parse = |text: String| text.parse().map_err(|cause| config(format!("{name}: {cause}")));
    match given {
        Some(given) => Ok(given),
        None => variable(name).map_or_else(|| Ok(T::default()), parse),
    }
}

/// A choice that was `given`, or else that of the variable `name`, if either makes one.
pub(crate) fn switch(given: Option<bool>, name: &str) -> Result<Option<bool>, Error> {
    let parse = |text: String| match &text.to_lowercase()[..] {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(config(format!("{name} must be 1 or 0, or true or false, not {text:?}"))),
    };
    if given.is_some() {
        return Ok(given);
    }
    variable(name).map(parse).transpose()
}

/// A number that was `given`, and is called `what`; or else the value of the variable `name`.
pub(crate) fn number(
    (given, what): (Option<usize>, &str),
    name: &str,
    parse: fn(&str) -> Option<usize>,
    allowed: RangeInclusive<usize>,
) -> Result<Option<usize>, Error> {
    match (given, variable(name)) {
        (Some(given), _) => within(what, Some(given), given, allowed).map(Some),
        (None, text) => text.map(|text| within(name, parse(&text), &text, allowed)).transpose(),
    }
}

/// The error for an option that is not acceptable.
pub(crate) fn config(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, cause)
}

/// Checks a `value` that was parsed from `given`. The error calls the option `what`.
pub(crate) fn within(
    what: &str,
    value: Option<usize>,
    given: impl fmt::Debug,
    allowed: RangeInclusive<usize>,
) -> Result<usize, Error> {
    let least = allowed.start();
    let most = allowed.end();
    let refusal =
        || config(format!("{what} must be a whole number from {least} to {most}, not {given:?}"));
    value.filter(|value| allowed.contains(value)).ok_or_else(refusal)
}
