//! Hands data's histories to their grid.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::grid::{Attachment, GridState};
use crate::graph::relations::{self, Traits};
use crate::graph::state::Graph;
use crate::graph::{family, summary};
use crate::kernel::access::{Mode, Use};
use crate::kernel::node::OpenGate;
use crate::kernel::slot::{SlotPtr, Stamp};

/// Whether the members of `grid` are known, and are distinct data of this scope. `find` gives a read of each.
#[inline]
pub(crate) fn find_members(
    graph: &Graph,
    grid: &GridState,
    find: impl FnOnce() -> Option<Vec<Use>>,
) -> bool {
    match grid.members.get() {
        Some(known) => known.as_ref().is_some_and(|members| is_own(graph, members[0])),
        None => find().is_some_and(|members| set_members(graph, grid, members)),
    }
}

/// An owned scope's handles may be another's, whose state must not be touched.
#[inline]
fn is_own(graph: &Graph, member: Use) -> bool {
    graph.has_slot(member.slot) && !member.is_stale()
}

#[cold]
fn set_members(graph: &Graph, grid: &GridState, members: Vec<Use>) -> bool {
    if !members.iter().all(|&member| is_own(graph, member)) {
        return false;
    }
    let stamp = graph.submitter.new_stamp();
    let are_distinct = members.iter().all(|member| member.slot.dependencies.name_once(stamp, true));
    let mut history = grid.history.borrow_mut();
    history.detached = (0..members.len() as u32).collect();
    history.whole = whole_of(&members);
    grid.members.get_or_init(|| are_distinct.then(|| members.into())).is_some()
}

/// The datum that distinct `members` are all the parts of, in one split.
fn whole_of(members: &[Use]) -> Option<SlotPtr> {
    let split = family::parent(members[0].slot)?;
    let parts = relations::get(split.whole, |whole| whole.partitions[split.partition].len());
    let is_part = |member: &Use| family::parent(member.slot) == Some(split);
    (parts == members.len() && members.iter().all(is_part)).then_some(split.whole)
}

/// The grid that has all the parts of a datum which is read, if its first part is attached.
pub(super) fn grid_of_parts(read: Use) -> Option<Arc<GridState>> {
    if read.mode != Mode::Read || read.is_stale() || !relations::has(read.slot, Traits::SPLIT) {
        return None;
    }
    let part = relations::get(read.slot, |whole| Some(whole.partitions[whole.active?][0]))?;
    let grid = relations::get(part, |own| Some(Arc::clone(&own.member.as_ref()?.grid)))?;
    let is_whole = grid.history.borrow().whole == Some(read.slot);
    is_whole.then_some(grid)
}

fn detached_members(grid: &GridState) -> Vec<Use> {
    grid.history.borrow().detached.iter().map(|&index| grid.members()[index as usize]).collect()
}

/// Whether every member of `grids` is attached or can be, with none in two of them, and none that `stamp` marks.
pub(super) fn can_attach(graph: &Graph, grids: &[&Arc<GridState>], stamp: Stamp) -> bool {
    if grids.iter().all(|grid| grid.history.borrow().detached.is_empty()) {
        return true;
    }
    // Another grid may have a member. If that grid is one of these, both then list it as detached.
    for member in
        grids.iter().flat_map(|grid| detached_members(grid)).filter(|used| !used.is_stale())
    {
        relations::detach(member.slot);
        summary::close_over(graph, member.slot);
    }
    grids.iter().flat_map(|grid| detached_members(grid)).all(|member| {
        Use { mode: Mode::Write, ..member }.is_direct()
            && member.slot.dependencies.name_once(stamp, true)
    })
}

/// Attaches the detached members of `grid`, and makes `entry` follow every access to them so far.
pub(super) fn attach(graph: &Graph, grid: &Arc<GridState>, entry: &mut OpenGate) {
    let detached = std::mem::take(&mut grid.history.borrow_mut().detached);
    for index in detached {
        let slot = grid.members()[index as usize].slot;
        entry.edges += slot.dependencies.history.follow_all(entry.node, &graph.submitter.pool);
        relations::add_traits(slot, Traits::ATTACHED);
        relations::update(slot, |own| {
            own.member = Some(Attachment { grid: Arc::clone(grid), index })
        });
    }
}
