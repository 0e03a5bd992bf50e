//! What a runtime counts of its devices.
#![forbid(unsafe_code)]

use std::time::Duration;

/// A device, and what it has done since the runtime started; see [`Stats`](crate::Stats).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStats {
    /// The driver's name for the device.
    pub name: String,
    /// The interface that the device is driven through: `cuda` or `opencl`, for instance.
    pub interface: &'static str,
    /// Whether the device computes in double precision.
    pub has_doubles: bool,
    /// How much of the device's memory may be used.
    pub capacity_bytes: u64,
    /// How much of the device's memory is in use now.
    pub used_bytes: u64,
    /// The most memory that has been in use, which [`since`](crate::Stats::since) leaves as it is.
    pub peak_bytes: u64,
    /// How many tasks may use the device at a time.
    pub permits: usize,
    /// How many permits are held now.
    pub permits_held: usize,
    /// The tasks that have run on the device.
    pub tasks: u64,
    /// The tasks with both bodies that were sent to the CPU. The first device counts them all.
    pub cpu_tasks: u64,
    /// Copies made from the host's data.
    pub uploads: u64,
    /// The total size of the uploads.
    pub upload_bytes: u64,
    /// Copies made straight from another device's.
    pub peer_copies: u64,
    /// The total size of those copies.
    pub peer_copy_bytes: u64,
    /// Copies brought back, because the host wanted them or they spilled.
    pub downloads: u64,
    /// The total size of the downloads.
    pub download_bytes: u64,
    /// Copies given up to make room, whether or not they had to be downloaded.
    pub spills: u64,
    /// The total size of the spilled copies.
    pub spill_bytes: u64,
    /// Tasks that tried again, after the driver had refused them memory.
    pub retries: u64,
    /// How often a ready task had to wait for a permit or for room.
    pub waits: u64,
    /// How long ready tasks have waited, in all.
    pub wait_time: Duration,
    /// How often a permit was taken and released.
    pub holds: u64,
    /// How long permits have been held, in all.
    pub hold_time: Duration,
}

/// Expands to `$with!` of every field that only grows.
macro_rules! counts {
    ($with:ident) => {
        $with!(tasks cpu_tasks uploads upload_bytes peer_copies peer_copy_bytes downloads download_bytes
            spills spill_bytes retries waits wait_time holds hold_time)
    };
}

impl DeviceStats {
    /// What has happened since `earlier`. Levels, such as the bytes in use, stay as they are now.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        macro_rules! less {
            ($($count:ident)*) => {
                Self { $($count: self.$count.saturating_sub(earlier.$count),)* ..self.clone() }
            };
        }
        counts!(less)
    }

    /// All the `devices` together, under the name of the first.
    pub(crate) fn total(devices: &[Self]) -> Option<Self> {
        let (first, others) = devices.split_first()?;
        let mut total = first.clone();
        for other in others {
            macro_rules! add {
                ($($count:ident)*) => {{ $(total.$count = total.$count.saturating_add(other.$count);)* }};
            }
            counts!(add);
            add!(capacity_bytes used_bytes peak_bytes permits permits_held);
            total.has_doubles &= other.has_doubles;
        }
        Some(total)
    }
}
