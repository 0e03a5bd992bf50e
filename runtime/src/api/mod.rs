//! The public types and their documentation. Each is a thin wrapper over the layers below.

pub(crate) mod builder;
pub mod device;
mod owned;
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
pub(crate) mod task;
mod threads;
