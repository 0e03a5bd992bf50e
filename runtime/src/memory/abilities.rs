//! Finds out whether the system will bind threads, place pages and move them for this process.
#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use neardag_topology::Topology;

use crate::support::platform::{self, Binding};

/// What a runtime could do here, and for each thing that it could not, why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Abilities {
    /// Pinning a thread to CPUs.
    pub binding: Result<(), String>,
    /// Having the system put new pages on a zone.
    pub placement: Result<(), String>,
    /// Finding and moving any pages that exist.
    pub migration: Result<(), String>,
}

impl Abilities {
    /// Tries each thing in a way that changes nothing.
    pub fn probe(topology: &Topology) -> Self {
        if !topology.is_this_machine() {
            let imposed = Err("the topology is imposed, and not this machine's".to_owned());
            return Self {
                binding: imposed.clone(),
                placement: imposed.clone(),
                migration: imposed,
            };
        }
        let refusals = Refusals::probe(topology);
        let outcome = |refusal: Option<&str>| refusal.map_or(Ok(()), |why| Err(why.to_owned()));
        Self {
            binding: bind_a_new_thread(topology),
            placement: outcome(refusals.of_placement()),
            migration: outcome(refusals.of_migration()),
        }
    }
}

fn bind_a_new_thread(topology: &Topology) -> Result<(), String> {
    std::thread::scope(|threads| {
        let bind =
            || topology.bind_this_thread(&topology.cpus()).map_err(|cause| cause.to_string());
        let thread = std::thread::Builder::new()
            .spawn_scoped(threads, bind)
            .map_err(|cause| format!("cannot start a thread: {cause}"))?;
        thread.join().expect("binding does not panic")
    })
}

/// Makes the two system calls about pages, and remembers which of them are forbidden.
#[derive(Default)]
pub(super) struct Refusals {
    mbind: OnceLock<String>,
    move_pages: OnceLock<String>,
}

impl Refusals {
    /// Container profiles refuse these calls outright, so calls about no pages are enough to find a refusal.
    pub(super) fn probe(topology: &Topology) -> Self {
        let refusals = Self::default();
        refusals.bind(0..0, Binding::Prefer(topology.zones()[0].os_index));
        refusals.page_nodes(&[], None);
        refusals
    }

    pub(super) fn of_placement(&self) -> Option<&str> {
        self.mbind.get().map(String::as_str)
    }

    /// Migration needs both calls: `mbind` for our own buffers, and `move_pages` for other memory.
    pub(super) fn of_migration(&self) -> Option<&str> {
        self.of_placement().or(self.move_pages.get().map(String::as_str))
    }

    /// [`platform::bind`], or `None` if that fails.
    pub(super) fn bind(&self, pages: Range<usize>, binding: Binding<'_>) -> Option<()> {
        remember(&self.mbind, "mbind", platform::bind(pages, binding))
    }

    /// [`platform::page_nodes`], or `None` if that fails.
    pub(super) fn page_nodes(
        &self,
        pages: &[usize],
        to: Option<usize>,
    ) -> Option<Vec<Option<usize>>> {
        remember(&self.move_pages, "move_pages", platform::page_nodes(pages, to))
    }
}

/// Keeps a failure of `call` in `refusal`, if the next call would fail likewise.
fn remember<T>(refusal: &OnceLock<String>, call: &str, result: io::Result<T>) -> Option<T> {
    if let Err(error) = &result
        && matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
    {
        _ = refusal.set(format!("the kernel refuses {call}: {error}"));
    }
    result.ok()
}
