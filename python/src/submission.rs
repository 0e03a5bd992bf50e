//! Gives the runtime a task, a launch or a recording of them.

use std::ops::Range;
use std::sync::Arc;

use neardag::internal::untyped::{AccessMode, AccessVec, Projections, SourceLine};
use neardag::{AnyTask, Recording, Submit, ZoneId};
use pyo3::prelude::*;
use rustc_hash::FxHashSet;

use crate::arguments::Uses;
use crate::call::{Body, Room};
use crate::future::Promise;
use crate::handles::{AnyOwnedScope, NO_MEMORY};
use crate::overlap::{Use, Views};
use crate::parameter::Occasion;

/// What a program can say of a task beside its arguments.
#[derive(Clone, Copy)]
pub(crate) struct Steering {
    pub(crate) priority: i64,
    pub(crate) rank: Option<usize>,
    pub(crate) zone: Option<usize>,
}

/// A task or a launch whose arguments have been read.
pub(crate) struct Submission {
    pub(crate) room: Box<Room>,
    pub(crate) uses: Uses,
    pub(crate) steering: Steering,
    /// A launch's points, along the runtime's axes.
    pub(crate) domain: Option<[Range<usize>; 3]>,
}

impl Submission {
    fn builder<'a>(&self, s: AnyOwnedScope<'a>) -> AnyTask<'a, 'static> {
        let Steering { priority, rank, zone } = self.steering;
        let call = self.room.call();
        let mut task =
            s.task(call.name.clone()).priority(priority).at(SourceLine::foreign(call.line));
        if let Some(rank) = rank {
            task = task.on_rank(rank);
        }
        if let Some(zone) = zone {
            task = task.near(ZoneId(zone));
        }
        task
    }

    /// Submits a task. It gives the promise of the result, and the list of uses for the next task to fill.
    pub(crate) fn submit(
        mut self,
        s: AnyOwnedScope<'_>,
        views: &mut Views,
    ) -> PyResult<(Arc<Promise>, Uses)> {
        views.order_task(s, &self.uses.views, &mut self.uses.accesses)?;
        let promise = self.room.promise.take().unwrap_or_else(|| {
            // SAFETY: PY2 asks for nothing, since the datum has no memory.
            let datum = unsafe { s.lend_untyped(NO_MEMORY, ()) };
            Arc::new(Promise::new(Arc::clone(&self.room.call().link), datum))
        });
        self.room.promise = Some(Arc::clone(&promise));
        self.uses.accesses.push(promise.datum.access(AccessMode::Write));
        let task = self.builder(s);
        let body = Body::new(self.room);
        // SAFETY: PY1.
        unsafe { task.submit_untyped(&self.uses.accesses, move |granted| body.run_once(granted)) };
        self.uses.clear();
        Ok((promise, self.uses))
    }

    /// Checks a launch, and lists its accesses to wholes. Returns all the views that it uses, unless none can overlap.
    pub(crate) fn prepare_launch(&mut self, views: &mut Views) -> PyResult<Vec<Use>> {
        let all = if views.has_overlaps() { self.uses.all_views() } else { Vec::new() };
        views.check_launch(&all)?;
        views.list_among(&self.uses.views, &FxHashSet::default(), &mut self.uses.accesses)?;
        Ok(all)
    }

    /// Submits or records a launch that has been prepared.
    pub(crate) fn launch(self, s: AnyOwnedScope<'_>) {
        let task = self.builder(s);
        let Self { room, uses, domain, .. } = self;
        let members: Vec<_> = uses.projections.iter().map(|own| own.get().for_runtime()).collect();
        let projections = members.len();
        // SAFETY: PY1; every grid and every launch has three dimensions here.
        let all = unsafe { Projections::new(members, uses.accesses) };
        let body = Body::new(room);
        task.launch_numbered(
            domain.expect("it is a launch"),
            all,
            move |point, granted, iteration| {
                body.run(Occasion { granted, projections, point, iteration })
            },
        );
    }

    fn record_task(self, recorder: AnyOwnedScope<'_>) {
        let task = self.builder(recorder);
        // SAFETY: PY1; only a launch has absent accesses.
        let accesses = unsafe { AccessVec::new(self.uses.accesses) };
        let body = Body::new(self.room);
        task.submit_numbered(accesses, move |granted, iteration| {
            body.run(Occasion { granted, projections: 0, point: [0; 3], iteration })
        });
    }
}

/// Makes a recording of tasks, and of launches that have been prepared. Beside it, the result has the views that they use.
pub(crate) fn record(
    s: AnyOwnedScope<'_>,
    views: &mut Views,
    mut steps: Vec<Submission>,
) -> PyResult<(Recording<'static>, Vec<Use>)> {
    let mut uses: Vec<_> = steps.iter().flat_map(|step| step.uses.all_views()).collect();
    uses.sort_unstable();
    uses.dedup();
    let among = uses.iter().map(|&(view, _)| view).collect();
    for Submission { uses, .. } in steps.iter_mut().filter(|step| step.domain.is_none()) {
        views.list_among(&uses.views, &among, &mut uses.accesses)?;
    }
    let recording = s.record(|recorder| {
        for step in steps {
            if step.domain.is_none() {
                step.record_task(recorder);
                continue;
            }
            let own = step.uses.all_views();
            views.record_barrier(recorder, &own, &among);
            step.launch(recorder);
            views.record_barrier(recorder, &own, &among);
        }
    });
    Ok((recording, uses))
}
