//! Submission: the window, parts, reductions, sections, replay, launches and expansion. Nothing here knows of ranks or devices.
//!
//! `state::Graph` only holds a scope's tables. Each other file is one thing that can be done to them,
//! and uses only those before it: `tidy`, `summary`, `internal`, `merge`, `partition`, `prepare`, and then `submit` and
//! the rest.

pub(crate) mod access;
pub(crate) mod activity;
pub(crate) mod any_access;
pub(crate) mod block;
mod copies;
pub(crate) mod data;
pub(crate) mod deferred;
pub(crate) mod direct_space;
pub(crate) mod draft;
pub(crate) mod expansion;
pub(crate) mod family;
pub(crate) mod handle;
pub(crate) mod internal;
pub(crate) mod launch;
pub(crate) mod life;
pub(crate) mod merge;
pub(crate) mod operator;
pub(crate) mod owner;
pub(crate) mod partition;
pub(crate) mod prepare;
pub(crate) mod read;
pub(crate) mod reduction;
mod reduction_state;
pub(crate) mod relations;
pub(crate) mod replay;
pub(crate) mod section;
pub(crate) mod section_stack;
pub(crate) mod services;
mod slot_table;
pub(crate) mod space;
pub(crate) mod split;
pub(crate) mod state;
pub(crate) mod strided;
pub(crate) mod submit;
pub(crate) mod submitter;
pub(crate) mod summary;
mod tidy;
pub(crate) mod wait;
