//! Makes many reads of a datum with many parts cost no more than reads of an undivided one.
//!
//! A task that reads a covered datum is linked to each leaf. Once several do so in quick succession, the
//! datum is *summarised*: one task reads every leaf and writes the datum's own history, which is
//! otherwise unused, and later reads are direct. Before any leaf changes, a second task writes that
//! history again and reads every leaf; so the change follows all those reads.
#![forbid(unsafe_code)]

use super::relations::{self, Streak, Traits};
use super::state::Graph;
use super::submitter::Submitter;
use super::{family, tidy};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;

/// With fewer leaves than this, linking a task to each costs less than a summary's two tasks. Not tuned.
const FEWEST_LEAVES: usize = 16;
/// A streak of this many tasks is taken to go on. Opening and closing a summary costs as much as three.
const LONG_STREAK: u32 = 3;

/// Counts an access to a covered datum in the active tree, and returns whether it is one of many.
pub(super) fn is_in_long_streak(graph: &Graph, used: Use) -> bool {
    let leaves = family::leaves(used.slot).len();
    if leaves < FEWEST_LEAVES {
        return false;
    }
    let serial = graph.submitter.pool.serial();
    let writes = used.mode.writes();
    relations::update(used.slot, |own| {
        // Accesses that are further apart add only a few links to the average task.
        let goes_on = own.streak.writes == writes
            && serial.wrapping_sub(own.streak.serial) < leaves as u64 / 4;
        let tasks = if goes_on { own.streak.tasks + 1 } else { 1 };
        own.streak = Streak { tasks: tasks % LONG_STREAK, writes, serial };
        tasks == LONG_STREAK
    })
}

/// Summarises a covered datum in the active tree, whose leaves await no merge and are all on the host.
pub(super) fn open(graph: &Graph, whole: SlotPtr) {
    let leaves = family::leaves(whole).into_vec();
    for &leaf in &leaves {
        close_over(graph, leaf);
    }
    let read = leaves.clone();
    submit_between(&graph.submitter, whole, &leaves, move || {
        whole.set_spoiled_by(read.iter().find_map(|leaf| leaf.spoiled_by()));
    });
    for &leaf in &leaves {
        relations::update(leaf, |own| own.summary = Some(whole));
        relations::add_traits(leaf, Traits::IN_SUMMARY);
    }
    relations::update(whole, |own| own.summarised = leaves);
    relations::add_traits(whole, Traits::SUMMARISED);
}

/// Ends the summary that `leaf` is in, if it is in one. This must precede any change to the leaf.
#[inline]
pub(crate) fn close_over(graph: &Graph, leaf: SlotPtr) {
    if relations::has(leaf, Traits::IN_SUMMARY) {
        close(graph, leaf);
    }
}

#[cold]
fn close(graph: &Graph, leaf: SlotPtr) {
    let whole = relations::get(leaf, |own| own.summary).expect("the leaf is in a summary");
    let leaves = relations::update(whole, |own| std::mem::take(&mut own.summarised));
    relations::remove_traits(whole, Traits::SUMMARISED);
    for &leaf in &leaves {
        relations::remove_traits(leaf, Traits::IN_SUMMARY);
    }
    submit_between(&graph.submitter, whole, &leaves, || {});
}

/// Submits a task that writes the history of `whole`, and reads its leaves.
fn submit_between(
    submitter: &Submitter,
    whole: SlotPtr,
    leaves: &[SlotPtr],
    body: impl FnOnce() + Send + 'static,
) {
    let reads = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Read));
    let uses: Vec<_> = reads.chain([Use::of(whole, Mode::Write)]).collect();
    tidy::submit(submitter, Spec::named("split"), &uses, body);
}
