//! Finds the two sides of each transfer in a trace that is merged from several ranks.

use neardag::trace::{Crossing, CrossingKind, Span};
use rustc_hash::FxHashMap;

pub(crate) struct Pair<'t> {
    pub(crate) send: (&'t Span, &'t Crossing),
    pub(crate) receive: (&'t Span, &'t Crossing),
}

/// In the order of their receives. A side whose other is not among the `crossings` is left out.
pub(crate) fn pairs<'t>(
    crossings: impl Iterator<Item = (&'t Span, &'t Crossing)> + Clone,
) -> Vec<Pair<'t>> {
    let on = |kind| crossings.clone().filter(move |(_, crossing)| crossing.kind == kind);
    let mut sends: FxHashMap<_, _> = on(CrossingKind::Send)
        .map(|send @ (span, crossing)| ((span.rank, crossing.peer, crossing.id), send))
        .collect();
    let pair = |receive @ (span, crossing): (&'t Span, &'t Crossing)| {
        let send = sends.remove(&(crossing.peer, span.rank, crossing.id))?;
        (crossing.peer != span.rank).then_some(Pair { send, receive })
    };
    on(CrossingKind::Receive).filter_map(pair).collect()
}
