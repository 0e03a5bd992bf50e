//! UCX, loaded at run time.

mod api;
mod config;
mod context;
mod installation;
mod log;
mod port;
mod shortage;

pub(crate) use config::Reach;
pub(crate) use installation::rdma_devices;
pub use installation::setting;
pub(crate) use log::take_warnings;
pub(crate) use port::{CloseMode, Completed, Offer, Port, PortEvent, Route, SendMode};
pub(crate) use shortage::shortage;
