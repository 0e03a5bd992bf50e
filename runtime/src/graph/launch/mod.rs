//! Launches: one submission for a task per point of a range.
//!
//! A launch means the loop that submits its points' tasks in order, and any launch can be submitted so.
//! One whose points are independent of each other goes to a series (`kernel::series`) instead, at a cost
//! that does not depend on their number.
//!
//! For that, a *grid* keeps one history for all its members (`grid`). A member is *attached* while the
//! grid has its history. Any other use *detaches* it, and then waits for whole launches; the grid's next
//! launch attaches it again, and waits for that use. `attach` does this, `needs` works out what each point
//! waits for, and `submit` puts the two together. A launch with no grid goes in `chunks`.

pub(crate) mod attach;
mod chunks;
pub(crate) mod grid;
mod needs;
pub(crate) mod submit;
