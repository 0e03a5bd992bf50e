//! On which zones data lie. This only decides; the runtime moves the pages.

mod affinity;
mod dealer;
mod learner;
mod place;

use std::fmt;
use std::str::FromStr;

#[doc(hidden)]
pub use affinity::Affinities;
#[doc(hidden)]
pub use dealer::{Dealer, Layout};
#[doc(hidden)]
pub use learner::{Learner, Sighting};
use neardag_topology::ZoneId;
#[doc(hidden)]
pub use place::{MOST_ZONES, Place, Tenure};

/// A rule for placing buffers. Only zones that have workers get data, unless one is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// `auto`: buffers are dealt at first. Those that tasks turn out to use together are then
    /// moved together, in equal shares for the zones.
    #[default]
    Auto,
    /// `deal`: whole buffers go to the zones in turn.
    Deal,
    /// `blocks`: each zone gets one run of neighbours. For a runtime those are all the buffers
    /// allocated before one of them is first lent, in that order; for one buffer, its own pages.
    Blocks,
    /// `interleave`: pages go to the zones in turn.
    Interleave,
    /// `first-touch`: a buffer goes where the first task that writes it runs.
    FirstTouch,
    /// `zone:N`: everything goes to one zone, numbered as `neardag topo` shows.
    Zone(ZoneId),
    /// `high-bandwidth`: whole buffers go in turn to the zones of HBM or MCDRAM, if there are any.
    HighBandwidth,
}

impl Placement {
    const NAMED: [(&str, Self); 6] = [
        ("auto", Self::Auto),
        ("deal", Self::Deal),
        ("blocks", Self::Blocks),
        ("interleave", Self::Interleave),
        ("first-touch", Self::FirstTouch),
        ("high-bandwidth", Self::HighBandwidth),
    ];

    /// One placement of each kind, the default first. `zone:0` stands for `zone:N`.
    pub fn each_kind() -> impl Iterator<Item = Self> {
        Self::NAMED.into_iter().map(|named| named.1).chain([Self::Zone(ZoneId(0))])
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zone(zone) => write!(f, "zone:{}", zone.0),
            _ => Self::NAMED
                .iter()
                .filter(|named| named.1 == *self)
                .try_for_each(|named| f.write_str(named.0)),
        }
    }
}

impl FromStr for Placement {
    type Err = UnknownPlacement;

    fn from_str(text: &str) -> Result<Self, UnknownPlacement> {
        let name = text.to_lowercase().replace('_', "-");
        let zone = name
            .strip_prefix("zone:")
            .and_then(|zone| zone.parse().ok())
            .map(|zone| Self::Zone(ZoneId(zone)));
        zone.or_else(|| Some(Self::NAMED.iter().find(|named| named.0 == name)?.1))
            .ok_or_else(|| UnknownPlacement(text.into()))
    }
}

/// A name that is not a [`Placement`]'s. Its message lists those that are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownPlacement(String);

impl fmt::Display for UnknownPlacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Placement::NAMED.map(|named| named.0).join(", ");
        write!(f, "there is no placement {:?}; choose from: {names}, zone:N", self.0)
    }
}

impl std::error::Error for UnknownPlacement {}

/// Cuts a row of items into `shares` runs of about equal weight, and gives each item's run.
///
/// ```
/// assert_eq!(neardag_schedulers::placement::runs(&[4, 1, 1, 1, 1], 2), [0, 1, 1, 1, 1]);
/// ```
#[doc(hidden)]
pub fn runs(weights: &[u64], shares: usize) -> Vec<usize> {
    let (total, mut before) = (weights.iter().map(|&weight| u128::from(weight)).sum::<u128>(), 0);
    let run = |&weight: &u64| {
        let middle = before + u128::from(weight) / 2;
        before += u128::from(weight);
        ((middle * shares as u128 / total.max(1)) as usize).min(shares - 1)
    };
    weights.iter().map(run).collect()
}

/// The zone of tile `(i, j)` when tiles are dealt over the squarest grid of `zones`.
///
/// ```
/// use neardag_schedulers::{ZoneId, placement::block_cyclic};
///
/// let zones = [0, 1, 2, 3].map(ZoneId);
/// assert_eq!([(0, 0), (1, 0), (0, 1), (3, 3)].map(|(i, j)| block_cyclic(&zones, i, j).0), [0, 1, 2, 3]);
/// ```
///
/// # Panics
/// If there are no zones.
#[doc(hidden)]
pub fn block_cyclic(zones: &[ZoneId], i: usize, j: usize) -> ZoneId {
    let cols = (1..=zones.len().isqrt())
        .rfind(|&cols| zones.len().is_multiple_of(cols))
        .expect("there is a zone");
    let rows = zones.len() / cols;
    zones[i % rows + j % cols * rows]
}

/// Decides when a datum that is written from afar should move.
///
/// A write from another zone counts one for that zone, and any other write one against it. So a
/// datum moves only if one zone writes it far more often than all the rest, and not for the steals
/// that balance a load.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Votes {
    /// The low bits of the leading zone's id.
    pub leader: u8,
    /// By how much it leads.
    pub lead: u8,
}

impl Votes {
    /// Moving a page costs about as much as this many remote passes over it save. Not measured on
    /// real zones.
    const TO_MOVE: u8 = 16;

    /// Counts a write from `writer` to a datum on `home`, and says whether it is to move there.
    #[inline]
    pub fn count(&mut self, writer: ZoneId, home: ZoneId) -> bool {
        if writer != home && (self.lead == 0 || self.leader == writer.0 as u8) {
            *self = Self { leader: writer.0 as u8, lead: self.lead + 1 };
        } else {
            self.lead = self.lead.saturating_sub(1);
        }
        let moves = self.lead >= Self::TO_MOVE;
        self.lead = if moves { 0 } else { self.lead };
        moves
    }
}
