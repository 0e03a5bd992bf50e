//! UCX, loaded at run time.

mod api;
mod config;
mod context;
mod log;
mod port;
mod shortage;
mod site;

pub(crate) use config::Reach;
pub(crate) use log::take_warnings;
pub(crate) use port::{CloseMode, Completed, Offer, Port, PortEvent, Route, SendMode};
pub(crate) use shortage::shortage;
pub(crate) use site::rdma_devices;
pub use site::setting;
