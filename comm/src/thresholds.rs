//! Chooses a protocol for each message, by its size and its transport.
#![forbid(unsafe_code)]

use neardag_support::parse_bytes;

/// How a datum travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// The datum is copied into a message, with whatever else waits for its peer.
    Copy,
    /// UCX sends the datum at once, from its own memory.
    ZeroCopy,
    /// The datum waits until its receiver asks for it, and goes into its final buffer.
    Rendezvous,
}

/// Every protocol, from the one for the smallest data to the one for the largest.
pub const PROTOCOLS: [Protocol; 3] = [Protocol::Copy, Protocol::ZeroCopy, Protocol::Rendezvous];

impl Protocol {
    /// `copy`, `zero-copy` or `rendezvous`.
    pub fn name(self) -> &'static str {
        ["copy", "zero-copy", "rendezvous"][self as usize]
    }
}

/// The sizes at which the protocol changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thresholds {
    /// Data up to this size are copied.
    pub copy_bytes: usize,
    /// Data beyond this size go by rendezvous.
    pub rendezvous_bytes: usize,
    /// Messages that wait for one peer are merged up to this size.
    pub merge_bytes: usize,
}

impl Thresholds {
    pub(crate) fn choose(&self, bytes: usize) -> Protocol {
        if bytes > self.rendezvous_bytes {
            Protocol::Rendezvous
        } else if bytes > self.copy_bytes {
            Protocol::ZeroCopy
        } else {
            Protocol::Copy
        }
    }

    /// Whether a datum that is too large to be copied into a message is still to be made contiguous.
    /// Over TCP, UCX takes twice as long for six small segments, and three times by rendezvous.
    pub(crate) fn packs(&self, bytes: usize, segments: usize) -> bool {
        segments > 1
            && (bytes > self.rendezvous_bytes
                || bytes / segments <= self.copy_bytes.saturating_mul(4))
    }
}

/// [`Thresholds`] that replace the defaults of every transport.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// See [`Thresholds::copy_bytes`].
    pub copy_bytes: Option<usize>,
    /// See [`Thresholds::rendezvous_bytes`].
    pub rendezvous_bytes: Option<usize>,
    /// See [`Thresholds::merge_bytes`]. Zero gives each message a UCX message of its own.
    pub merge_bytes: Option<usize>,
}

impl Tuning {
    /// A tuning that sends data of every size by `protocol`, for comparing the protocols. Merging is
    /// left at its default.
    #[doc(hidden)]
    pub fn forcing(protocol: Protocol) -> Self {
        let up_to =
            |last: Protocol| Some(if protocol as u8 <= last as u8 { usize::MAX } else { 0 });
        let copy_bytes = up_to(Protocol::Copy);
        let rendezvous_bytes = up_to(Protocol::ZeroCopy);
        Self { copy_bytes, rendezvous_bytes, merge_bytes: None }
    }

    /// Lets `UCX_ZCOPY_THRESH` and `UCX_RNDV_THRESH` win, where they give a size. `variable` reads
    /// one of UCX's, and `near` chooses between the parts of `intra:A,inter:B`.
    pub(crate) fn under(self, variable: impl Fn(&str) -> Option<String>, near: bool) -> Self {
        // UCX's threshold is the first size for the next protocol, and ours is the last before it.
        let last_before = |name| {
            let text = variable(name)?;
            let side = if near { "intra:" } else { "inter:" };
            let own = text.split(',').find_map(|part| part.strip_prefix(side));
            let size = own.or_else(|| text.split(',').find(|part| !part.contains(':')))?;
            Some(parse_bytes(size)?.saturating_sub(1))
        };
        Self {
            copy_bytes: last_before("ZCOPY_THRESH").or(self.copy_bytes),
            rendezvous_bytes: last_before("RNDV_THRESH").or(self.rendezvous_bytes),
            ..self
        }
    }

    /// The thresholds on `transport`, with its defaults for whatever is not tuned. The defaults for
    /// `shm` and `tcp` are from `neardag net --sweep`; see docs/network.md. Those for RDMA have never
    /// been measured.
    pub(crate) fn on(self, transport: &str) -> Thresholds {
        let sizes = |copy_bytes, rendezvous_bytes, merge_bytes| Thresholds {
            copy_bytes,
            rendezvous_bytes,
            merge_bytes,
        };
        let default = match transport {
            "shm" => sizes(512, 32 << 10, 8000),
            "tcp" => sizes(2 << 10, 128 << 10, 32 << 10),
            _ => sizes(1 << 10, 16 << 10, 8000),
        };
        Thresholds {
            copy_bytes: self.copy_bytes.unwrap_or(default.copy_bytes),
            rendezvous_bytes: self.rendezvous_bytes.unwrap_or(default.rendezvous_bytes),
            merge_bytes: self.merge_bytes.unwrap_or(default.merge_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forced_protocol_takes_every_size_but_none() {
        for protocol in PROTOCOLS {
            let thresholds = Tuning::forcing(protocol).on("tcp");
            let chosen = [0, 1, 1 << 40].map(|bytes| thresholds.choose(bytes));
            assert_eq!(chosen, [Protocol::Copy, protocol, protocol]);
        }
    }

    #[test]
    fn the_variables_of_ucx_win_where_they_give_a_size() {
        let with = |text: &'static str, near| {
            let variable = |name: &str| (name == "RNDV_THRESH").then(|| text.into());
            Tuning::forcing(Protocol::Rendezvous).under(variable, near).rendezvous_bytes
        };
        assert_eq!(with("1k", true), Some(1023));
        assert_eq!(with("intra:2k,inter:auto", true), Some(2047));
        assert_eq!(with("intra:2k,inter:auto", false), Some(0));
        assert_eq!(with("intra:2k,4k", false), Some(4095));
    }
}
