//! The exceptions that the package raises.
#![forbid(unsafe_code)]

use neardag::ErrorKind;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(neardag, Error, PyRuntimeError, "A runtime or a scope cannot do what was asked.");
create_exception!(
    neardag,
    TaskError,
    Error,
    "A task has failed whose own exception is not at hand: a native one, or one on another rank."
);
create_exception!(neardag, Cancelled, Error, "A scope was cancelled, so some tasks did not run.");

/// The exception for one of the runtime's errors.
pub(crate) fn exception_for(error: &neardag::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Config => PyValueError::new_err(message),
        ErrorKind::OutOfMemory | ErrorKind::Budget => PyMemoryError::new_err(message),
        ErrorKind::Failed | ErrorKind::Panicked => TaskError::new_err(message),
        ErrorKind::Cancelled => Cancelled::new_err(message),
        _ => Error::new_err(message),
    }
}
