//! Decides where a shared task runs, and does this rank's part in it.
//!
//! The builder calls [`SharedDraft::resolve`]. If that says that the task runs here, the builder submits
//! it as a local task over the slots that it was given, and then takes any [`LaterSteps`].
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Request, Step};
use smallvec::SmallVec;

use super::at_home;
use super::dropped::DroppedWriter;
use super::fill::{NearbyData, NearbyDatum};
use super::shared_graph::{LocalCopy, SharedGraph};
use super::shared_use::{ListedAccesses, SharedUse, SlotList};
use super::steps::Stepper;
use crate::graph::draft::Draft;
use crate::graph::state::Graph;
use crate::graph::{family, prepare};
use crate::kernel::access::{AccessList, Use};
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;

/// A task of a shared scope that is being described.
#[derive(Clone)]
pub(crate) struct SharedDraft<'s> {
    pub(crate) local: Draft<'s>,
    pub(crate) shared: Stable<SharedGraph>,
    /// The rank that the program has told the task to run on.
    pub(crate) chosen_rank: Option<Rank>,
}

/// What is left to do for a task that has been resolved.
pub(crate) enum Resolution<'s> {
    /// Nothing: another rank runs the task, or the scope has failed.
    Dropped,
    /// The task must be submitted on this rank.
    RunsHere(Option<Box<LaterSteps<'s>>>),
}

/// The steps that follow a task's submission: what it writes for other owners goes back to them.
pub(crate) struct LaterSteps<'s> {
    graph: &'s Graph,
    shared: Stable<SharedGraph>,
    spec: Spec<'s>,
    steps: Vec<Step>,
}

impl LaterSteps<'_> {
    #[expect(clippy::boxed_local, reason = "the box is freed here, and not in generic code")]
    pub(crate) fn take(self: Box<Self>) {
        Stepper::new(self.graph, &self.shared, &self.spec, &[]).take_all(&self.steps);
    }
}

type Requests = SmallVec<[Request; 4]>;

