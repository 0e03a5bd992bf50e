//! What can go wrong in reading a topology or binding a thread.

use std::path::PathBuf;

const ACCEPTED: &str = "a topology is the path of an hwloc XML file (from `lstopo FILE.xml`) or a \
    synthetic string such as \"pack:2 [numa] l3:2 core:4 pu:1\", whose levels are pack, die, \
    group, numa, l3, l2, l1, core and, last, pu";

/// A topology could not be read, or a thread could not be bound.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// hwloc could not examine this machine.
    #[error("cannot read this machine's topology: {0}")]
    Discovery(String),
    /// A file is missing, too large or not hwloc XML.
    #[error("cannot read the topology file {}: {cause}; {ACCEPTED}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A synthetic string is malformed or too large.
    #[error("bad topology {description:?}: {cause}; {ACCEPTED}")]
    Synthetic {
        /// The string.
        description: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The kernel refused a CPU mask.
    #[error("cannot bind a thread to CPUs {cpus}: {cause}")]
    Binding {
        /// The CPUs asked for.
        cpus: String,
        /// The kernel's answer.
        cause: String,
    },
}
