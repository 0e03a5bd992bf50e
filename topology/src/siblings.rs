//! Finds, through `/proc`, the launcher of this rank and the CPU masks of the other ranks that it has started.
//!
//! A sibling that has a runtime may have pinned its threads since it was started. So each rank shows the mask that it
//! was given in the name of an empty file, which it keeps open.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::kernel::{parse_list, status};
use crate::{cpu_list, memory_file};

const SHOWN: &str = "neardag-mask:";
/// How long a rank waits for siblings that have not started, or may yet be bound by a wrapper.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(2);

/// The nearest ancestor that does not have a rank's number: the launcher, behind any wrapper scripts.
pub(crate) struct Launcher {
    process: String,
    /// The variable that has a rank's number on its host.
    variable: &'static str,
}

/// What is known of a sibling's mask.
struct Sighting {
    mask: Vec<usize>,
    /// Whether the sibling itself has shown it.
    is_final: bool,
}

/// This process's answer, which stays the same for all its runtimes.
struct Answer {
    mask: Vec<usize>,
    /// By rank.
    masks: BTreeMap<usize, Vec<usize>>,
    _shown: Option<OwnedFd>,
}

fn value_in(process: &str, variable: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{process}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(variable.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

fn present_mask(process: &str) -> Option<Vec<usize>> {
    let mut mask = parse_list(&status(process, "Cpus_allowed_list")?)?;
    // This list may have offline CPUs, which the mask that a thread is told of never has.
    let online = fs::read_to_string("/sys/devices/system/cpu/online").ok();
    if let Some(online) = online.as_deref().and_then(parse_list) {
        mask.retain(|cpu| online.binary_search(cpu).is_ok());
    }
    Some(mask)
}

fn shown_mask(process: &str) -> Option<Vec<usize>> {
    fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten().find_map(|descriptor| {
        let name = fs::read_link(descriptor.path()).ok()?;
        parse_list(name.to_str()?.split_once(SHOWN)?.1.split(' ').next()?)
    })
}

fn children(process: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().map(String::from))).collect()
}

/// The mask of a rank that the launcher has started as `process`, or that is a descendant of that.
fn sight(process: &str) -> Option<Sighting> {
    // A rank shows its mask before it pins any thread, so this one must be read first.
    let present = present_mask(process)?;
    if let Some(mask) = shown_mask(process) {
        return Some(Sighting { mask, is_final: true });
    }
    let below = children(process).into_iter().filter_map(|child| sight(&child));
    below
        .max_by_key(|sighting| sighting.is_final)
        .or(Some(Sighting { mask: present, is_final: false }))
}

impl Launcher {
    pub(crate) fn find(variable: &'static str) -> Option<Self> {
        let mut ancestors =
            std::iter::successors(status("self", "PPid"), |process| status(process, "PPid"));
        let process = ancestors.find(|process| value_in(process, variable).is_none())?;
        Some(Self { process, variable })
    }

    /// The launcher's CPU mask, which differs from a rank's if the launcher has bound the rank.
    pub(crate) fn mask(&self) -> Option<Vec<usize>> {
        present_mask(&self.process)
    }

    /// Brings what has been `seen` of each rank up to date.
    fn look(&self, seen: &mut BTreeMap<usize, Sighting>) {
        for child in children(&self.process) {
            if let Some(rank) = value_in(&child, self.variable).and_then(|rank| rank.parse().ok())
                && !seen.get(&rank).is_some_and(|sighting| sighting.is_final)
                && let Some(sighting) = sight(&child)
            {
                seen.insert(rank, sighting);
            }
        }
    }
}

/// By rank, the masks of those of the host's `ranks` that can be seen. This `rank` has `mask`.
pub(crate) fn masks(
    launcher: &Launcher,
    (rank, ranks): (usize, usize),
    mask: &[usize],
) -> BTreeMap<usize, Vec<usize>> {
    static ANSWER: Mutex<Option<Answer>> = Mutex::new(None);
    let mut answer = ANSWER.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(answer) = answer.as_ref().filter(|answer| answer.mask == mask) {
        return answer.masks.clone();
    }
    let mut seen = BTreeMap::from([(rank, Sighting { mask: mask.to_vec(), is_final: true })]);
    // A sibling that has seen our mask may finish and exit before we look again.
    launcher.look(&mut seen);
    let shown = memory_file::new(&format!("{SHOWN}{}", cpu_list(mask))).ok();
    let is_settled = |own: &Sighting| {
        own.is_final || own.mask.iter().all(|cpu| mask.binary_search(cpu).is_err())
    };
    let start = Instant::now();
    while !(seen.len() >= ranks && seen.values().all(is_settled)) && start.elapsed() < PATIENCE {
        std::thread::sleep(PAUSE.max(start.elapsed() / 8));
        launcher.look(&mut seen);
    }
    let masks = seen.into_iter().map(|(rank, sighting)| (rank, sighting.mask)).collect();
    answer.insert(Answer { mask: mask.to_vec(), masks, _shown: shown }).masks.clone()
}
