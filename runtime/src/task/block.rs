//! The block that holds one task: its edges, its closure and its accesses.
//!
//! # Invariants
//! T1. A block has one owner at a time: the submitter until it seals the task; then no one; then
//!     the thread that finds the task ready, or to which that thread hands it; and the submitter
//!     again once the block is returned. Only the owner writes fields other than `edges`. `serial`
//!     is written by the submitter alone, which may therefore read it at any time. A stall report
//!     may read the name, place and flags of a task that waits or runs; see `pool::Blocks`.
//! T2. From `fill` until the job is run or discarded, `payload` holds a job of the type that
//!     `kind` describes.
//! T3. What a job or a name borrows outlives its scope, which ends after all its tasks.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use neardag_schedulers::placement::Place;
use neardag_schedulers::{Costs, ZoneId};
use smallvec::SmallVec;

use crate::arena::Stable;
use crate::data::slot::Use;
use crate::error::{BoxError, Origin};
use crate::numa::site::Site;
use crate::platform::{prefetch_to_read, prefetch_to_write};
use crate::protocol::edges::{Closed, Edges, SpareChunks};
use crate::protocol::page::Room;
use crate::scope::failure::SectionState;
use crate::scope::shared::Shared;
use crate::trace::record::{FIRST_ACCESS, put_access};

pub(crate) type TaskPtr = Stable<Task>;

/// What a task does.
pub(crate) trait Job: Send {
    /// # Safety
    /// The task's dependencies must be met, and `site` must be where it runs.
    unsafe fn run(self, site: &Site) -> Result<(), BoxError>;

    fn each_use(&self, visit: &mut impl FnMut(Use));
}

/// The ways in which a task departs from the common path.
pub(crate) mod flag {
    /// `Rare::uses` lists its data, and it may be in a section or write data that we own.
    pub(crate) const CAREFUL: u32 = 1;
    /// It must hold its turn on some data before it runs.
    pub(crate) const COMMUTES: u32 = 1 << 1;
    /// It tidies up, and so runs whatever has failed.
    pub(crate) const ALWAYS: u32 = 1 << 2;
    /// It is ours, and statistics leave it out.
    pub(crate) const INTERNAL: u32 = 1 << 3;
    /// It only gathers edges, and never reaches a queue.
    pub(crate) const BODILESS: u32 = 1 << 4;
    /// Its payload is a `Recurrence`.
    pub(crate) const RECURRING: u32 = 1 << 5;
    /// Its name is in `Rare`.
    pub(crate) const OWNED_NAME: u32 = 1 << 6;
    /// It has a cost in `Rare`.
    pub(crate) const COSTED: u32 = 1 << 7;
    /// It would best run on `zone`.
    pub(crate) const HINTED: u32 = 1 << 8;
    /// It must run on `zone`.
    pub(crate) const BOUND: u32 = 1 << 9;
    /// With `BODILESS`: the communication thread finishes it; see `ranks::errand`.
    pub(crate) const ERRAND: u32 = 1 << 10;
    /// With `BODILESS`: the device's threads take it; see `device::job`.
    pub(crate) const DEVICE: u32 = 1 << 11;
    /// The flags that matter to the worker that runs the task.
    pub(crate) const NEEDS_CARE: u32 = CAREFUL | COMMUTES | ALWAYS | INTERNAL;
}

/// What a program says about a task, beside its accesses and body.
#[derive(Clone)]
pub(crate) struct Spec<'s> {
    pub(crate) name: Cow<'s, str>,
    /// Whether it describes a call on the scope, for that call's errors.
    pub(crate) is_call: bool,
    pub(crate) priority: i64,
    pub(crate) cost: Option<f64>,
    /// With `flag::HINTED` or `flag::BOUND`.
    pub(crate) zone: Option<(ZoneId, u32)>,
    pub(crate) location: &'static Location<'static>,
}

impl<'s> Spec<'s> {
    #[inline]
    #[track_caller]
    pub(crate) fn named(name: impl Into<Cow<'s, str>>) -> Self {
        Self {
            name: name.into(),
            is_call: false,
            priority: 0,
            cost: None,
            zone: None,
            location: Location::caller(),
        }
    }

    /// Describes a call of the method `name`.
    #[track_caller]
    pub(crate) fn of_call(name: &'static str) -> Self {
        Self { is_call: true, ..Self::named(name) }
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin { name: self.name.to_string(), is_call: self.is_call, location: self.location }
    }
}

