//! Opens the devices that a name such as `cuda` or `opencl:0,1` stands for.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_device::{Backend, Cuda, Description, Error, OpenCl};
use neardag_topology::internal::own_devices;

/// How many of the devices that are this rank's an interface's bare name stands for.
#[derive(PartialEq)]
enum DeviceCount {
    All,
    /// OpenCL lists a device once for each driver that knows it, so taking all could take one twice.
    First,
}

struct Interface {
    list: fn() -> Result<Vec<Description>, Error>,
    open: fn(usize) -> Result<Arc<dyn Backend>, Error>,
    default_count: DeviceCount,
}

const CUDA: Interface = Interface {
    list: Cuda::list,
    open: |index| Ok(Arc::new(Cuda::open(index)?)),
    default_count: DeviceCount::All,
};
const OPENCL: Interface = Interface {
    list: OpenCl::list,
    open: |index| Ok(Arc::new(OpenCl::open(index)?)),
    default_count: DeviceCount::First,
};

/// The zones of the devices of the best kind that there is, which are the first in the list.
fn zones_of_best(interface: &Interface) -> Result<Vec<Option<usize>>, String> {
    let all = (interface.list)().map_err(|cause| cause.to_string())?;
    let best = all.iter().take_while(|device| device.kind == all[0].kind);
    Ok(best.map(|device| device.os_zone).collect())
}

/// The result is empty only for `none`.
pub(super) fn open(name: &str) -> Result<Vec<Arc<dyn Backend>>, String> {
    let unknown = || {
        format!(
            "there is no device {name:?}; choose from: opencl, cuda, none; or opencl or cuda with \
             :N, :N,M or :all"
        )
    };
    let lowered = name.to_lowercase();
    let (interface, selection) = match lowered.split_once(':') {
        Some((interface, selection)) => (interface, Some(selection.trim())),
        None => (lowered.as_str(), None),
    };
    let interface = match interface.trim() {
        "none" if selection.is_none() => return Ok(Vec::new()),
        "cuda" => CUDA,
        "opencl" => OPENCL,
        _ => return Err(unknown()),
    };
    let indices = match selection {
        None => {
            let mut own = own_devices(&zones_of_best(&interface)?);
            if interface.default_count == DeviceCount::First {
                own.truncate(1);
            }
            own
        }
        Some("all") => (0..zones_of_best(&interface)?.len()).collect(),
        Some(list) => {
            let indices = list.split(',').map(|index| index.trim().parse());
            indices.collect::<Result<_, _>>().map_err(|_| unknown())?
        }
    };
    if indices.is_empty() {
        return Err(format!("the driver for {name:?} finds no device"));
    }
    let mut backends = Vec::new();
    for (place, &index) in indices.iter().enumerate() {
        if indices[..place].contains(&index) {
            return Err(format!("{name:?} names device {index} twice"));
        }
        backends.push((interface.open)(index).map_err(|cause| cause.to_string())?);
    }
    Ok(backends)
}
