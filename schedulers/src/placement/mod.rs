//! On which zones data lie. This module only decides; the runtime moves the pages.

mod affinity;
pub(crate) mod dealer;
pub(crate) mod learner;
pub(crate) mod place;
pub(crate) mod votes;

use std::fmt;
use std::str::FromStr;

use neardag_topology::ZoneId;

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
        Self::NAMED.into_iter().map(|(_, placement)| placement).chain([Self::Zone(ZoneId(0))])
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zone(zone) => write!(f, "zone:{}", zone.0),
            _ => {
                let named = Self::NAMED.iter().find(|(_, placement)| placement == self);
                f.write_str(named.map_or("", |(name, _)| name))
            }
        }
    }
}

impl FromStr for Placement {
    type Err = UnknownPlacement;

    fn from_str(text: &str) -> Result<Self, UnknownPlacement> {
        let name = text.to_lowercase().replace('_', "-");
        if let Some(number) = name.strip_prefix("zone:")
            && let Ok(zone) = number.parse()
        {
            return Ok(Self::Zone(ZoneId(zone)));
        }
        match Self::NAMED.into_iter().find(|(known, _)| *known == name) {
            Some((_, placement)) => Ok(placement),
            None => Err(UnknownPlacement(text.into())),
        }
    }
}

/// A name that is not a [`Placement`]'s. Its message lists those that are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownPlacement(String);

impl fmt::Display for UnknownPlacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Placement::NAMED.map(|(name, _)| name).join(", ");
        write!(f, "there is no placement {:?}; choose from: {names}, zone:N", self.0)
    }
}

impl std::error::Error for UnknownPlacement {}
