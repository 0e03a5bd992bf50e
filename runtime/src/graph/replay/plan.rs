//! Works out the edges and priorities of a recorded graph.
#![forbid(unsafe_code)]

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::family;
use crate::graph::reduction_state::ReductionPtr;
use crate::graph::relations::{self, Traits};
use crate::kernel::access::{Mode, Use};
use crate::kernel::recurrence::Repeatable;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::ExecutorId;
use crate::support::arena::Stable;

/// One recorded task.
#[derive(Clone)]
pub(super) struct RecordedStep<'s> {
    pub(super) spec: Spec<'s>,
    pub(super) body: Stable<dyn Repeatable + 's>,
    pub(super) uses: Vec<Use>,
    pub(super) kind: StepKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StepKind {
    /// One of the program's tasks.
    Task,
    /// The merge of a reduction.
    Merge,
    /// The renewal of a temporary.
    Renewal,
    /// An engine's own task, which goes to this executor or else to the workers.
    Internal(Option<ExecutorId>),
}

/// Whether a recorded access needs nothing done for it: its datum is a leaf, and is at rest.
pub(super) fn is_at_rest(used: &Use) -> bool {
    used.is_direct() && !used.mode.reduces() && !relations::has(used.slot, Traits::COVERED)
}

/// A recorded graph over its data's present leaves. Steps are named by their index.
pub(super) struct ReplayPlan<'s> {
    pub(super) steps: Vec<Step<'s>>,
    pub(super) borders: Vec<Border>,
    /// The leaves of all the recording's data. The plan holds for as long as these do.
    pub(super) leaves: Vec<Use>,
    /// Whether those data were all at rest, so that they are their own leaves.
    pub(super) is_direct: bool,
}

pub(super) struct Step<'s> {
    pub(super) task: RecordedStep<'s>,
    pub(super) leaves: Vec<Use>,
    /// Whether the worker needs `leaves`, because they differ from the task's uses or must be measured.
    pub(super) is_indirect: bool,
    /// The step's successors in the same iteration, most critical first; then those in the next.
    pub(super) successors: Vec<usize>,
    pub(super) successors_within: u32,
    pub(super) predecessors: u32,
    pub(super) predecessors_within: u32,
}

/// How one iteration meets the tasks before and after it on one leaf.
pub(super) struct Border {
    pub(super) leaf: SlotPtr,
    /// The steps that read the leaf before any writes it.
    pub(super) first_readers: Vec<usize>,
    /// The first and last steps that write the leaf.
    pub(super) writers: Option<(usize, usize)>,
    /// The steps that read the leaf after all have written it.
    pub(super) last_readers: Vec<usize>,
}

impl<'s> ReplayPlan<'s> {
    /// `merge` gives the task that merges a reduction.
    pub(super) fn new(
        tasks: Vec<RecordedStep<'s>>,
        leaves: Vec<Use>,
        merge: impl Fn(&ReductionPtr) -> RecordedStep<'s>,
    ) -> Self {
        let mut steps = steps_with_merges(tasks, merge);
        let is_direct = steps.iter().all(|step| !step.is_indirect);
        let borders = link_within(&mut steps);
        prioritise(&mut steps);
        link_across(&mut steps, &borders);
        Self { steps, borders, leaves, is_direct }
    }
}

impl<'s> Step<'s> {
    fn new(task: RecordedStep<'s>) -> Self {
        let mut leaves = Vec::new();
        family::resolve(&task.uses, &mut leaves);
        Self {
            is_indirect: !task.uses.iter().all(is_at_rest),
            task,
            leaves,
            successors: Vec::new(),
            successors_within: 0,
            predecessors: 0,
            predecessors_within: 0,
        }
    }
}

/// A step per task, and a merge wherever a reduction's target is used and at the end.
fn steps_with_merges<'s>(
    tasks: Vec<RecordedStep<'s>>,
    merge: impl Fn(&ReductionPtr) -> RecordedStep<'s>,
) -> Vec<Step<'s>> {
    let mut steps = Vec::new();
    // Each time that a reduction has been opened; or `None` once it has been merged again.
    let mut rounds: Vec<Option<ReductionPtr>> = Vec::new();
    // By leaf, the rounds into it. Targets in a split that is not active resolve to the same leaves.
    let mut rounds_into: FxHashMap<SlotPtr, Vec<usize>> = FxHashMap::default();
    // The first copy slots of the reductions that are open.
    let mut open = FxHashSet::default();
    for task in tasks {
        for &used in &task.uses {
            if open.is_empty() {
                break;
            }
            let own = relations::copy_of(used.slot).map(|own| own.copy_slots[0]);
            for leaf in family::leaves(family::subject(used).slot) {
                let Some(into_leaf) = rounds_into.get_mut(&leaf) else { continue };
                into_leaf.retain(|&round| {
                    if let Some(due) = rounds[round].take_if(|open| Some(open.copy_slots[0]) != own)
                    {
                        open.remove(&due.copy_slots[0]);
                        steps.push(Step::new(merge(&due)));
                    }
                    rounds[round].is_some()
                });
            }
        }
        // Opened only now, so that none of this task's own reductions is merged before it.
        for own in task.uses.iter().filter_map(|used| relations::copy_of(used.slot)) {
            if open.insert(own.copy_slots[0]) {
                for leaf in family::leaves(own.target.slot) {
                    rounds_into.entry(leaf).or_default().push(rounds.len());
                }
                rounds.push(Some(own));
            }
        }
        steps.push(Step::new(task));
    }
    steps.extend(rounds.iter().flatten().map(|reduction| Step::new(merge(reduction))));
    steps
}

