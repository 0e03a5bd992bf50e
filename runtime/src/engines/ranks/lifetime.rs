//! Shared data that come and go: scratch data, moves and discards.
#![forbid(unsafe_code)]

use std::any::TypeId;
use std::sync::{Arc, Mutex};

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Need};

use super::calls::{self, take_steps, whole_of};
use super::codec::Shareable;
use super::partials::{Kind, Partial};
use super::shared_graph::{MakeMaster, SharedGraph};
use super::shared_use::{LocalCopy, SharedDatum, SharedUse};
use crate::graph::state::Graph;
use crate::graph::{data, prepare};
use crate::kernel::spec::Spec;
use crate::support::sync::lock;

/// A new datum of `len` values on `home`, whose master copy `make_master` gives as a `T`.
pub(crate) fn scratch<T: ?Sized + Shareable>(
    shared: &SharedGraph,
    make_master: MakeMaster,
    home: Rank,
    len: usize,
) -> SharedDatum {
    let mut scratch = shared.scratch.borrow_mut();
    let add = || shared.add_scratch_collection(T::CODEC, make_master);
    let collection = *scratch.collections.entry(TypeId::of::<T>()).or_insert_with(add);
    let datum = Datum { collection, key: scratch.made };
    scratch.made += 1;
    scratch.alive.insert(datum);
    SharedDatum { datum, home, len, part: None, scope: shared.id }
}

/// Makes a recording's scratch datum new for an iteration.
pub(crate) fn renew(graph: &Graph, shared: &SharedGraph, spec: &Spec<'_>, target: SharedDatum) {
    if shared.check_alive(target).is_ok() {
        discard(graph, shared, spec, target, DiscardReach::Value);
    }
    shared.scratch.borrow_mut().alive.insert(target.datum);
}

/// Frees every replica of a datum, or of a part's whole.
pub(crate) fn release(graph: &Graph, shared: &SharedGraph, spec: &Spec<'_>, target: SharedDatum) {
    if let Some(whole) = whole_of(graph, shared, target, spec) {
        shared.stop_keeping(graph, whole.datum);
        let used = SharedUse::new(whole, Need::Write);
        take_steps(graph, shared, spec, used, &|replicas| replicas.handle_release(whole.datum));
        free_idle_totals(graph, shared, whole.datum);
    }
}

/// Frees the operators' totals for a datum, unless they hold contributions. They are made again when needed.
fn free_idle_totals(graph: &Graph, shared: &SharedGraph, datum: Datum) {
    if !shared.replicas.borrow().is_unmerged(datum) && !graph.submitter.has_failed() {
        end_reductions(graph, shared, datum, |partial| matches!(partial.kind, Kind::Operator(_)));
    }
}

/// What a recording holds for a datum that it discards. A scratch datum's parts and reductions end with this.
pub(crate) struct RecordedDiscard {
    target: SharedDatum,
    abandoned: Arc<Mutex<Vec<Datum>>>,
}

impl RecordedDiscard {
    pub(crate) fn new(shared: &SharedGraph, target: SharedDatum) -> Self {
        Self { target, abandoned: Arc::clone(&shared.scratch.borrow().abandoned) }
    }

    pub(crate) fn take(&self, graph: &Graph, shared: &SharedGraph, spec: &Spec<'_>) {
        discard(graph, shared, spec, self.target, DiscardReach::Value);
    }
}

impl Drop for RecordedDiscard {
    fn drop(&mut self) {
        lock(&self.abandoned).push(self.target.datum);
    }
}

/// Frees what is left of the scratch data of recordings that have been freed.
pub(crate) fn free_abandoned(graph: &Graph, shared: &SharedGraph) {
    let abandoned = std::mem::take(&mut *lock(&shared.scratch.borrow().abandoned));
    for datum in abandoned {
        if shared.has_discarded(datum) {
            shared.parts.borrow_mut().forget(datum);
            end_reductions(graph, shared, datum, |_| true);
        }
    }
}

/// How long a move lasts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stay {
    UntilTheEnd,
    ForGood,
}

/// Gives a datum to a new `owner`.
pub(crate) fn move_to(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    target: SharedDatum,
    owner: Rank,
    stay: Stay,
) {
    if !is_whole(graph, shared, spec, target) {
        return;
    }
    let SharedDatum { datum, home, .. } = target;
    // A recording makes its scratch data anew at their homes, and has no way to move them again.
    if (stay == Stay::ForGood || shared.scratch.borrow().alive.contains(&datum))
        && !graph.submitter.succeeded(prepare::check_not_recording(graph, spec))
    {
        return;
    }
    shared.stop_keeping(graph, datum);
    take_steps(graph, shared, spec, SharedUse::new(target, Need::Write), &|replicas| match stay {
        Stay::UntilTheEnd => replicas.handle_move(datum, home, owner),
        Stay::ForGood => replicas.handle_move_for_good(datum, home, owner),
    });
    free_idle_totals(graph, shared, datum);
    // The resting rank keeps its memory, which may be the program's.
    let is_resting_rank = shared.replicas.borrow().resting_rank(datum, home) == shared.rank;
    if !is_resting_rank && !shared.owns(target) && !graph.submitter.has_failed() {
        shared.retire(graph, datum, LocalCopy::Master);
    }
}

/// How much of a datum a discard ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DiscardReach {
    Everything,
    /// The datum's parts and declared reductions stay, for a recording's next iteration.
    Value,
}

/// Frees every copy of a datum after its last use.
pub(crate) fn discard(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    target: SharedDatum,
    extent: DiscardReach,
) {
    if !is_whole(graph, shared, spec, target) {
        return;
    }
    let datum = target.datum;
    shared.stop_keeping(graph, datum);
    take_steps(graph, shared, spec, SharedUse::new(target, Need::Write), &|replicas| {
        replicas.handle_discard(datum)
    });
    if graph.submitter.has_failed() {
        return;
    }
    shared.retire(graph, datum, LocalCopy::Master);
    shared.scratch.borrow_mut().alive.remove(&datum);
    if extent == DiscardReach::Everything {
        shared.parts.borrow_mut().forget(datum);
        shared.timed.borrow_mut().remove(&datum);
    }
    end_reductions(graph, shared, datum, |partial| {
        extent == DiscardReach::Everything || matches!(partial.kind, Kind::Operator(_))
    });
}

/// Merges a declared reduction, and ends it unless other declarations may have given the same.
pub(crate) fn discard_reduction(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    target: SharedDatum,
    number: u32,
) {
    if !graph.is_recording() && calls::settle(graph, shared, spec, target).is_ok() {
        end_reductions(graph, shared, target.datum, |partial| {
            partial.number == number
                && matches!(partial.kind, Kind::Declared { functions: None, .. })
        });
    }
}

fn end_reductions(
    graph: &Graph,
    shared: &SharedGraph,
    target: Datum,
    is_ending: impl Fn(&Partial) -> bool,
) {
    let totals = shared.partials.borrow_mut().remove(target, is_ending);
    for total in totals {
        data::retire(graph, total);
    }
}

/// Whether `target` is a whole datum that has not been discarded. If not, the scope fails.
fn is_whole(graph: &Graph, shared: &SharedGraph, spec: &Spec<'_>, target: SharedDatum) -> bool {
    if target.part.is_some() {
        graph.submitter.fail(spec.misuse(&"was given a part; parts go where their whole does"));
        return false;
    }
    whole_of(graph, shared, target, spec).is_some()
}
