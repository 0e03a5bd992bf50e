//! What the kernel knows of the machine and the process.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_schedulers::Costs;
use neardag_schedulers::internal::Caches;
use neardag_topology::Crew;

use super::nested_budget::NestedBudget;
use super::protocol::sleep::Sleep;
use crate::support::error::{Error, ErrorKind};
use crate::support::platform;

pub(crate) struct Machine {
    pub(crate) crew: Crew,
    /// How many workers there may be beside the crew, on cores that other ranks lend. Their numbers follow its.
    pub(crate) spare_workers: usize,
    pub(crate) costs: Costs,
    pub(crate) caches: Caches,
    pub(crate) sleep: Arc<Sleep>,
    pub(crate) nested_budget: NestedBudget,
    fork_generation: u64,
}

impl Machine {
    pub(crate) fn new(crew: Crew, spare_workers: usize, sleep: Arc<Sleep>) -> Self {
        platform::watch_forks();
        Self {
            costs: Costs::new(&crew),
            caches: Caches::new(&crew),
            crew,
            spare_workers,
            sleep,
            nested_budget: NestedBudget::default(),
            fork_generation: platform::fork_generation(),
        }
    }

    /// One more than the highest number that a worker can have, spare ones included.
    pub(crate) fn worker_numbers(&self) -> usize {
        self.crew.workers().len() + self.spare_workers
    }

    /// Fails in a forked child, which has none of the runtime's threads.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        if self.is_in_own_process() { Ok(()) } else { Err(forked()) }
    }

    /// False in a forked child.
    #[inline]
    pub(crate) fn is_in_own_process(&self) -> bool {
        self.fork_generation == platform::fork_generation()
    }
}

#[cold]
fn forked() -> Error {
    let cause = "this runtime was made before the process forked; make a new one in the child";
    Error::new(ErrorKind::Forked, cause)
}
