//! A launch's body with its projections, as a series runs it.

use std::sync::Arc;

use super::projection::LocalProjection;
use crate::graph::access::Lend;
use crate::kernel::access::{AccessList, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::series::geometry::{Coordinates, Position, Shape};
use crate::kernel::series::launch::Points;
use crate::support::error::{BoxError, PartFailed};

#[inline(always)]
pub(super) fn first_coordinates<const D: usize>(coordinates: &Coordinates) -> [usize; D] {
    std::array::from_fn(|axis| coordinates[axis])
}

/// Passes on a body's error or panic, with the point that had it.
#[cold]
pub(super) fn fail_at<const D: usize>(
    point: [usize; D],
    iteration: u64,
    failure: Result<Result<(), BoxError>, String>,
) -> Result<(), BoxError> {
    let mut place = format!("at point {point:?}");
    if iteration > 0 {
        place += &format!(" of iteration {iteration}");
    }
    match failure {
        Ok(result) => result.map_err(|source| PartFailed { place, source }.into()),
        Err(panic) => std::panic::resume_unwind(Box::new(format!("{panic} ({place})"))),
    }
}

pub(super) struct LocalPoints<B, F, const D: usize> {
    pub(super) bound: B,
    pub(super) reach: usize,
    pub(super) shape: Shape,
    pub(super) body: Arc<F>,
    pub(super) iteration: u64,
}

impl<'s, B: LocalProjection<'s>, F, const D: usize> LocalPoints<B, F, D> {
    #[inline(always)]
    fn access(&self, point: &Position) -> B::Local {
        if point.is_interior(self.reach) {
            self.bound.at(point, None)
        } else {
            self.access_near_edge(point)
        }
    }

    #[inline(never)]
    fn access_near_edge(&self, point: &Position) -> B::Local {
        self.bound.at(point, Some(&self.shape))
    }
}

impl<'s, B: LocalProjection<'s>, F, const D: usize> Points for LocalPoints<B, F, D>
where
    F: for<'t> Fn([usize; D], <B::Local as Lend<'t>>::View, u64) -> Result<(), BoxError>
        + Send
        + Sync,
{
    unsafe fn run(&self, context: &ExecutionContext, point: &Position) -> Result<(), BoxError> {
        let access = self.access(point);
        context.visit(&access);
        // SAFETY: V1 is the caller's promise.
        let views = unsafe { access.view(context.worker) };
        (self.body)(first_coordinates(&point.coordinates), views, self.iteration)
    }

    fn each_use(&self, point: &Position, mut visit: &mut dyn FnMut(Use)) {
        self.access(point).each_use(&mut visit);
    }
}
