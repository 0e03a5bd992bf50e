//! Where a datum lies and whether it may move, in sixteen bits.

use neardag_topology::ZoneId;

use super::Votes;

/// Linux has at most 1,024 zones; an imposed topology with more than this is refused.
pub const MOST_ZONES: usize = 1 << 12;

/// On what terms a datum is where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tenure {
    /// Too small to matter, or not known to be anywhere.
    Unknown,
    /// It goes where its first writer runs.
    Untouched,
    /// Its pages lie on several zones.
    Spread,
    /// On its zone, as the program asked.
    Fixed,
    /// On its zone, unless it keeps being written from another.
    Movable,
    /// As `Movable`, and until it is learned what it is used with.
    Provisional,
    /// On its zone until a scope is lent it or one of its neighbours.
    AwaitingBlock,
}

/// A zone and a tenure, packed so that they can be kept in one atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u16);

impl Place {
    /// Nowhere in particular.
    pub const UNKNOWN: Self = Self::nowhere(Tenure::Unknown);

    /// On a zone below [`MOST_ZONES`].
    #[inline]
    pub const fn on(zone: ZoneId, tenure: Tenure) -> Self {
        Self((tenure as usize * MOST_ZONES + zone.0) as u16)
    }

    /// With one of the tenures that have no zone.
    #[inline]
    pub const fn nowhere(tenure: Tenure) -> Self {
        Self::on(ZoneId(0), tenure)
    }

    /// Its terms.
    #[inline]
    pub fn tenure(self) -> Tenure {
        use Tenure::{AwaitingBlock, Fixed, Movable, Provisional, Spread, Unknown, Untouched};
        [Unknown, Untouched, Spread, Fixed, Movable, Provisional, AwaitingBlock]
            [usize::from(self.0) / MOST_ZONES]
    }

    /// Its zone, if it is on just one.
    #[inline]
    pub fn zone(self) -> Option<ZoneId> {
        (self.0 >= Self::nowhere(Tenure::Fixed).0)
            .then_some(ZoneId(usize::from(self.0) % MOST_ZONES))
    }

    /// The same place, but never to be moved.
    #[must_use]
    pub fn fixed(self) -> Self {
        match self.zone() {
            Some(zone) => Self::on(zone, Tenure::Fixed),
            None if self.tenure() == Tenure::Spread => self,
            None => Self::UNKNOWN,
        }
    }

    /// Counts a write from `writer`, and says whether the datum is to go to that zone first.
    #[inline]
    pub fn follows(self, writer: ZoneId, votes: &mut Votes) -> bool {
        match (self.tenure(), self.zone()) {
            (Tenure::Untouched, _) => true,
            (Tenure::Movable | Tenure::Provisional, Some(home)) => votes.count(writer, home),
            _ => false,
        }
    }
}
