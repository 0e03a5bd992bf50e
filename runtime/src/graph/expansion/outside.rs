//! Submits an expanding task: the entries and exits of its doors, its end, and the task that begins it.

use std::sync::{Arc, Mutex};

use neardag_topology::ZoneId;
use smallvec::SmallVec;

use super::admission::Expansions;
use super::door::Door;
use super::inside::{Body, Expansion, Unstarted};
use crate::graph::draft::Draft;
use crate::graph::relations::{self, Traits};
use crate::graph::state::Graph;
use crate::graph::tidy::Internal;
use crate::graph::{internal, prepare, submit};
use crate::kernel::access::{Mode, Use};
use crate::kernel::hold::Hold;
use crate::kernel::observer::{DoorSerials, ExpansionSerials};
use crate::kernel::pool::Unsealed;
use crate::kernel::spec::{Affinity, Spec};
use crate::kernel::task::Flags;
use crate::support::sanitizer;
use crate::support::sync::lock;

type Serials = SmallVec<[u64; 8]>;

/// Submits a task that expands over the data `named`, or drops it if the scope has failed or fails now.
pub(crate) fn submit<'s>(
    Draft { graph, spec, .. }: Draft<'s>,
    mut named: Vec<Use>,
    body: Body<'s>,
) {
    // The tasks inside have one order, so commuters outside keep theirs too.
    for used in named.iter_mut().filter(|used| used.mode == Mode::Commute) {
        used.mode = Mode::Write;
    }
    let scratch_zones: Vec<_> =
        named.iter().map(|&used| scratch_zone(graph, &spec, used)).collect();
    // Nothing after this may wait, since the exits are held until the last task here has run.
    let prepared = prepare::admit(graph, spec.location)
        .and_then(|()| prepare::check_not_recording(graph, &spec))
        .and_then(|()| prepare::accesses(graph, &named, &spec));
    if !graph.submitter.succeeded(prepared) {
        return;
    }
    for &used in &named {
        prepare::shorten_streak(graph, used);
    }
    let expansion = describe(graph, &spec, &named);
    let entries = scratch_zones.into_iter().enumerate();
    let entries: Serials =
        entries.map(|(door, zone)| submit_entry(graph, &expansion, door, zone)).collect();
    let exits: Serials =
        (0..named.len()).map(|door| submit_exit(graph, &expansion, door)).collect();

    let mut end = graph.submitter.pool.take();
    let mut beginning = graph.submitter.pool.take();
    let serials = graph.submitter.services.team.is_graph_inferred().then(|| {
        let door = |(entry, exit)| DoorSerials { entry, arrival: 0, departure: 0, exit };
        ExpansionSerials {
            expander: beginning.reference.serial(),
            end: end.reference.serial(),
            doors: entries.into_iter().zip(exits).map(door).collect(),
        }
    });
    // SAFETY: T3; only a lifetime changes. The body is called or dropped before the end runs, and so within the scope.
    let body = unsafe { std::mem::transmute::<Body<'s>, Body<'static>>(body) };
    let unstarted = Unstarted { body, end: Hold::on(&mut end), serials };
    *lock(&expansion.unstarted) = Some(unstarted);
    let admission = Hold::on(&mut beginning);
    let [to_end, to_begin] = [(); 2].map(|()| Arc::clone(&expansion));
    // SAFETY: T3; the name outlives `'s`, within which a draft's scope ends.
    unsafe {
        let anywhere = Spec { affinity: None, cost: None, ..spec.clone() };
        seal(graph, end, anywhere, Flags::INTERNAL | Flags::ALWAYS_RUNS, move || to_end.end());
        // The task runs even in a scope that has failed, to release the others.
        seal(graph, beginning, spec, Flags::ALWAYS_RUNS, move || to_begin.begin());
    }
    expansion.siblings.add(expansion.serial, admission);
    // A user's policy runs here.
    graph.submitter.refusing_calls(|| expansion.admit_siblings());
}

