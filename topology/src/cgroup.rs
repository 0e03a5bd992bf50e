//! Reads the limits that a cgroup, version 1 or 2, puts on this process.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// A cgroup's limit on CPU time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// How many CPUs' worth of time the quota allows.
    pub cpus: f64,
    /// The directory of the cgroup that sets the quota.
    pub cgroup: PathBuf,
}

impl Quota {
    /// The tightest quota on this process, from the `proc` and `sys` trees under `root`.
    pub(crate) fn read(root: &Path) -> Option<Self> {
        let quota = |cgroup: PathBuf| {
            let time;
            let period;
            // Version 2 has both numbers in one file, and version 1 has a file for each.
            if let Ok(both) = read_to_string(cgroup.join("cpu.max")) {
                let (first, second) = both.split_once(' ')?;
                time = number(first)?;
                period = number(second)?;
            } else {
                time = read_number(&cgroup, "cpu.cfs_quota_us")?;
                period = read_number(&cgroup, "cpu.cfs_period_us")?;
            }
            Some(Self { cpus: time as f64 / period as f64, cgroup })
        };
        let quotas = cgroups(root, "cpu").into_iter().filter_map(quota);
        quotas.min_by(|a, b| a.cpus.total_cmp(&b.cpus))
    }

    /// How many threads can run all the time without being throttled; at least one.
    pub fn whole_cpus(&self) -> usize {
        (self.cpus as usize).max(1)
    }
}

/// The most memory that this process could have: what the kernel calls available, or the
/// cgroup's limit if that is less. `root` holds the `proc` and `sys` trees.
pub fn available_memory_bytes(root: &Path) -> Option<u64> {
    let meminfo = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let available = meminfo.lines().find_map(|line| {
        number(line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?)?.checked_mul(1024)
    });
    let limits = cgroups(root, "memory").into_iter().filter_map(|cgroup| {
        read_number(&cgroup, "memory.max").or_else(|| read_number(&cgroup, "memory.limit_in_bytes"))
    });
    limits.chain(available).min()
}

/// A positive number. The words for "no limit", `max` and `-1`, give `None`.
fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|&n| n > 0)
}

fn read_number(cgroup: &Path, file: &str) -> Option<u64> {
    number(&read_to_string(cgroup.join(file)).ok()?)
}

/// The directories of our cgroups for `controller`, with all their visible ancestors.
fn cgroups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let read = |file| read_to_string(root.join(file)).unwrap_or_default();
    let memberships = read("proc/self/cgroup");
    let mounts = read("proc/self/mountinfo");
    let lists_controller = |list: &str| list.split(',').any(|name| name == controller);
    let mut found = Vec::new();
    for membership in memberships.lines() {
        let [_, controllers, path] = membership.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        for mount in mounts.lines() {
            let fields: Vec<_> = mount.split(' ').collect();
            let [_, _, _, top, point, .., kind, _, options] = fields[..] else { continue };
            let matches = match kind {
                "cgroup2" => controllers.is_empty(),
                "cgroup" => lists_controller(controllers) && lists_controller(options),
                _ => false,
            };
            // A container may see only a subtree, mounted from `top`.
            if matches && let Ok(inside) = Path::new(path).strip_prefix(top) {
                let point = root.join(point.trim_start_matches('/'));
                found.extend(inside.ancestors().map(|ancestor| point.join(ancestor)));
            }
        }
    }
    found
}
