//! The transfers of a launch that is repeated: worked out once, and then all submitted ahead of its points.
//!
//! That is the same as submitting them among the points if no point uses what another changes, and each writes
//! only its own rank's data. The steps keep their order, so other ranks see the same frames and need not plan too.
#![forbid(unsafe_code)]

use neardag_comm::protocol::{Datum, Need, Request, Step};
use rustc_hash::FxHashSet;

use super::launch_plan::{PlannedPoint, Point, TransferPlan};
use super::lowering;
use super::operand::{ListedAccesses, Operand};
use super::task::SharedDraft;
use crate::kernel::access::Use;

/// Gives all the accesses of the point of an index.
pub(super) type AccessesOf<'a> = &'a dyn Fn(usize) -> ListedAccesses;

impl Point {
    /// `None` if the point is going to be refused.
    fn of(draft: &SharedDraft<'_, '_>, accesses: ListedAccesses) -> Option<Self> {
        let runner = draft.runner(&accesses);
        let lowered = lowering::lower(&draft.shared, &accesses.shared, runner).ok()?;
        Some(Self { operands: accesses.shared, runner, lowered })
    }
}

/// The data of some points; or `None` if their transfers cannot go ahead of them.
fn data_of_independent_points(
    draft: &SharedDraft<'_, '_>,
    indices: &[usize],
    accesses_of: AccessesOf<'_>,
) -> Option<FxHashSet<Datum>> {
    let [mut read, mut written, mut reduced] = [(); 3].map(|()| FxHashSet::default());
    for &index in indices {
        let Point { runner, lowered, .. } = Point::of(draft, accesses_of(index))?;
        if lowered.changed_datum_named_twice().is_some() {
            return None;
        }
        for used in &lowered.uses {
            match used.need {
                Need::Read(_) => read.insert(used.target.datum),
                Need::Write if draft.shared.owner(used.target) != runner => return None,
                Need::Write => written.insert(used.target.datum),
                Need::Reduce(_) => reduced.insert(used.target.datum),
            };
        }
    }
    let uses = read.len() + written.len() + reduced.len();
    let data: FxHashSet<_> = read.into_iter().chain(written).chain(reduced).collect();
    (data.len() == uses).then_some(data)
}

impl TransferPlan {
    /// Works out the steps of the points at `indices`, and changes nothing. `is_member` tells a grid's data from wholes.
    pub(super) fn new(
        draft: &SharedDraft<'_, '_>,
        indices: &[usize],
        accesses_of: AccessesOf<'_>,
        is_member: &dyn Fn(&Datum) -> bool,
    ) -> Option<Self> {
        let data = data_of_independent_points(draft, indices, accesses_of)?;
        let mut replicas = draft.shared.replicas.borrow().fork(&data);
        let before = replicas.snapshot(&data);
        let mut points = Vec::new();
        for &index in indices {
            let point @ Point { runner, .. } = Point::of(draft, accesses_of(index))?;
            let requests = point.lowered.requests();
            let mut steps = Vec::new();
            if replicas.concerns(runner, &requests) {
                replicas.handle_task(runner, &requests);
                replicas.take_steps(&mut steps);
                steps.retain(|&step| step != Step::Run);
            }
            let crosses = |&Request { datum, home, .. }: &Request| {
                is_member(&datum) && replicas.owner(datum, home) != runner
            };
            if points.is_empty() || !steps.is_empty() || requests.iter().any(crosses) {
                points.push(PlannedPoint { index, point, steps });
            }
        }
        let after = replicas.snapshot(&data);
        Some(Self { data, before, after, points })
    }

    /// Whether the launch that is being submitted would have these steps. Launches of one key can still differ in
    /// their regions and operators, and data can have been discarded.
    pub(super) fn suits(&self, draft: &SharedDraft<'_, '_>, accesses_of: AccessesOf<'_>) -> bool {
        let shared = &*draft.shared;
        let is_usable = |&Operand { target, .. }: &Operand| {
            shared.check_alive(target).is_ok() && shared.parts.borrow().locate(target).is_some()
        };
        shared.replicas.borrow().is_as_in(&self.before, &self.data)
            && self.points.iter().all(|PlannedPoint { index, point, .. }| {
                accesses_of(*index).shared == point.operands && point.operands.iter().all(is_usable)
            })
    }

    /// Takes the steps of all the points, each of which also has the `local` accesses. This rank's own points then
    /// need no step but to be run.
    pub(super) fn follow(&self, draft: &SharedDraft<'_, '_>, local: &[Use]) {
        let shared = &*draft.shared;
        shared.replicas.borrow_mut().change(&self.before, &self.after);
        let mut renumbered = shared.spare_steps.take();
        for PlannedPoint { point: Point { operands, runner, lowered }, steps, .. } in &self.points {
            let mut replicas = shared.replicas.borrow_mut();
            renumbered.extend(steps.iter().map(|&step| replicas.renumbered(step)));
            drop(replicas);
            draft.take_planned_steps((operands, local), lowered, *runner, &renumbered);
            renumbered.clear();
        }
        shared.spare_steps.set(renumbered);
    }
}
