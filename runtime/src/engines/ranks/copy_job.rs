//! The copying that is done outside the progress engine's lock: packing, unpacking, and reading a sibling's memory.
//!
//! A job acts for a transfer task that has started, and that is not finished before the job's result has
//! come back to the engine. So the job has that task's access to its slot (S1).

use std::sync::Arc;

use neardag_comm::Pull;
use neardag_comm::protocol::{ScopeId, Ticket};
use neardag_topology::ZoneId;

use super::codec::Codec;
use super::fill;
use super::in_flight::InFlight;
use super::receive_buffer::ReceiveBuffer;
use super::region::SizedRegion;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::support::arena::Stable;
use crate::support::error::{Error, catch};

pub(super) struct CopyJob {
    pub(super) scope: ScopeId,
    /// Where the data are, or are to be; `None` if that is not known.
    pub(super) zone: Option<ZoneId>,
    work: Work,
}

enum Work {
    Pack { codec: &'static Codec, slot: SlotPtr, region: Option<SizedRegion>, version: u128 },
    Unpack { state: Stable<ScopeState>, target: Unpacking, buffer: Arc<ReceiveBuffer> },
    Pull(Box<Pull<InFlight>>),
}

/// The receive that a value is unpacked for.
#[derive(Clone, Copy)]
pub(super) struct Unpacking {
    pub(super) ticket: Ticket,
    pub(super) codec: &'static Codec,
    pub(super) slot: SlotPtr,
    pub(super) zone: ZoneId,
}

/// What a job gives back to the engine.
pub(super) enum Copied {
    /// The error is the message of a panic.
    Packed {
        version: u128,
        bytes: Result<Vec<u8>, String>,
    },
    Unpacked {
        ticket: Ticket,
        zone: ZoneId,
        filled: Result<(), Error>,
    },
    Pulled(Box<Pull<InFlight>>),
}

pub(super) enum CopyResult {
    Done(Copied),
    /// The job has more to do.
    Unfinished(CopyJob),
}

impl CopyJob {
    /// # Safety
    /// S1, for reading `slot`, until the job is done.
    pub(super) unsafe fn pack(
        scope: ScopeId,
        codec: &'static Codec,
        slot: SlotPtr,
        region: Option<SizedRegion>,
        version: u128,
    ) -> Self {
        Self { scope, zone: slot.place().zone(), work: Work::Pack { codec, slot, region, version } }
    }

    /// # Safety
    /// As for [`fill::from_buffer`], until the job is done.
    pub(super) unsafe fn unpack(
        scope: ScopeId,
        state: Stable<ScopeState>,
        target: Unpacking,
        buffer: Arc<ReceiveBuffer>,
    ) -> Self {
        Self { scope, zone: Some(target.zone), work: Work::Unpack { state, target, buffer } }
    }

    pub(super) fn pull(pull: Pull<InFlight>, zone: ZoneId) -> Self {
        Self { scope: pull.buffer().scope, zone: Some(zone), work: Work::Pull(Box::new(pull)) }
    }

    pub(super) fn is_packing(&self) -> bool {
        matches!(self.work, Work::Pack { .. })
    }

    /// Whether [`advance`](Self::advance) does only a short part of a long job.
    pub(super) fn has_parts(&self) -> bool {
        matches!(self.work, Work::Pull(_))
    }

    /// Does the job or, if it is a long pull, some of it.
    pub(super) fn advance(self) -> CopyResult {
        CopyResult::Done(match self.work {
            Work::Pack { codec, slot, region, version } => {
                // SAFETY: S1, as promised to `CopyJob::pack`.
                let bytes = catch(|| unsafe { pack(codec, slot, region) });
                Copied::Packed { version, bytes }
            }
            Work::Unpack { state, target: Unpacking { ticket, codec, slot, zone }, buffer } => {
                // SAFETY: S1, as promised to `CopyJob::unpack`.
                let filled = unsafe { fill::from_buffer(&state, codec, slot, buffer) };
                Copied::Unpacked { ticket, zone, filled }
            }
            Work::Pull(mut pull) => {
                if pull.read_part() {
                    return CopyResult::Unfinished(Self { work: Work::Pull(pull), ..self });
                }
                Copied::Pulled(pull)
            }
        })
    }

    pub(super) fn finish(mut self) -> Copied {
        loop {
            match self.advance() {
                CopyResult::Done(copied) => return copied,
                CopyResult::Unfinished(rest) => self = rest,
            }
        }
    }
}

/// # Safety
/// S1, for reading `slot`.
pub(super) unsafe fn pack(codec: &Codec, slot: SlotPtr, region: Option<SizedRegion>) -> Vec<u8> {
    // SAFETY: the caller's promise.
    if let Some((whole, region)) = unsafe { codec.with_gaps(slot) }.zip(region) {
        let mut packed = vec![0; region.bytes()];
        region.gather_strided(whole, &mut packed);
        return packed;
    }
    // SAFETY: the caller's promise.
    let whole = unsafe { (codec.encode)(slot) };
    let Some(region) = region else { return whole.into_owned() };
    let mut packed = Vec::with_capacity(region.bytes());
    for run in 0..region.region.runs {
        packed.extend_from_slice(region.run(&whole, run));
    }
    packed
}