const PAYLOAD_BYTES: usize = 128;
/// A block keeps room for a job up to this size from one task to the next.
const KEPT_OVERFLOW_BYTES: usize = 4096;

#[repr(C, align(32))]
struct Payload([MaybeUninit<u8>; PAYLOAD_BYTES]);

/// Four cache lines. Workers write only the first, and seldom read the last.
#[repr(C, align(128))]
pub(crate) struct Task {
    pub(crate) edges: Edges<Task>,
    /// Tells this task from the block's earlier and later ones.
    pub(crate) serial: Cell<u64>,
    /// The next block in a list of free ones.
    pub(crate) next: Cell<Option<TaskPtr>>,

    kind: Cell<&'static Kind>,
    pub(crate) scope: Stable<Shared>,
    priority: Cell<i64>,
    /// Atomic only so that a stall report may read them; the owner alone writes.
    flags: AtomicU32,
    zone: Cell<u16>,
    payload: UnsafeCell<Payload>,

    name: Cell<*const str>,
    location: Cell<&'static Location<'static>>,
    rare: OnceCell<Box<Rare>>,
}

const _: () = assert!(size_of::<Task>() == 256 || size_of::<usize>() != 8);

// SAFETY: T1, and jobs are `Send`.
unsafe impl Send for Task {}
// SAFETY: T1.
unsafe impl Sync for Task {}

/// State that few tasks need. It stays with the block, so that reusing it allocates nothing.
#[derive(Default)]
pub(crate) struct Rare {
    /// The undivided data that the task touches, in order of address.
    pub(crate) uses: RefCell<Vec<Use>>,
    pub(crate) section: RefCell<Option<Arc<SectionState>>>,
    pub(crate) holds_turns: Cell<bool>,
    /// For a merge, the serial number of its newest contributor outside any section; else zero.
    pub(crate) answers_for: Cell<u64>,
    /// A recurring task's successors, if its payload cannot hold them.
    pub(crate) successors: RefCell<Vec<TaskPtr>>,
    cost: Cell<Option<f64>>,
    name: RefCell<String>,
    /// Only its spare capacity is used: for a job that the payload cannot hold.
    overflow: RefCell<Vec<u8>>,
}

/// A job's methods, on a pointer to a payload.
struct Kind {
    run: unsafe fn(*mut u8, &Site) -> Result<(), BoxError>,
    discard: unsafe fn(*mut u8),
    each_use: unsafe fn(*mut u8, &mut dyn FnMut(Use)),
    best_zone: unsafe fn(*mut u8, &Costs) -> Option<ZoneId>,
    put_accesses: unsafe fn(*mut u8, Room<'_>) -> usize,
}

const fn fits<J>() -> bool {
    size_of::<J>() <= PAYLOAD_BYTES && align_of::<J>() <= align_of::<Payload>()
}

/// # Safety
/// `payload` must hold a `J` or, if that does not fit, a pointer to one.
unsafe fn locate<J>(payload: *mut u8) -> *mut J {
    // SAFETY: the caller's promise.
    if fits::<J>() { payload.cast() } else { unsafe { payload.cast::<*mut J>().read() } }
}

impl Kind {
    const fn of<J: Job>() -> Self {
        Self {
            // SAFETY: T2; the caller gives the job up, and has met its dependencies.
            run: |payload, site| unsafe { locate::<J>(payload).read().run(site) },
            // SAFETY: T2; the caller gives the job up.
            discard: |payload| unsafe { locate::<J>(payload).drop_in_place() },
            // SAFETY: T2.
            each_use: |payload, mut visit| unsafe { (*locate::<J>(payload)).each_use(&mut visit) },
            // SAFETY: T2.
            best_zone: |payload, costs| best_zone(unsafe { &*locate::<J>(payload) }, costs),
            put_accesses: |payload, room| {
                // SAFETY: T2.
                let (job, mut offset) = (unsafe { &*locate::<J>(payload) }, FIRST_ACCESS);
                job.each_use(&mut |used| put_access(room, &mut offset, used));
                offset
            },
        }
    }
}

/// The zone from which the job's data cost least.
#[inline]
fn best_zone(job: &impl Job, costs: &Costs) -> Option<ZoneId> {
    // Most tasks have all their data placed alike, and need no weighing.
    let (mut all, mut any) = (u16::MAX, 0);
    job.each_use(&mut |used| {
        let Place(bits) = used.slot.place();
        (all, any) = (all & bits, any | bits);
    });
    if all == any { Place(all).zone().map(|zone| costs.nearest(zone)) } else { weigh(job, costs) }
}

#[inline(never)]
fn weigh(job: &impl Job, costs: &Costs) -> Option<ZoneId> {
    let mut located = SmallVec::<[_; 8]>::new();
    job.each_use(&mut |Use { slot, mode, .. }| {
        if let Some(zone) = slot.place().zone() {
            located.push((zone, Costs::weight(slot.bytes(), mode.writes())));
        }
    });
    costs.best(&located)
}

impl Job for () {
    unsafe fn run(self, _: &Site) -> Result<(), BoxError> {
        Ok(())
    }

