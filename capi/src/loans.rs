//! Tracks the memory that has been lent to a scope, to refuse what the borrow checker would.
//!
//! A loan is *live* until it is discarded. It then *drains*, for as long as its tasks keep its [`Guard`].
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use neardag::Buffer;

use crate::buffer::{self, Remainder};
use crate::status::{Result, misuse};
use neardag::internal::untyped::{Footprint, FootprintMap};

/// What is going to be done with some memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// Some memory that a scope is lent.
#[derive(Clone, Copy)]
pub(crate) struct Loan {
    pub(crate) footprint: Footprint,
    pub(crate) intent: Intent,
}

/// What the runtime keeps until no task can use a loan any more.
pub(crate) struct Guard {
    _buffer: Option<Arc<Buffer<u8>>>,
}

/// Why some memory cannot be used.
pub(crate) enum Conflict {
    Live,
    Draining(Weak<Guard>),
}

/// The loans of one footprint, of which there can be several if they are only read.
#[derive(Default)]
struct Record {
    live: usize,
    guard: Weak<Guard>,
    /// While a loan is live, [`Remainder::lent`].
    lent_buffer: Option<Arc<()>>,
}

impl Record {
    fn conflict(&self) -> Option<Conflict> {
        match (self.live, self.guard.strong_count()) {
            (0, 0) => None,
            (0, _) => Some(Conflict::Draining(self.guard.clone())),
            _ => Some(Conflict::Live),
        }
    }
}

/// The memory that has been lent to a scope.
#[derive(Default)]
pub(crate) struct Loans {
    writable: FootprintMap<Record>,
    read_only: FootprintMap<Record>,
    /// The loans that were draining when they were last looked at.
    draining: VecDeque<Loan>,
}

impl Loans {
    fn records(&mut self, intent: Intent) -> &mut FootprintMap<Record> {
        match intent {
            Intent::Read => &mut self.read_only,
            Intent::Write => &mut self.writable,
        }
    }

    /// A reason why that use of memory could race with the scope's tasks.
    pub(crate) fn conflict(&self, Loan { footprint, intent }: &Loan) -> Option<Conflict> {
        let with_writers = self.writable.find_overlapping(footprint, Record::conflict);
        match intent {
            Intent::Read => with_writers,
            Intent::Write => with_writers
                .or_else(|| self.read_only.find_overlapping(footprint, Record::conflict)),
        }
    }

    /// Records a loan, which must not conflict with another.
    pub(crate) fn add(&mut self, Loan { footprint, intent }: Loan) -> Result<Arc<Guard>> {
        if footprint.is_empty() {
            return Ok(Arc::new(Guard { _buffer: None }));
        }
        let bytes = footprint.span().len();
        let (buffer, lent_buffer) = match buffer::containing(footprint.start) {
            Some(Remainder { bytes: left, .. }) if bytes > left => {
                return Err(misuse(format!(
                    "{bytes} bytes are lent where their buffer has {left}"
                )));
            }
            found => found.map(|Remainder { buffer, lent, .. }| (buffer, lent)).unzip(),
        };
        let record = self.records(intent).get_or_insert(footprint, Record::default);
        let guard = record.guard.upgrade().unwrap_or_else(|| Arc::new(Guard { _buffer: buffer }));
        *record = Record { live: record.live + 1, guard: Arc::downgrade(&guard), lent_buffer };
        Ok(guard)
    }

    /// Notes that a loan has been discarded. Returns its guard, unless another loan of just that memory is live.
    pub(crate) fn end(&mut self, loan: Loan) -> Weak<Guard> {
        // Looking at two for each that is added keeps the queue within twice the number that are draining.
        self.forget_if_drained();
        self.forget_if_drained();
        let Some(record) = self.records(loan.intent).get_mut(loan.footprint) else {
            return Weak::new();
        };
        record.live -= 1;
        if record.live > 0 {
            return Weak::new();
        }
        record.lent_buffer = None;
        let guard = record.guard.clone();
        self.draining.push_back(loan);
        guard
    }

    fn forget_if_drained(&mut self) {
        let Some(oldest) = self.draining.pop_front() else { return };
        let records = self.records(oldest.intent);
        match records.get_mut(oldest.footprint).and_then(|record| record.conflict()) {
            None => records.remove(oldest.footprint),
            Some(Conflict::Draining(_)) => self.draining.push_back(oldest),
            Some(Conflict::Live) => {}
        }
    }
}
