//! Submits a launch as a whole, if its points are independent of each other.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::grid::{GridHistory, GridState, GridUse, Past, Touches};
use super::needs::{self, Predecessors};
use super::{attach, chunks};
use crate::graph::space::HostUse;
use crate::graph::state::Graph;
use crate::graph::submitter::Annotations;
use crate::graph::tidy::{self, Internal};
use crate::graph::wait::{self, Until};
use crate::graph::{family, internal, prepare, reduction, submit};
use crate::kernel::access::{Mode, Use};
use crate::kernel::executor::Releaser;
use crate::kernel::history::Linker;
use crate::kernel::hold::Hold;
use crate::kernel::node::{NodePtr, TaskRef};
use crate::kernel::series::geometry::{Bounds, Shape};
use crate::kernel::series::launch::{Launch, MOST_OPEN, Points};
use crate::kernel::series::turns::{Dispatching, Series};
use crate::kernel::spec::{Affinity, Spec};
use crate::kernel::task::Flags;
use crate::support::error::Error;
use crate::workers::worker::Worker;

/// Every column takes a turn in each launch, so one with under this share of a grid's points is cheaper as tasks.
const SPARSEST: usize = 4;
/// So many launches may be open at once however large their points are, lest one slow point hold all others up.
const LEAST_LEAD: usize = 4;

/// A new series waits while those whose first launch is incomplete have this many columns, of 384 bytes each; or
/// while there are this many of them.
const MOST_YOUNG_COLUMNS: usize = 1 << 18;
const MOST_YOUNG_SERIES: usize = 256;

/// The grids of a launch, each once.
type Grids<'a> = SmallVec<[&'a Arc<GridState>; 4]>;

/// A launch whose grids' members have been found.
pub(crate) struct LaunchRequest<'a, 's> {
    pub(crate) spec: &'a Spec<'s>,
    pub(crate) bounds: Bounds,
    pub(crate) uses: &'a [GridUse<'a>],
    /// The accesses that every point has, once they have been bound.
    pub(crate) wholes: Vec<Use>,
    pub(crate) points: Box<dyn Points + 's>,
}

/// What became of a request.
#[derive(Clone, Copy, PartialEq)]
#[must_use]
pub(crate) enum Verdict {
    /// The launch has been submitted, or the scope has failed.
    Done,
    /// The caller must submit a task for each point.
    PointByPoint,
}

