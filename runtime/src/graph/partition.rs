//! Moves a datum's history from one of its splits to another.
#![forbid(unsafe_code)]

use super::family::{self, Slots};
use super::internal::{self, Duty};
use super::relations::{self, Traits};
use super::state::Graph;
use super::{merge, summary};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;

/// Hands the history of `whole`, which must be in the active tree, to another partition or back to
/// `whole` itself. A task that follows every earlier access does so, and runs `then`.
pub(crate) fn activate(
    graph: &Graph,
    whole: SlotPtr,
    partition: Option<usize>,
    then: impl FnOnce() + Send + 'static,
) {
    merge::into(graph, whole);
    let old = family::leaves(whole);
    for &leaf in &old {
        summary::close_over(graph, leaf);
    }
    relations::update(whole, |relations| relations.active = partition);
    let mut new = Slots::new();
    family::descend(whole, &mut |leaf| new.push(leaf));
    for &leaf in &old {
        relations::add_traits(leaf, Traits::COVERED);
    }
    for &leaf in &new {
        relations::remove_traits(leaf, Traits::COVERED);
    }
    let also_new = if new == old { &[] } else { &new[..] };
    let writes: Vec<_> =
        old.iter().chain(also_new).map(|&leaf| Use::of(leaf, Mode::Write)).collect();
    internal::submit(graph, Spec::named("split"), Duty::Tidies, &writes, move || {
        let failure = old.iter().find_map(|leaf| leaf.spoiled_by());
        for leaf in new {
            leaf.set_spoiled_by(failure);
        }
        then();
    });
}