/// Where scratch goes that the expanding task is the first to write: to the task's own zone, if it was given one, or
/// else to the zones in turn. Entries are ready at once, and would put all of it near the submitter.
fn scratch_zone(graph: &Graph, spec: &Spec<'_>, used: Use) -> Option<ZoneId> {
    let zones = &graph.submitter.services.team.zones;
    if !zones.are_several() || used.is_stale() || !relations::has(used.slot, Traits::UNALLOCATED) {
        return None;
    }
    match spec.affinity {
        Some(Affinity::Near(zone) | Affinity::Bound(zone)) => Some(zone),
        Some(Affinity::Worker(_)) | None => Some(zones.dealer.deal()),
    }
}

fn describe(graph: &Graph, spec: &Spec<'_>, named: &[Use]) -> Arc<Expansion> {
    let submitter = &graph.submitter;
    let first = || Arc::new(Expansions::new(submitter.scope(), submitter.services.window));
    Arc::new(Expansion {
        services: submitter.services,
        parent: submitter.scope(),
        expansions: Arc::clone(graph.expansions.borrow_mut().get_or_insert_with(first)),
        siblings: Arc::clone(graph.siblings.get_or_init(Arc::default)),
        serial: submitter.pool.serial() + 1,
        section: graph.sections.membership(),
        spec: Spec { priority: spec.priority, location: spec.location, ..Spec::named("expand") },
        doors: named.iter().map(|&used| Door::new(used)).collect(),
        unstarted: Mutex::default(),
        graph: Mutex::default(),
    })
}

/// Opens a door as it is dropped, so that an entry does that whether it runs or is skipped.
struct OpenOnDrop(Arc<Expansion>, usize);

impl Drop for OpenOnDrop {
    fn drop(&mut self) {
        let Self(expansion, door) = self;
        expansion.doors[*door].open(&expansion.services.team);
        // Earlier tasks have ended, so there may be room by now.
        expansion.admit_siblings();
    }
}

/// The entry allocates its datum, if need be, on `zone`. Returns its serial number.
fn submit_entry(
    graph: &Graph,
    expansion: &Arc<Expansion>,
    door: usize,
    zone: Option<ZoneId>,
) -> u64 {
    let entry = link(graph, expansion, door);
    let serial = entry.reference.serial();
    let guard = OpenOnDrop(Arc::clone(expansion), door);
    // Tasks inside may change the datum as soon as the door is open, so only the exit measures it.
    let flags = Flags::INTERNAL | Flags::FIXED_SIZES;
    let spec = Spec { affinity: zone.map(Affinity::Near), ..expansion.spec.clone() };
    // SAFETY: T3; the task borrows nothing.
    unsafe { seal(graph, entry, spec, flags, move || drop(guard)) };
    serial
}

/// Returns the exit's serial number.
fn submit_exit(graph: &Graph, expansion: &Arc<Expansion>, door: usize) -> u64 {
    let mut exit = link(graph, expansion, door);
    let serial = exit.reference.serial();
    expansion.doors[door].set_exit(Hold::on(&mut exit));
    let address = expansion.doors[door].address();
    let flags = Flags::INTERNAL | Flags::ALWAYS_RUNS;
    // SAFETY: T3; the task borrows nothing.
    unsafe {
        seal(graph, exit, expansion.spec.clone(), flags, move || sanitizer::acquire(address))
    };
    serial
}

/// A block that has a door's access, and tends that datum as one of the program's tasks would.
fn link(graph: &Graph, expansion: &Expansion, door: usize) -> Unsealed {
    let Door { outer, leaves, .. } = &expansion.doors[door];
    let leaves: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, outer.mode)).collect();
    let mut unsealed = internal::link_on_host(graph, &leaves);
    unsealed.task.list_leaves(&leaves);
    unsealed.task.rare().answers_for.set(expansion.serial);
    unsealed.flags |= Flags::LISTED | Flags::TENDS_DATA;
    unsealed
}

/// # Safety
/// T3: what `spec` borrows must outlive the scope.
unsafe fn seal(
    graph: &Graph,
    unsealed: Unsealed,
    spec: Spec<'_>,
    flags: Flags,
    body: impl FnOnce() + Send + 'static,
) {
    // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
    unsafe {
        unsealed.task.fill(spec, unsealed.flags | flags, Internal::new(body));
        submit::seal(graph, unsealed);
    }
}
