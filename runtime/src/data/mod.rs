//! Data: the handles that programs hold, and the records behind them.

pub(crate) mod access;
pub(crate) mod any;
pub(crate) mod block;
pub(crate) mod contents;
pub(crate) mod family;
pub(crate) mod handle;
pub(crate) mod history;
pub(crate) mod reduction;
pub(crate) mod slot;
pub(crate) mod turn;
