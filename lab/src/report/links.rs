//! What the page says of a selected *thing*: a task, by its id; or an arrow, by its index plus the number of tasks.

use std::collections::HashMap;

use neardag::trace::{Home, Touch, Usage};
use serde_json::{Value, json};

use super::analysis::Analysis;
use super::arrows::Arrows;
use super::packing::{Varints, packed};
use crate::run::{Node, Piece};

/// The thing that a node is part of, if any.
fn thing_of(analysis: &Analysis<'_>, arrows: &Arrows<'_>, node: Node) -> Option<u32> {
    match node.piece {
        Piece::Crossing(number) => {
            Some(analysis.trace.tasks.len() as u32 + arrows.of_crossing[number as usize]?)
        }
        piece => piece.task(),
    }
}

/// The things that a node waited for, with the one that ended last first.
fn predecessors(analysis: &Analysis<'_>, arrows: &Arrows<'_>, node: u32) -> Vec<u32> {
    let graph = &analysis.graph;
    let nodes = graph.after[node as usize].iter().map(|&earlier| graph.nodes[earlier as usize]);
    let mut things: Vec<_> =
        nodes.filter_map(|node| Some((thing_of(analysis, arrows, node)?, node.end))).collect();
    things.sort_unstable_by_key(|&(thing, end)| (thing, u64::MAX - end));
    things.dedup_by_key(|&mut (thing, _)| thing);
    // A task's expanding task may end later, and was not waited for.
    let start = graph.nodes[node as usize].start;
    things.sort_by_key(|&(_, end)| (end > start, u64::MAX - end));
    things.into_iter().map(|(thing, _)| thing).collect()
}

fn numbers_of(touch: &Touch) -> [u64; 4] {
    let usage = match touch.usage {
        Usage::Read => 0,
        Usage::Write => 1,
        _ => 2,
    };
    let home = match touch.home {
        Home::Zone(zone) => 2 + u64::from(zone),
        Home::Interleaved => 1,
        _ => 0,
    };
    [touch.datum.into(), usage, touch.bytes, home]
}

/// What the script calls `PackedLinks`. `links.js` has the order of the numbers.
pub(super) fn pack(analysis: &Analysis<'_>, arrows: &Arrows<'_>) -> Value {
    let Analysis { trace, graph, .. } = analysis;
    let mut records = Varints::default();
    let push_predecessors = |records: &mut Varints, own: u32, node: Option<u32>| {
        let things = node.map(|node| predecessors(analysis, arrows, node)).unwrap_or_default();
        records.push(things.len() as u64);
        things.into_iter().for_each(|thing| records.push_near(own, thing));
    };
    let mut touches = Varints::default();
    let mut touch_numbers = HashMap::new();
    for (task, id) in trace.tasks.iter().zip(0..) {
        let entry = graph.tasks[id as usize].entry;
        push_predecessors(&mut records, id, Some(entry));
        let times = graph.ready_times(id as usize);
        records.push(graph.nodes[entry as usize].start - times.ready());
        records.push(times.submitted.saturating_sub(times.unblocked));
        records.push_optional(task.launch);
        records.push_optional(
            task.parent.or(graph.tasks[id as usize].outermost.filter(|&outer| outer != id)),
        );
        records.push(task.data.len() as u64);
        for numbers in task.data.iter().map(numbers_of) {
            let count = touch_numbers.len() as u64;
            records.push(*touch_numbers.entry(numbers).or_insert_with(|| {
                numbers.into_iter().for_each(|number| touches.push(number));
                count
            }));
        }
    }
    for (arrow, own) in arrows.all.iter().zip(trace.tasks.len() as u32..) {
        push_predecessors(
            &mut records,
            own,
            arrow.send.map(|number| graph.node_of_crossing(number)),
        );
    }
    json!({ "records": records.finish(), "touches": touches.finish() })
}

/// What the script calls `PackedChain`: the critical path's stretches. Times count from `origin`.
pub(super) fn pack_chain(analysis: &Analysis<'_>, arrows: &Arrows<'_>, origin: f64) -> Value {
    let graph = &analysis.graph;
    let nodes = analysis.chain.nodes.iter().map(|&node| graph.nodes[node as usize]);
    let links: Vec<_> =
        nodes.filter_map(|node| Some((thing_of(analysis, arrows, node)?, node))).collect();
    let row =
        |node: Node| if let Piece::Part { worker, .. } = node.piece { worker as i32 } else { -1 };
    json!({
        "thing": packed(&links, |(thing, _)| thing.to_le_bytes()),
        "start": packed(&links, |(_, node)| (node.start as f64 - origin).to_le_bytes()),
        "end": packed(&links, |(_, node)| (node.end as f64 - origin).to_le_bytes()),
        "row": packed(&links, |&(_, node)| row(node).to_le_bytes()),
    })
}
