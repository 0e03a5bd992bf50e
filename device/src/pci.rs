//! Finds where a device is plugged in.
#![forbid(unsafe_code)]

/// The zone of the PCI slot with an address such as `0000:3b:00.0`, if the kernel knows one.
pub(crate) fn os_zone(address: &str) -> Option<usize> {
    let file = format!("/sys/bus/pci/devices/{}/numa_node", address.to_lowercase());
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}
