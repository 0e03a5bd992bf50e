//! Programs for a local scope, which proptest makes and can shrink.

mod parallel;
mod program;
mod sequential;

pub use self::parallel::run;
pub use self::program::{Outcome, Program, program};
pub use self::sequential::run as run_in_order;
