//! Submits a launch that has no grid, as a few tasks that each run a range of its points.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use crate::graph::state::Graph;
use crate::graph::submit;
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::series::geometry::Bounds;
use crate::kernel::series::launch::Points;
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::BoxError;

/// Enough that uneven points are spread well. Not tuned.
const CHUNKS_PER_WORKER: usize = 16;

/// Every point must have the same accesses, and only read or contribute to a worker's copy.
///
/// # Safety
/// T3: what `spec` and `points` borrow must outlive the scope.
pub(super) unsafe fn submit(
    graph: &Graph,
    spec: &Spec<'_>,
    bounds: Bounds,
    points: Arc<dyn Points + '_>,
) {
    let total = bounds.shape.points();
    let chunks = total.min(CHUNKS_PER_WORKER * graph.submitter.services.team.size());
    let start_of = |chunk: usize| chunk * (total / chunks) + chunk.min(total % chunks);
    let is_in_section = !graph.sections.is_empty();
    for chunk in 0..chunks {
        let indices = start_of(chunk)..start_of(chunk + 1);
        let mut uses = Vec::new();
        points.each_use(&bounds.point(indices.start), &mut |used| uses.push(used));
        let spec = Spec { cost: spec.cost.map(|cost| cost * indices.len() as f64), ..spec.clone() };
        let scope = graph.submitter.scope();
        let job = PointRange {
            points: Some(Arc::clone(&points)),
            uses,
            bounds,
            indices,
            scope,
            is_in_section,
        };
        // SAFETY: the caller's promise.
        unsafe { submit::task(graph, spec, job) };
    }
}

struct PointRange<'s> {
    /// The job's body.
    points: Option<Arc<dyn Points + 's>>,
    uses: Vec<Use>,
    bounds: Bounds,
    indices: Range<usize>,
    scope: Stable<ScopeState>,
    is_in_section: bool,
}

impl Job for PointRange<'_> {
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        let points = self.points.take().expect("the body is still there");
        let mut first_failure = Ok(Ok(()));
        for index in self.indices.clone() {
            // The worker has counted the first point.
            if index > self.indices.start {
                if self.scope.failures.has_failed() {
                    break;
                }
                context.counters.count_task();
                self.scope.float_mode().restore();
            }
            // SAFETY: V1, as the chunk has each of its points' accesses.
            let run = || unsafe { points.run(context, &self.bounds.point(index)) };
            let outcome = catch_unwind(AssertUnwindSafe(run));
            if matches!(first_failure, Ok(Ok(()))) {
                first_failure = outcome;
            }
            // In a section, the other points run as they would if each were a task.
            if !matches!(first_failure, Ok(Ok(()))) && !self.is_in_section {
                break;
            }
        }
        drop(points);
        first_failure.unwrap_or_else(|panic| resume_unwind(panic))
    }

    unsafe fn drop_body(&mut self) {
        self.points = None;
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.uses.iter().copied().for_each(visit);
    }
}