    fn each_use(&self, _: &mut impl FnMut(Use)) {}
}

impl Task {
    pub(crate) fn new(scope: Stable<Shared>) -> Self {
        Self {
            edges: Edges::new(),
            serial: Cell::new(0),
            next: Cell::new(None),
            kind: Cell::new(&const { Kind::of::<()>() }),
            scope,
            priority: Cell::new(0),
            flags: AtomicU32::new(0),
            zone: Cell::new(0),
            payload: UnsafeCell::new(Payload([MaybeUninit::uninit(); PAYLOAD_BYTES])),
            name: Cell::new(""),
            location: Cell::new(Location::caller()),
            rare: OnceCell::new(),
        }
    }

    /// Puts a task in this block.
    ///
    /// # Safety
    /// The caller must own the block (T1), and T3 must hold for `spec` and `job`.
    #[inline(always)]
    pub(crate) unsafe fn fill<J: Job>(&self, spec: Spec<'_>, job: J) {
        self.kind.set(&const { Kind::of::<J>() });
        self.priority.set(spec.priority);
        self.location.set(spec.location);
        self.flags.store(0, Relaxed);
        match spec.name {
            Cow::Borrowed(name) => self.name.set(name),
            Cow::Owned(name) => {
                self.rare().name.replace(name);
                self.add_flags(flag::OWNED_NAME);
            }
        }
        if let Some((zone, strictness)) = spec.zone {
            self.zone.set(zone.0 as u16);
            self.add_flags(strictness);
        }
        if spec.cost.is_some() {
            self.rare().cost.set(spec.cost);
            self.add_flags(flag::COSTED);
        }
        let payload = self.payload.get().cast::<u8>();
        // SAFETY: T1; the payload, or the room that it is made to point to, suits a `J`.
        unsafe {
            if !fits::<J>() {
                payload.cast::<*mut u8>().write(self.overflow(size_of::<J>(), align_of::<J>()));
            }
            locate::<J>(payload).write(job);
        }
    }

    fn overflow(&self, bytes: usize, align: usize) -> *mut u8 {
        let mut room = self.rare().overflow.borrow_mut();
        room.shrink_to(KEPT_OVERFLOW_BYTES.max(bytes + align));
        room.reserve_exact(bytes + align);
        let start = room.as_mut_ptr();
        start.wrapping_add(start.addr().wrapping_neg() % align)
    }

    /// Runs the job, which is then gone.
    ///
    /// # Safety
    /// The caller must own the ready task (T1), whose job must still be there (T2).
    #[inline]
    pub(crate) unsafe fn run(&self, site: &Site) -> Result<(), BoxError> {
        // SAFETY: T1, T2.
        unsafe { (self.kind.get().run)(self.payload.get().cast(), site) }
    }

    /// Drops the job without running it.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn discard(&self) {
        // SAFETY: T1, T2.
        unsafe { (self.kind.get().discard)(self.payload.get().cast()) }
    }

