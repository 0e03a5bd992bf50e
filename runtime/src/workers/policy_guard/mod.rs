//! The policy guard stands between the runtime and a user's policy, so that a faulty policy ends in an
//! error and never in a hang.
//!
//! The real tokens stay in *token tables*, and the policy gets a *proxy* for each. A proxy that is
//! dropped, by a panic or otherwise, fails its scope at once. One that the policy keeps or leaks is
//! found by an *audit*. Either way the task is *lost*: its token goes back to the workers, who skip
//! the task, so the scope drains. The proxy, should it turn up later, is worth nothing.
#![forbid(unsafe_code)]

mod audit;
mod guard;
mod lost;
mod proxy;
mod token_table;

pub(crate) use guard::start;
