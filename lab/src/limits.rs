//! How large a graph may be.

use crate::Error;

/// The most tasks that a workload may have.
pub(crate) const MOST_TASKS: usize = 1 << 24;
/// The most dependencies and accesses together.
const MOST_LINKS: usize = 1 << 27;

/// Refuses a graph with too many tasks, or too many `links`: dependencies and accesses together.
pub(crate) fn check_size(tasks: u128, links: u128) -> Result<(), Error> {
    let (size, most) = if tasks > MOST_TASKS as u128 {
        (format!("{tasks} tasks"), MOST_TASKS)
    } else if links > MOST_LINKS as u128 {
        (format!("{links} dependencies and accesses"), MOST_LINKS)
    } else {
        return Ok(());
    };
    Err(Error::Input(format!("the graph has {size}, and the most is {most}")))
}
