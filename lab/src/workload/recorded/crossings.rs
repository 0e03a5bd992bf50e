//! Says what each of a trace's crossings is to do in a simulation.

use neardag::trace::CrossingKind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::run::RunGraph;
use crate::workload::graph::{Crossing, Passage};

/// The workload's crossings, by their numbers in the trace. A transfer that lacks a side has none, and nor has an
/// agreement among only some of the ranks. The data are still numbered as in the trace.
pub(super) fn of(graph: &RunGraph<'_>) -> Vec<Option<Crossing>> {
    let mut all = vec![None; graph.crossings.len()];
    let mut counts = FxHashMap::<_, u32>::default();
    for transfer in &graph.transfers {
        let count = counts.entry((transfer.from, transfer.to)).or_default();
        let [send, receive] =
            [transfer.send, transfer.receive].map(|number| graph.crossings[number as usize].1);
        let passage = |peer: usize, data: &[u32]| Passage {
            peer: peer as u32,
            count: *count,
            datum: data.first().copied().unwrap_or(0),
            tag: send.tag,
            bytes: transfer.bytes,
        };
        all[transfer.send as usize] = Some(Crossing::Send(passage(transfer.to, &send.data)));
        all[transfer.receive as usize] =
            Some(Crossing::Receive(passage(transfer.from, &receive.data)));
        *count += 1;
    }
    let ranks = graph.trace.merged_ranks();
    let agreements = || {
        graph
            .crossings
            .iter()
            .filter(|(_, own)| matches!(own.kind, CrossingKind::Agree | CrossingKind::End))
    };
    let mut members = FxHashMap::<_, FxHashSet<_>>::default();
    for (span, crossing) in agreements() {
        members.entry(crossing.id).or_default().insert(span.rank);
    }
    for (_, crossing) in
        agreements().filter(|(_, own)| ranks > 1 && members[&own.id].len() == ranks)
    {
        all[crossing.number as usize] = Some(Crossing::Agreement);
    }
    all
}
