//! A task's block of memory, the pool that recycles it, and the token that a policy holds.

pub(crate) mod block;
pub(crate) mod pool;
pub(crate) mod token;
