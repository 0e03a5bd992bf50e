//! The block that holds one task: its edges, its closure and its accesses.
//!
//! # Invariants
//! T1. A block has one owner at a time: the submitter until it seals the task; then no one; then
//!     the thread that finds the task ready, or to which that thread hands it; and the submitter
//!     again once the block is returned. Only the owner writes fields other than `edges`. `serial`
//!     is written by the submitter alone, which may therefore read it at any time. A stall report
//!     may read the name, place and flags of a task that waits or runs; see `ScopeState::blocks`.
//! T2. From `fill` until the job is dropped, `job` holds a job of the type that `methods` describe.
//! T3. What a job or a name borrows outlives its scope, which ends after all its tasks.
//! T4. Every `Node` is the start of a `Task`, and each pointer to one was made from the task's.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use neardag_schedulers::{Costs, WorkerId, ZoneId};

use super::access::Use;
use super::context::ExecutionContext;
use super::job::{INLINE_ALIGNMENT, INLINE_BYTES, Job, JobMethods, JobPart, fits_inline, locate};
use super::node::{Node, NodePtr};
use super::protocol::edges::Closed;
use super::protocol::page::Room;
use super::scope_state::ScopeState;
use super::slot::SlotPtr;
use super::spec::{Affinity, Spec};
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Origin};
use crate::support::platform::{prefetch_to_read, prefetch_to_write};
use crate::support::source_line::SourceLine;
use crate::support::sync::INLINE_EDGES;

pub(crate) type TaskPtr = Stable<Task>;

bitflags::bitflags! {
    /// The ways in which a task departs from the common case.
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct Flags: u32 {
        /// The task may write data that the scope owns, which must be allocated first and measured
        /// afterwards. It is `LISTED`.
        const TENDS_DATA = 1;
        /// The task must hold the locks of `Rare::commuted` while it runs.
        const COMMUTES = 1 << 1;
        /// The task tidies up, and so runs whatever has failed.
        const ALWAYS_RUNS = 1 << 2;
        /// The task is the runtime's own, and statistics leave it out.
        const INTERNAL = 1 << 3;
        /// The task has no body, and finishes as soon as it is ready.
        const GATE = 1 << 4;
        /// The task goes to its executor, and not to the workers.
        const EXTERNAL = 1 << 5;
        /// The task's job is a `Recurrence`.
        const RECURRING = 1 << 6;
        /// The task must run on its zone.
        const BOUND = 1 << 7;
        /// The task would best run on its zone.
        const HINTED = 1 << 8;
        /// `Rare::uses` lists the task's undivided data, which its job may not name.
        const LISTED = 1 << 9;
        /// `Rare::section` is set.
        const IN_SECTION = 1 << 10;
        /// `Rare::name` is set.
        const OWNED_NAME = 1 << 11;
        /// `Rare::cost` is set.
        const HAS_COST = 1 << 12;
        /// The task `TENDS_DATA`, but none of them can change its size.
        const FIXED_SIZES = 1 << 13;
        /// The task is `BOUND`, and to the one worker in `Rare::worker`.
        const TIED = 1 << 14;
        /// The task's body may be suspended, and resumed by a later worker. It `TENDS_DATA`.
        const DEFERRED = 1 << 15;
        /// The task's time is added to that of the data which it writes. It `TENDS_DATA`.
        const TIMED = 1 << 16;
        /// The block is a column or a relay of a series, and belongs to no pool.
        const POINT = 1 << 17;
    }
}

/// Names one of a runtime's executors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExecutorId(pub(super) u8);

/// A block keeps room for a job up to this size from one task to the next.
const KEPT_OVERFLOW_BYTES: usize = 4096;

#[repr(C, align(32))]
struct JobRoom([MaybeUninit<u8>; INLINE_BYTES]);

/// Four cache lines. Workers write only the first, and seldom read the last.
#[repr(C, align(128))]
pub(crate) struct Task {
    pub(crate) node: Node,

    methods: Cell<&'static JobMethods>,
    pub(crate) scope: Stable<ScopeState>,
    priority: Cell<i64>,
    /// Atomic only so that a stall report may read them; the owner alone writes.
    flags: AtomicU32,
    /// The zone that the program asked for; or else, for a `POINT`, its home worker.
    zone: Cell<u16>,
    executor: Cell<ExecutorId>,
    job: UnsafeCell<JobRoom>,

    name: Cell<*const str>,
    location: Cell<SourceLine>,
    rare: OnceCell<Box<Rare>>,
}

