//! Puts pages on zones and asks where they are, by whatever means this process has.
#![forbid(unsafe_code)]

use std::ops::Range;

use neardag_topology::{Crew, ZoneId};

use super::abilities::Refusals;
use crate::support::platform::{self, Binding};

/// How many of a foreign datum's pages the system is asked about.
const SAMPLED_PAGES: usize = 16;
/// How many pages one call moves.
const MOVED_PAGES: usize = 1024;

pub(crate) struct Steering {
    crew: Crew,
    refusals: Refusals,
}

impl Steering {
    pub(crate) fn new(crew: &Crew) -> Self {
        let mut steering = Self { crew: crew.clone(), refusals: Refusals::default() };
        if steering.is_needed() {
            steering.refusals = Refusals::probe(crew.topology());
        }
        steering
    }

    /// Whether there really are several zones. If not, every request succeeds by doing nothing.
    fn is_needed(&self) -> bool {
        self.crew.topology().is_this_machine() && self.crew.topology().zones().len() > 1
    }

    /// Whether the places that the runtime records are where the operating system has put the pages.
    pub(crate) fn is_exact(&self) -> bool {
        self.crew.topology().is_this_machine() && self.refusals.of_migration().is_none()
    }

    /// Whether the system will not place pages, so that only first touch can.
    pub(crate) fn is_refused(&self) -> bool {
        self.refusals.of_placement().is_some()
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let effect = if self.is_refused() {
            "new buffers are placed by first touch, and no data is located or moved"
        } else {
            "memory that the runtime has not allocated is neither located nor moved"
        };
        self.refusals.of_migration().map(|refusal| format!("{refusal}, so {effect}"))
    }

    /// The operating system's number for a zone.
    fn node(&self, zone: ZoneId) -> usize {
        self.crew.topology().zones()[zone.0].os_index
    }

    /// Sends our own pages, present and future, to `zones` in turn. Returns whether the pages will go there.
    pub(crate) fn bind(&self, pages: Range<usize>, zones: &[ZoneId]) -> bool {
        let nodes: Vec<_> = zones.iter().map(|&zone| self.node(zone)).collect();
        let binding = if let [node] = nodes[..] {
            Binding::Prefer(node)
        } else {
            Binding::Interleave(&nodes)
        };
        if !self.is_needed() {
            return true;
        }
        !self.is_refused() && self.refusals.bind(pages, binding).is_some()
    }

    /// Places new pages without the system's help: `touch(n)` must touch the pages for `zones[n]`,
    /// and runs on that zone. Returns whether every zone had a core to run on.
    pub(crate) fn touch_from(&self, zones: &[ZoneId], touch: impl Fn(usize) + Sync) -> bool {
        let topology = self.crew.topology();
        let touch = &touch;
        zones.iter().enumerate().all(|(index, zone)| {
            let Some(core) = topology.zones()[zone.0].cores.first() else { return false };
            let touch_on_zone = move || {
                let is_bound = topology.bind_this_thread(&topology.cores()[core.0].cpus).is_ok();
                if is_bound {
                    touch(index);
                }
                is_bound
            };
            std::thread::scope(|threads| {
                let thread = std::thread::Builder::new().spawn_scoped(threads, touch_on_zone);
                thread.is_ok_and(|thread| matches!(thread.join(), Ok(true)))
            })
        })
    }

    /// The zones of a sample of someone else's pages, leaving out those that do not exist yet.
    /// `None` if the system will not say.
    pub(crate) fn sample(&self, bytes: Range<usize>) -> Option<Vec<ZoneId>> {
        if !self.is_needed() {
            return Some(Vec::new());
        }
        if !self.is_exact() {
            return None;
        }
        let page = platform::page_bytes();
        let step = bytes.len() / SAMPLED_PAGES;
        // The samples are an odd number of pages apart, so that interleaved memory does not look like one zone's.
        let step = ((step / page).saturating_sub(1) | 1) * page;
        let pages: Vec<_> =
            (bytes.start + page / 2..bytes.end).step_by(step).map(|at| at / page * page).collect();
        let nodes = self.refusals.page_nodes(&pages, None)?;
        let zone =
            |node| self.crew.topology().zones().iter().position(|zone| zone.os_index == node);
        Some(nodes.into_iter().flatten().filter_map(zone).map(ZoneId).collect())
    }

    /// Moves the pages that lie wholly in someone else's memory, and leaves that memory's policy alone.
    /// Returns whether most of the pages that exist are now on the zone `to`.
    pub(crate) fn move_foreign(&self, bytes: Range<usize>, to: ZoneId) -> bool {
        if !self.is_needed() {
            return true;
        }
        let page = platform::page_bytes();
        let node = self.node(to);
        let pages: Vec<_> =
            (bytes.start.div_ceil(page)..bytes.end / page).map(|number| number * page).collect();
        for pages in pages.chunks(MOVED_PAGES) {
            if self.refusals.page_nodes(pages, Some(node)).is_none() {
                return false;
            }
        }
        let Some(zones) = self.sample(bytes) else { return false };
        2 * zones.iter().filter(|&&zone| zone == to).count() >= zones.len()
    }
}
