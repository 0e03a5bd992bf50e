//! Runs an expanding task's body in a graph of its own, and ends that graph.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::admission::{Expansions, Siblings};
use super::door::{self, Door};
use crate::graph::internal::{self, Duty};
use crate::graph::relations::{self, Traits};
use crate::graph::section_stack::SectionTag;
use crate::graph::services::Services;
use crate::graph::slot_table::SlotTable;
use crate::graph::state::Graph;
use crate::graph::submitter::{Annotations, Phase};
use crate::graph::tidy::{self, Internal};
use crate::graph::{family, life, merge};
use crate::kernel::access::{Mode, Use};
use crate::kernel::failure::FailureId;
use crate::kernel::hold::Hold;
use crate::kernel::node::TaskRef;
use crate::kernel::observer::{ExpansionSerials, ScopeEvent};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::Flags;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error, ErrorKind, catch};
use crate::support::sync::lock;
use crate::workers::worker::Worker;

/// An expanding task's body. It gets the expansion's graph, and an alias for each access.
pub(crate) type Body<'s> = Box<dyn FnOnce(&Graph, &[SlotPtr]) -> Result<(), BoxError> + Send + 's>;

/// One expanding task, from its submission to its end.
pub(super) struct Expansion {
    pub(super) services: Stable<Services>,
    /// The scope that the task was submitted to.
    pub(super) parent: Stable<ScopeState>,
    pub(super) expansions: Arc<Expansions<Graph>>,
    pub(super) siblings: Arc<Siblings>,
    /// Orders the expansion among its siblings.
    pub(super) serial: u64,
    pub(super) section: Option<SectionTag>,
    /// Describes the tasks of the doors.
    pub(super) spec: Spec<'static>,
    pub(super) doors: Vec<Door>,
    pub(super) unstarted: Mutex<Option<Unstarted>>,
    /// From the body's return to the end.
    pub(super) graph: Mutex<Option<Box<Graph>>>,
}

/// What an expansion has until it begins.
pub(super) struct Unstarted {
    pub(super) body: Body<'static>,
    /// The end has the expanding task's name and place in the source.
    pub(super) end: Hold,
    /// For observers. Those of the tasks inside are still to be filled in.
    pub(super) serials: Option<ExpansionSerials>,
}

impl Expansion {
    /// Runs the body, on the calling worker.
    pub(super) fn begin(self: Arc<Self>) {
        let Unstarted { body, end, mut serials } =
            lock(&self.unstarted).take().expect("an expansion begins once");
        let graph = self.open_graph();
        let scope = graph.submitter.scope();
        let submitted_before = graph.submitter.pool.submitted();
        let mut aliases = Vec::with_capacity(self.doors.len());
        for door in 0..self.doors.len() {
            aliases.push(self.add_alias(&graph, door));
            if let Some(serials) = &mut serials {
                serials.doors[door].arrival = graph.submitter.pool.serial();
            }
        }
        let failure = self.run(body, &graph, &aliases, &end);
        for (door, &alias) in aliases.iter().enumerate() {
            let departure = self.submit_departure(&graph, door, alias, failure);
            if let Some(serials) = &mut serials {
                serials.doors[door].departure = departure.serial();
            }
        }
        if let Some(serials) = serials {
            graph.submitter.notify(|| ScopeEvent::Expanded { outer: self.parent, serials });
        }
        life::end_submission(&graph);
        graph.submitter.phase.set(Phase::Waiting);
        graph.submitter.room_until.set(0);
        self.expansions.count(scope, graph.submitter.pool.submitted() - submitted_before);
        *lock(&self.graph) = Some(graph);
        self.siblings.note_counted();
        self.admit_siblings();
        let services = self.services;
        scope.when_drained(Box::new(move || door::release(&services.team, end)));
    }

    /// Lets as many of the parent's expansions begin as may now.
    pub(super) fn admit_siblings(&self) {
        let team = &self.services.team;
        while let Some(beginning) = self.siblings.admit(team.size(), || self.expansions.has_room())
        {
            door::release(team, beginning);
        }
    }

    fn open_graph(&self) -> Box<Graph> {
        let root = self.parent.root();
        let spare = self.expansions.take_graph();
        let graph = spare.unwrap_or_else(|| life::new_graph(self.services, Some(root)));
        graph.expansions.replace(Some(Arc::clone(&self.expansions)));
        let submitter = &graph.submitter;
        submitter.phase.set(Phase::Submitting);
        submitter.room_until.set(u64::MAX);
        submitter.home.set(Worker::with_current(&self.services.team, |worker| Some(worker?.near)));
        let scope = submitter.scope();
        scope.set_float_mode(root.float_mode());
        scope.nested.store(root.is_nested(), Relaxed);
        // SAFETY: A1; the ancestry is part of the root's state.
        scope.ancestry.move_under(Some(unsafe { Stable::new(&root.ancestry) }));
        let in_root =
            if self.parent == root { self.serial } else { self.parent.answers_for.load(Relaxed) };
        scope.answers_for.store(in_root, Relaxed);
        submitter.notify(|| ScopeEvent::Opened { next_serial: submitter.pool.serial() + 1 });
        if let Some(section) = self.section {
            graph.sections.inherit(section);
            submitter.set_annotation(Annotations::SECTION, true);
        }
        graph
    }

