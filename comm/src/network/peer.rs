//! One peer's links, and what is known of each. It does no I/O.
//!
//! The first link is UCX's own choice. If there is a choice, each pair of interfaces is a further
//! link, and carries data once it has been heard from: a common subnet is no proof of a cable. The
//! first is then connected only if none of them answers, since UCX may choose a dead one, and block.
#![forbid(unsafe_code)]

use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;

use super::connect::Site;
use super::outbox::Outbox;
use crate::liveness::Liveness;
use crate::pace::Pace;
use crate::{Cargo, LinkStats, PeerStats};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Untried,
    Open,
    Closed,
}

pub(super) struct Link {
    pub(super) port: usize,
    /// The peer's port.
    pub(super) site: Site,
    pub(super) stats: LinkStats,
    pub(super) pace: Pace,
    pub(super) heard: bool,
    pub(super) state: State,
    pub(super) silent_beats: u32,
}

impl Link {
    pub(super) fn new(port: usize, site: Site, name: String, speed: usize) -> Self {
        let (stats, pace) = (LinkStats { name, ..LinkStats::default() }, Pace::new(speed));
        Self { port, site, stats, pace, heard: false, state: State::Untried, silent_beats: 0 }
    }

    pub(super) fn seems_dead(&self) -> bool {
        self.state != State::Open || !self.heard && self.silent_beats > 1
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
    pub(super) fn is_striped(&self) -> bool {
        self.links.len() > 1
    }

    /// The link for a packet of `bytes`, unless all are full.
    pub(super) fn choose_link(&self, bytes: usize) -> Option<usize> {
        if !self.is_striped() {
            return Some(0);
        }
        let links = self.links.iter().enumerate();
        links
            .filter(|(_, link)| link.heard && link.state == State::Open)
            .filter_map(|(index, link)| Some((index, link.pace.fullness_with(bytes)?)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    }

    /// Whether data may have been lost with this link.
    pub(super) fn relies_on(&self, link: usize) -> bool {
        !self.is_striped() || self.links[link].heard
    }

    /// Whether no pair of interfaces is likely to answer any more, so that UCX is to choose.
    pub(super) fn needs_fallback(&self) -> bool {
        self.links[0].state == State::Untried && self.links[1..].iter().all(Link::seems_dead)
    }

    /// The link that has been silent for longest, if it missed beats that another did not.
    pub(super) fn quietest_link(&self) -> Option<&Link> {
        let used = || self.links.iter().filter(|link| link.heard);
        let liveliest = used().map(|link| link.silent_beats).min()?;
        used().max_by_key(|link| link.silent_beats).filter(|link| link.silent_beats > liveliest + 1)
    }

    /// Counts a beat of silence, and returns the links that have had too many.
    pub(super) fn count_beat(&mut self, liveness: &Liveness) -> Vec<usize> {
        let open = self.links.iter_mut().enumerate().filter(|(_, link)| link.state == State::Open);
        let count = |(index, link): (usize, &mut Link)| {
            link.silent_beats += 1;
            liveness.is_too_long(link.silent_beats).then_some(index)
        };
        open.filter_map(count).collect()
    }

    /// With the links that share an interface counted as one.
    pub(super) fn stats(&self) -> PeerStats {
        let mut links: Vec<LinkStats> = Vec::new();
        for link in self.links.iter().filter(|link| !link.stats.name.is_empty()) {
            match links.iter_mut().find(|same| same.name == link.stats.name) {
                Some(same) => same.sent = same.sent.plus(link.stats.sent),
                None => links.push(link.stats.clone()),
            }
        }
        PeerStats { links, ..self.stats.clone() }
    }
}
