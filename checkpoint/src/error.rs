//! Why a checkpoint could not be saved or restored.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Why a checkpoint could not be saved or restored.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be written or read, is damaged, or does not fit the program's data.
    #[error("{}: {cause}", file.display())]
    File {
        /// The file or the folder at fault.
        file: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The scope has failed.
    #[error(transparent)]
    Scope(#[from] neardag::Error),
}

/// An [`Error::File`], as ranks tell each other of it. It is public only to be named by a sealed trait.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    file: String,
    cause: String,
}

impl Fault {
    pub(crate) fn new(file: &Path, cause: impl Display) -> Self {
        Self { file: file.to_string_lossy().into_owned(), cause: cause.to_string() }
    }
}

impl From<Fault> for Error {
    fn from(Fault { file, cause }: Fault) -> Self {
        Self::File { file: file.into(), cause }
    }
}
