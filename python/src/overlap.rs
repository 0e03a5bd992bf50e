//! Orders the tasks on views of the same memory.
//!
//! Each distinct set of addresses is a *view*, with a datum of its own. Views that share an address are
//! *neighbours*. A task uses the data of its views, and also reads those of their neighbours. So two tasks
//! conflict just if one writes a view that the other's overlaps, and tiles stay independent under their whole.
//!
//! Three kinds of task do not name every neighbour, and empty tasks make up for it:
//!
//! - A read cannot name a neighbour that is made later. Before that neighbour is written, a *fence* writes
//!   the datum of the view that was read.
//! - A launch or a replay names only its own views. Before it, a *gate* reads the data of the neighbours
//!   that have been written, and writes the view's own. Its reads count as earlier than every neighbour.
//! - A view with many neighbours that is read again and again, with no write to a neighbour in between, gets one gate.
//!   That gate writes a *signal*, a datum with no memory, so that it does not wait for the readers so far. Later
//!   readers name only the view and its signal.
//!
//! A view is forgotten once nothing holds its [`Lease`], since all its tasks have then ended.

use std::sync::Arc;

use neardag::Submit;
use neardag::internal::untyped::{AccessMode, Descriptor, Footprint, FootprintMap, Lent};
use pyo3::PyResult;
use pyo3::exceptions::PyValueError;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::handles::{AnyOwnedScope, Datum, DatumAccess, NO_MEMORY, bytes_of};

/// Views are not looked through for idle ones until they and their neighbours are this many.
const LEAST_SWEPT_SIZE: usize = 1 << 17;
/// With more neighbours than this for each view, waiting for the tasks is cheaper than ordering more.
const CROWD: usize = 32;
/// So many reads of a view, with no write to a neighbour between them, are taken to go on.
const LONG_STREAK: u32 = 3;
const NEVER: u64 = u64::MAX;

pub(crate) type ViewId = u32;
pub(crate) type Accesses = Vec<DatumAccess>;

/// Keeps a view from being forgotten.
#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<()>);

/// What a task does with a view.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    Read,
    Commute,
    Write,
    /// The task names the view's datum through a reduction.
    Reduce,
}

impl Usage {
    pub(crate) fn mode(self) -> Option<AccessMode> {
        match self {
            Self::Read => Some(AccessMode::Read),
            Self::Commute => Some(AccessMode::Commute),
            Self::Write => Some(AccessMode::Write),
            Self::Reduce => None,
        }
    }
}

pub(crate) type Use = (ViewId, Usage);

/// Each time below is a value of [`Views::clock`].
struct View {
    datum: Datum,
    footprint: Footprint,
    lease: Lease,
    neighbours: Vec<ViewId>,
    /// Whether the memory has been lent to a collection, whose tasks are not ordered here.
    is_shared: bool,
    made: u64,
    last_write: u64,
    /// The last gate that wrote the view's datum.
    last_gate: u64,
    signal: Option<Datum>,
    /// The last gate that wrote the signal.
    last_signal: u64,
    /// The first read since the last fence.
    first_read: u64,
    /// If the view has many neighbours, how many tasks have read it since one of those was last written.
    streak: u32,
    /// When the view was last named in a list, and how.
    named: (u64, Usage),
}

/// The views of one scope.
#[derive(Default)]
pub(crate) struct Views {
    views: Vec<Option<View>>,
    vacant: Vec<ViewId>,
    by_footprint: FxHashMap<Footprint, ViewId>,
    by_address: FootprintMap<ViewId>,
    /// The length of all lists of neighbours.
    pairs: usize,
    size_after_sweep: usize,
    /// The last launch or replay whose uses were not noted, since no two views overlapped.
    last_unnoted: u64,
    /// A count that advances with each list of accesses.
    clock: u64,
}

fn submit_empty(s: AnyOwnedScope<'_>, accesses: Accesses) {
    // SAFETY: PY1; a view's datum is never absent.
    let accesses = unsafe { neardag::internal::untyped::AccessVec::new(accesses) };
    s.task("order views").priority(i64::from(i32::MAX)).submit(accesses, |_| {});
}

impl Views {
    fn view(&self, id: ViewId) -> &View {
        self.views[id as usize].as_ref().expect("only an idle view is forgotten")
    }

