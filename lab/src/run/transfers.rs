//! Ties crossings to their rank's tasks, and the sides of each transfer or agreement to each other.

use std::cmp::Reverse;

use neardag::internal::Precedence;
use neardag::trace::{Activity, CrossingKind, Usage};
use rustc_hash::FxHashMap;

use super::graph::{Draft, Item, Piece, Transfer, in_submission_order};
use crate::pairs::{Pair, pairs};

/// A send follows its datum's writer, a receive precedes its readers, and so on.
pub(super) fn link_to_tasks(draft: &mut Draft<'_>) {
    let Draft { graph, edges } = draft;
    if graph.crossings.is_empty() {
        return;
    }
    let items: Vec<_> = in_submission_order(graph).collect();
    let mut precedence = Precedence::default();
    for &item in &items {
        let (node, earlier) = match item {
            Item::Task(id) => {
                let data = graph.trace.tasks[id as usize].data.iter();
                (
                    graph.tasks[id as usize].entry,
                    precedence.add(data.map(|touch| (touch.datum, touch.usage))),
                )
            }
            Item::Crossing(number) => {
                let (_, crossing) = graph.crossings[number as usize];
                // The totals that one merge waits for come in any order.
                let usage =
                    if crossing.kind == CrossingKind::Send { Usage::Read } else { Usage::Commute };
                (
                    graph.node_of_crossing(number),
                    precedence.add(crossing.data.iter().map(|&datum| (datum, usage))),
                )
            }
        };
        edges.extend(earlier.into_iter().filter_map(|place| match (items[place as usize], item) {
            (Item::Task(_), Item::Task(_)) => None,
            (Item::Task(id), Item::Crossing(_)) => Some((node, graph.tasks[id as usize].last)),
            (Item::Crossing(number), _) => Some((node, graph.node_of_crossing(number))),
        }));
    }
}

/// Makes each receive wait for what its send did, and each agreement for what any of its ranks did.
pub(super) fn link_ranks(draft: &mut Draft<'_>) {
    // By crossing's node, the node that is to wait for the same.
    let mut heirs = FxHashMap::default();
    let graph = &mut draft.graph;
    for Pair { send: (sent, send), receive: (received, receive) } in
        pairs(graph.crossings.iter().copied())
    {
        let [from, to] = [send.number, receive.number].map(|number| graph.node_of_crossing(number));
        let start = sent.start_ns.min(received.end_ns);
        graph.nodes[to as usize].start = start;
        heirs.insert(from, to);
        graph.transfers.push(Transfer {
            send: send.number,
            receive: receive.number,
            from: sent.rank,
            to: received.rank,
            bytes: if let Activity::Transfer(bytes) = received.activity { bytes } else { 0 },
            least_ns: received.end_ns - start,
        });
    }
    find_least_times(&mut graph.transfers);

    let mut meetings = FxHashMap::default();
    let mut to_meetings = Vec::new();
    for number in 0..draft.graph.crossings.len() as u32 {
        let (span, crossing) = draft.graph.crossings[number as usize];
        if matches!(crossing.kind, CrossingKind::Agree | CrossingKind::End) {
            let end = span.end_ns;
            let meeting =
                *meetings.entry(crossing.id).or_insert_with(|| draft.add(Piece::Gate, end, end));
            let first_end = &mut draft.graph.nodes[meeting as usize];
            first_end.start = end.min(first_end.start);
            first_end.end = first_end.start;
            let node = draft.graph.node_of_crossing(number);
            draft.graph.nodes[node as usize].start = end;
            heirs.insert(node, meeting);
            to_meetings.push((node, meeting));
        }
    }
    let inherited =
        draft.edges.iter().filter_map(|(node, earlier)| Some((*heirs.get(node)?, *earlier)));
    let inherited: Vec<_> = inherited.collect();
    draft.edges.extend(inherited.into_iter().chain(to_meetings));
}

/// Lowers each transfer's own time to that of the quickest between its ranks that was no smaller.
fn find_least_times(transfers: &mut [Transfer]) {
    transfers.sort_by_key(|transfer| {
        (transfer.from, transfer.to, Reverse(transfer.bytes), transfer.least_ns)
    });
    for route in transfers.chunk_by_mut(|a, b| (a.from, a.to) == (b.from, b.to)) {
        let mut least = u64::MAX;
        for transfer in route {
            least = least.min(transfer.least_ns);
            transfer.least_ns = least;
        }
    }
    transfers.sort_by_cached_key(|transfer| u64::from(transfer.receive));
}