    /// Visits the accesses as the program wrote them.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        // SAFETY: T1, T2.
        unsafe { (self.kind.get().each_use)(self.payload.get().cast(), visit) }
    }

    /// Writes the accesses down for a trace, with no call per access; returns where they end.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    pub(crate) unsafe fn put_accesses(&self, room: Room<'_>) -> usize {
        // SAFETY: T1, T2.
        unsafe { (self.kind.get().put_accesses)(self.payload.get().cast(), room) }
    }

    /// The zone from which the task's data cost least.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    pub(crate) unsafe fn best_zone(&self, costs: &Costs) -> Option<ZoneId> {
        // SAFETY: T1, T2.
        unsafe { (self.kind.get().best_zone)(self.payload.get().cast(), costs) }
    }

    /// # Safety
    /// The job must be a `J` (T2).
    #[inline]
    pub(crate) unsafe fn job<J>(&self) -> *mut J {
        // SAFETY: the caller's promise.
        unsafe { locate(self.payload.get().cast()) }
    }

    #[inline]
    pub(crate) fn flags(&self) -> u32 {
        self.flags.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has(&self, flag: u32) -> bool {
        self.flags() & flag != 0
    }

    #[inline]
    pub(crate) fn add_flags(&self, flags: u32) {
        self.flags.store(self.flags() | flags, Relaxed);
    }

    pub(crate) fn remove_flags(&self, flags: u32) {
        self.flags.store(self.flags() & !flags, Relaxed);
    }

    #[inline]
    pub(crate) fn priority(&self) -> i64 {
        self.priority.get()
    }

    /// The zone that the program asked for.
    #[inline]
    pub(crate) fn zone(&self) -> Option<ZoneId> {
        self.has(flag::HINTED | flag::BOUND).then(|| ZoneId(self.zone.get().into()))
    }

    pub(crate) fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    pub(crate) fn cost(&self) -> Option<f64> {
        self.has(flag::COSTED).then(|| self.rare().cost.get())?
    }

    #[inline]
    pub(crate) fn name(&self) -> &str {
        // SAFETY: T1 and T3; either name stays as it is until the block is filled again.
        unsafe {
            if self.has(flag::OWNED_NAME) { &*self.rare().name.as_ptr() } else { &*self.name.get() }
        }
    }

    #[inline]
    pub(crate) fn location(&self) -> &'static Location<'static> {
        self.location.get()
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin { name: self.name().to_owned(), is_call: false, location: self.location() }
    }

    /// Makes `successor` wait for this task, and returns how many edges that took: one or none.
    #[inline]
    pub(crate) fn precede(&self, successor: TaskPtr, spare: &SpareChunks<Task>) -> u32 {
        self.edges.add(successor.as_ptr(), spare).into()
    }

    /// Starts to fetch what finishing this task will touch, so that the body hides the wait.
    #[inline]
    pub(crate) fn prefetch_successors(&self) {
        let mut successors = self.edges.peek();
        let Some(first) = successors.next() else { return };
        prefetch_to_write(first);
        // The first is the likeliest to run next.
        [64, 128].into_iter().for_each(|line| prefetch_to_read(first.wrapping_byte_add(line)));
        successors.for_each(|successor| prefetch_to_write(successor));
    }

    /// Starts to fetch what running this task will read.
    #[inline]
    pub(crate) fn prefetch_job(&self) {
        prefetch_to_read(self.payload.get().cast::<u8>().wrapping_add(32));
    }

    /// Starts to fetch the block for a submitter that is going to fill it.
    #[inline]
    pub(crate) fn prefetch_to_fill(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        [0, 64, 128, 192].into_iter().for_each(|line| prefetch_to_write(start.wrapping_add(line)));
    }
}

/// Calls `visit` with each task that waits for the one that closed.
#[inline]
pub(crate) fn each_successor(closed: &Closed<'_, Task>, mut visit: impl FnMut(TaskPtr)) {
    // SAFETY: every entry came from `precede`, and so is a task.
    closed.for_each(|entry| visit(unsafe { Stable::from_ptr(entry).unwrap_unchecked() }));
}

/// The submitter's memory of a task, which stays meaningful after the block is reused.
#[derive(Clone, Copy)]
pub(crate) struct TaskRef {
    block: TaskPtr,
    serial: u64,
}

impl std::fmt::Debug for TaskRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "task {}", self.serial)
    }
}

impl TaskRef {
    #[inline]
    pub(crate) fn new(block: TaskPtr) -> Self {
        Self { block, serial: block.serial.get() }
    }

    /// The task numbered `serial`, which `block` holds or once held.
    #[inline]
    pub(crate) fn in_block(block: TaskPtr, serial: u64) -> Self {
        Self { block, serial }
    }

    /// The task, unless it finished so long ago that its block has been reused.
    #[inline]
    pub(crate) fn get(self) -> Option<TaskPtr> {
        (self.block.serial.get() == self.serial).then_some(self.block)
    }

    pub(crate) fn serial(self) -> u64 {
        self.serial
    }

    pub(crate) fn is_finished(self) -> bool {
        self.get().is_none_or(|task| task.edges.is_closed())
    }
}