const _: () = assert!(size_of::<Task>() == 256 || size_of::<usize>() != 8);
const _: () = assert!(align_of::<JobRoom>() == INLINE_ALIGNMENT);

// SAFETY: T1, and jobs are `Send`.
unsafe impl Send for Task {}
// SAFETY: T1.
unsafe impl Sync for Task {}

/// State that few tasks need. It stays with the block, so that reusing it allocates nothing.
#[derive(Default)]
pub(crate) struct Rare {
    /// The number of the task's innermost section.
    pub(crate) section: Cell<u64>,
    /// The data that the task commutes on. The worker empties the list as it gives their locks up.
    pub(crate) commuted: RefCell<Vec<SlotPtr>>,
    pub(crate) holds_locks: Cell<bool>,
    pub(crate) uses: RefCell<Vec<Use>>,
    /// For an internal task, the serial number of the newest of the program's tasks that it stands
    /// for; or zero. Skipping the internal task counts as skipping that one.
    pub(crate) answers_for: Cell<u64>,
    /// A recurring task's successors, if its job cannot hold them.
    pub(crate) successors: RefCell<Vec<TaskPtr>>,
    worker: Cell<usize>,
    cost: Cell<f64>,
    name: RefCell<String>,
    /// Only its spare capacity is used: for a job that the block cannot hold.
    overflow: RefCell<Vec<u8>>,
}

impl Stable<Task> {
    #[inline(always)]
    pub(crate) fn as_node(self) -> NodePtr {
        // SAFETY: T4; a task starts with its node.
        unsafe { self.cast() }
    }
}

impl Stable<Node> {
    #[inline(always)]
    pub(crate) fn as_task(self) -> TaskPtr {
        // SAFETY: T4.
        unsafe { self.cast() }
    }
}

impl Task {
    pub(super) fn new(scope: Stable<ScopeState>) -> Self {
        Self {
            node: Node::new(),
            methods: Cell::new(&const { JobMethods::of::<()>() }),
            scope,
            priority: Cell::new(0),
            flags: AtomicU32::new(0),
            zone: Cell::new(0),
            executor: Cell::new(ExecutorId(0)),
            job: UnsafeCell::new(JobRoom([MaybeUninit::uninit(); INLINE_BYTES])),
            name: Cell::new(""),
            location: Cell::new(SourceLine::caller()),
            rare: OnceCell::new(),
        }
    }

    /// Puts a task in this block.
    ///
    /// # Safety
    /// The caller must own the block (T1), and T3 must hold for `spec` and `job`.
    #[inline(always)]
    pub(crate) unsafe fn fill<J: Job>(&self, spec: Spec<'_>, mut flags: Flags, job: J) {
        self.methods.set(&const { JobMethods::of::<J>() });
        self.priority.set(spec.priority);
        self.location.set(spec.location);
        match spec.name {
            Cow::Borrowed(name) => self.name.set(name),
            Cow::Owned(name) => {
                self.rare().name.replace(name);
                flags |= Flags::OWNED_NAME;
            }
        }
        if let Some(affinity) = spec.affinity {
            let (zone, strictness) = match affinity {
                Affinity::Near(zone) => (zone, Flags::HINTED),
                Affinity::Bound(zone) => (zone, Flags::BOUND),
                Affinity::Worker(worker) => (self.tie_to(worker), Flags::BOUND | Flags::TIED),
            };
            self.zone.set(zone.0 as u16);
            flags |= strictness;
        }
        if let Some(cost) = spec.cost {
            self.rare().cost.set(cost);
            flags |= Flags::HAS_COST;
        }
        self.flags.store(flags.bits(), Relaxed);
        let room = self.room();
        // SAFETY: T1; the room, or the one that it is made to point to, suits a `J`.
        unsafe {
            if !fits_inline::<J>() {
                room.cast::<*mut u8>().write(self.overflow(size_of::<J>(), align_of::<J>()));
            }
            locate::<J>(room).write(job);
        }
    }

    /// Gives a column or a relay its home.
    #[inline(always)]
    pub(super) fn set_home(&self, worker: u16) {
        self.zone.set(worker);
    }

    /// The worker that a point keeps from launch to launch, unless the program has asked for a zone.
    #[inline(always)]
    pub(crate) fn home(&self) -> Option<WorkerId> {
        let flags = self.flags() & (Flags::POINT | Flags::HINTED | Flags::BOUND);
        (flags == Flags::POINT).then(|| WorkerId(self.zone.get().into()))
    }

