//! Asks hwloc for a topology: this machine's, a file's or a synthetic string's.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use crate::{Error, Quota, Topology, read, sharing};

/// The most CPUs in a synthetic topology, since a slip of the finger can describe billions.
/// Real machines and XML files have no limit.
pub(crate) const MAX_SYNTHETIC_CPUS: u64 = 16_384;

/// The largest XML topology file. That of a 256-CPU machine takes 0.3 MB.
pub(crate) const MAX_XML_BYTES: u64 = 64 << 20;

/// hwloc's plugins that a good guest leaves off. The first connects to X displays, and the second only
/// names the PCI devices that Linux lists anyway. The rest start GPUs' drivers.
const PLUGINS: [&str; 7] = ["gl", "pci", "opencl", "cuda", "nvml", "rsmi", "levelzero"];

impl Topology {
    /// Reads this machine, as far as the calling thread's CPU mask and its cgroup allow.
    ///
    /// Where an MPI or Slurm launcher has left several ranks on one mask, each gets a share of it.
    ///
    /// # Errors
    /// If hwloc cannot examine the machine.
    pub fn detect() -> Result<Self, Error> {
        Self::detect_without(&PLUGINS)
    }

    /// As [`detect`](Self::detect), with the GPUs. hwloc finds those by starting their drivers, which
    /// can take seconds, and start threads and take signals.
    ///
    /// # Errors
    /// If hwloc cannot examine the machine.
    pub fn detect_with_gpus() -> Result<Self, Error> {
        Self::detect_without(&PLUGINS[..2])
    }

    fn detect_without(plugins: &[&str]) -> Result<Self, Error> {
        // hwloc's x86 probe would otherwise move this thread to every CPU in turn.
        let builder = hwlocality::Topology::builder()
            .with_flags(BuildFlags::DONT_CHANGE_BINDING)
            .map_err(|cause| Error::Discovery(cause.to_string()))?;
        // Naming one that is not installed is an error, which uses the builder up.
        let installed =
            plugins.iter().filter(|name| TopologyBuilder::new().without_component(name).is_ok());
        let builder = installed
            .copied()
            .try_fold(builder, TopologyBuilder::without_component)
            .map_err(|cause| Error::Discovery(cause.to_string()))?;
        let system = load(builder).map_err(Error::Discovery)?;
        if !system.is_this_system() {
            // HWLOC_XMLFILE or HWLOC_SYNTHETIC is set.
            return read::topology(&system, None).map_err(Error::Discovery);
        }
        let mask = system.cpu_binding(CpuBindingFlags::THREAD).ok();
        let mut topology = read::topology(&system, mask.as_ref()).map_err(Error::Discovery)?;
        if let Some(cores) = sharing::own_cores(topology.cores.len()) {
            let mut share = CpuSet::new();
            topology.cores[cores]
                .iter()
                .flat_map(|core| &core.cpus)
                .for_each(|&cpu| share.set(cpu));
            topology = read::topology(&system, Some(&share)).map_err(Error::Discovery)?;
        }
        let quota = Quota::read(Path::new("/"));
        Ok(Self { quota, system: Some(Arc::new(system)), ..topology })
    }

    /// Reads an XML file, as `lstopo FILE.xml` writes it.
    ///
    /// # Errors
    /// If the file is unreadable, over 64 MiB or not a topology.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        parse_xml(path).map_err(|cause| Error::File { path: path.to_owned(), cause })
    }

    /// Builds the machine that an hwloc synthetic string describes.
    ///
    /// # Errors
    /// If the string is malformed or describes over 16,384 CPUs.
    pub fn synthetic(description: &str) -> Result<Self, Error> {
        parse_synthetic(description)
            .map_err(|cause| Error::Synthetic { description: description.to_owned(), cause })
    }

    /// Reads `text` as a file if one has that name or it looks like a path, else as a
    /// synthetic string.
    ///
    /// # Errors
    /// As [`from_xml_file`](Self::from_xml_file) or [`synthetic`](Self::synthetic).
    pub fn from_file_or_synthetic(text: &str) -> Result<Self, Error> {
        if text.contains('/') || text.to_lowercase().ends_with(".xml") || Path::new(text).is_file()
        {
            Self::from_xml_file(text)
        } else {
            Self::synthetic(text)
        }
    }
}

fn load(builder: TopologyBuilder) -> Result<hwlocality::Topology, String> {
    let builder = builder.with_io_type_filter(TypeFilter::KeepImportant);
    builder.map_err(|cause| cause.to_string())?.build().map_err(|cause| cause.to_string())
}

fn parse_xml(path: &Path) -> Result<Topology, String> {
    const NOT_XML: &str = "it is not a complete hwloc XML topology";
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_XML_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| cause.to_string())?;
    if bytes.len() as u64 > MAX_XML_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_XML_BYTES >> 20));
    }
    // hwloc's built-in XML parser knows neither byte-order marks nor carriage returns.
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.contains("</topology>") {
        return Err(NOT_XML.into());
    }
    let builder = hwlocality::Topology::builder().from_xml(text).map_err(|_| NOT_XML)?;
    read::topology(&load(builder).map_err(|_| NOT_XML)?, None)
}

fn parse_synthetic(description: &str) -> Result<Topology, String> {
    const MALFORMED: &str = "it is neither a file nor a synthetic string that hwloc accepts";
    if description.trim().is_empty() {
        return Err("it is empty".into());
    }
    if synthetic_cpus(description) > MAX_SYNTHETIC_CPUS {
        return Err(format!("it has more than {MAX_SYNTHETIC_CPUS} CPUs"));
    }
    let builder = hwlocality::Topology::builder().from_synthetic(description.trim());
    read::topology(&load(builder.map_err(|_| MALFORMED)?).map_err(|_| MALFORMED)?, None)
}

/// The product of a synthetic string's arities, which hwloc reads as C integers.
fn synthetic_cpus(description: &str) -> u64 {
    // Attributes and attached memory stand in brackets, and hold numbers that are not arities.
    let mut depth = 0_usize;
    let outside: String = description
        .chars()
        .map(|c| {
            match c {
                '(' | '[' => depth += 1,
                ')' | ']' => depth = depth.saturating_sub(1),
                _ if depth == 0 && c.is_ascii_alphanumeric() => return c.to_ascii_lowercase(),
                _ => {}
            }
            ' '
        })
        .collect();
    let arity = |word: &str| {
        let (digits, radix) = word.strip_prefix("0x").map_or((word, 10), |hex| (hex, 16));
        let digits = digits.chars().map_while(|c| c.to_digit(radix));
        digits.fold(0_u64, |n, digit| n.saturating_mul(radix.into()).saturating_add(digit.into()))
    };
    outside.split_whitespace().map(arity).filter(|&n| n > 0).fold(1, u64::saturating_mul)
}
