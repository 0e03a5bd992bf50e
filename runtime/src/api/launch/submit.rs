//! The call that submits a launch.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::domain::Domain;
use super::points::{LocalPoints, fail_at, first_coordinates};
use super::projection::{LocalProjection, Projected, Projection};
use crate::api::any::scope::Route;
use crate::api::any::task::{AnyTask, FnBody, Ranks, View};
use crate::api::ranks::access::SharedAccess;
use crate::api::ranks::record::SharedRecordedTask;
use crate::api::ranks::task::SharedTask;
use crate::api::record::RecordedTask;
use crate::api::task::TaskBuilder;
use crate::engines::ranks::launch::{PointsLeft, SharedLaunch};
use crate::engines::ranks::operand::{ListedAccesses, Operand, names_shared_data};
use crate::engines::ranks::task::SharedDraft;
use crate::graph::access::{Binder, Outcome};
use crate::graph::draft::Draft;
use crate::graph::launch::grid::GridUse;
use crate::graph::launch::submit::{self as launch, LaunchRequest, Verdict};
use crate::graph::owner::Owner;
use crate::graph::replay::recording::OpenRecording;
use crate::graph::replay::resolver::Pass;
use crate::kernel::access::AccessList;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::series::geometry::{Bounds, MOST_DIMENSIONS};
use crate::support::error::{BoxError, catch};

/// What a body gets for the projections `P`.
type PointView<'s, 't, P, const D: usize> = View<'s, 't, <P as Projection<'s, D>>::Access>;

impl<'s, Body> AnyTask<'_, 's, Body> {
    /// Submits a task for each point of `domain`, with the accesses that `projections` give it. The result is
    /// that of submitting them in a loop, with the first coordinate fastest.
    ///
    /// The submitter visits no point, and there is no barrier between launches: a point waits only for the
    /// points of earlier launches whose data it uses. Each point keeps its worker from launch to launch.
    ///
    /// ```
    /// use neardag::{Grid, Sum, whole};
    ///
    /// let mut old = [0, 0, 4, 0];
    /// let mut new = [0; 4];
    /// let mut total = 0;
    /// neardag::Runtime::new()?.scope(|s| {
    ///     let [old, new] = [&mut old, &mut new].map(|row| Grid::new(row.iter_mut().map(|x| s.lend(x))));
    ///     let total = s.lend(&mut total);
    ///     let projections = (old.shifted([-1]), old.wrapped([1]), new.write(), whole(total.reduce(Sum)));
    ///     s.task("step").launch([4], projections, |[i], (left, right, new, total)| {
    ///         *new = left.unwrap_or(&0) + right;
    ///         *total += i;
    ///     });
    /// })?;
    /// assert_eq!((new, total), ([0, 4, 0, 4], 6));
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// The body returns `()` or a `Result<(), E>`. A domain that reaches beyond one of the grids fails the scope.
    /// The guide's page on launches lists those that cost as much as the loop, such as one whose points
    /// depend on each other.
    pub fn launch<const D: usize, P, F, R>(
        self,
        domain: impl Into<Domain<D>>,
        projections: P,
        body: F,
    ) where
        P: Projection<'s, D>,
        F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>) -> R + Send + Sync + 's,
        R: Outcome,
    {
        self.launch_numbered(domain, projections, move |point, views, _| body(point, views));
    }

    /// As [`launch`](Self::launch), for a body that also gets the number of its iteration, which is zero outside
    /// a recording.
    pub fn launch_numbered<const D: usize, P, F, R>(
        self,
        domain: impl Into<Domain<D>>,
        projections: P,
        body: F,
    ) where
        P: Projection<'s, D>,
        F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>, u64) -> R + Send + Sync + 's,
        R: Outcome,
    {
        const { assert!(D >= 1 && D <= MOST_DIMENSIONS, "a launch has one, two or three dimensions") };
        let task: AnyTask<'_, 's> = AnyTask::new(self.draft, self.route, self.ranks);
        let _call = task.route.owner.map(Owner::submitting);
        let Some(bounds) = task.checked_bounds(&domain.into().0, &projections) else { return };
        let body = Arc::new(as_body::<D, P, _>(move |point, views, iteration| {
            match catch(|| body(point, views, iteration).into_result()) {
                Ok(Ok(())) => Ok(()),
                failure => fail_at(point, iteration, failure),
            }
        }));
        match task.route.recording(task.draft.graph) {
            None => task.launch_now(bounds, &projections, &body, 0),
            Some(recording) => task.record_launch(recording, bounds, projections, body),
        }
    }
}

/// Tells the compiler that a closure takes views of any lifetime.
fn as_body<'s, const D: usize, P: Projection<'s, D>, F>(body: F) -> F
where
    F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>, u64) -> Result<(), BoxError>,
{
    body
}

