//! The plain values that a topology is made of.

use std::fmt;
use std::ops::Range;

/// An index into [`Topology::vps`](crate::Topology::vps).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VpId(pub usize);

/// An index into [`Topology::zones`](crate::Topology::zones); not the kernel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ZoneId(pub usize);

/// An index into [`Topology::cores`](crate::Topology::cores); not a CPU number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoreId(pub usize);

/// What a virtual process mirrors. Levels have no fixed order: an L3 can span zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// The root of the tree.
    Machine,
    /// A processor package.
    Socket,
    /// A NUMA node with memory.
    Zone,
    /// A last-level cache.
    L3,
    /// A core, with all its hardware threads.
    Core,
}

impl Level {
    /// Every level, in its usual order from the root.
    pub const ALL: &[Level] = &[Self::Machine, Self::Socket, Self::Zone, Self::L3, Self::Core];

    /// The level's name in lower case, as JSON output spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Socket => "socket",
            Self::Zone => "zone",
            Self::L3 => "l3",
            Self::Core => "core",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A virtual process: one part of the machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vp {
    /// The part of the machine that the virtual process mirrors.
    pub level: Level,
    /// The position among the virtual processes of its level. A zone's or core's is its id.
    pub index: usize,
    /// `None` for the machine, and otherwise the part directly around this one.
    pub parent: Option<VpId>,
    /// The parts directly inside this one.
    pub children: Vec<VpId>,
    /// The ids of the cores inside this part.
    pub cores: Range<usize>,
    /// The size of a zone's memory or of an L3; zero elsewhere or when unknown.
    pub bytes: u64,
}

/// A NUMA node with memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Zone {
    /// The kernel's number for the zone. These numbers can be sparse.
    pub os_index: usize,
    /// The zone's place in the tree.
    pub vp: VpId,
    /// hwloc's name for special memory, such as `MCDRAM` or `HBM`.
    pub memory_kind: Option<String>,
    /// The cores whose nearest memory this is. A zone with none gets no data by default.
    pub cores: Vec<CoreId>,
}

impl Zone {
    /// Whether the zone is HBM or MCDRAM.
    pub fn is_high_bandwidth(&self) -> bool {
        matches!(self.memory_kind.as_deref(), Some("HBM" | "MCDRAM"))
    }
}

/// A core that the process may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Core {
    /// The kernel's numbers for the core's usable hardware threads.
    pub cpus: Vec<usize>,
    /// The core's place in the tree.
    pub vp: VpId,
    /// The core's own zone or, if it has none, the nearest.
    pub zone: ZoneId,
    /// An index into [`Topology::core_kinds`](crate::Topology::core_kinds).
    pub kind: usize,
    /// The core's share of its L2 cache; zero when unknown.
    pub cache_bytes: u64,
}

/// A class of equal cores.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CoreKind {
    /// The maker's name for the kind, such as `IntelAtom`.
    pub name: Option<String>,
    /// The kind's highest clock rate.
    pub max_mhz: Option<u32>,
}

/// What a device is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A network card.
    Nic,
    /// A GPU that can compute.
    Gpu,
}

/// A network card or a GPU: one PCI function, however many names it has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// What the device is for.
    pub kind: DeviceKind,
    /// The system's names for the device, such as `ib0` and `mlx5_0`.
    pub names: Vec<String>,
    /// The zones that the device is attached to; several when the machine does not say which.
    pub zones: Vec<ZoneId>,
}
