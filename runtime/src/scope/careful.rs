//! Submission off the common path: repeated, split, commuting, reducing and owned data, sections
//! and inspections. A task is checked, its data are settled, and only then is it linked.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::failure::SectionState;
use super::graph::Graph;
use super::wait::Until;
use crate::data::family;
use crate::data::slot::{Mode, SlotPtr, Use};
use crate::support::sanitizer;
use crate::task::block::{Spec, TaskPtr, flag};
use crate::{Error, ErrorKind};

pub(crate) const READS_RECORDED: &str = "reads a datum inside `record` that a recorded task writes, though that \
    task has not run; read it after a replay";

impl Graph {
    /// Refuses accesses that one task may never have.
    pub(crate) fn check_alone(&self, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
        if named.iter().any(|&used| used.is_stale() || family::subject(used).is_stale()) {
            return misuse(spec, "uses a datum that was discarded, or a part that was unsplit");
        }
        if family::conflict(named.iter().copied(), self.new_stamp()) {
            return misuse(spec, "names one datum twice, or with a part of it, and writes it");
        }
        Ok(())
    }

    /// Refuses accesses that one task may not have now.
    pub(crate) fn check(&self, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
        self.check_alone(named, spec)?;
        let inspected = self.inspected.borrow();
        let reads = inspected.iter().map(|&slot| Use::of(slot, Mode::Read));
        if !inspected.is_empty()
            && family::conflict(reads.chain(named.iter().copied()), self.new_stamp())
        {
            return misuse(spec, "writes a datum from inside `inspect` of that datum");
        }
        Ok(())
    }

    /// Refuses work that is given to the scope itself while a recording is being made. It would be
    /// done once, and not in each replay.
    pub(crate) fn check_not_recording(&self, spec: &Spec<'_>) -> Result<(), Error> {
        if self.recordings.borrow().is_empty() {
            return Ok(());
        }
        misuse(
            spec,
            "was given to the scope inside `record`, and so would not be replayed; give tasks to the recorder, and do the rest outside",
        )
    }

    /// Refuses the submitter a look at a datum whose writer has only been recorded so far.
    pub(crate) fn check_not_recorded(&self, read: Use, spec: &Spec<'_>) -> Result<(), Error> {
        let overlaps = |&write: &Use| family::conflict([write, read].into_iter(), self.new_stamp());
        if self.recordings.borrow().iter().flatten().any(overlaps) {
            return misuse(spec, READS_RECORDED);
        }
        Ok(())
    }

    /// Whether a section or an inspection is open.
    pub(crate) fn is_in_section_or_inspection(&self) -> bool {
        self.restrictions.get() > 0
            && !(self.sections.borrow().is_empty() && self.inspected.borrow().is_empty())
    }

    /// Checks a task and readies its data, which may mean waiting for the budget.
    pub(crate) fn prepare(&self, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
        self.check(named, spec)?;
        if let Some(fault) =
            named.iter().find_map(|&used| family::refusal(family::subject(used).slot))
        {
            return misuse(spec, &fault);
        }
        self.reserve_and_settle(named, spec)
    }

    /// Readies data whose accesses have been checked.
    pub(crate) fn reserve_and_settle(&self, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
        let needed =
            || named.iter().map(|&used| bytes_to_reserve(used)).fold(0, u64::saturating_add);
        self.wait_for_budget(needed, spec)?;
        for &used in named {
            match used.slot.ledger.get(|unusual| unusual.lane_of) {
                Some(reduction) => self.open_reduction(reduction),
                None => self.settle(used),
            }
        }
        Ok(())
    }

    /// Waits until the budget has room for `needed`, which merging reductions can change.
    pub(crate) fn wait_for_budget(
        &self,
        needed: impl Fn() -> u64,
        spec: &Spec<'_>,
    ) -> Result<(), Error> {
        let budget = &self.shared.budget;
        while !budget.has_room(needed()) {
            self.shared.failures.check()?;
            let idle = self.shared.returns.count() == self.submitted();
            // Copies that crowd the budget would leave room for only a task or two at a time.
            let crowding = if idle { 0 } else { budget.report().budget_bytes / 2 };
            if self.merge_copies_above(crowding) {
                continue;
            }
            if idle && !budget.has_room(needed()) {
                let memory = budget.report();
                let cause = format!(
                    "needs {} bytes, but {} of the scope's budget of {} are held and no running \
                     task can free any; discard data sooner, or raise the budget to at least {}",
                    needed(),
                    memory.reserved_bytes,
                    memory.budget_bytes,
                    memory.reserved_bytes.saturating_add(needed()),
                );
                return Err(Error::of_task(ErrorKind::Budget, spec.origin(), cause));
            }
            self.wait(Until::Budget { bytes: needed(), or_returned: self.submitted() })?;
        }
        Ok(())
    }