impl<'s> AnyTask<'_, 's, FnBody> {
    /// `None` if the launch has no points, or the scope fails.
    fn checked_bounds<const D: usize>(
        &self,
        ranges: &[Range<usize>; D],
        projections: &impl Projection<'s, D>,
    ) -> Option<Bounds> {
        let refuse = |fault: std::fmt::Arguments<'_>| {
            self.draft.graph.submitter.fail(self.draft.spec.misuse(&fault));
            None
        };
        if ranges.iter().any(Range::is_empty) {
            return None;
        }
        let Some(bounds) = Bounds::new(ranges) else {
            return refuse(format_args!(
                "is launched over {ranges:?}, which has too many points to count"
            ));
        };
        let mut too_small = None;
        projections.each_grid(&mut |grid| {
            if !bounds.is_inside(&grid.used.grid.shape) {
                too_small = Some(&grid.used.grid.shape);
            }
        });
        match too_small {
            Some(shape) => refuse(format_args!(
                "is launched over {ranges:?}, beyond a grid of shape {:?}",
                shape.sizes()
            )),
            None => Some(bounds),
        }
    }

    /// Whether a launch over these grids can go as a whole, for all that its wholes may yet show.
    fn can_launch_as_whole(
        &self,
        bounds: &Bounds,
        uses: &[GridUse<'_>],
        has_shared_whole: bool,
    ) -> bool {
        let graph = self.draft.graph;
        graph.submitter.succeeded(graph.submitter.enter(self.draft.spec.location))
            && self.stays_on_this_rank(has_shared_whole)
            && launch::is_possible(graph, &self.draft.spec, bounds, uses)
    }

    /// Whether no other rank has a part in a launch, as far as its rank and its wholes show.
    fn stays_on_this_rank(&self, has_shared_whole: bool) -> bool {
        self.ranks == Ranks::ByDataOrEach && !has_shared_whole
            || self.route.shared.is_none_or(|shared| shared.size == 1)
    }

    fn launch_now<const D: usize, P, F>(
        &self,
        bounds: Bounds,
        projections: &P,
        body: &Arc<F>,
        iteration: u64,
    ) where
        P: Projection<'s, D>,
        F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>, u64) -> Result<(), BoxError>
            + Send
            + Sync
            + 's,
    {
        let graph = self.draft.graph;
        let mut uses = SmallVec::<[_; 8]>::new();
        projections.each_grid(&mut |grid| uses.push(grid.used));
        let mut verdict = Verdict::PointByPoint;
        if self.can_launch_as_whole(&bounds, &uses, names_shared_data(projections)) {
            // The wholes are resolved as one task's accesses would be.
            self.with_slots(projections, |slots| {
                let mut are_local = true;
                projections
                    .each_grid(&mut |grid| are_local &= grid.members.are_local(graph, self.route));
                if !are_local {
                    return;
                }
                let bound = projections.bind(slots, Binder(graph));
                let mut wholes = Vec::new();
                bound.each_use(&mut |used| wholes.push(used));
                let shape = uses.first().map_or(bounds.shape, |used| used.grid.shape);
                let body = Arc::clone(body);
                let points = Box::new(LocalPoints::<_, _, D> {
                    reach: bound.reach(),
                    bound,
                    shape,
                    body,
                    iteration,
                });
                let request =
                    LaunchRequest { spec: &self.draft.spec, bounds, uses: &uses, wholes, points };
                // SAFETY: T3; the name, the projections and the body all outlive `'s`.
                verdict = unsafe { launch::as_whole(graph, request) };
            });
        }
        if verdict == Verdict::Done {
            return;
        }
        let first_serial = graph.submitter.pool.serial() + 1;
        self.each_point(bounds, projections, |point, draft, local| {
            let body = Arc::clone(body);
            draft.submit(local, move |views| body(point, views, iteration));
        });
        graph.submitter.notify(|| {
            let mut has_shared_data = names_shared_data(projections);
            projections.each_grid(&mut |grid| has_shared_data |= !grid.members.shared.is_empty());
            ScopeEvent::Launched {
                serials: first_serial..graph.submitter.pool.serial() + 1,
                is_whole: self.stays_on_this_rank(has_shared_data)
                    && launch::is_possible_unwatched(graph, &self.draft.spec, &bounds, &uses),
            }
        });
    }

    /// Does this rank's part in each point, and calls `run` for those that run here.
    fn each_point<const D: usize, P: Projection<'s, D>>(
        &self,
        bounds: Bounds,
        projections: &P,
        run: impl Fn([usize; D], Draft<'s>, <P::Access as SharedAccess<'s>>::Local),
    ) {
        let graph = self.draft.graph;
        let accesses_of =
            |index| ListedAccesses::of(&projections.at(&bounds.point(index).coordinates));
        let mut grids = SmallVec::<[_; 8]>::new();
        projections.each_grid(&mut |grid| grids.push(grid));
        let plan =
            self.plan_for_ranks(bounds, &grids, &ListedAccesses::of(projections), &accesses_of);
        let planned = plan.as_ref().map(PointsLeft::indices);
        for place in (0..planned.map_or(bounds.shape.points(), <[_]>::len))
            .take_while(|_| !graph.submitter.has_failed())
        {
            let coordinates =
                bounds.point(planned.map_or(place, |points| points[place])).coordinates;
            let point = first_coordinates(&coordinates);
            self.clone()
                .resolve(projections.at(&coordinates), |draft, local| run(point, draft, local));
        }
    }

    /// Begins a launch over shared grids. Gives the points that are left to visit, unless all are.
    fn plan_for_ranks(
        &self,
        bounds: Bounds,
        grids: &[Projected<'_>],
        wholes: &ListedAccesses,
        accesses_of: &dyn Fn(usize) -> ListedAccesses,
    ) -> Option<PointsLeft> {
        let Draft { graph, spec, .. } = &self.draft;
        let shared = self.route.shared.filter(|shared| shared.size > 1)?;
        // Another scope's data must be refused, and not looked up.
        let is_own = |operand: &Operand| operand.target.scope == shared.id;
        if grids.is_empty()
            || !grids.iter().all(|grid| grid.members.only_scope == Some(shared.id))
            || !wholes.shared.iter().all(is_own)
            || !graph.submitter.succeeded(graph.submitter.enter(spec.location))
        {
            return None;
        }
        let grids: SmallVec<[_; 8]> =
            grids.iter().map(|grid| (grid.used, &grid.members.shared)).collect();
        let draft = SharedDraft { local: &self.draft, shared, chosen_rank: self.chosen_rank() };
        SharedLaunch { bounds, draft, grids: &grids, wholes, accesses_of }.begin()
    }

    #[cold]
    fn record_launch<const D: usize, P, F>(
        self,
        recording: OpenRecording<'_>,
        bounds: Bounds,
        projections: P,
        body: Arc<F>,
    ) where
        P: Projection<'s, D>,
        F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>, u64) -> Result<(), BoxError>
            + Send
            + Sync
            + 's,
    {
        let mut has_grid = false;
        let mut is_shared = self.ranks != Ranks::ByDataOrEach || names_shared_data(&projections);
        projections.each_grid(&mut |grid| {
            has_grid = true;
            is_shared |= !grid.members.shared.is_empty();
        });
        // With no grid, every point has the first one's accesses.
        let distinct = if has_grid { bounds.shape.points() } else { 1 };
        recording.count_tasks(bounds.shape.points() - distinct);
        for index in 0..distinct {
            let access = projections.at(&bounds.point(index).coordinates);
            if !self.route.check(self.draft.graph, &access, &self.draft.spec)
                || !self.note_in(recording, &access)
            {
                return;
            }
        }
        let task = self.for_replay(recording);
        // SAFETY: TP1 and TP2; the body outlives `'s`, and only the tape's entry and its tasks use this pointer to it.
        // The graph and its shared side outlast its tapes, and projections hold only handles.
        unsafe {
            let body = recording.hold(body);
            // Any other launch may go as a whole, which is quicker than a plan.
            if !is_shared || task.route.shared.is_none_or(|shared| shared.size == 1) {
                return recording.add_call(Box::new(move |iteration| {
                    task.launch_now(bounds, &projections, &body, iteration);
                }));
            }
            recording.add_resolvable(Box::new(move |pass| match pass {
                Pass::Iteration(iteration) => {
                    task.launch_now(bounds, &projections, &body, iteration)
                }
                Pass::Resolving => task.each_point(bounds, &projections, |point, draft, local| {
                    let resolved = OpenRecording::of_resolved(draft.graph);
                    resolved
                        .add(draft, local, move |views, iteration| body(point, views, iteration));
                }),
            }));
        }
    }
}

