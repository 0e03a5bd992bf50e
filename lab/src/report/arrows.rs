//! The things on the timeline that are lines and not boxes, since they overlap: transfers, and deferred tasks' waits.

use std::collections::HashMap;

use neardag::trace::{Activity, CrossingKind, Span};
use serde_json::{Value, json};

use super::analysis::Analysis;
use super::packing::packed;
use super::ranks::in_job;
use super::rows::ExtraRow;

pub(super) struct Arrow<'t> {
    start: u64,
    end: u64,
    pub(super) rows: [u32; 2],
    /// The sender and the receiver, if the trace says.
    ranks: Option<[usize; 2]>,
    bytes: u64,
    datum: &'t str,
    /// The task that waited for the arrow's end.
    waiter: Option<u32>,
    is_deferral: bool,
    /// The crossing number of the arrow's send, if that is in the trace.
    pub(super) send: Option<u32>,
}

pub(super) struct Arrows<'t> {
    pub(super) all: Vec<Arrow<'t>>,
    /// By crossing number, the arrow that the crossing is a side of.
    pub(super) of_crossing: Vec<Option<u32>>,
}

impl<'t> Arrows<'t> {
    pub(super) fn new(analysis: &Analysis<'t>) -> Self {
        let Analysis { trace, graph, .. } = analysis;
        let mut arrows = Self { all: Vec::new(), of_crossing: vec![None; graph.crossings.len()] };
        let mut first_rows = vec![0; trace.merged_ranks()];
        for (row, site) in trace.workers.iter().enumerate().rev() {
            first_rows[site.rank] = row as u32;
        }
        let row_of = |task: Option<u32>, rank: usize| {
            task.map_or(first_rows[rank], |id| trace.tasks[id as usize].worker)
        };
        for transfer in &graph.transfers {
            let (received, receive) = graph.crossings[transfer.receive as usize];
            let earlier = graph.after[graph.node_of_crossing(transfer.send) as usize].iter();
            let writer = earlier.filter_map(|&node| graph.nodes[node as usize].piece.task()).max();
            let arrow = Arrow {
                start: graph.nodes[graph.node_of_crossing(transfer.receive) as usize].start,
                rows: [row_of(writer, transfer.from), row_of(receive.consumer, transfer.to)],
                send: Some(transfer.send),
                ..Arrow::of_one_side(analysis, received)
            };
            arrows.add(arrow, [transfer.send, transfer.receive]);
        }
        for span in trace.spans.iter().filter(|span| matches!(span.activity, Activity::Transfer(_)))
        {
            let number = span.crossing.as_ref().map(|crossing| crossing.number);
            if number.is_none_or(|number| arrows.of_crossing[number as usize].is_none()) {
                arrows.add(Arrow::of_one_side(analysis, span), number);
            }
        }
        for (task, id) in trace.tasks.iter().zip(0..) {
            arrows.all.extend(task.deferred_ns.map(|start| Arrow {
                start,
                end: task.start_ns,
                rows: [task.worker; 2],
                ranks: None,
                bytes: 0,
                datum: "",
                waiter: Some(id),
                is_deferral: true,
                send: None,
            }));
        }
        arrows
    }

    fn add(&mut self, arrow: Arrow<'t>, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.of_crossing[number as usize] = Some(self.all.len() as u32);
        }
        self.all.push(arrow);
    }

    /// What the script calls `PackedArrows`. Times count from `origin`.
    pub(super) fn pack(&self, origin: f64) -> Value {
        let all = &self.all;
        let mut numbers = HashMap::new();
        let mut data = Vec::new();
        let number = |arrow: &Arrow<'t>| {
            *numbers.entry(arrow.datum).or_insert_with(|| {
                data.push(arrow.datum);
                data.len() as u32 - 1
            })
        };
        let datum: Vec<_> = all.iter().map(number).collect();
        let rank = |side: usize| {
            packed(all, |arrow| arrow.ranks.map_or(-1, |ranks| ranks[side] as i32).to_le_bytes())
        };
        json!({
            "start": packed(all, |arrow| (arrow.start as f64 - origin).to_le_bytes()),
            "end": packed(all, |arrow| (arrow.end as f64 - origin).to_le_bytes()),
            "fromRow": packed(all, |arrow| arrow.rows[0].to_le_bytes()),
            "toRow": packed(all, |arrow| arrow.rows[1].to_le_bytes()),
            "fromRank": rank(0),
            "toRank": rank(1),
            "bytes": packed(all, |arrow| (arrow.bytes as f64).to_le_bytes()),
            "waiter": packed(all, |arrow| arrow.waiter.map_or(-1, |id| id as i32).to_le_bytes()),
            "isDeferral": packed(all, |arrow| [arrow.is_deferral.into()]),
            "datum": packed(&datum, |number| number.to_le_bytes()),
            "data": data,
        })
    }
}

impl<'t> Arrow<'t> {
    /// A transfer as one of its ranks saw it.
    fn of_one_side(analysis: &Analysis<'t>, span: &'t Span) -> Self {
        let crossing = span.crossing.as_deref();
        let own = in_job(analysis.trace, span.rank);
        let sent = crossing.filter(|crossing| crossing.kind == CrossingKind::Send);
        Self {
            start: span.start_ns,
            end: span.end_ns,
            rows: [ExtraRow::OtherThreads.number(analysis); 2],
            ranks: crossing.map(|crossing| {
                if sent.is_some() { [own, crossing.peer] } else { [crossing.peer, own] }
            }),
            bytes: if let Activity::Transfer(bytes) = span.activity { bytes } else { 0 },
            datum: crossing.map_or("", |crossing| &crossing.name),
            waiter: crossing.and_then(|crossing| crossing.consumer),
            is_deferral: false,
            send: sent.map(|crossing| crossing.number),
        }
    }
}
