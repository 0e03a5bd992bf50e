//! Engines run tasks that no worker can, and keep data where no worker is. None knows of another.

pub(crate) mod device;
pub(crate) mod disk;
pub(crate) mod ranks;