    /// Makes a door's alias, and submits its arrival.
    fn add_alias(self: &Arc<Self>, graph: &Graph, door: usize) -> SlotPtr {
        let Door { outer, bytes, .. } = self.doors[door];
        let alias = graph.new_slot(bytes);
        let read_only = if outer.mode.writes() { Traits::empty() } else { Traits::READ_ONLY };
        relations::add_traits(alias, Traits::ALIAS | read_only);
        let write = [Use::of(alias, Mode::Write)];
        let mut arrival = graph.submitter.pool.take_linked(&write);
        let hold = Hold::on(&mut arrival);
        let expansion = Arc::clone(self);
        // SAFETY: D2; this body is the arrival, which every task that names the alias follows.
        let body = move || unsafe { expansion.doors[door].arrive(alias) };
        // SAFETY: T1, as the task is not sealed; T3, as the body borrows nothing.
        unsafe {
            arrival.task.fill(self.spec.clone(), Flags::INTERNAL, Internal::new(body));
            tidy::seal(&graph.submitter, arrival, &write);
        }
        self.doors[door].set_arrival(&self.services.team, hold);
        alias
    }

    /// Runs the body, unless the scope has failed. Returns the body's own failure, if that is a section's.
    fn run(
        &self,
        body: Body<'_>,
        graph: &Graph,
        aliases: &[SlotPtr],
        end: &Hold,
    ) -> Option<FailureId> {
        let failures = &self.parent.failures;
        let outcome =
            catch(move || if failures.has_failed() { Ok(()) } else { body(graph, aliases) });
        let error = match outcome {
            Ok(Ok(())) => return None,
            Ok(Err(error)) => Error::task_failed(end.task().origin(), error),
            Err(panic) => {
                let fault = format_args!("panicked: {panic}");
                Error::of_task(ErrorKind::Panicked, end.task().origin(), fault)
            }
        };
        let Some(section) = self.section else {
            failures.fail(error);
            return None;
        };
        let failure = failures.fail_section(section.number, &error);
        // Unless the failure was the section's first, this drops the user's error.
        _ = catch(|| drop(error));
        Some(failure)
    }

    /// `failure` is the body's own, which spoils all that the expanding task writes.
    fn submit_departure(
        self: &Arc<Self>,
        graph: &Graph,
        door: usize,
        alias: SlotPtr,
        failure: Option<FailureId>,
    ) -> TaskRef {
        merge::into(graph, alias);
        let leaves = family::leaves(alias);
        let writes: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Write)).collect();
        if let Some(run) = door::leaves_per_gatherer(writes.len()) {
            for writes in writes.chunks(run) {
                internal::submit(graph, self.spec.clone(), Duty::Tidies, writes, || {});
            }
        }
        let expansion = Arc::clone(self);
        internal::submit(graph, self.spec.clone(), Duty::Tidies, &writes, move || {
            let spoiled_by = failure.or_else(|| leaves.iter().find_map(|leaf| leaf.spoiled_by()));
            expansion.doors[door].depart(&expansion.services.team, spoiled_by);
        })
    }

    /// Drops what the expansion owns, once all its tasks have been returned, and lets others begin.
    pub(super) fn end(&self) {
        let mut graph = lock(&self.graph).take().expect("the body has returned");
        let scope = graph.submitter.scope();
        // The budget is the root's, which goes on.
        let mut charged = 0;
        graph.slots.for_each(|slot| charged += slot.charged_bytes.swap(0, Relaxed));
        life::clear_drained(&graph);
        scope.refund(charged);
        graph.expansions.take();
        graph.submitter.reclaim_slot();
        // A slot is as large as a block.
        let size = |graph: &Graph| (graph.submitter.pool.size() + graph.slots.extra_room()) as u64;
        if !self.expansions.may_keep(size(&graph)) {
            graph.submitter.pool.shrink();
            if graph.slots.extra_room() > 0 {
                // The table has been cleared, so nothing points into it (A1).
                graph.slots = SlotTable::default();
            }
        }
        let blocks = size(&graph);
        self.expansions.count_off(scope);
        self.expansions.put_back(graph, blocks);
        self.siblings.remove(self.serial);
        self.admit_siblings();
    }
}
