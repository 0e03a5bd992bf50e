//! Decides where a shared task runs, and does this rank's part in it.
//!
//! The builder calls [`SharedDraft::resolve`]. If that says that the task runs here, the builder submits
//! it as a local task over the slots that it was given, and then takes any [`LaterSteps`].
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Step};

use super::at_home;
use super::dropped::DroppedWriter;
use super::fill::NearbyDatum;
use super::lowered::{Lowered, Pick};
use super::lowering;
use super::operand::{Intent, ListedAccesses, Operand};
use super::partials::{Kind, Partial};
use super::shared_graph::SharedGraph;
use super::shared_use::{LocalCopy, SharedUse, SlotList};
use super::stepper::Stepper;
use super::steps;
use crate::graph::draft::Draft;
use crate::graph::state::Graph;
use crate::graph::{family, prepare};
use crate::kernel::access::{AccessList, Use};
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::Error;

/// A task of a shared scope that has been described.
pub(crate) struct SharedDraft<'d, 's> {
    pub(crate) local: &'d Draft<'s>,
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

/// The steps that follow a task's submission: what it writes for other owners goes back to them, and
/// the copies that were made for it alone are freed.
pub(crate) struct LaterSteps<'s> {
    graph: &'s Graph,
    shared: Stable<SharedGraph>,
    spec: Spec<'s>,
    steps: Vec<Step>,
    copies: Vec<SlotPtr>,
}

impl LaterSteps<'_> {
    #[expect(clippy::boxed_local, reason = "the box is freed here, and not in generic code")]
    pub(crate) fn take(self: Box<Self>) {
        let stepper = Stepper::new(self.graph, &self.shared, &self.spec, &[]);
        steps::take_all(&stepper, &self.steps);
        for &copy in &self.copies {
            stepper.retire(copy);
        }
    }
}

