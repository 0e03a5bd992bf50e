//! What the steps of one iteration come to, beside the tasks that they record.
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use rustc_hash::FxHashMap;

use super::command::Share;
use super::description::TransferDescription;
use super::kept::Kept;
use super::transfer_task::RepeatedTransfer;
use crate::kernel::slot::SlotPtr;
use crate::support::arena::Stable;

#[derive(Default)]
pub(super) struct PlanDraft {
    /// By peer, the entries for the audit.
    pub(super) entries: FxHashMap<Rank, Vec<(u32, TransferDescription)>>,
    pub(super) shares: Vec<Share>,
    pub(super) transfers: Vec<Stable<RepeatedTransfer>>,
    pub(super) kept: Vec<Kept>,
    /// The slots that are filled and used up within an iteration.
    pub(super) temporaries: Vec<SlotPtr>,
}
