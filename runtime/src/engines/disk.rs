//! The engine that keeps data on a disk. It watches which tasks are submitted and which run, and tells the
//! spill folder which of its segments they use.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use neardag_topology::WorkerId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::kernel::access::Use;
use crate::kernel::observer::{Observer, ScopeEvent, ScopeObserver, ThreadObserver};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::task::{Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::memory::spill::paging::{Segments, Spill, Ticket};
use crate::support::arena::Stable;
use crate::support::sync::lock;

type SegmentList = SmallVec<[Segments; 4]>;

/// A task that has been submitted, and has not started.
struct Expected {
    ticket: Ticket,
    segments: SegmentList,
    /// The slots of those of its data that had no memory yet.
    unallocated: SmallVec<[usize; 2]>,
}

#[derive(Default)]
struct Expectations {
    tickets: Ticket,
    /// By the task's address.
    tasks: FxHashMap<usize, Expected>,
    /// By the address of a datum's slot, the tasks that will use the datum once it has memory.
    awaiting_memory: FxHashMap<usize, FxHashMap<usize, Ticket>>,
}

impl Expectations {
    fn remove(&mut self, task: usize) -> Option<Expected> {
        let expected = self.tasks.remove(&task)?;
        for slot in &expected.unallocated {
            if let Some(tasks) = self.awaiting_memory.get_mut(slot)
                && tasks.remove(&task).is_some()
                && tasks.is_empty()
            {
                self.awaiting_memory.remove(slot);
            }
        }
        Some(expected)
    }
}

pub(crate) struct DiskEngine {
    spill: Arc<Spill>,
    /// Locked before anything in `spill`.
    expectations: Mutex<Expectations>,
}

/// Whether a task is going to touch its data on the host. A device's transfers speak for themselves, and
/// most of the runtime's own tasks only keep records.
fn touches_data(task: TaskPtr) -> bool {
    !task.has(Flags::EXTERNAL) && (!task.has(Flags::INTERNAL) || task.has(Flags::TENDS_DATA))
}

impl DiskEngine {
    pub(crate) fn new(spill: Arc<Spill>) -> Self {
        Self { spill, expectations: Mutex::default() }
    }

    /// A reduction's task has a copy of its own, and so no segments.
    fn segments_of(&self, Use { slot, mode, .. }: Use) -> Option<Segments> {
        self.spill.segments_of(slot.extent(), mode.writes()).filter(|_| !mode.reduces())
    }

    /// # Safety
    /// The caller must own the task, which must have its job (T1, T2).
    unsafe fn expect(&self, task: TaskPtr) {
        let mut segments = SegmentList::new();
        let mut unallocated = SmallVec::new();
        let mut note = |used: Use| match used.slot.extent().start {
            0 => unallocated.push(used.slot.address()),
            _ => segments.extend(self.segments_of(used)),
        };
        // SAFETY: the caller's promise.
        unsafe { task.each_leaf(&mut note) };
        if segments.is_empty() && unallocated.is_empty() {
            return;
        }
        let mut expectations = lock(&self.expectations);
        // The block's last task may have ended unseen, as in a recording that was dropped.
        if let Some(stale) = expectations.remove(task.address()) {
            self.spill.begin(Some((stale.ticket, &stale.segments)), &[]);
        }
        expectations.tickets += 1;
        let ticket = expectations.tickets;
        self.spill.expect(ticket, &segments);
        for &slot in &unallocated {
            expectations.awaiting_memory.entry(slot).or_default().insert(task.address(), ticket);
        }
        expectations.tasks.insert(task.address(), Expected { ticket, segments, unallocated });
    }

    /// Pins the segments of a task that is starting, and returns them.
    fn begin(&self, token: &Token, runs: bool) -> SegmentList {
        let mut used = SegmentList::new();
        let mut slots = SmallVec::<[usize; 4]>::new();
        if runs && touches_data(token.task()) {
            token.each_leaf(&mut |leaf| {
                if let Some(segments) = self.segments_of(leaf) {
                    used.push(segments);
                    slots.push(leaf.slot.address());
                }
            });
        }
        let mut expectations = lock(&self.expectations);
        let expected = expectations.remove(token.task().address());
        for (slot, segments) in slots.iter().zip(&used) {
            for (task, ticket) in expectations.awaiting_memory.remove(slot).unwrap_or_default() {
                self.spill.expect(ticket, std::slice::from_ref(segments));
                let later =
                    expectations.tasks.get_mut(&task).expect("only expected tasks await memory");
                later.segments.push(segments.clone());
            }
        }
        drop(expectations);
        if expected.is_some() || !used.is_empty() {
            self.spill.begin(expected.as_ref().map(|own| (own.ticket, &own.segments[..])), &used);
        }
        used
    }
}

impl Observer for DiskEngine {
    fn for_thread(self: Arc<Self>, _: WorkerId) -> Option<Box<dyn ThreadObserver>> {
        Some(Box::new(OnThread { engine: self, running: RefCell::default() }))
    }

    fn for_scope(self: Arc<Self>, scope: Stable<ScopeState>) -> Option<Box<dyn ScopeObserver>> {
        Some(Box::new(OnScope { engine: self, scope }))
    }
}

struct OnThread {
    engine: Arc<DiskEngine>,
    /// The segments of each task that the thread is running, the innermost last.
    running: RefCell<Vec<SegmentList>>,
}

impl ThreadObserver for OnThread {
    fn task_begins(&self, token: &Token, runs: bool) -> bool {
        if let Some(fault) = self.engine.spill.known_fault() {
            token.task().scope.failures.fail(fault.clone());
        }
        let used = self.engine.begin(token, runs);
        if used.is_empty() {
            return false;
        }
        self.running.borrow_mut().push(used);
        true
    }

    fn ends(&self) {
        let used = self.running.borrow_mut().pop().expect("a task has begun");
        self.engine.spill.end(&used);
    }
}

struct OnScope {
    engine: Arc<DiskEngine>,
    scope: Stable<ScopeState>,
}

impl ScopeObserver for OnScope {
    fn notice(&self, event: &ScopeEvent) {
        match *event {
            // SAFETY: T1 and T2; `TaskMade` comes while the submitter owns the filled task.
            ScopeEvent::TaskMade(task) if touches_data(task) => unsafe { self.engine.expect(task) },
            ScopeEvent::WaitEnds { .. } | ScopeEvent::Drained if !self.scope.is_nested() => {
                if let Some(fault) = self.engine.spill.fault() {
                    self.scope.failures.fail(fault.clone());
                }
            }
            ScopeEvent::DatumRead(slot) => self.engine.spill.touch(slot.extent(), false),
            _ => {}
        }
    }

    fn wants_tasks(&self) -> bool {
        true
    }
}