    fn view_mut(&mut self, id: ViewId) -> &mut View {
        self.views[id as usize].as_mut().expect("only an idle view is forgotten")
    }

    pub(crate) fn datum(&self, id: ViewId) -> Datum {
        self.view(id).datum
    }

    /// The view of some memory, which the caller must keep alive with the lease.
    pub(crate) fn find(
        &mut self,
        s: AnyOwnedScope<'_>,
        memory: &Descriptor,
    ) -> PyResult<(ViewId, Lease)> {
        let footprint = memory.footprint();
        let id = match self.by_footprint.get(&footprint) {
            Some(&id) if !self.view(id).is_shared => id,
            _ => self.add(s, memory, footprint)?,
        };
        Ok((id, self.view(id).lease.clone()))
    }

    fn add(
        &mut self,
        s: AnyOwnedScope<'_>,
        memory: &Descriptor,
        footprint: Footprint,
    ) -> PyResult<ViewId> {
        let mut neighbours = Vec::new();
        self.by_address.find_overlapping(&footprint, |&other| {
            neighbours.push(other);
            None::<()>
        });
        if neighbours.iter().any(|&other| self.view(other).is_shared) {
            return Err(PyValueError::new_err(
                "this memory belongs to a shared array; name that by its collection and key",
            ));
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.views.push(None);
            (self.views.len() - 1) as ViewId
        });
        let last_unnoted = self.last_unnoted;
        for &other in &neighbours {
            let other = self.view_mut(other);
            if other.neighbours.is_empty() && other.made <= last_unnoted {
                (other.first_read, other.last_write) = (0, other.last_write.max(last_unnoted));
            }
            other.neighbours.push(id);
        }
        self.pairs += 2 * neighbours.len();
        self.by_footprint.insert(footprint, id);
        self.by_address.get_or_insert(footprint, || id);
        self.views[id as usize] = Some(View {
            // SAFETY: PY2. The runtime itself only asks which zones local memory is on.
            datum: unsafe { s.lend_untyped(Lent::Array(*memory), ()) },
            footprint,
            lease: Lease::default(),
            neighbours,
            is_shared: false,
            made: self.clock + 1,
            last_write: 0,
            last_gate: 0,
            signal: None,
            last_signal: 0,
            first_read: NEVER,
            streak: 0,
            named: (0, Usage::Read),
        });
        Ok(id)
    }

    /// Sets memory aside for a shared array, for as long as the lease lasts.
    pub(crate) fn reserve(&mut self, s: AnyOwnedScope<'_>, memory: &Descriptor) -> PyResult<Lease> {
        let footprint = memory.footprint();
        if footprint.is_empty() {
            return Ok(Lease::default());
        }
        let is_known = |views: &Self| views.by_address.find_overlapping(&footprint, |_| Some(()));
        if is_known(self).is_some() {
            self.sweep(s);
        }
        if is_known(self).is_some() {
            return Err(PyValueError::new_err(
                "a shared array cannot have memory that other tasks or shared arrays have; wait for such tasks first",
            ));
        }
        let id = self.add(s, memory, footprint)?;
        self.view_mut(id).is_shared = true;
        Ok(self.view(id).lease.clone())
    }

    /// Appends one access for each view in `uses`, and a read for each neighbour that `counts`. The neighbours of
    /// the `gated` uses are left out.
    fn list(
        &mut self,
        uses: &[Use],
        gated: &[Use],
        counts: impl Fn(ViewId) -> bool,
        accesses: &mut Accesses,
    ) -> PyResult<()> {
        self.clock += 1;
        let now = self.clock;
        let mut listed = SmallVec::<[ViewId; 8]>::new();
        let mut name = |views: &mut Self, id, usage| {
            let (time, earlier) = &mut views.view_mut(id).named;
            if std::mem::replace(time, now) != now {
                *earlier = usage;
                listed.push(id);
            } else if usage.max(*earlier) == Usage::Reduce {
                return Err(PyValueError::new_err(
                    "a task that contributes to a reduction cannot use the target's memory in any other way",
                ));
            }
            *earlier = usage.max(*earlier);
            Ok(())
        };
        for &(id, usage) in uses {
            name(self, id, usage)?;
            if gated.contains(&(id, usage)) {
                continue;
            }
            for index in 0..self.view(id).neighbours.len() {
                let other = self.view(id).neighbours[index];
                if counts(other) {
                    name(self, other, Usage::Read)?;
                }
            }
        }
        let views = listed.into_iter().map(|id| self.view(id));
        accesses.extend(views.filter_map(|view| Some(view.datum.access(view.named.1.mode()?))));
        Ok(())
    }

    /// Submits the fences that must come before a write of a view.
    fn fence(&mut self, s: AnyOwnedScope<'_>, id: ViewId) {
        let made = self.view(id).made;
        let now = self.clock;
        for index in 0..self.view(id).neighbours.len() {
            let other = self.view_mut(self.view(id).neighbours[index]);
            other.streak = 0;
            if other.first_read < made {
                (other.first_read, other.last_write) = (NEVER, now);
                submit_empty(s, vec![other.datum.access(AccessMode::Write)]);
            }
        }
    }

    /// Notes a task's uses. Its reads count as made at `read_time`.
    fn note(&mut self, uses: &[Use], read_time: u64) {
        let now = self.clock;
        for &(id, usage) in uses {
            let view = self.view_mut(id);
            match usage {
                Usage::Read => view.first_read = view.first_read.min(read_time),
                _ => view.last_write = now,
            }
        }
    }

    fn fence_writes(&mut self, s: AnyOwnedScope<'_>, uses: &[Use]) {
        for &(id, _) in uses.iter().filter(|used| used.1 != Usage::Read) {
            self.fence(s, id);
        }
    }

    /// Appends the accesses of a task that is submitted next.
    pub(crate) fn order_task(
        &mut self,
        s: AnyOwnedScope<'_>,
        uses: &[Use],
        accesses: &mut Accesses,
    ) -> PyResult<()> {
        let gated = self.gate_streaks(s, uses);
        self.list(uses, &gated, |_| true, accesses)?;
        let signals = gated.iter().filter_map(|&(id, _)| self.view(id).signal);
        accesses.extend(signals.map(|signal| signal.access(AccessMode::Read)));
        self.fence_writes(s, uses);
        self.note(uses, self.clock);
        self.note(&gated, 0);
        Ok(())
    }

    /// The reads among a task's `uses` that a gate orders after their views' neighbours.
    fn gate_streaks(&mut self, s: AnyOwnedScope<'_>, uses: &[Use]) -> SmallVec<[Use; 2]> {
        let mut gated = SmallVec::new();
        // Only naming the neighbours shows that a task reads memory that it reduces into.
        if self.pairs <= CROWD || uses.iter().any(|used| used.1 == Usage::Reduce) {
            return gated;
        }
        for &(id, usage) in uses {
            let view = self.view_mut(id);
            if usage != Usage::Read || view.neighbours.len() <= CROWD {
                continue;
            }
            view.streak = view.streak.saturating_add(1);
            let streak = view.streak;
            if streak == LONG_STREAK {
                self.gate_readers(s, id);
            }
            if streak >= LONG_STREAK {
                gated.push((id, usage));
            }
        }
        gated
    }

    /// A read of each neighbour of a view that has been written after `time`.
    fn neighbours_written_after(&self, id: ViewId, time: u64) -> Accesses {
        let neighbours = self.view(id).neighbours.iter().map(|&other| self.view(other));
        let written = neighbours.filter(|other| other.last_write > time);
        written.map(|other| other.datum.access(AccessMode::Read)).collect()
    }

    /// Submits a gate that writes a view's datum, unless no neighbour has been written since the last such gate.
    fn gate(&mut self, s: AnyOwnedScope<'_>, id: ViewId) {
        let mut gate = self.neighbours_written_after(id, self.view(id).last_gate);
        if !gate.is_empty() {
            gate.push(self.datum(id).access(AccessMode::Write));
            submit_empty(s, gate);
            self.view_mut(id).last_gate = self.clock;
        }
    }

    /// Submits a gate that writes a view's signal, unless no neighbour has been written since the view's last gate.
    fn gate_readers(&mut self, s: AnyOwnedScope<'_>, id: ViewId) {
        let view = self.view(id);
        let mut gate = self.neighbours_written_after(id, view.last_gate.max(view.last_signal));
        if !gate.is_empty() {
            let now = self.clock;
            let view = self.view_mut(id);
            // SAFETY: PY2 asks for nothing, since the datum has no memory.
            let signal =
                view.signal.get_or_insert_with(|| unsafe { s.lend_untyped(NO_MEMORY, ()) });
            gate.push(signal.access(AccessMode::Write));
            submit_empty(s, gate);
            view.last_signal = now;
        }
    }

    /// Appends the accesses of a task that names only the neighbours `among` some views.
    pub(crate) fn list_among(
        &mut self,
        uses: &[Use],
        among: &FxHashSet<ViewId>,
        accesses: &mut Accesses,
    ) -> PyResult<()> {
        self.list(uses, &[], |other| among.contains(&other), accesses)
    }

    /// Orders a launch or a replay, which is submitted next, among all other tasks.
    pub(crate) fn order_group(&mut self, s: AnyOwnedScope<'_>, uses: &[Use]) {
        self.clock += 1;
        if !self.has_overlaps() {
            self.last_unnoted = self.clock;
            return;
        }
        self.fence_writes(s, uses);
        for &(id, _) in uses {
            self.gate(s, id);
        }
        self.clock += 1;
        self.note(uses, 0);
    }

    /// Refuses a launch whose points could race through two views.
    pub(crate) fn check_launch(&mut self, uses: &[Use]) -> PyResult<()> {
        self.clock += 1;
        let now = self.clock;
        uses.iter().for_each(|&(id, _)| self.view_mut(id).named.0 = now);
        let written = uses.iter().filter(|used| used.1 != Usage::Read);
        let mut neighbours = written.flat_map(|&(id, _)| &self.view(id).neighbours);
        if neighbours.any(|&other| self.view(other).named.0 == now) {
            return Err(PyValueError::new_err(
                "a launch cannot write a view that overlaps another of its views; submit its points one by one",
            ));
        }
        Ok(())
    }

    /// Records a task that parts a launch from the recording's other tasks on overlapping views, if there are any.
    pub(crate) fn record_barrier(
        &self,
        recorder: AnyOwnedScope<'_>,
        uses: &[Use],
        among: &FxHashSet<ViewId>,
    ) {
        let mut written = FxHashSet::default();
        for &(id, _) in uses {
            for &other in self.view(id).neighbours.iter().filter(|other| among.contains(other)) {
                written.extend([id, other]);
            }
        }
        if !written.is_empty() {
            let writes = written.into_iter().map(|id| self.datum(id).access(AccessMode::Write));
            submit_empty(recorder, writes.collect());
        }
    }

    pub(crate) fn has_overlaps(&self) -> bool {
        self.pairs > 0
    }

    fn size(&self) -> usize {
        self.by_footprint.len() + self.pairs
    }

    /// Forgets the idle views, if they may have become many. It may wait for the scope's tasks.
    pub(crate) fn tidy(&mut self, s: AnyOwnedScope<'_>) -> Result<(), neardag::Error> {
        if self.size() < LEAST_SWEPT_SIZE.max(2 * self.size_after_sweep) {
            return Ok(());
        }
        self.sweep(s);
        if self.pairs > LEAST_SWEPT_SIZE / 2 + CROWD * self.by_footprint.len() {
            s.wait_until(&|| false)?;
            self.sweep(s);
        }
        self.size_after_sweep = self.size();
        Ok(())
    }

    fn sweep(&mut self, s: AnyOwnedScope<'_>) {
        for (id, place) in self.views.iter_mut().enumerate() {
            // Having the only reference also orders this after the tasks that had the others.
            let Some(view) = place.take_if(|view| Arc::get_mut(&mut view.lease.0).is_some()) else {
                continue;
            };
            self.by_footprint.remove(&view.footprint);
            self.by_address.remove(view.footprint);
            self.vacant.push(id as ViewId);
            s.discard(bytes_of(view.datum));
            if let Some(signal) = view.signal {
                s.discard(bytes_of(signal));
            }
        }
        let is_kept: Vec<_> = self.views.iter().map(Option::is_some).collect();
        self.pairs = 0;
        for view in self.views.iter_mut().flatten() {
            view.neighbours.retain(|&other| is_kept[other as usize]);
            self.pairs += view.neighbours.len();
        }
    }
}
