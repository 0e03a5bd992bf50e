//! The warnings that a runtime's threads add as it runs.
#![forbid(unsafe_code)]

use std::sync::Mutex;

use super::sync::lock;

/// A long run may stall again and again; beyond this many, warnings are dropped.
const MOST_WARNINGS: usize = 64;

#[derive(Default)]
pub(crate) struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    /// Keeps a warning, unless it has been given already.
    pub(crate) fn add(&self, warning: String) {
        let mut warnings = lock(&self.0);
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(crate) fn all(&self) -> Vec<String> {
        lock(&self.0).clone()
    }
}