    /// Gives a column what a policy may ask of its point, from the launch's `gate`.
    ///
    /// # Safety
    /// The caller must own the block (T1), and the gate must be held for as long as the point's turn lasts.
    #[inline(always)]
    pub(super) unsafe fn describe_as(&self, gate: &Self, home: u16) {
        const RARE: Flags =
            Flags::HINTED.union(Flags::BOUND).union(Flags::HAS_COST).union(Flags::OWNED_NAME);
        self.priority.set(gate.priority());
        self.name.set(gate.name.get());
        self.location.set(gate.location());
        self.flags.store(Flags::POINT.bits(), Relaxed);
        self.set_home(home);
        if gate.has(RARE) {
            self.describe_rare(gate);
        }
    }

    #[cold]
    fn describe_rare(&self, gate: &Self) {
        self.name.set(gate.name());
        if gate.zone().is_some() {
            self.zone.set(gate.zone.get());
        }
        if let Some(cost) = gate.cost() {
            self.rare().cost.set(cost);
        }
        self.add_flags(gate.flags() & (Flags::HINTED | Flags::BOUND | Flags::HAS_COST));
    }

    /// Returns the worker's zone.
    #[cold]
    fn tie_to(&self, worker: WorkerId) -> ZoneId {
        self.rare().worker.set(worker.0);
        self.scope.machine.crew.zone(worker)
    }

    /// The one worker that may run the task, if it is tied to one.
    #[inline]
    pub(crate) fn worker(&self) -> Option<WorkerId> {
        self.has(Flags::TIED).then(|| WorkerId(self.rare().worker.get()))
    }

    #[inline(always)]
    fn room(&self) -> *mut u8 {
        self.job.get().cast()
    }

    fn overflow(&self, bytes: usize, align: usize) -> *mut u8 {
        let mut room = self.rare().overflow.borrow_mut();
        room.shrink_to(KEPT_OVERFLOW_BYTES.max(bytes + align));
        room.reserve_exact(bytes + align);
        let start = room.as_mut_ptr();
        start.wrapping_add(start.addr().wrapping_neg() % align)
    }

    /// Runs the body. If that succeeds the job is gone; if it fails or panics, the accesses remain
    /// until [`drop_accesses`](Self::drop_accesses).
    ///
    /// # Safety
    /// The caller must own the ready task (T1), whose body must still be there (T2).
    #[inline(always)]
    pub(crate) unsafe fn run(&self, context: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: T1, T2.
        unsafe { (self.methods.get().run)(self.room(), context) }
    }

