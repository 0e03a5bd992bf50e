//! The crate's error, and the pieces that its messages share.

/// Why something could not be read, made or run.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a size or a file is not acceptable.
    #[error("{0}")]
    Input(String),
    /// A simulated policy panicked or lost a task.
    #[error("{0}")]
    Policy(String),
    /// The runtime refused memory, or a task found a wrong stamp.
    #[error(transparent)]
    Runtime(#[from] neardag::Error),
}

/// The one of `all` whose name is `given`, in any letter case. `what` names the kind of
/// thing, for the error.
pub(crate) fn choose<T: Copy>(
    what: &str,
    given: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Error> {
    let wanted = given.replace('-', "_");
    all.iter().copied().find(|&one| name(one).eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        Error::Input(format!("there is no {what} {given:?}; choose from: {}", names.join(", ")))
    })
}

/// An error in a file's line, counted from 1.
pub(crate) fn at_line(line: usize, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("line {line}: {cause}"))
}

/// The start of a user's text, fit to be printed in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 60;
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let mut shown: String = text.chars().take(LONGEST).map(printable).collect();
    if text.chars().nth(LONGEST).is_some() {
        shown.push('…');
    }
    shown
}
