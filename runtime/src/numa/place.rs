//! Where a datum lies and whether it may move, in sixteen bits.
#![forbid(unsafe_code)]

use neardag_topology::ZoneId;

/// Linux has at most 1,024 zones; an imposed topology with more than this is refused.
pub(crate) const MOST_ZONES: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(pub(crate) u16);

impl Place {
    pub(crate) const UNKNOWN: Self = Self::nowhere(Tenure::Unknown);

    pub(crate) const fn on(zone: ZoneId, tenure: Tenure) -> Self {
        Self((tenure as usize * MOST_ZONES + zone.0) as u16)
    }

    pub(crate) const fn nowhere(tenure: Tenure) -> Self {
        Self::on(ZoneId(0), tenure)
    }

    pub(crate) fn tenure(self) -> Tenure {
        use Tenure::{AwaitingBlock, Fixed, Movable, Provisional, Spread, Unknown, Untouched};
        [Unknown, Untouched, Spread, Fixed, Movable, Provisional, AwaitingBlock]
            [usize::from(self.0) / MOST_ZONES]
    }

    #[inline]
    pub(crate) fn zone(self) -> Option<ZoneId> {
        (self.0 >= Self::nowhere(Tenure::Fixed).0)
            .then_some(ZoneId(usize::from(self.0) % MOST_ZONES))
    }

    /// The same place, but never to be moved.
    pub(crate) fn fixed(self) -> Self {
        match self.zone() {
            Some(zone) => Self::on(zone, Tenure::Fixed),
            None if self.tenure() == Tenure::Spread => self,
            None => Self::UNKNOWN,
        }
    }
}
