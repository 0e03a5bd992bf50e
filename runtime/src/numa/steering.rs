//! Puts pages on zones and asks where they are, by whatever means this process has.
#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use neardag_topology::{Crew, ZoneId};

use crate::platform::{self, Binding};

/// How many of a foreign datum's pages the kernel is asked about.
const SAMPLED_PAGES: usize = 16;
/// How many pages one call moves.
const MOVED_PAGES: usize = 1024;

pub(crate) struct Steering {
    crew: Crew,
    /// Why the kernel will not place pages for us.
    refusal: OnceLock<String>,
}

impl Steering {
    pub(crate) fn new(crew: &Crew) -> Self {
        let steering = Self { crew: crew.clone(), refusal: OnceLock::new() };
        if steering.is_needed() {
            // Container profiles refuse these calls outright, so harmless ones find that out.
            let probe = platform::bind(0..0, Binding::Prefer(steering.node(ZoneId(0))));
            steering.went_well(probe.and_then(|()| platform::page_nodes(&[], None).map(drop)));
        }
        steering
    }

    /// Whether there really are several zones. If not, every request succeeds by doing nothing.
    fn is_needed(&self) -> bool {
        self.crew.topology().is_this_machine() && self.crew.topology().zones().len() > 1
    }

    /// Whether what this reports is what the kernel did.
    pub(crate) fn is_exact(&self) -> bool {
        self.crew.topology().is_this_machine() && !self.is_refused()
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.refusal.get().is_some()
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let effect = "new buffers are placed by first touch, and no data is located or moved";
        self.refusal
            .get()
            .map(|cause| format!("the kernel refuses to place memory ({cause}), so {effect}"))
    }

    fn node(&self, zone: ZoneId) -> usize {
        self.crew.topology().zones()[zone.0].os_index
    }

    fn went_well<T>(&self, result: io::Result<T>) -> Option<T> {
        let forbidden = |e: &io::Error| {
            matches!(e.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
        };
        result.map_err(|error| forbidden(&error).then(|| self.refusal.set(error.to_string()))).ok()
    }

    /// Sends our own pages, present and future, to `zones` in turn. Returns whether that worked.
    pub(crate) fn bind(&self, pages: Range<usize>, zones: &[ZoneId]) -> bool {
        let nodes: Vec<_> = zones.iter().map(|&zone| self.node(zone)).collect();
        let binding = if let [node] = nodes[..] {
            Binding::Prefer(node)
        } else {
            Binding::Interleave(&nodes)
        };
        !self.is_needed()
            || self.is_exact() && self.went_well(platform::bind(pages, binding)).is_some()
    }

    /// Places new pages without the kernel's help: `touch(n)` must touch the pages for `zones[n]`,
    /// and runs on that zone. Returns whether every zone had a core to do it.
    pub(crate) fn touch_from(&self, zones: &[ZoneId], touch: impl Fn(usize) + Sync) -> bool {
        let (topology, touch) = (self.crew.topology(), &touch);
        zones.iter().enumerate().all(|(turn, zone)| {
            let Some(core) = topology.zones()[zone.0].cores.first() else { return false };
            let bound = move || {
                topology.bind_this_thread(&topology.cores()[core.0].cpus).map(|()| touch(turn))
            };
            std::thread::scope(|threads| {
                let thread = std::thread::Builder::new().spawn_scoped(threads, bound);
                thread.is_ok_and(|thread| matches!(thread.join(), Ok(Ok(()))))
            })
        })
    }

    /// The zones of a sample of someone else's pages, leaving out those that do not exist yet.
    /// `None` if the kernel will not say.
    pub(crate) fn sample(&self, bytes: Range<usize>) -> Option<Vec<ZoneId>> {
        if !self.is_needed() {
            return Some(Vec::new());
        }
        let (page, step) = (platform::page_bytes(), bytes.len() / SAMPLED_PAGES);
        // An odd number of pages apart, so that interleaved memory does not look like one zone's.
        let step = ((step / page).saturating_sub(1) | 1) * page;
        let pages: Vec<_> =
            (bytes.start + page / 2..bytes.end).step_by(step).map(|at| at / page * page).collect();
        let nodes =
            self.is_exact().then(|| self.went_well(platform::page_nodes(&pages, None)))??;
        let zone =
            |node| self.crew.topology().zones().iter().position(|zone| zone.os_index == node);
        Some(nodes.into_iter().flatten().filter_map(zone).map(ZoneId).collect())
    }

    /// Moves the pages that lie wholly in someone else's memory, and leaves its policy alone.
    /// Returns whether most of those that exist are now there.
    pub(crate) fn move_foreign(&self, bytes: Range<usize>, to: ZoneId) -> bool {
        if !self.is_needed() {
            return true;
        }
        let (page, node) = (platform::page_bytes(), self.node(to));
        let pages: Vec<_> =
            (bytes.start.div_ceil(page)..bytes.end / page).map(|number| number * page).collect();
        pages
            .chunks(MOVED_PAGES)
            .all(|pages| self.went_well(platform::page_nodes(pages, Some(node))).is_some())
            && self.sample(bytes).is_some_and(|zones| {
                2 * zones.iter().filter(|&&zone| zone == to).count() >= zones.len()
            })
    }
}