/// Whether a launch with these uses can go as a whole, as far as can be told without its data.
pub(crate) fn is_possible(
    graph: &Graph,
    spec: &Spec<'_>,
    bounds: &Bounds,
    uses: &[GridUse<'_>],
) -> bool {
    let submitter = &graph.submitter;
    let is_watched = submitter.annotations.get().contains(Annotations::OBSERVED)
        || submitter.services.team.is_graph_inferred();
    !is_watched && is_possible_unwatched(graph, spec, bounds, uses)
}

/// As [`is_possible`], if no observer needed each task.
pub(crate) fn is_possible_unwatched(
    graph: &Graph,
    spec: &Spec<'_>,
    bounds: &Bounds,
    uses: &[GridUse<'_>],
) -> bool {
    graph.is_unrestricted()
        && !matches!(spec.affinity, Some(Affinity::Worker(_)))
        && uses
            .first()
            .is_none_or(|first| SPARSEST * bounds.shape.points() >= first.grid.shape.points())
        && are_points_independent(uses)
}

/// Whether the grids have one shape, and each that is written is named only once.
fn are_points_independent(uses: &[GridUse<'_>]) -> bool {
    let times_named = |grid| uses.iter().filter(|other| Arc::ptr_eq(other.grid, grid)).count();
    uses.iter().all(|used| {
        used.grid.shape == uses[0].grid.shape
            && (!matches!(used.touches, Touches::Write) || times_named(used.grid) == 1)
    })
}

/// # Safety
/// T3: what the request's name and points borrow must outlive the scope. The points must have just the
/// accesses that the request lists, and [`is_possible`] must hold.
pub(crate) unsafe fn as_whole(graph: &Graph, request: LaunchRequest<'_, '_>) -> Verdict {
    if request.wholes.iter().any(|used| !matches!(used.mode, Mode::Read | Mode::Reduce)) {
        let lanes = request
            .wholes
            .iter()
            .filter(|used| used.mode == Mode::ReduceInOrder && !used.is_stale());
        lanes.for_each(|used| reduction::unbind_lane(used.slot));
        return Verdict::PointByPoint;
    }
    if request.uses.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { chunks::submit(graph, request.spec, request.bounds, request.points.into()) };
        return Verdict::Done;
    }
    // SAFETY: the caller's promise.
    unsafe { to_series(graph, request) }.unwrap_or_else(|error| {
        graph.submitter.fail(error);
        Verdict::Done
    })
}

/// # Safety
/// As for [`as_whole`].
unsafe fn to_series(graph: &Graph, request: LaunchRequest<'_, '_>) -> Result<Verdict, Error> {
    let LaunchRequest { spec, bounds, uses, wholes, points } = request;
    let shape = uses[0].grid.shape;
    if graph.submitter.pool.submitted() >= graph.submitter.room_until.get() {
        prepare::admit(graph, spec.location)?;
    }
    if uses.iter().all(|used| used.grid.history.borrow().series.is_none()) {
        wait_for_young_series(graph)?;
    }
    graph.submitter.scope().failures.check()?;

    // A whole whose parts are a grid is read through that grid, so that they stay attached.
    let mut read_in_full = Vec::new();
    let mut others = Vec::new();
    for &whole in &wholes {
        match attach::grid_of_parts(whole).filter(|grid| grid.shape == shape) {
            Some(grid) => read_in_full.push(grid),
            None => others.push(whole),
        }
    }
    let with_wholes: Vec<_>;
    let uses = if read_in_full.is_empty() {
        uses
    } else {
        let more = read_in_full.iter().map(|grid| GridUse { grid, touches: Touches::ReadAll });
        with_wholes = uses.iter().copied().chain(more).collect();
        if !are_points_independent(&with_wholes) {
            return Ok(Verdict::PointByPoint);
        }
        &with_wholes
    };
    let mut leaves = prepare_wholes(graph, &others, spec, bounds.shape.points())?;
    let stamp = graph.submitter.new_stamp();
    for leaf in &leaves {
        leaf.slot.dependencies.name(stamp, false);
    }
    let mut grids = Grids::new();
    for used in uses {
        if !grids.iter().any(|known| Arc::ptr_eq(known, used.grid)) {
            grids.push(used.grid);
        }
    }
    if !attach::can_attach(graph, &grids, stamp) {
        return Ok(Verdict::PointByPoint);
    }

    let mut before = Predecessors::default();
    let series = common_series(graph, shape, &grids, &mut before);
    for used in uses {
        before.add(&shape, &used.grid.history.borrow(), used.touches);
    }
    let mut gate = graph.submitter.pool.take();
    let past = Past { number: series.next_number(), gate: gate.reference };
    let entry = link(graph, &grids, &leaves, &before.gates, gate.task.as_node());
    for used in uses {
        needs::record(&mut used.grid.history.borrow_mut(), used.touches, past);
    }

    let mut read = Vec::new();
    for grid in &read_in_full {
        read.push(Arc::clone(grid.members()));
    }
    let mut reduced = Vec::new();
    if !leaves.is_empty() {
        reduced.extend(leaves.extract_if(.., |leaf| leaf.mode.reduces()));
        read.push(leaves.into());
    }
    if past.number == 0 {
        graph.young_series.borrow_mut().push_back((past.gate, shape.points()));
    }
    let launch = Launch {
        // SAFETY: SE2 and T3; only a lifetime changes. The points are dropped before the gate is released.
        points: unsafe { std::mem::transmute::<Box<dyn Points + '_>, Box<dyn Points>>(points) },
        _series: Arc::clone(&series) as _,
        reach: before.needs.iter().map(|need| need.shift.reach).max().unwrap_or(0),
        needs: before.needs,
        bounds: (bounds.shape != shape).then(|| Box::new(bounds)),
        gate: Hold::on(&mut gate),
        lead: lead(graph, &grids),
        wholes,
        reduced,
        read,
        spoiled: OnceLock::new(),
    };
    // SAFETY: T1, as the gate is not sealed; T3 is the caller's promise.
    unsafe {
        gate.task.fill(spec.clone(), Flags::GATE, ());
        submit::seal(graph, gate);
    }
    hand_over(graph, series, launch, entry);
    Ok(Verdict::Done)
}

/// Bounds the memory of a program that makes new grids for each launch, which the window does not count.
#[cold]
fn wait_for_young_series(graph: &Graph) -> Result<(), Error> {
    loop {
        let mut young = graph.young_series.borrow_mut();
        young.retain(|(first_gate, _)| !first_gate.is_finished());
        let columns: usize = young.iter().map(|(_, columns)| columns).sum();
        let is_full =
            young.len() >= MOST_YOUNG_SERIES || young.len() >= 2 && columns >= MOST_YOUNG_COLUMNS;
        if graph.submitter.scope().is_expansion() {
            // An expansion cannot wait, and so need not count.
            young.clear();
        }
        let Some(&(oldest, _)) = young.front().filter(|_| is_full) else { return Ok(()) };
        drop(young);
        wait::until(&graph.submitter, Until::Finished(oldest))?;
    }
}

/// Readies the data that every point names as `points` tasks would, and returns their leaves.
fn prepare_wholes(
    graph: &Graph,
    wholes: &[Use],
    spec: &Spec<'_>,
    points: usize,
) -> Result<Vec<Use>, Error> {
    let mut leaves = Vec::new();
    if wholes.is_empty() {
        return Ok(leaves);
    }
    // Each round may reserve one more copy of a reduction.
    for _ in 0..points.min(graph.submitter.services.team.size()) {
        prepare::accesses(graph, wholes, spec)?;
        if wholes.iter().all(|used| used.mode == Mode::Read || used.is_direct()) {
            break;
        }
    }
    family::resolve(wholes, &mut leaves);
    for leaf in &leaves {
        internal::ready_on_host(graph, leaf.slot, HostUse::of(leaf.mode));
    }
    Ok(leaves)
}

/// The oldest series of any of the grids, or a new one. A grid that moves to it leaves its launches so far
/// to be waited for as a whole.
fn common_series(
    graph: &Graph,
    shape: Shape,
    grids: &Grids<'_>,
    before: &mut Predecessors,
) -> Arc<Series> {
    let made_at = |grid: &&&Arc<GridState>| {
        grid.history.borrow().series.as_ref().map_or(u64::MAX, |own| own.made_at)
    };
    let oldest =
        grids.iter().min_by_key(made_at).and_then(|grid| grid.history.borrow().series.clone());
    let pool = &graph.submitter.pool;
    let series = oldest.unwrap_or_else(|| Series::new(pool.scope, shape, pool.serial()));
    for grid in grids {
        let GridHistory { series: own, writer, readers, reader_of_all, last, .. } =
            &mut *grid.history.borrow_mut();
        if !own.as_ref().is_some_and(|own| Arc::ptr_eq(own, &series)) {
            before.follow_whole(*last);
            *own = Some(Arc::clone(&series));
            *writer = None;
            readers.clear();
            *reader_of_all = None;
        }
    }
    series
}

/// Enters a launch's `gate` in the histories of `leaves`, and attaches its grids' members. Returns a task that
/// follows all that the launch waits for as a whole, unless that has finished.
fn link(
    graph: &Graph,
    grids: &Grids<'_>,
    leaves: &[Use],
    gates: &[TaskRef],
    gate: NodePtr,
) -> Option<TaskRef> {
    let has_detached = |grid: &&&Arc<GridState>| !grid.history.borrow().detached.is_empty();
    if leaves.is_empty() && gates.is_empty() && !grids.iter().any(|grid| has_detached(&grid)) {
        return None;
    }
    let pool = &graph.submitter.pool;
    let mut entry = pool.open_gate();
    for earlier in gates {
        entry.edges += earlier.precede(entry.node, pool.chunks());
    }
    for leaf in leaves {
        let history = &leaf.slot.dependencies.history;
        history.close_commuters(pool);
        entry.edges += history.follow_writer(entry.node, pool);
        history.add_member(gate, pool);
    }
    for grid in grids.iter().filter(has_detached) {
        attach::attach(graph, grid, &mut entry);
        grid.history.borrow_mut().last_change = Some(TaskRef::new(gate));
    }
    pool.close_gate(entry)
}

/// How many launches may be open at once. A worker runs ahead through as many as are open, and one point of
/// each must stay in its cache until it comes back for the next.
fn lead(graph: &Graph, grids: &Grids<'_>) -> usize {
    let point_bytes: u64 = grids.iter().map(|grid| grid.members()[0].slot.bytes()).sum();
    let fitting = graph.submitter.services.cache_bytes_per_worker / point_bytes.max(1);
    (fitting.min(MOST_OPEN as u64) as usize).max(LEAST_LEAD)
}

/// Adds a launch to its series, and has it unblocked after `entry`.
fn hand_over(graph: &Graph, series: Arc<Series>, launch: Launch, entry: Option<TaskRef>) {
    let submitter = &graph.submitter;
    let number = series.next_number();
    let priority = launch.gate.task().priority();
    let dispatcher = &submitter.services.team.dispatcher;
    let dispatching =
        Dispatching { dispatcher, releaser: Releaser::Submitter, near: submitter.home.get() };
    // A user's policy runs here, and in a failed scope the body's destructor may.
    submitter.refusing_calls(|| series.add(launch, entry.is_some(), dispatching));
    let Some(entry) = entry else { return };
    let mut unblocker = submitter.pool.take();
    unblocker.edges += entry.precede(unblocker.task.as_node(), submitter.pool.chunks());
    let unblock = move || {
        Worker::with_any(|worker| {
            series.unblock(number, worker.expect("a worker runs the task").dispatching())
        });
    };
    // SAFETY: T1, as the task is not sealed; T3, as the body borrows nothing.
    unsafe {
        unblocker.task.fill(
            Spec { priority, ..Spec::named("launch") },
            Flags::INTERNAL,
            Internal::new(unblock),
        );
        tidy::seal(submitter, unblocker, &[]);
    }
}
