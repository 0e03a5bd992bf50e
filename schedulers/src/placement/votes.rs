//! Decides when a datum that is written from another zone should move there.

use neardag_topology::ZoneId;

/// The tally of the writes to one datum, as in Boyer and Moore's majority vote.
///
/// A write from another zone counts one for that zone, and any other write one against it. So a
/// datum moves only if one zone writes it far more often than all the rest, and not for the steals
/// that balance a load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Votes {
    /// The low bits of the leading zone's id.
    pub leader: u8,
    /// By how many writes the leading zone leads.
    pub lead: u8,
}

impl Votes {
    /// Moving a page costs about as much as this many remote passes over it save. Not measured on
    /// real zones.
    const TO_MOVE: u8 = 16;

    /// Counts a write from `writer` to a datum on `home`, and says whether the datum is to move to
    /// `writer`.
    #[inline]
    pub fn count(&mut self, writer: ZoneId, home: ZoneId) -> bool {
        if writer != home && (self.lead == 0 || self.leader == writer.0 as u8) {
            *self = Self { leader: writer.0 as u8, lead: self.lead + 1 };
        } else {
            self.lead = self.lead.saturating_sub(1);
        }
        let moves = self.lead >= Self::TO_MOVE;
        if moves {
            self.lead = 0;
        }
        moves
    }
}
