//! The submitter's side of a scope: it makes tasks and links them. This is the common path.
//!
//! Only the submitter's thread uses a [`Graph`], so none of it is locked.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::placement::Place;
use neardag_schedulers::{WorkerId, ZoneId};

use super::burst::Burst;
use super::held::HeldValues;
use super::learn::Lessons;
use super::section::OpenSection;
use super::shared::Shared;
use crate::arena::{Arena, Stable};
use crate::data::reduction::{ReductionPtr, ReductionState};
use crate::data::slot::{Mode, Slot, SlotPtr, Use};
use crate::device::residence::Residence;
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::support::sanitizer;
use crate::sync::lock;
use crate::task::block::{Job, Spec, TaskPtr, TaskRef, flag};
use crate::task::pool::Pool;
use crate::task::token::Token;
use crate::worker::outside;
use crate::{Error, ErrorKind};

/// A bodiless task that is still collecting predecessors. It is outside the window until closed.
#[derive(Clone, Copy)]
pub(crate) struct Gather {
    task: TaskPtr,
    edges: u32,
}

/// A gather is chained to a new one here, long before its count could wrap.
const MOST_GATHERED: u32 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Submitting,
    /// The submitter's thread may be running the scope's tasks.
    Waiting,
    /// The scope is dropping what it owns.
    Ending,
}

pub(crate) struct Graph {
    pub(crate) shared: Stable<Shared>,
    pub(crate) shared_owner: Arc<Shared>,
    pub(crate) pool: Pool,
    /// The window has room while `submitted` is below this. Zero forces a closer look.
    pub(super) room_until: Cell<u64>,
    stamp: Cell<u64>,
    /// The number of open sections, inspections and recordings, which keep tasks off the common
    /// path. ThreadSanitizer counts as one more.
    pub(crate) restrictions: Cell<usize>,
    /// For each recording that is being made, the writes that it has so far.
    pub(crate) recordings: RefCell<Vec<Vec<Use>>>,
    pub(super) phase: Cell<Phase>,
    /// The worker whose place the submitter has, or is nearest to.
    pub(super) home: Cell<Option<WorkerId>>,
    /// Whether the opener has left the seat for good, as bound tasks need pinned threads.
    pub(super) unseated: Cell<bool>,
    /// Whether placement is to learn from the next task.
    pub(crate) watching: Cell<bool>,
    pub(super) lessons: RefCell<Lessons>,
    pub(super) burst: Cell<Burst>,
    pub(super) slots: Arena<Slot>,
    pub(super) free_slots: RefCell<Vec<SlotPtr>>,
    pub(super) sections: RefCell<Vec<OpenSection>>,
    pub(super) inspected: RefCell<Vec<SlotPtr>>,
    pub(super) reduction_states: Arena<ReductionState>,
    pub(super) reductions: RefCell<Vec<ReductionPtr>>,
    pub(crate) residence: Residence,
    /// Values that must last until the scope ends.
    pub(crate) held: HeldValues,
    /// Those that the program can borrow, and that are therefore dropped last.
    pub(super) kept: HeldValues,
    /// Lists that are kept only so that they need not be allocated again.
    pub(super) named: Cell<Vec<Use>>,
    pub(super) leaves: Cell<Vec<Use>>,
    pub(crate) launching: Cell<Vec<(TaskPtr, u32)>>,
}

/// A job of our own. It names no data, because what it touches is resolved already.
struct Chore<F>(F);

impl<F: FnOnce() + Send> Job for Chore<F> {
    unsafe fn run(self, _: &Site) -> Result<(), BoxError> {
        self.0();
        Ok(())
    }

    fn each_use(&self, _: &mut impl FnMut(Use)) {}
}

