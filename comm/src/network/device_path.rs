//! Decides, for each peer, whether a device's data go to it straight from the device's memory.
//!
//! The answer rests only on this rank's UCX and on where the peer is, so it holds for the whole run.
#![forbid(unsafe_code)]

use super::connect::own_port;
use super::peer::{DevicePath, PortId};
use super::state::Network;
use crate::{Rank, TransferBuffer, ucx};

/// Before this version, UCX can use only one GPU in a process.
const FIRST_FOR_SEVERAL_DEVICES: (u32, u32) = (1, 19);

/// What decides the paths through one port.
#[derive(Clone, Copy)]
struct Facts<'a> {
    /// UCX's name for the devices' memory, if it has one.
    memory_type: Option<&'a str>,
    is_memory_known: bool,
    devices: usize,
    version: (u32, u32),
    is_over_sockets: bool,
}

fn choose(
    Facts { memory_type, is_memory_known, devices, version, is_over_sockets }: Facts<'_>,
) -> DevicePath {
    let by_host = |reason: String| DevicePath { is_direct: false, reason };
    match memory_type {
        None => by_host("UCX cannot reach this device's memory".into()),
        Some(_) if is_over_sockets => by_host("TCP takes only the host's memory".into()),
        Some(name) if !is_memory_known => {
            by_host(format!("UCX has no support for {name} memory, or UCX_TLS leaves it out"))
        }
        Some(name) if name != "host" && devices > 1 && version < FIRST_FOR_SEVERAL_DEVICES => {
            by_host(format!("UCX {}.{} takes one device in a process", version.0, version.1))
        }
        Some(name) => DevicePath { is_direct: true, reason: format!("UCX supports {name} memory") },
    }
}

impl<B: TransferBuffer> Network<B> {
    /// Tells the network that this rank has so many `devices`, and UCX's name for their memory if it has
    /// one. The result says, by rank, whether a buffer for that peer may be on a device.
    pub fn add_devices(&mut self, devices: usize, memory_type: Option<&str>) -> Vec<bool> {
        let path = |(port, id): (&ucx::Port<_>, &PortId)| {
            let is_over_sockets = match id {
                PortId::Near {} => false,
                PortId::Far {} => ucx::rdma_devices().is_empty(),
                PortId::Interface { .. } => true,
            };
            let is_memory_known = memory_type.is_some_and(|name| port.knows_memory(name));
            choose(Facts {
                memory_type,
                is_memory_known,
                devices,
                version: port.version(),
                is_over_sockets,
            })
        };
        self.device_paths = self.ports.iter().zip(&self.port_ids).map(path).collect();
        let is_direct = |peer: Rank| {
            let port = own_port(&self.ranks, self.rank, peer);
            let mut paths = self.port_ids.iter().zip(&self.device_paths);
            peer != self.rank && paths.any(|(&id, path)| id == port && path.is_direct)
        };
        (0..self.size()).map(is_direct).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_to_the_direct_path_is_named() {
        let memory_type = Some("cuda");
        let clear = Facts {
            memory_type,
            is_memory_known: true,
            devices: 1,
            version: (1, 13),
            is_over_sockets: false,
        };
        assert!(
            choose(clear).is_direct
                && choose(Facts { devices: 8, version: (1, 19), ..clear }).is_direct
        );
        for (facts, reason) in [
            (Facts { memory_type: None, ..clear }, "cannot reach"),
            (Facts { is_over_sockets: true, ..clear }, "TCP"),
            (Facts { is_memory_known: false, ..clear }, "no support for cuda"),
            (Facts { devices: 2, ..clear }, "UCX 1.13 takes one device"),
        ] {
            let path = choose(facts);
            assert!(!path.is_direct && path.reason.contains(reason), "{path:?}");
        }
    }
}