/// Gives a builder for one kind of scope the method `launch`.
macro_rules! launchable {
    ($builder:ty, |$this:ident| $task:expr) => {
        impl<'s> $builder {
            /// As [`AnyTask::launch`].
            pub fn launch<const D: usize, P, F, R>(
                self,
                domain: impl Into<Domain<D>>,
                projections: P,
                body: F,
            ) where
                P: Projection<'s, D>,
                F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>) -> R + Send + Sync + 's,
                R: Outcome,
            {
                let $this = self;
                $task.launch(domain, projections, body);
            }
        }
    };
}

/// Gives a recorder's builder the method `launch_numbered`.
macro_rules! launchable_numbered {
    ($builder:ty) => {
        impl<'s> $builder {
            /// As [`AnyTask::launch_numbered`].
            pub fn launch_numbered<const D: usize, P, F, R>(
                self,
                domain: impl Into<Domain<D>>,
                projections: P,
                body: F,
            ) where
                P: Projection<'s, D>,
                F: for<'t> Fn([usize; D], PointView<'s, 't, P, D>, u64) -> R + Send + Sync + 's,
                R: Outcome,
            {
                self.task.launch_numbered(domain, projections, body);
            }
        }
    };
}

launchable_numbered!(RecordedTask<'_, 's, '_>);
launchable_numbered!(SharedRecordedTask<'_, 's>);
launchable!(TaskBuilder<'s>, |builder| {
    AnyTask::<FnBody>::new(builder.draft, Route::default(), Ranks::ByDataOrEach)
});
launchable!(SharedTask<'s>, |builder| builder.task);
launchable!(RecordedTask<'_, 's, '_>, |builder| builder.task);
launchable!(SharedRecordedTask<'_, 's>, |builder| builder.task);