impl<'s> SharedDraft<'_, 's> {
    /// Does all of this rank's part that comes before the task itself. If the task runs here, the empty
    /// list `slots` is filled for it.
    ///
    /// This is compiled once for each type of access list, and not for each body.
    #[inline(never)]
    pub(crate) fn resolve(&self, access: &impl AccessList, slots: &mut SlotList) -> Resolution<'s> {
        if !at_home::find_slots(self.local.graph, &self.shared, self.chosen_rank, access, slots) {
            let mut listed = ListedAccesses::default();
            listed.add(access);
            return self.plan(&listed, slots);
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
        let runner = self.runner(&accesses);
        // A task that is going to be refused must be submitted, for the program to hear of it.
        let Ok(lowered) = lowering::lower(&self.shared, &accesses.shared, runner) else {
            return true;
        };
        let concerns = self.shared.replicas.borrow().concerns(runner, &lowered.requests());
        if !concerns {
            // The program will now leave the task out, and so `resolve` will never see it.
            self.note_dropped(&accesses, runner);
        }
        concerns
    }

    /// The rank that runs the task.
    pub(super) fn runner(&self, accesses: &ListedAccesses) -> Rank {
        self.chosen_rank.unwrap_or_else(|| lowering::default_runner(&self.shared, &accesses.shared))
    }

    /// [`resolve`](Self::resolve), for a task that is not at home.
    fn plan(&self, accesses: &ListedAccesses, slots: &mut SlotList) -> Resolution<'s> {
        self.try_plan(accesses, slots).unwrap_or_else(|error| {
            self.local.graph.submitter.fail(error);
            Resolution::Dropped
        })
    }

    fn try_plan(
        &self,
        accesses: &ListedAccesses,
        slots: &mut SlotList,
    ) -> Result<Resolution<'s>, Error> {
        let Draft { graph, spec, .. } = self.local;
        let shared = &*self.shared;
        if !shared.is_resolving() {
            prepare::check_not_recording(graph, spec)?;
        }
        let runner = self.runner(accesses);
        if runner != shared.rank {
            self.note_dropped(accesses, runner);
        } else if !accesses.local.iter().all(|&used| self.accept_local_use(used)) {
            return Ok(Resolution::Dropped);
        }
        let mut lowered = Lowered::default();
        lowering::lower_into(&mut lowered, shared, &accesses.shared, runner)
            .map_err(|fault| spec.misuse(&fault))?;
        let requests = lowered.requests();
        if !shared.replicas.borrow().concerns(runner, &requests) {
            return Ok(Resolution::Dropped);
        }
        if let Some(datum) = lowered.changed_datum_named_twice() {
            let name = shared.name_of(datum);
            return Err(
                spec.misuse(&format!("names one shared datum twice, and changes it: {name}"))
            );
        }
        self.ensure_partials(&accesses.shared, &lowered, runner)?;

        let nearby = || self.data_here(&lowered, &accesses.local);
        let stepper = Stepper::new(graph, shared, spec, &lowered.uses).receiving_near(&nearby);
        let mut steps = shared.spare_steps.take();
        steps::plan(&stepper, &|replicas| replicas.handle_task(runner, &requests), &mut steps);
        let run_index = steps.iter().position(|step| matches!(step, Step::Run));
        steps::take_all(&stepper, &steps[..run_index.unwrap_or(steps.len())]);
        let resolution = match run_index {
            Some(index) if !graph.submitter.has_failed() => {
                let copies = self.list_slots(&stepper, &lowered.picks, slots)?;
                Resolution::RunsHere(self.keep_for_later(&steps[index + 1..], copies))
            }
            _ => Resolution::Dropped,
        };
        steps.clear();
        shared.spare_steps.set(steps);
        Ok(resolution)
    }

    /// Takes steps that were worked out earlier for a task like this one. None may be `Step::Run`.
    pub(super) fn take_planned_steps(
        &self,
        (operands, local): (&[Operand], &[Use]),
        lowered: &Lowered,
        runner: Rank,
        steps: &[Step],
    ) {
        let Draft { graph, spec, .. } = self.local;
        if graph.submitter.has_failed()
            || !graph.submitter.succeeded(self.ensure_partials(operands, lowered, runner))
        {
            return;
        }
        let nearby = || self.data_here(lowered, local);
        let stepper =
            Stepper::new(graph, &self.shared, spec, &lowered.uses).receiving_near(&nearby);
        steps::ensure_masters(&stepper);
        steps::take_all(&stepper, steps);
    }

    /// Gives this rank its side of each reduction that the task contributes to, if it runs the task or owns the target.
    fn ensure_partials(
        &self,
        operands: &[Operand],
        lowered: &Lowered,
        runner: Rank,
    ) -> Result<(), Error> {
        for (operand, pick) in operands.iter().zip(&lowered.picks) {
            if let Need::Reduce(number) = pick.used.need
                && (runner == self.shared.rank || self.shared.owns(operand.target))
            {
                self.ensure_partial(*operand, number)?;
            }
        }
        Ok(())
    }

    /// Gives this rank its side of the reduction that `operand` contributes to.
    fn ensure_partial(
        &self,
        Operand { target, intent }: Operand,
        number: u32,
    ) -> Result<(), Error> {
        let Draft { graph, spec, .. } = self.local;
        let known = self
            .shared
            .partials
            .borrow_mut()
            .numbered(target.datum, number)
            .map(|partial| partial.kind);
        let Intent::ReduceBy(recipe) = intent else {
            let ended = || spec.misuse(&"uses a reduction that was discarded, or whose target was");
            return known.map(drop).ok_or_else(ended);
        };
        let kind = Kind::Operator((recipe.operator)());
        match known {
            Some(known) if known == kind => {}
            Some(_) => {
                let name = (recipe.name)();
                return Err(spec.misuse(&format_args!("uses the operator {name}, which the ranks cannot tell from another on that datum; rename one")));
            }
            None => {
                let value_bytes = self.shared.collection_of(target.datum).codec.value_bytes;
                let total = (recipe.make_total)(
                    graph,
                    target.len.saturating_mul(value_bytes.unwrap_or(0)) as u64,
                );
                let partial = Partial { number, kind, total, has_contributed: false };
                self.shared
                    .partials
                    .borrow_mut()
                    .by_target
                    .entry(target.datum)
                    .or_default()
                    .push(partial);
            }
        }
        Ok(())
    }

    fn keep_for_later(&self, steps: &[Step], copies: Vec<SlotPtr>) -> Option<Box<LaterSteps<'s>>> {
        if steps.is_empty() && copies.is_empty() {
            return None;
        }
        Some(Box::new(LaterSteps {
            graph: self.local.graph,
            shared: self.shared,
            spec: self.local.spec.clone(),
            steps: steps.to_vec(),
            copies,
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
    /// must have been taken. Returns the slots that were made for this task alone.
    fn list_slots(
        &self,
        stepper: &Stepper<'_>,
        picks: &[Pick],
        slots: &mut SlotList,
    ) -> Result<Vec<SlotPtr>, Error> {
        let Draft { graph, spec, .. } = self.local;
        let mut copies = Vec::new();
        slots.clear();
        for &Pick { used, part, region } in picks {
            let datum = used.target.datum;
            if let Need::Reduce(number) = used.need {
                let mut partials = self.shared.partials.borrow_mut();
                let partial =
                    partials.numbered(datum, number).expect("the partial has been ensured");
                partial.has_contributed = true;
                slots.push(partial.contribution_slot());
                continue;
            }
            let copy = self.shared.slot(datum, self.copy_for(used));
            let mut slot = self
                .shared
                .part_slot(graph, datum, part, copy)
                .map_err(|fault| spec.misuse(&fault))?;
            if region.is_some() {
                slot = stepper.copy_out(datum, slot, region)?;
                copies.push(slot);
            }
            slots.push(slot);
        }
        Ok(copies)
    }

    /// The task's data that are on this rank already.
    fn data_here(&self, lowered: &Lowered, local: &[Use]) -> Box<[NearbyDatum]> {
        let shared = ends_of(&lowered.uses).filter_map(|&used| {
            let slot = self.shared.find_slot(used.target.datum, self.copy_for(used))?;
            Some(NearbyDatum::of_task(slot, used.need == Need::Write))
        });
        let local = ends_of(local).map(|used| NearbyDatum::of_task(used.slot, used.mode.writes()));
        shared.chain(local).collect()
    }

    /// Remembers the local data that the task writes on `runner`, which is another rank.
    fn note_dropped(&self, accesses: &ListedAccesses, runner: Rank) {
        let graph = self.local.graph;
        // With no shared data and no rank, nothing shows that the program meant one rank to run the
        // task. So its data are refused to every task, and not only to shared ones that read them.
        let runs_by_default = accesses.shared.is_empty() && self.chosen_rank.is_none();
        for &named in accesses.local.iter().filter(|used| used.mode.writes() && !used.is_stale()) {
            let used = family::subject(named);
            if used.is_stale() {
                continue;
            }
            // The note depends on which of this rank's tasks came before, and a plan would not renew it.
            self.shared.note_unplannable();
            let origin = self.shared.origin_of(&self.local.spec);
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
        if self.shared.size == 1 || used.is_stale() {
            return true;
        }
        let used = family::subject(used);
        let Some(missed) = self.shared.dropped.borrow_mut().note_run(used) else { return true };
        self.local.graph.submitter.fail(self.local.spec.misuse(&missed.fault(self.shared.rank)));
        false
    }
}

/// The first and the last few of a task's accesses. Each of the task's receives keeps a list of those, so all of a long
/// list would take quadratic memory. A task that gathers names its output at one end.
fn ends_of<T>(accesses: &[T]) -> impl Iterator<Item = &T> {
    const AT_EACH_END: usize = 8;
    let (first, rest) = accesses.split_at(accesses.len().min(AT_EACH_END));
    first.iter().chain(&rest[rest.len().saturating_sub(AT_EACH_END)..])
}
