//! Every parser of ours, with samples of what it accepts. Each must accept or refuse any input, and never panic.
//!
//! `make fuzz` searches under libFuzzer, guided by coverage. The tests damage the samples at random, and replay
//! the inputs in `findings/`, each of which once showed a fault.
#![forbid(unsafe_code)]

mod checkpoints;
mod graphs;
mod matrices;
mod messages;
mod settings;
mod system;

use std::path::Path;

/// One kind of input.
#[derive(Clone, Copy, Debug)]
pub struct Parser {
    /// The parser's name for `make fuzz`, and its folder in `findings/`.
    pub name: &'static str,
    /// Inputs that it accepts.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Parses an input, uses the result as a program would, and says whether the input was accepted.
    pub accepts: fn(&[u8]) -> bool,
}

/// All of them.
pub const PARSERS: [Parser; 13] = [
    matrices::TABLES,
    matrices::OCTAVE,
    matrices::HARWELL_BOEING,
    matrices::TRIPLETS,
    graphs::GRAPHS,
    graphs::TRACES,
    settings::OPTIONS,
    settings::TOPOLOGIES,
    messages::PAYLOADS,
    messages::FRAMES,
    checkpoints::MANIFESTS,
    system::LAUNCHERS,
    system::KERNEL_FILES,
];

fn as_bytes<T: Into<Vec<u8>>>(samples: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    samples.into_iter().map(Into::into).collect()
}

fn in_file<R>(input: &[u8], read: impl FnOnce(&Path) -> R) -> R {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    read(file.path())
}