impl Graph {
    /// `shared` must also be held by the runtime's core.
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            // SAFETY: A1; the core keeps every scope state.
            shared: unsafe { Stable::new(&*shared) },
            shared_owner: shared,
            pool: Pool::default(),
            room_until: Cell::new(0),
            stamp: Cell::new(0),
            restrictions: Cell::new(sanitizer::is_present().into()),
            recordings: RefCell::default(),
            phase: Cell::new(Phase::Submitting),
            home: Cell::new(None),
            unseated: Cell::new(false),
            watching: Cell::new(false),
            lessons: RefCell::default(),
            burst: Cell::default(),
            slots: Arena::default(),
            free_slots: RefCell::default(),
            sections: RefCell::default(),
            inspected: RefCell::default(),
            reduction_states: Arena::default(),
            reductions: RefCell::default(),
            residence: Residence::default(),
            held: HeldValues::default(),
            kept: HeldValues::default(),
            named: Cell::default(),
            leaves: Cell::default(),
            launching: Cell::default(),
        }
    }

    /// A slot that no task uses, for a datum of `bytes`.
    pub(crate) fn new_slot(&self, bytes: u64) -> SlotPtr {
        self.assert_not_ending();
        let mut free = self.free_slots.borrow_mut();
        if free.is_empty() {
            std::mem::swap(&mut *free, &mut *lock(&self.shared.freed));
        }
        let slot = free.pop().unwrap_or_else(|| self.slots.add(Slot::new()));
        slot.set_bytes(bytes);
        slot.set_place(Place::UNKNOWN);
        slot.set_address(0);
        slot.set_votes(Default::default());
        slot
    }

    pub(super) fn assert_not_ending(&self) {
        assert!(self.phase.get() != Phase::Ending, "a scope was used while it dropped its data");
    }

    /// Fails the scope. In a forked child it has failed already, and its lock may be held.
    pub(crate) fn fail(&self, error: Error) {
        if error.kind() != ErrorKind::Forked {
            self.shared.failures.fail(error);
        }
    }

    /// Whether `result` is a success. If not, the scope fails with it.
    pub(crate) fn succeeded(&self, result: Result<(), Error>) -> bool {
        result.map_err(|error| self.fail(error)).is_ok()
    }

    #[inline]
    pub(crate) fn new_stamp(&self) -> u64 {
        self.stamp.set(self.stamp.get() + 1);
        self.stamp.get()
    }

    /// Submits one of the program's tasks, or drops it if the scope has failed or fails now.
    ///
    /// # Safety
    /// T3: what `spec` and `job` borrow must outlive the scope.
    #[inline]
    pub(crate) unsafe fn submit<J: Job>(&self, spec: Spec<'_>, job: J) {
        let full = self.submitted() >= self.room_until.get();
        if (full || self.shared.failures.has_failed()) && self.admit(spec.location).is_err() {
            return;
        }
        if self.watching.get() {
            self.observe(&|mut visit| job.each_use(&mut visit));
        }
        let stamp = self.new_stamp();
        let mut usual = self.restrictions.get() == 0;
        job.each_use(&mut |Use { slot, generation, mode }| {
            usual &= matches!(mode, Mode::Read | Mode::Write)
                && slot.ledger.is_usual(generation)
                && slot.ledger.stamp.replace(stamp) != stamp;
        });
        if !usual {
            // SAFETY: the caller's promise.
            return unsafe { self.submit_carefully(spec, job) };
        }
        let task = self.pool.take(self.shared);
        let mut edges = 0;
        job.each_use(&mut |Use { slot, mode, .. }| {
            let history = &slot.ledger.history;
            edges += match mode {
                Mode::Read => history.read(task, self),
                _ => history.write(task, self),
            };
        });
        // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
        unsafe { task.fill(spec, job) };
        self.seal(task, edges);
    }

    /// # Safety
    /// As for [`submit`](Self::submit).
    #[inline(never)]
    unsafe fn submit_carefully<J: Job>(&self, spec: Spec<'_>, job: J) {
        let mut named = self.named.take();
        named.clear();
        job.each_use(&mut |used| named.push(used));
        match self.check_not_recording(&spec).and_then(|()| self.prepare(&named, &spec)) {
            Ok(()) => {
                let task = self.pool.take(self.shared);
                let spec = Spec { priority: self.offset(spec.priority), ..spec };
                // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
                unsafe { task.fill(spec, job) };
                self.link_carefully(task, &named);
            }
            Err(error) => self.fail(error),
        }
        self.named.set(named);
    }

    /// Submits a task of our own over undivided data, even if the window is full.
    ///
    /// # Safety
    /// T3: what `chore` borrows must outlive the scope.
    #[track_caller]
    pub(crate) unsafe fn borrowing_chore(
        &self,
        name: &'static str,
        flags: u32,
        leaves: impl Iterator<Item = Use> + Clone,
        chore: impl FnOnce() + Send,
    ) -> TaskRef {
        // SAFETY: the caller's promise.
        let task = unsafe { self.new_chore(Spec::named(name), flags, leaves.clone(), chore) };
        self.seal_chore(task, leaves)
    }

    /// # Safety
    /// As for [`borrowing_chore`](Self::borrowing_chore).
    unsafe fn new_chore(
        &self,
        spec: Spec<'static>,
        flags: u32,
        leaves: impl Iterator<Item = Use>,
        chore: impl FnOnce() + Send,
    ) -> TaskPtr {
        let task = self.pool.take(self.shared);
        // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
        unsafe { task.fill(spec, Chore(chore)) };
        task.add_flags(flags | flag::INTERNAL);
        if task.has(flag::CAREFUL) {
            self.describe(task, leaves, None);
        } else if self.shared.core.tracer.is_some() || sanitizer::is_present() {
            task.rare().uses.replace(leaves.collect());
            sanitizer::release(task.address());
        }
        task
    }

    fn seal_chore(&self, task: TaskPtr, leaves: impl Iterator<Item = Use>) -> TaskRef {
        let submitted = TaskRef::new(task);
        self.seal(task, leaves.map(|leaf| self.link_leaf(task, leaf)).sum());
        submitted
    }

    /// Submits the merge of a reduction declared at `location`; see `Rare::answers_for`.
    pub(super) fn merge_chore(
        &self,
        location: &'static std::panic::Location<'static>,
        answers_for: u64,
        leaves: &[Use],
        merge: impl FnOnce() + Send + 'static,
    ) {
        let spec = Spec { location, ..Spec::named("merge") };
        // SAFETY: T3; it borrows nothing.
        let task = unsafe { self.new_chore(spec, flag::CAREFUL, leaves.iter().copied(), merge) };
        task.rare().answers_for.set(answers_for);
        self.seal_chore(task, leaves.iter().copied());
    }

    /// As [`borrowing_chore`](Self::borrowing_chore), for one that borrows nothing.
    #[track_caller]
    pub(crate) fn chore(
        &self,
        name: &'static str,
        flags: u32,
        leaves: impl Iterator<Item = Use> + Clone,
        chore: impl FnOnce() + Send + 'static,
    ) {
        // SAFETY: T3; it borrows nothing.
        unsafe { self.borrowing_chore(name, flags, leaves, chore) };
    }

    /// Makes `task` wait for `earlier`, and returns how many edges that took: one or none.
    #[inline]
    pub(crate) fn link(&self, earlier: Option<TaskRef>, task: TaskPtr) -> u32 {
        earlier.and_then(TaskRef::get).map_or(0, |earlier| earlier.precede(task, &self.pool.chunks))
    }

    /// Gives up a filled task, to which `edges` edges lead.
    #[inline]
    pub(crate) fn seal(&self, task: TaskPtr, edges: u32) {
        if self.seal_quietly(task, edges) {
            // SAFETY: T1; we found the task ready, and it was just filled.
            self.launch(unsafe { Token::new(task) });
        }
    }

    /// The same, but if the task is ready, it returns true and the task is still the caller's.
    #[inline]
    pub(crate) fn seal_quietly(&self, task: TaskPtr, edges: u32) -> bool {
        self.count_submitted();
        task.edges.seal(edges)
    }

    /// Tasks sealed, by this scope and those that it has served before.
    #[inline]
    pub(crate) fn submitted(&self) -> u64 {
        self.shared.submitted.load(Relaxed)
    }

    #[inline]
    fn count_submitted(&self) {
        self.shared.submitted.store(self.submitted() + 1, Relaxed);
    }

    /// Submits the merge of every open reduction.
    pub(crate) fn merge_all(&self) {
        self.reductions.borrow().iter().for_each(|&reduction| self.merge(reduction));
    }

    #[inline(never)]
    fn launch(&self, token: Token) {
        // A user's policy runs here, in the middle of a call on the scope, and must not make another.
        let (phase, room_until) = (self.phase.replace(Phase::Waiting), self.room_until.take());
        self.shared.core.announce(outside::enqueue(token, self.home.get()));
        self.phase.set(phase);
        self.room_until.set(room_until);
    }

    /// Gives a task a zone, as `flag::HINTED` or `flag::BOUND`, or fails the scope if it cannot.
    pub(crate) fn steer(&self, spec: &mut Spec<'_>, zone: ZoneId, strictness: u32) {
        let (core, strict) = (self.shared.core, strictness == flag::BOUND);
        let fault = match core.bound.has_workers(zone) {
            None => "does not exist",
            Some(false) if strict => "has no workers",
            _ if strict && self.shared.is_nested() => "a nested scope cannot keep it on",
            _ => {
                if strict && !self.unseated.replace(true) {
                    // The seat is lent only while one scope is open.
                    core.seat.open(&core);
                }
                return spec.zone = Some((zone, strictness));
            }
        };
        let fault = format_args!("asks for zone {}, which {fault}", zone.0);
        self.fail(Error::of_task(ErrorKind::Misuse, spec.origin(), fault));
    }

    fn new_gather(&self) -> Gather {
        let task = self.pool.take(self.shared);
        // SAFETY: T1, as the task is not sealed; it borrows nothing.
        unsafe { task.fill(Spec::named(""), ()) };
        task.add_flags(flag::BODILESS);
        Gather { task, edges: 0 }
    }

    /// Makes the gather in `place` wait for `task` too, starting one if there is none.
    #[inline(never)]
    pub(crate) fn gather(&self, place: &Cell<Option<Gather>>, task: TaskPtr) {
        let mut gather = place.get().unwrap_or_else(|| self.new_gather());
        if gather.edges == MOST_GATHERED {
            let full = std::mem::replace(&mut gather, self.new_gather());
            gather.edges = self.link(self.close(full), gather.task);
        }
        gather.edges += task.precede(gather.task, &self.pool.chunks);
        place.set(Some(gather));
    }

    /// Stops a gather collecting. Returns it as a task to wait for, unless it is done already.
    pub(crate) fn close(&self, Gather { task, edges }: Gather) -> Option<TaskRef> {
        let closed = TaskRef::new(task);
        if task.edges.seal(edges) {
            task.edges.close();
            self.pool.put_back(task);
            return None;
        }
        self.count_submitted();
        Some(closed)
    }

    /// Makes all later accesses to `slot` wait for all earlier ones.
    pub(crate) fn fence(&self, slot: SlotPtr) {
        let Gather { task, .. } = self.new_gather();
        let edges = slot.ledger.history.write(task, self);
        self.close(Gather { task, edges });
    }
}
