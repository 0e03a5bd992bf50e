//! The built-in policies. [`Near`] is the default; the others are there to be compared with.

mod bounded;
mod dmdas;
mod fifo;
mod gather;
mod ltq;
mod near;
mod victims;
mod ws;

pub use bounded::{Lfq, Lhq, Pbq};
pub use dmdas::Dmdas;
pub use fifo::Fifo;
pub use gather::Gather;
pub use ltq::Ltq;
pub use near::{Isolated, Near};
pub use ws::Ws;

use crate::{Crew, Policy, Scheduler, Task};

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
