//! The kernel: a task, its edges, a datum's history, and how a ready task reaches whoever runs it.
//!
//! It names no feature. Upper layers enter through three seams here, which are [`executor`],
//! [`poller`] and [`observer`]; the fourth, a datum's space, is in `graph`.

pub(crate) mod access;
pub(crate) mod ancestry;
pub(crate) mod bound;
pub(crate) mod budget;
pub(crate) mod commute;
pub(crate) mod context;
pub(crate) mod counters;
pub(crate) mod dispatch;
pub(crate) mod executor;
pub(crate) mod failure;
pub(crate) mod history;
pub(crate) mod hold;
pub(crate) mod job;
pub(crate) mod machine;
pub(crate) mod nested_budget;
pub(crate) mod node;
pub(crate) mod observer;
pub(crate) mod poller;
pub(crate) mod pool;
pub(crate) mod protocol;
pub(crate) mod recurrence;
pub(crate) mod scope_state;
pub(crate) mod series;
pub(crate) mod slot;
pub(crate) mod spec;
pub(crate) mod task;
pub(crate) mod token;
