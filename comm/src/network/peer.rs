//! One peer's links, and what is known of each. It does no I/O.
//!
//! There is either one link, of UCX's choosing, or one for each pair of interfaces. Those are *paced*,
//! and carry data only once they have been heard from: a common subnet is no proof of a cable.
#![forbid(unsafe_code)]

use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;

use super::connect::Site;
use super::outbox::Outbox;
use crate::liveness::Liveness;
use crate::pace::Pace;
use crate::{Cargo, PeerStats, RailStats};

pub(super) struct Link {
    pub(super) port: usize,
    /// The peer's port.
    pub(super) site: Site,
    pub(super) stats: RailStats,
    pub(super) pace: Pace,
    pub(super) heard: bool,
    pub(super) open: bool,
    pub(super) silent_beats: u32,
}

impl Link {
    pub(super) fn new(port: usize, site: Site, name: String, speed: usize) -> Self {
        let (stats, pace) = (RailStats { name, ..RailStats::default() }, Pace::new(speed));
        Self { port, site, stats, pace, heard: false, open: true, silent_beats: 0 }
    }

    pub(super) fn seems_dead(&self) -> bool {
        !self.open || !self.heard && self.silent_beats > 1
    }
}

pub(super) struct Peer<C> {
    pub(super) stats: PeerStats,
    /// For one on this host, readable once it has ended.
    pub(super) process: Option<OwnedFd>,
    pub(super) lost: bool,
    /// Whether it has sent a message. A rank that is already leaving still answers a call with a beat.
    pub(super) has_spoken: bool,
    pub(super) links: Vec<Link>,
    pub(super) outbox: Outbox<C>,
    /// Whether it is among those that the next flush will look at.
    pub(super) stirred: bool,
    /// By offer, where its stripes go and how many bytes are still to come.
    pub(super) landing: FxHashMap<u64, (C, usize)>,
}

impl<C: Cargo> Peer<C> {
    pub(super) fn is_paced(&self) -> bool {
        matches!(self.links[0].site, Site::Interface { .. })
    }

    /// The link for a packet of `bytes`, unless all are full.
    pub(super) fn choose_link(&self, bytes: usize) -> Option<usize> {
        if !self.is_paced() {
            return Some(0);
        }
        let links = self.links.iter().enumerate();
        links
            .filter(|(_, link)| link.heard && link.open)
            .filter_map(|(index, link)| Some((index, link.pace.fullness_with(bytes)?)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    }

    /// Whether data may have been lost with this link.
    pub(super) fn relies_on(&self, link: usize) -> bool {
        !self.is_paced() || self.links[link].heard
    }

    /// The link that has been silent for longest, if it missed beats that another did not.
    pub(super) fn quietest_link(&self) -> Option<&Link> {
        let used = || self.links.iter().filter(|link| link.heard);
        let liveliest = used().map(|link| link.silent_beats).min()?;
        used().max_by_key(|link| link.silent_beats).filter(|link| link.silent_beats > liveliest + 1)
    }

    /// Counts a beat of silence, and returns the links that have had too many.
    pub(super) fn count_beat(&mut self, liveness: &Liveness) -> Vec<usize> {
        let open = self.links.iter_mut().enumerate().filter(|(_, link)| link.open);
        let count = |(index, link): (usize, &mut Link)| {
            link.silent_beats += 1;
            liveness.is_too_long(link.silent_beats).then_some(index)
        };
        open.filter_map(count).collect()
    }

    pub(super) fn stats(&self) -> PeerStats {
        PeerStats {
            rails: self.links.iter().map(|link| link.stats.clone()).collect(),
            ..self.stats.clone()
        }
    }
}