/// Adds the edges of one iteration, by the rules of `kernel::history`, with each commuter as a writer.
fn link_within(steps: &mut [Step<'_>]) -> Vec<Border> {
    let mut borders: Vec<Border> = Vec::new();
    let mut border_of = FxHashMap::default();
    for index in 0..steps.len() {
        let mut before = Vec::new();
        for &Use { slot: leaf, mode, .. } in &steps[index].leaves {
            let place = *border_of.entry(leaf).or_insert_with(|| {
                let first_readers = Vec::new();
                let last_readers = Vec::new();
                borders.push(Border { leaf, first_readers, writers: None, last_readers });
                borders.len() - 1
            });
            let border = &mut borders[place];
            let writer = border.writers.map(|(_, last)| last);
            if matches!(mode, Mode::Read | Mode::Reduce) {
                before.extend(writer);
                border.last_readers.push(index);
                if writer.is_none() {
                    border.first_readers.push(index);
                }
            } else {
                before.extend(writer.filter(|_| border.last_readers.is_empty()));
                before.append(&mut border.last_readers);
                border.writers = Some((border.writers.map_or(index, |(first, _)| first), index));
            }
        }
        before.sort_unstable();
        before.dedup();
        steps[index].predecessors = before.len() as u32;
        steps[index].predecessors_within = before.len() as u32;
        for earlier in before {
            steps[earlier].successors.push(index);
            steps[earlier].successors_within += 1;
        }
    }
    borders
}

/// Adds the edges from one iteration to the next.
fn link_across(steps: &mut [Step<'_>], borders: &[Border]) {
    let mut edges = Vec::new();
    for Border { first_readers, writers, last_readers, .. } in borders {
        let Some((first, last)) = *writers else { continue };
        edges.extend(first_readers.iter().map(|&reader| (last, reader)));
        edges.extend(last_readers.iter().map(|&reader| (reader, first)));
        if first_readers.is_empty() && last_readers.is_empty() {
            edges.push((last, first));
        }
    }
    edges.sort_unstable();
    edges.dedup();
    for (earlier, later) in edges {
        steps[earlier].successors.push(later);
        steps[later].predecessors += 1;
    }
    // Any edge orders a step's own iterations. A step with none needs one to itself.
    for (index, step) in steps.iter_mut().enumerate().filter(|(_, step)| step.predecessors == 0) {
        step.successors.push(index);
        step.predecessors = 1;
    }
}

/// Gives a priority, by the length of the path ahead, to each step that has less slack than the
/// mean. The rest keep the default, which is cheaper; so do all, where all are equally critical.
fn prioritise(steps: &mut [Step<'_>]) {
    let cost = |step: &Step<'_>| {
        Some(step.task.spec.cost.unwrap_or(1.0))
            .filter(|c| c.is_finite() && *c >= 0.0)
            .unwrap_or(1.0)
    };
    let mut behind = vec![0.0_f64; steps.len()];
    let mut ahead = vec![0.0_f64; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for &next in &step.successors {
            behind[next] = behind[next].max(behind[index] + cost(step));
        }
    }
    for (index, step) in steps.iter_mut().enumerate().rev() {
        // Lengths are not negative, so their bits are ordered as they are.
        step.successors.sort_by_cached_key(|&next| !ahead[next].to_bits());
        ahead[index] = cost(step) + step.successors.first().map_or(0.0, |&next| ahead[next]);
    }
    if steps.iter().any(|step| step.task.spec.priority != 0) {
        return;
    }
    let through = |index: usize| behind[index] + ahead[index];
    // The margin keeps rounding from telling equal paths apart.
    let mean = (0..steps.len()).map(through).sum::<f64>() / steps.len() as f64 * (1.0 + 1e-6);
    let mut critical: Vec<_> = (0..steps.len()).filter(|&index| through(index) > mean).collect();
    critical.sort_by_cached_key(|&index| ahead[index].to_bits());
    for (equals, priority) in critical.chunk_by(|&a, &b| ahead[a] == ahead[b]).zip(1..) {
        equals.iter().for_each(|&index| steps[index].task.spec.priority = priority);
    }
}
