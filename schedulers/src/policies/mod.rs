//! The built-in policies. [`Near`] is the default; the others are there to be compared with.

mod bounded;
mod dmdas;
mod fifo;
mod gather;
mod ltq;
mod near;
mod ws;

use std::iter;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use bounded::{Lfq, Lhq, Pbq};
use crossbeam_deque::Steal;
pub use dmdas::Dmdas;
pub use fifo::Fifo;
pub use gather::Gather;
pub use ltq::Ltq;
pub use near::{Isolated, Near};
use neardag_topology::{Crew, Level, WorkerId};
pub use ws::Ws;

use crate::{Policy, Scheduler, Task};

macro_rules! built_in {
    ($($name:literal $policy:ident),*) => {
        /// The names that [`by_name`] accepts, the default first.
        pub const NAMES: &[&str] = &[$($name),*];

        /// Starts the built-in policy called `name`, if there is one.
        pub fn by_name<T: Task>(name: &str, crew: &Crew) -> Option<Scheduler<T>> {
            match name {
                $($name => Some($policy.start(crew)),)*
                _ => None,
            }
        }
    };
}
built_in!(
    "near" Near, "lfq" Lfq, "pbq" Pbq, "ltq" Ltq, "lhq" Lhq, "gather" Gather, "dmdas" Dmdas,
    "isolated" Isolated, "ws" Ws, "fifo" Fifo
);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Repeats a steal until it wins or finds the queue empty.
fn insist<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}

/// The level of the smallest part of the machine that holds both workers.
fn level_between(crew: &Crew, a: WorkerId, b: WorkerId) -> Level {
    crew.topology().vp(crew.common_vp(a, b)).level
}

/// The other workers in the tree's order outward from `thief`, each with the level between them.
fn victims(crew: &Crew, thief: WorkerId) -> Vec<(usize, Level)> {
    let mut inner = thief.0..thief.0 + 1;
    let rings = crew.topology().ancestors(crew.vp(thief)).flat_map(|vp| {
        let (outer, level) = (crew.workers_in(vp), crew.topology().vp(vp).level);
        let inner = std::mem::replace(&mut inner, outer.clone());
        (inner.end..outer.end).chain(outer.start..inner.start).map(move |victim| (victim, level))
    });
    rings.collect()
}
