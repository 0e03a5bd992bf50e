//! Keeps each worker's pages, and the submitters' marks, within one budget.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::clock::Clock;
use super::crossing::ClockOffset;
use super::mark::{Mark, MarkKind};
use super::model::Activity;
use crate::kernel::protocol::page::Page;
use crate::support::platform;
use crate::support::sync::lock;

/// A page is a small part of a worker's share of the budget, within these sizes. The allocator
/// takes a page of 256 KiB straight from the system, and so need not zero it.
const SMALLEST_PAGE_WORDS: usize = 1 << 9;
const LARGEST_PAGE_WORDS: usize = 1 << 15;

pub(crate) struct Tracer {
    clock: Clock,
    /// Cleared when the budget is spent or the trace is finished. The flag stops all workers at once,
    /// so that what was recorded is a whole beginning of the run.
    recording: AtomicBool,
    budget_bytes: usize,
    /// By worker, how many tasks have run while nothing was recorded.
    dropped: Box<[CachePadded<AtomicU64>]>,
    /// The next even number for a scope; see `number_scope`.
    scopes: CachePadded<AtomicU64>,
    store: CachePadded<Mutex<Store>>,
}

struct Store {
    /// By worker, oldest first.
    pages: Vec<Vec<Arc<Page>>>,
    marks: Vec<Mark>,
    bytes: usize,
    /// When the trace began, unless it has been finished.
    began: Option<u64>,
    /// When the budget ran out.
    spent_at: Option<u64>,
    clock_offset: Option<ClockOffset>,
}

/// What a finished trace is made from.
pub(crate) struct Logs {
    pub(super) pages: Vec<Vec<Arc<Page>>>,
    pub(super) marks: Vec<Mark>,
    pub(super) dropped: u64,
    /// When the trace began, in nanoseconds from 1970.
    pub(super) began: u64,
    pub(super) clock_offset: Option<ClockOffset>,
    pub(super) ticks: Range<u64>,
    pub(super) tick_ns: f64,
}

/// What a store held.
struct StoreContents {
    pages: Vec<Vec<Arc<Page>>>,
    marks: Vec<Mark>,
}

impl Store {
    /// Takes everything out. A worker goes on writing in its newest page, so that page also stays.
    fn take(&mut self) -> StoreContents {
        let newest = self.pages.iter().map(|pages| Vec::from_iter(pages.last().cloned())).collect();
        self.bytes = 0;
        self.spent_at = None;
        StoreContents {
            pages: std::mem::replace(&mut self.pages, newest),
            marks: std::mem::take(&mut self.marks),
        }
    }
}

/// Whether the scope of this number was opened inside a task.
pub(super) fn is_nested(scope: u64) -> bool {
    scope % 2 == 1
}

impl Tracer {
    pub(crate) fn new(workers: usize, budget_bytes: usize) -> Self {
        let clock = Clock::new();
        let pages = vec![Vec::new(); workers];
        let began = Some(clock.now());
        let store =
            Store { pages, marks: Vec::new(), bytes: 0, began, spent_at: None, clock_offset: None };
        Self {
            clock,
            recording: AtomicBool::new(true),
            budget_bytes,
            dropped: (0..workers).map(|_| CachePadded::default()).collect(),
            scopes: CachePadded::default(),
            store: CachePadded::new(Mutex::new(store)),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.clock.now()
    }

    #[inline]
    pub(super) fn is_recording(&self) -> bool {
        self.recording.load(Relaxed)
    }

    #[cold]
    pub(super) fn count_dropped(&self, worker: WorkerId) {
        self.dropped[worker.0].fetch_add(1, Relaxed);
    }

    /// A number for a scope, higher than those of all scopes opened before. The number is odd if the
    /// scope is nested.
    pub(crate) fn number_scope(&self, nested: bool) -> u64 {
        self.scopes.fetch_add(2, Relaxed) + u64::from(nested)
    }

    fn charge(&self, store: &mut Store, bytes: usize) {
        store.bytes += bytes;
        if store.bytes > self.budget_bytes && self.recording.swap(false, Relaxed) {
            store.spent_at = Some(self.now());
        }
    }

    /// A page for at least `words`, which is not yet part of the trace.
    pub(super) fn new_page(&self, words: usize) -> Page {
        let share = self.budget_bytes / size_of::<u64>() / self.dropped.len();
        let page = Page::new(words.max((share / 8).clamp(SMALLEST_PAGE_WORDS, LARGEST_PAGE_WORDS)));
        platform::populate(page.extent());
        page
    }

    /// Charges for a page and adds it to a row. A page is never refused, as what has begun must be ended.
    pub(super) fn add_page(&self, worker: WorkerId, page: Page) -> Arc<Page> {
        let page = Arc::new(page);
        let mut store = lock(&self.store);
        store.pages[worker.0].push(Arc::clone(&page));
        self.charge(&mut store, page.extent().len());
        page
    }

    #[inline(never)]
    pub(crate) fn mark(&self, mark: Mark) {
        let mut store = lock(&self.store);
        // The submission in which the budget ran out has tasks in the trace.
        if self.is_recording() || store.spent_at.is_some_and(|spent_at| mark.start < spent_at) {
            self.charge(&mut store, mark.bytes());
            store.marks.push(mark);
        }
    }

    /// Records what has gone on from `start` until now, on a device thread's row or on none.
    pub(crate) fn span(&self, activity: Activity, row: Option<u32>, start: u64) {
        self.mark(Mark {
            scope: 0,
            serials: 0..0,
            start,
            kind: MarkKind::Span { end: self.now(), activity, row },
        });
    }

    pub(crate) fn set_clock_offset(&self, offset: ClockOffset) {
        lock(&self.store).clock_offset = Some(offset);
    }

    /// Forgets what has been recorded, and records from now on.
    pub(crate) fn restart(&self) {
        let mut store = lock(&self.store);
        store.take();
        for dropped in &self.dropped {
            dropped.store(0, Relaxed);
        }
        store.began = Some(self.now());
        self.recording.store(true, Relaxed);
    }

    /// Stops recording and gives up the logs, unless the trace has been finished already.
    pub(crate) fn finish(&self) -> Option<Logs> {
        let mut store = lock(&self.store);
        let ticks = store.began.take()?..self.now();
        let dropped = self.dropped.iter().map(|dropped| dropped.load(Relaxed)).sum();
        self.recording.store(false, Relaxed);
        let StoreContents { pages, marks } = store.take();
        let tick_ns = self.clock.tick_ns();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let began = (now.as_nanos() as u64)
            .saturating_sub(((ticks.end - ticks.start) as f64 * tick_ns) as u64);
        Some(Logs {
            pages,
            marks,
            dropped,
            began,
            clock_offset: store.clock_offset,
            ticks,
            tick_ns,
        })
    }

    /// The warning for a budget that is spent.
    pub(crate) fn warning(&self) -> Option<String> {
        let budget = self.budget_bytes;
        lock(&self.store).spent_at.map(|_| {
            format!(
                "the trace has spent its budget of {budget} bytes, and later tasks are missing \
                 from it; raise NEARDAG_TRACE_BUDGET"
            )
        })
    }
}
