//! The machine as an immutable tree of virtual processes.
//!
//! A [`Topology`] is read once through hwloc, from this machine, an XML file or a synthetic
//! string. Its tree has a [`Vp`] for the machine and for each socket, zone, L3 and core, nested
//! as the hardware nests them. A [`Crew`] lays a number of workers over that tree.
//!
//! ```
//! use neardag_topology::{Level, Topology};
//!
//! let machine = Topology::synthetic("pack:2 [numa] core:4 pu:2")?;
//! assert_eq!(machine.count(Level::Socket), 2);
//! assert_eq!(machine.default_workers(), 8);
//! # Ok::<(), neardag_topology::Error>(())
//! ```
#![deny(unsafe_code)]

mod affinity;
mod cgroup;
mod crew;
mod detect;
mod device_share;
mod distances;
mod error;
mod imposed;
mod kernel;
mod load;
mod memory_file;
mod openmp;
mod parts;
mod read;
mod sharing;
mod siblings;
mod topology;
mod xml;

pub use cgroup::Quota;
pub use crew::{Crew, WorkerId};
pub use error::Error;
pub use parts::{Core, CoreId, CoreKind, Device, DeviceKind, Level, Vp, VpId, Zone, ZoneId};
pub use topology::{Topology, cpu_list};

/// What the runtime, the simulator, the command line and the benchmarks need beside the public
/// interface. Nothing here is promised.
#[doc(hidden)]
pub mod internal {
    pub use crate::cgroup::available_memory_bytes;
    pub use crate::crew::{zone_indices, zones_outward};
    pub use crate::device_share::own_devices;
    pub use crate::kernel::parse_list;
    pub use crate::topology::{siblings_cores, with_quota_under};
}
