//! Where a datum lies and whether it may move, in sixteen bits.

use neardag_topology::ZoneId;

use super::votes::Votes;

/// Linux has at most 1,024 zones; an imposed topology with more than this is refused.
pub const MOST_ZONES: usize = 1 << 12;

/// Whether a datum has a zone, and what may still move it. The states with a zone come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlacementState {
    /// The datum is too small to matter, or not known to be anywhere.
    Unknown,
    /// The datum goes where its first writer runs.
    Untouched,
    /// The datum's pages lie on several zones.
    Spread,
    /// The datum stays on its zone, as the program asked.
    Fixed,
    /// The datum stays on its zone, unless it keeps being written from another.
    Movable,
    /// The datum is `Movable`, and may also move once the learner knows what it is used with.
    Provisional,
    /// The datum stays on its zone until it, or one of its neighbours, is lent to a scope.
    AwaitingBlock,
}

/// A zone and a [`PlacementState`], packed so that they can be kept in one atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u16);

impl Place {
    /// Nowhere in particular.
    pub const UNKNOWN: Self = Self::nowhere(PlacementState::Unknown);

    /// A place on a zone below [`MOST_ZONES`].
    #[inline]
    pub const fn on(zone: ZoneId, state: PlacementState) -> Self {
        Self((state as usize * MOST_ZONES + zone.0) as u16)
    }

    /// A place in one of the states that have no zone.
    #[inline]
    pub const fn nowhere(state: PlacementState) -> Self {
        Self::on(ZoneId(0), state)
    }

    /// Whether the datum has a zone, and what may still move it.
    #[inline]
    pub fn state(self) -> PlacementState {
        use PlacementState::{
            AwaitingBlock, Fixed, Movable, Provisional, Spread, Unknown, Untouched,
        };
        [Unknown, Untouched, Spread, Fixed, Movable, Provisional, AwaitingBlock]
            [usize::from(self.0) / MOST_ZONES]
    }

    /// The datum's zone, if it is on just one.
    #[inline]
    pub fn zone(self) -> Option<ZoneId> {
        (self.0 >= Self::nowhere(PlacementState::Fixed).0)
            .then_some(ZoneId(usize::from(self.0) % MOST_ZONES))
    }

    /// This place, for a datum that is never to be moved.
    #[must_use]
    pub fn fixed(self) -> Self {
        match self.zone() {
            Some(zone) => Self::on(zone, PlacementState::Fixed),
            None if self.state() == PlacementState::Spread => self,
            None => Self::UNKNOWN,
        }
    }

    /// Counts a write from `writer`, and says whether the datum is to move to `writer` first.
    #[inline]
    pub fn follows(self, writer: ZoneId, votes: &mut Votes) -> bool {
        match (self.state(), self.zone()) {
            (PlacementState::Untouched, _) => true,
            (PlacementState::Movable | PlacementState::Provisional, Some(home)) => {
                votes.count(writer, home)
            }
            _ => false,
        }
    }
}