    /// Makes the leaves of a datum hold its whole state, ready for `used`.
    pub(crate) fn settle(&self, used: Use) {
        if used.slot.ledger.is_usual(used.generation) {
            return;
        }
        if is_unwritten(used.slot) {
            used.slot.ledger.update(|unusual| unusual.unwritten = false);
            used.slot.charged_bytes.store(used.slot.bytes(), Relaxed);
            self.shared.budget.charge(used.slot.bytes());
            if !used.mode.writes() {
                // Allocating is a writer's job, so a reader needs an empty one first.
                let write = Use::of(used.slot, Mode::Write);
                self.chore("allocate", flag::CAREFUL, [write].into_iter(), || {});
            }
        }
        while let Some((whole, partition)) = family::first_inactive(used.slot) {
            self.switch(whole, Some(partition), || {});
        }
        self.merge_into(used.slot);
    }

    /// Hands the history of `whole` to another partition, or back to itself. A task that follows
    /// every earlier access does so, and runs `then`.
    pub(crate) fn switch(
        &self,
        whole: SlotPtr,
        partition: Option<usize>,
        then: impl FnOnce() + Send + 'static,
    ) {
        self.merge_into(whole);
        let old = family::leaves(whole);
        whole.ledger.update(|unusual| unusual.active = partition);
        let new = family::leaves(whole);
        let both: Vec<_> = old
            .iter()
            .chain(new.iter().filter(|_| new != old))
            .map(|&leaf| Use::of(leaf, Mode::Write))
            .collect();
        self.chore("split", flag::ALWAYS, both.into_iter(), move || {
            let failure = old.iter().find_map(|leaf| leaf.spoiled_by());
            new.iter().for_each(|leaf| leaf.set_spoiled_by(failure));
            then();
        });
    }

    /// Links and seals a filled task whose accesses have been prepared.
    pub(super) fn link_carefully(&self, task: TaskPtr, named: &[Use]) {
        let mut leaves = self.leaves.take();
        family::resolve(named, &mut leaves);
        self.describe(task, leaves.iter().copied(), self.enrol(task));
        if leaves.iter().any(|leaf| leaf.mode == Mode::Commute) {
            task.add_flags(flag::COMMUTES);
        }
        self.seal(task, leaves.iter().map(|&leaf| self.link_leaf(task, leaf)).sum());
        self.leaves.set(leaves);
    }

    /// Tells the worker that will run `task` what it touches and whose failure it would be.
    pub(crate) fn describe(
        &self,
        task: TaskPtr,
        leaves: impl Iterator<Item = Use>,
        section: Option<Arc<SectionState>>,
    ) {
        let mut uses = task.rare().uses.borrow_mut();
        uses.clear();
        uses.extend(leaves);
        task.rare().section.replace(section);
        task.rare().answers_for.set(0);
        task.add_flags(flag::CAREFUL);
        sanitizer::release(task.address());
    }

    /// Records one access on the host to undivided data, and returns how many edges now lead to `task`.
    pub(crate) fn link_leaf(&self, task: TaskPtr, leaf: Use) -> u32 {
        self.recall(leaf.slot, leaf.mode);
        self.link_in_history(task, leaf)
    }

    /// The same for an access that takes the datum wherever it is.
    pub(crate) fn link_in_history(&self, task: TaskPtr, Use { slot, mode, .. }: Use) -> u32 {
        // Commuting tasks are ordered as readers are, but must not mix with real readers.
        self.set_commuting(slot, mode == Mode::Commute, !matches!(mode, Mode::Write | Mode::Lane));
        match mode {
            Mode::Read | Mode::Share | Mode::Commute => slot.ledger.history.read(task, self),
            Mode::Write | Mode::Lane => slot.ledger.history.write(task, self),
        }
    }

    /// Starts or ends a run of commuting accesses, with a fence if the next access needs one.
    pub(crate) fn set_commuting(&self, slot: SlotPtr, commuting: bool, needs_fence: bool) {
        if slot.ledger.get(|unusual| unusual.commuting) == commuting {
            return;
        }
        slot.ledger.update(|unusual| unusual.commuting = commuting);
        slot.turn.get_or_init(Box::default);
        if needs_fence && slot.ledger.history.has_readers() {
            self.fence(slot);
        }
    }
}

pub(super) fn misuse(spec: &Spec<'_>, fault: &str) -> Result<(), Error> {
    Err(Error::of_task(ErrorKind::Misuse, spec.origin(), fault))
}

fn is_unwritten(slot: SlotPtr) -> bool {
    slot.ledger.get(|unusual| unusual.unwritten)
}

/// What settling `used` will charge to the budget.
fn bytes_to_reserve(used: Use) -> u64 {
    let datum = family::subject(used).slot;
    let copy = used.slot.ledger.get(|unusual| unusual.lane_of).map_or(0, |r| r.next_copy_bytes());
    copy.saturating_add(if is_unwritten(datum) { datum.bytes() } else { 0 })
}
