//! Packs a trace into the arrays that the page's script draws from.

use neardag::internal::each_share;
use neardag::trace::Activity;
use serde_json::{Value, json};

use super::analysis::{Analysis, COLOURED_KINDS};
use super::arrows::Arrows;
use super::figures::zone_name;
use super::links;
use super::packing::packed;
use super::rows::{self, ExtraRow};

// The layers of a row. Within a layer, items do not overlap, so the page can search them by time.
const SPANS: u8 = 0;
const TASKS: u8 = 1;
/// Tasks that are nested deeper than this show only as part of the tasks that hold them.
const DEEPEST: u8 = 3;
const STEALS: u8 = TASKS + DEEPEST + 1;
/// This layer has those tasks, and is never drawn.
const HIDDEN: u8 = STEALS + 1;

/// The value of [`Item::local`] for an item with no placed bytes.
const NO_BYTES: u8 = 255;

/// A box or a tick on the timeline.
struct Item {
    row: u32,
    layer: u8,
    start: u64,
    end: u64,
    /// An index into the names; or, below zero, into `SPAN_STYLES` of the script, from −1 down.
    name: i32,
    id: u32,
    /// The share of a task's bytes that was local, in percent.
    local: u8,
}

fn items(analysis: &Analysis<'_>) -> Vec<Item> {
    let trace = analysis.trace;
    let in_use = trace.zones_in_use();
    let tasks = trace.tasks.iter().zip(0..).map(|(task, id)| {
        let own = trace.workers[task.worker as usize].zone;
        let mut local = 0.0;
        let mut all = 0.0;
        each_share(task, &in_use, |zone, bytes| {
            all += bytes as f64;
            if zone.0 == own {
                local += bytes as f64;
            }
        });
        let local = if all > 0.0 { (100.0 * local / all).round() as u8 } else { NO_BYTES };
        Item {
            row: task.worker,
            layer: TASKS,
            start: task.start_ns,
            end: task.end_ns,
            name: task.name as i32,
            id,
            local,
        }
    });
    let spans = trace.spans.iter().filter_map(|span| {
        let (name, layer) = match span.activity {
            Activity::Sleep => (-1, SPANS),
            Activity::Submit(_) => (-2, SPANS),
            Activity::Join => (-3, TASKS),
            Activity::Steal(_) => (-4, STEALS),
            Activity::Poll => (-5, TASKS),
            Activity::DeviceWait => (-6, SPANS),
            Activity::DeviceHold => (-7, SPANS),
            Activity::Upload(_) => (-8, SPANS),
            Activity::Download(_) => (-9, SPANS),
            Activity::Spill(_) => (-10, STEALS),
            _ => return None,
        };
        // Waits and holds overlap each other and all else, so each kind has a row.
        let extra_row = match span.activity {
            Activity::DeviceWait => ExtraRow::DeviceWaits,
            Activity::DeviceHold | Activity::Spill(_) => ExtraRow::DevicePermits,
            _ => ExtraRow::OtherThreads,
        };
        let row = span.worker.unwrap_or(extra_row.number(analysis));
        Some(Item {
            row,
            layer,
            start: span.start_ns,
            end: span.end_ns,
            name,
            id: 0,
            local: NO_BYTES,
        })
    });
    let mut items: Vec<_> = tasks.chain(spans).collect();
    items.sort_unstable_by_key(|item| (item.row, item.layer, item.start, u64::MAX - item.end));
    for track in items.chunk_by_mut(|a, b| (a.row, a.layer) == (b.row, b.layer)) {
        separate(track);
    }
    items.sort_by_key(|item| (item.row, item.layer));
    items
}

/// Moves nested tasks to layers of their own, and cuts spans that overlap.
fn separate(track: &mut [Item]) {
    // The ends of the items that enclose the current one.
    let mut open: Vec<u64> = Vec::new();
    for item in track {
        while open.pop_if(|end| *end <= item.start).is_some() {}
        match (item.layer, open.last()) {
            (TASKS, Some(_)) if open.len() > usize::from(DEEPEST) => item.layer = HIDDEN,
            (TASKS, _) => item.layer += open.len() as u8,
            (_, Some(&end)) => {
                item.start = end;
                item.end = item.end.max(end);
            }
            _ => {}
        }
        open.push(item.end);
    }
}

/// The object that the script calls `Packed`. The whole timeline is `length` long.
pub(super) fn pack(analysis: &Analysis<'_>, length: f64) -> Value {
    let trace = analysis.trace;
    let items = items(analysis);
    let arrows = Arrows::new(analysis);
    let origin = trace.extent_ns().start as f64;
    let mut tracks = Vec::new();
    let mut from = 0;
    for track in items.chunk_by(|a, b| (a.row, a.layer) == (b.row, b.layer)) {
        let to = from + track.len();
        tracks
            .push(json!({ "row": track[0].row, "layer": track[0].layer, "from": from, "to": to }));
        from = to;
    }
    let used_rows =
        items.iter().map(|item| item.row).chain(arrows.all.iter().flat_map(|arrow| arrow.rows));
    let rows = used_rows.map(|row| row as usize + 1).fold(trace.workers.len(), usize::max);
    let ranks = trace.merged_ranks();
    json!({
        "length": length,
        "tasks": trace.tasks.len(),
        "workers": trace.workers.len(),
        "groups": rows::groups(analysis, rows),
        "zones": (0..trace.zones).map(|zone| zone_name(trace, ranks, zone)).collect::<Vec<_>>(),
        "names": trace.names,
        "colours": packed(&analysis.kind_of_name, |&kind| [kind.min(COLOURED_KINDS) as u8]),
        "tracks": tracks,
        "start": packed(&items, |item| (item.start as f64 - origin).to_le_bytes()),
        "took": packed(&items, |item| ((item.end - item.start) as f32).to_le_bytes()),
        "name": packed(&items, |item| item.name.to_le_bytes()),
        "id": packed(&items, |item| item.id.to_le_bytes()),
        "local": packed(&items, |item| [item.local]),
        "arrows": arrows.pack(origin),
        "links": links::pack(analysis, &arrows),
        "chain": links::pack_chain(analysis, &arrows, origin),
    })
}