impl<'s> SharedDraft<'s> {
    /// Does all of this rank's part that comes before the task itself. If the task runs here, the empty
    /// list `slots` is filled for it.
    ///
    /// This is compiled once for each type of access list, and not for each body.
    #[inline(never)]
    pub(crate) fn resolve(&self, access: &impl AccessList, slots: &mut SlotList) -> Resolution<'s> {
        if !at_home::find_slots(self.local.graph, &self.shared, self.chosen_rank, access, slots) {
            return self.plan(ListedAccesses::of(access), slots);
        }
        let mut is_accepted = true;
        access.each_use(&mut |used| is_accepted &= self.accept_local_use(used));
        if is_accepted { Resolution::RunsHere(None) } else { Resolution::Dropped }
    }

    /// Whether this rank has anything to do for the task.
    pub(crate) fn concerns(&self, access: &impl AccessList) -> bool {
        self.concerns_listed(ListedAccesses::of(access))
    }

    fn concerns_listed(&self, accesses: ListedAccesses) -> bool {
        let runner = self.runner(&accesses.shared);
        let concerns = self.shared.replicas.borrow().concerns(runner, &requests(&accesses.shared));
        if !concerns {
            // The program will now leave the task out, and so `resolve` will never see it.
            self.note_dropped(&accesses, runner);
        }
        concerns
    }

    /// The rank that runs the task.
    fn runner(&self, uses: &[SharedUse]) -> Rank {
        let deciding = uses.iter().min_by_key(|used| match used.need {
            Need::Write => 0,
            Need::Read(_) => 1,
            Need::Reduce(_) => 2,
        });
        self.chosen_rank.or_else(|| Some(self.shared.owner(deciding?.target))).unwrap_or(0)
    }

    /// [`resolve`](Self::resolve), for a task that is not at home.
    fn plan(&self, accesses: ListedAccesses, slots: &mut SlotList) -> Resolution<'s> {
        let Draft { graph, ref spec, .. } = self.local;
        let shared = &*self.shared;
        if !graph.submitter.succeeded(prepare::check_not_recording(graph, spec)) {
            return Resolution::Dropped;
        }
        let runner = self.runner(&accesses.shared);
        if runner != shared.rank {
            self.note_dropped(&accesses, runner);
        } else if !accesses.local.iter().all(|&used| self.accept_local_use(used)) {
            return Resolution::Dropped;
        }
        let requests = requests(&accesses.shared);
        if !shared.replicas.borrow().concerns(runner, &requests) {
            return Resolution::Dropped;
        }
        if names_a_changed_datum_twice(&accesses.shared) {
            graph.submitter.fail(spec.misuse(&"names one shared datum twice, and changes it"));
            return Resolution::Dropped;
        }

        let nearby = || self.data_here(&accesses);
        let stepper = Stepper { graph, shared, spec, uses: &accesses.shared, nearby: &nearby };
        let mut steps = shared.spare_steps.take();
        stepper.plan(&|replicas| replicas.handle_task(runner, &requests), &mut steps);
        let run_index = steps.iter().position(|step| matches!(step, Step::Run));
        stepper.take_all(&steps[..run_index.unwrap_or(steps.len())]);
        let resolution = match run_index {
            Some(index) if !graph.submitter.has_failed() => {
                self.list_slots(&accesses.shared, slots);
                Resolution::RunsHere(self.keep_for_later(&steps[index + 1..]))
            }
            _ => Resolution::Dropped,
        };
        steps.clear();
        shared.spare_steps.set(steps);
        resolution
    }

    fn keep_for_later(&self, steps: &[Step]) -> Option<Box<LaterSteps<'s>>> {
        if steps.is_empty() {
            return None;
        }
        Some(Box::new(LaterSteps {
            graph: self.local.graph,
            shared: self.shared,
            spec: self.local.spec.clone(),
            steps: steps.to_vec(),
        }))
    }

    /// The copy that an access uses, if its task runs on this rank.
    fn copy_for(&self, used: SharedUse) -> LocalCopy {
        match used.need {
            Need::Read(Some(region)) => LocalCopy::Replica(Some(region)),
            _ if self.shared.owns(used.target) => LocalCopy::Master,
            Need::Read(None) => LocalCopy::Replica(None),
            Need::Write | Need::Reduce(_) => LocalCopy::Private,
        }
    }

    /// Lists the slots of a task that runs here, and notes its contributions. The steps before the task
    /// must have been taken.
    fn list_slots(&self, uses: &[SharedUse], slots: &mut SlotList) {
        slots.clear();
        for &used in uses {
            if let Need::Reduce(reduction) = used.need {
                self.shared.partials.borrow_mut()[reduction as usize].has_contributed = true;
            } else {
                slots.push(self.shared.slot(used.target.datum, self.copy_for(used)));
            }
        }
    }

    /// Those of the task's data that are on this rank already.
    fn data_here(&self, accesses: &ListedAccesses) -> NearbyData {
        let shared = accesses.shared.iter().filter_map(|&used| {
            let slot = self.shared.find_slot(used.target.datum, self.copy_for(used))?;
            Some(NearbyDatum::of_task(slot, used.need == Need::Write))
        });
        let local =
            accesses.local.iter().map(|used| NearbyDatum::of_task(used.slot, used.mode.writes()));
        shared.chain(local).collect()
    }

    /// Remembers the local data that the task writes on `runner`, which is another rank.
    fn note_dropped(&self, accesses: &ListedAccesses, runner: Rank) {
        let graph = self.local.graph;
        // With no shared data and no rank, nothing shows that the program meant one rank to run the
        // task. So its data are refused to every task, and not only to shared ones that read them.
        let runs_by_default = accesses.shared.is_empty() && self.chosen_rank.is_none();
        for &used in &accesses.local {
            if !used.mode.writes() || used.is_stale() {
                continue;
            }
            let origin = self.shared.origin_of(&self.local.spec).origin;
            // A group of commuters that is open from now on must have begun after this task.
            for leaf in family::leaves(used.slot) {
                leaf.dependencies.history.close_commuters(&graph.submitter.pool);
            }
            let after_serial = graph.submitter.pool.serial();
            let writer = DroppedWriter { origin, runner, after_serial };
            if runs_by_default {
                prepare::refuse(graph, used.slot, &writer.fault(self.shared.rank).into());
            } else {
                self.shared.dropped.borrow_mut().note_dropped(used, writer);
            }
        }
    }

    /// Notes a local access of a task that runs here. If the datum lacks another rank's write, this
    /// fails the scope and returns false.
    fn accept_local_use(&self, used: Use) -> bool {
        if self.shared.size == 1 {
            return true;
        }
        let Some(missed) = self.shared.dropped.borrow_mut().note_run(used) else { return true };
        self.local.graph.submitter.fail(self.local.spec.misuse(&missed.fault(self.shared.rank)));
        false
    }
}

fn requests(uses: &[SharedUse]) -> Requests {
    uses.iter().map(|used| used.request()).collect()
}

fn names_a_changed_datum_twice(uses: &[SharedUse]) -> bool {
    let mut sorted: SmallVec<[_; 8]> =
        uses.iter().map(|used| (used.target.datum, used.changes())).collect();
    // A change then comes last among the accesses to its datum.
    sorted.sort_unstable();
    let mut pairs = sorted.iter().zip(sorted.iter().skip(1));
    pairs.any(|(&(datum, _), &(next_datum, next_changes))| datum == next_datum && next_changes)
}
