//! The order in which a thief visits the other workers.

use neardag_topology::{Crew, Level, WorkerId};

/// A worker that can be stolen from.
#[derive(Clone, Copy)]
pub(super) struct Victim {
    pub(super) worker: WorkerId,
    /// The level of the smallest part of the machine that holds both the victim and the thief.
    pub(super) level: Level,
}

/// The level of the smallest part of the machine that holds both workers.
pub(super) fn level_between(crew: &Crew, a: WorkerId, b: WorkerId) -> Level {
    crew.topology().vp(crew.common_vp(a, b)).level
}

/// The other workers, in the tree's order outward from `thief`.
pub(super) fn victims(crew: &Crew, thief: WorkerId) -> Vec<Victim> {
    let mut victims = Vec::new();
    let mut inner = thief.0..thief.0 + 1;
    for vp in crew.topology().ancestors(crew.vp(thief)) {
        let outer = crew.workers_in(vp);
        let level = crew.topology().vp(vp).level;
        // The workers after the thief come first, so that thieves start at different victims.
        for worker in (inner.end..outer.end).chain(outer.start..inner.start) {
            victims.push(Victim { worker: WorkerId(worker), level });
        }
        inner = outer;
    }
    victims
}
