//! UCX, loaded at run time.

mod api;
mod log;
mod port;

pub(crate) use log::take_warnings;
pub(crate) use port::{Offer, Port, PortEvent, Reach};
