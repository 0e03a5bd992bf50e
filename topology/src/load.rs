//! Has hwloc load a topology, from whatever source.

use std::io;

use hwlocality::topology::builder::{TopologyBuilder, TypeFilter};

use crate::{Topology, read};
use neardag_support::variable;

/// Has hwloc read what `builder` names, with the devices.
pub(crate) fn load(builder: TopologyBuilder) -> Result<hwlocality::Topology, String> {
    let builder = builder
        .with_io_type_filter(TypeFilter::KeepImportant)
        .map_err(|_| "hwloc will not list devices")?;
    builder.build().map_err(|cause| match cause.errno {
        Some(errno) => format!("hwloc has failed: {}", io::Error::from_raw_os_error(errno.0)),
        None => "hwloc has failed".into(),
    })
}

/// Converts a topology that the program has named.
pub(crate) fn imposed(hwloc: &hwlocality::Topology) -> Result<Topology, String> {
    const CUT: &str = "HWLOC_THISSYSTEM_ALLOWED_RESOURCES";
    let mut topology = read::topology(hwloc, None)?;
    if hwloc.is_this_system() && variable(CUT).is_some_and(|value| value != "0") {
        topology.warnings.push(format!(
            "with HWLOC_THISSYSTEM and {CUT}, hwloc cuts the imposed topology down to this \
             process's cgroup"
        ));
    }
    Ok(topology)
}
