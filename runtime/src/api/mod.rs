//! The public types and their documentation. Each is a thin wrapper over the layers below.
//!
//! `any` has the one model that every kind of scope shares. The builders of `task`, `record` and `ranks`
//! are its forms for one kind of scope each.

pub(crate) mod any;
pub(crate) mod body;
pub(crate) mod builder;
pub(crate) mod completion;
pub(crate) mod deferred;
pub mod device;
mod expand;
mod instance;
pub(crate) mod launch;
#[cfg(test)]
mod lock_tests;
mod owned;
pub(crate) mod owned_scope;
pub mod ranks;
pub(crate) mod read;
pub(crate) mod record;
mod reduce;
#[cfg(doctest)]
mod rejected;
pub(crate) mod runtime;
pub(crate) mod scope;
pub(crate) mod section;
pub(crate) mod split;
pub(crate) mod stats;
mod submitter_only;
pub(crate) mod task;
mod threads;
pub mod untyped;
pub(crate) mod vector;
mod watchdog;
