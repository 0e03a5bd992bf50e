//! How a transfer, or any other step between two ranks, is described in an error or a stall report.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use crate::support::error::Origin;

/// What a task does with a datum that another rank has a part in.
#[derive(Clone)]
pub(super) struct TransferDescription {
    pub(super) origin: Arc<Origin>,
    /// Stands between the task and the datum: "needs", "writes" and so on.
    pub(super) verb: &'static str,
    pub(super) collection: Arc<str>,
    pub(super) key: u64,
}

impl fmt::Display for TransferDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, which {} {}[{}]", self.origin, self.verb, self.collection, self.key)
    }
}
