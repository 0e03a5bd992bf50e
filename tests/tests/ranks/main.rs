//! Many ranks, as real processes over shared memory and TCP. A prefix names a test's case.

mod data;
#[path = "../model/dense_outline.rs"]
mod dense_outline;
mod failure;
mod lending;
mod lifetime;
mod local_data;
mod model;
mod plans;
mod progress;
#[path = "../model/reports.rs"]
mod reports;
mod restart;
mod scale;
mod sections;
mod tracing;
mod trees;
mod wire;

use neardag::ranks::{Collection, SharedScope};
use neardag::{Builder, Runtime};

fn builder() -> Builder {
    Runtime::builder().workers(1)
}

/// Slices of `len` words, dealt over the ranks by key.
fn words<'s>(s: SharedScope<'s, '_>, len: usize) -> Collection<'s, [u64]> {
    let ranks = s.size();
    s.slices("x", move |key| key as usize % ranks, move |_| len)
}