    /// Drops the body without running it. The accesses remain, even if that panics.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn drop_body(&self) {
        // SAFETY: T1, T2.
        unsafe { (self.methods.get().drop)(self.room(), JobPart::Body) }
    }

    /// # Safety
    /// The caller must own the task (T1), of whose job just the accesses must remain (T2).
    pub(crate) unsafe fn drop_accesses(&self) {
        // SAFETY: T1, T2.
        unsafe { (self.methods.get().drop)(self.room(), JobPart::Accesses) }
    }

    /// Visits the accesses as the program wrote them.
    ///
    /// # Safety
    /// The caller must own the task (T1), whose accesses must still be there (T2).
    pub(crate) unsafe fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        // SAFETY: T1, T2.
        unsafe { (self.methods.get().each_use)(self.room(), visit) }
    }

    /// Visits the undivided data that the task touches.
    ///
    /// # Safety
    /// As for [`each_use`](Self::each_use); but a task that is `LISTED` need not have its job.
    pub(crate) unsafe fn each_leaf(&self, visit: &mut dyn FnMut(Use)) {
        if self.has(Flags::LISTED) {
            self.rare().uses.borrow().iter().copied().for_each(visit);
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.each_use(visit) }
        }
    }

    /// Lists the undivided data that the task touches, in place of those that its job names.
    #[inline]
    pub(crate) fn list_leaves(&self, leaves: &[Use]) {
        let mut uses = self.rare().uses.borrow_mut();
        uses.clear();
        uses.extend_from_slice(leaves);
        self.add_flags(Flags::LISTED);
    }

    /// Writes a snapshot of each undivided access from `offset` on, and returns where they end.
    ///
    /// # Safety
    /// As for [`each_leaf`](Self::each_leaf).
    #[inline(always)]
    pub(crate) unsafe fn put_snapshots(&self, page: Room<'_>, mut offset: usize) -> usize {
        if !self.has(Flags::LISTED) {
            // SAFETY: T1, T2.
            return unsafe { (self.methods.get().put_snapshots)(self.room(), page, offset) };
        }
        for used in self.rare().uses.borrow().iter() {
            used.put_snapshot(page, &mut offset);
        }
        offset
    }

    /// The zone from which the task's data cost least.
    ///
    /// # Safety
    /// As for [`each_use`](Self::each_use).
    #[inline]
    pub(crate) unsafe fn best_zone(&self, costs: &Costs) -> Option<ZoneId> {
        // SAFETY: T1, T2.
        unsafe { (self.methods.get().best_zone)(self.room(), costs) }
    }

    /// # Safety
    /// The job must be a `J` (T2).
    #[inline]
    pub(crate) unsafe fn job<J>(&self) -> *mut J {
        // SAFETY: the caller's promise.
        unsafe { locate(self.room()) }
    }

    #[inline(always)]
    pub(crate) fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// Whether the task has any of `flags`.
    #[inline(always)]
    pub(crate) fn has(&self, flags: Flags) -> bool {
        self.flags().intersects(flags)
    }

    #[inline]
    pub(crate) fn add_flags(&self, flags: Flags) {
        self.flags.store((self.flags() | flags).bits(), Relaxed);
    }

    /// Who runs the task, unless the workers do.
    #[inline]
    pub(crate) fn executor(&self) -> Option<ExecutorId> {
        self.has(Flags::EXTERNAL).then(|| self.executor.get())
    }

    pub(crate) fn set_executor(&self, executor: Option<ExecutorId>) {
        let mut flags = self.flags();
        flags.set(Flags::EXTERNAL, executor.is_some());
        self.flags.store(flags.bits(), Relaxed);
        if let Some(executor) = executor {
            self.executor.set(executor);
        }
    }

    #[inline]
    pub(crate) fn priority(&self) -> i64 {
        self.priority.get()
    }

    #[inline]
    pub(crate) fn set_priority(&self, priority: i64) {
        self.priority.set(priority);
    }

    /// The zone that the program asked for.
    #[inline]
    pub(crate) fn zone(&self) -> Option<ZoneId> {
        self.has(Flags::HINTED | Flags::BOUND).then(|| ZoneId(self.zone.get().into()))
    }

    #[inline]
    pub(crate) fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    pub(crate) fn cost(&self) -> Option<f64> {
        self.has(Flags::HAS_COST).then(|| self.rare().cost.get())
    }

    #[inline]
    pub(crate) fn name(&self) -> &str {
        let name = if self.has(Flags::OWNED_NAME) {
            // SAFETY: T1; the name stays as it is until the block is filled again.
            std::ptr::from_ref(unsafe { &*self.rare().name.as_ptr() }.as_str())
        } else {
            self.name.get()
        };
        // SAFETY: T1 and T3.
        unsafe { &*name }
    }

    #[inline]
    pub(crate) fn location(&self) -> SourceLine {
        self.location.get()
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin { name: self.name().to_owned(), is_call: false, location: self.location() }
    }

    /// Starts to fetch what finishing this task will touch, so that the body hides the wait.
    #[inline(always)]
    pub(crate) fn prefetch_successors(&self) {
        let count = self.node.edges.len();
        if count == 0 {
            return;
        }
        let first = self.node.edges.peek(0);
        prefetch_to_write(first);
        // The first is the likeliest to run next.
        prefetch_to_read(first.wrapping_byte_add(64));
        prefetch_to_read(first.wrapping_byte_add(128));
        for index in 1..INLINE_EDGES {
            if index >= count {
                break;
            }
            prefetch_to_write(self.node.edges.peek(index));
        }
    }

    /// Starts to fetch what running this task will read.
    #[inline(always)]
    pub(crate) fn prefetch_job(&self) {
        prefetch_to_read(self.room().wrapping_add(32));
    }
}

/// Starts to fetch a block, which may be null, for a submitter that is going to fill it.
#[inline(always)]
pub(super) fn prefetch_to_fill(block: *mut Node) {
    for line in 0..size_of::<Task>() / 64 {
        prefetch_to_write(block.wrapping_byte_add(64 * line));
    }
}

/// Calls `visit` with each task that waits for the one that closed.
#[inline(always)]
pub(crate) fn each_successor(closed: &Closed<'_, Node>, mut visit: impl FnMut(TaskPtr)) {
    closed.for_each(
        #[inline(always)]
        // SAFETY: T4; every entry came from `Node::precede`, and so is a node.
        |entry| visit(unsafe { Stable::from_ptr(entry).unwrap_unchecked() }.as_task()),
    );
}
