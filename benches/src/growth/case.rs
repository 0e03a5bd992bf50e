//! One program of those whose growth is measured.

use neardag::Builder;

use crate::Result;

/// A program whose work is proportional to its size. It checks its own result.
#[derive(Clone, Copy)]
pub(super) struct Case {
    /// What the size counts.
    pub(super) name: &'static str,
    pub(super) usual_size: usize,
    pub(super) run: fn(Builder, usize) -> Result<()>,
}

pub(super) fn expect(is_right: bool) -> Result<()> {
    if is_right { Ok(()) } else { Err("a wrong result".into()) }
}
