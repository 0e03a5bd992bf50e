//! UCX, loaded at run time.

mod api;
mod config;
mod context;
mod log;
mod port;

pub(crate) use config::{Reach, variable};
pub(crate) use log::take_warnings;
pub(crate) use port::{CloseMode, Completed, Offer, Port, PortEvent, Route, SendMode};
