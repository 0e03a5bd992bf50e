//! Splits a datum into disjoint parts, and ends its splits.
//!
//! P1. The parts of one split cover disjoint values of the whole. Their pointers are set by the
//!     task that first makes them active, which follows the whole's allocation.

use neardag_schedulers::internal::Place;
use rustc_hash::FxHashMap;

use super::relations::{self, Refusal, Split, Traits};
use super::state::Graph;
use super::{data, family, partition, prepare};
use crate::kernel::access::Use;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::slot::SlotPtr;
use crate::memory::locality;
use crate::memory::zones::Zones;

/// Where a part lies in its whole, in values.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) offset: usize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) stride: usize,
}

/// Points the part at its region of the whole. Only the task of P1 may call it.
pub(crate) type PointPart = unsafe fn(whole: SlotPtr, part: SlotPtr, Region);

/// Makes a slot for each region or, if the scope fails, one for each size that no task can ever use.
/// Those keep their sizes, since the program may go on to split them.
///
/// # Safety
/// The regions must be disjoint and inside the whole (P1), and `point` must suit the whole's type.
#[track_caller]
pub(crate) unsafe fn split(
    graph: &Graph,
    whole: Use,
    value_bytes: usize,
    regions: &mut dyn Iterator<Item = Region>,
    point: PointPart,
) -> Vec<SlotPtr> {
    let new_slot =
        |region: Region| graph.new_slot((region.rows * region.cols * value_bytes) as u64);
    if !graph.submitter.succeeded(prepare::to_restructure(graph, whole, "split")) {
        let mut by_size = FxHashMap::default();
        let shared_slot = |region: Region| {
            *by_size.entry(region.rows * region.cols).or_insert_with(|| new_slot(region))
        };
        return regions.map(shared_slot).collect();
    }
    let placed: Vec<_> = regions.map(|region| (new_slot(region), region)).collect();
    let parts: Vec<_> = placed.iter().map(|&(part, _)| part).collect();
    if parts.is_empty() {
        return parts;
    }
    let whole = whole.slot;
    let partition = adopt(whole, &parts);

    // Data that exist already have their parts located now, so that placement can learn.
    let services = graph.submitter.services;
    let can_locate = move || services.team.zones.are_several() && whole.extent().start != 0;
    let is_located = can_locate();
    if is_located {
        locate_parts(&services.team.zones, whole, &placed, value_bytes);
        for &part in &parts {
            graph.submitter.notify(|| ScopeEvent::DatumAdded(part));
        }
    }
    partition::activate(graph, whole, Some(partition), move || {
        if !is_located && can_locate() {
            locate_parts(&services.team.zones, whole, &placed, value_bytes);
        }
        for (part, region) in placed {
            // SAFETY: P1; this is that task, and the caller has answered for the regions.
            unsafe { point(whole, part, region) };
        }
    });
    parts
}

/// Enters `parts` as a new partition of `whole`, which is not yet active, and returns its index.
fn adopt(whole: SlotPtr, parts: &[SlotPtr]) -> usize {
    let partition = relations::update(whole, |own| {
        own.partitions.push(parts.to_vec());
        own.partitions.len() - 1
    });
    relations::add_traits(whole, Traits::SPLIT);
    let refusal = family::refusal(whole).map(|fault| Refusal { fault, within: None });
    let inherited = relations::traits(whole) & Traits::REFUSED;
    for &part in parts {
        relations::update(part, |own| {
            own.parent = Some(Split { whole, partition });
            own.refusal = refusal.clone();
        });
        relations::add_traits(part, Traits::PART | Traits::COVERED | inherited);
    }
    partition
}

fn locate_parts(zones: &Zones, whole: SlotPtr, placed: &[(SlotPtr, Region)], value_bytes: usize) {
    let start = whole.extent().start;
    for &(part, Region { offset, rows, cols, stride }) in placed {
        let end = offset + (cols - 1) * stride + rows;
        let span = start + offset * value_bytes..start + end * value_bytes;
        locality::enter(zones, &part, span, cols == 1 || rows == stride);
    }
    // From now on the parts move, so no one place is the whole's unless they cannot.
    let parts_stay = placed.iter().all(|(part, _)| part.place() == part.place().fixed());
    whole.set_place(if parts_stay { zones.locate(whole.extent()).fixed() } else { Place::UNKNOWN });
}

/// Ends every split of a datum, and retires the parts.
#[track_caller]
pub(crate) fn unsplit(graph: &Graph, datum: Use) {
    let whole = datum.slot;
    if !graph.submitter.succeeded(prepare::to_restructure(graph, datum, "unsplit"))
        || !relations::has(whole, Traits::SPLIT)
    {
        return;
    }
    let parts = family::descendants(whole);
    let services = graph.submitter.services;
    partition::activate(graph, whole, None, move || {
        if whole.extent().start != 0 {
            whole.set_place(services.team.zones.locate(whole.extent()));
        }
    });
    relations::update(whole, |own| {
        own.partitions.clear();
        if let Some(refusal) = &mut own.refusal {
            refusal.within = None;
        }
    });
    relations::remove_traits(whole, Traits::SPLIT);
    data::retire_after(graph, parts, &[whole]);
}
