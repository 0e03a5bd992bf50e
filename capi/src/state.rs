//! What the library keeps for a scope that is open.
//!
//! F4. None of the program's code runs while a scope's table is borrowed mutably.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use neardag::internal::untyped::{Acquired, Stage};
use neardag::{AnyScope, Scope, Submit};

use crate::datum::{Datum, Place};
use crate::loans::{Loan, Loans};
use crate::names::Names;
use crate::object::Object;
use crate::status::{Result, misuse};
use crate::table::{Entry, Table};
use crate::types::{neardag_data, neardag_scope};

/// Something that a recording has been given, and that goes to its recorder when it ends.
pub(crate) type RecordedStep = Box<dyn FnOnce(AnyScope<'_, 'static>)>;

pub(crate) struct ScopeState {
    /// The number that is the scope's handle.
    pub(crate) number: usize,
    /// While this thread is in the scope, the one that was innermost before.
    pub(crate) outer: Cell<*const ScopeState>,
    pub(crate) any: AnyScope<'static, 'static>,
    /// The side that takes small tasks.
    pub(crate) local: &'static Scope<'static, 'static>,
    /// The scope's handles. The table is never borrowed across a call that can run tasks.
    pub(crate) table: RefCell<Table>,
    pub(crate) loans: Arc<Mutex<Loans>>,
    /// For an expansion, the loans of the scopes around it, whose tasks run beside its own.
    pub(crate) enclosing_loans: Vec<Arc<Mutex<Loans>>>,
    /// The rank that each datum which has been moved is to go back to.
    pub(crate) homes: RefCell<BTreeMap<neardag_data, usize>>,
    /// The loans that are the master copies of shared data.
    pub(crate) shared_loans: RefCell<BTreeMap<neardag_data, Loan>>,
    /// Whether any loan has been discarded.
    pub(crate) has_ended_a_loan: Cell<bool>,
    pub(crate) names: Names,
    /// The steps so far, while a recording is being made.
    pub(crate) recorded: RefCell<Vec<RecordedStep>>,
    pub(crate) is_recording: Cell<bool>,
    /// What the recorded tasks write.
    pub(crate) recorded_writes: RefCell<Vec<Place>>,
    /// Whether small tasks must take the general path: in a recording, and under ThreadSanitizer.
    pub(crate) needs_general_path: Cell<bool>,
    pub(crate) open_sections: Cell<usize>,
    pub(crate) open_stages: RefCell<Vec<Stage>>,
    /// The data that the program is using in place. A rank that does not own one that is written has `None`.
    pub(crate) acquired: RefCell<Vec<(neardag_data, Option<Acquired<'static, Object>>)>>,
}

impl ScopeState {
    /// The state must be [ended](Self::end) before its scope is (F2).
    pub(crate) fn new(number: usize, any: AnyScope<'static, 'static>) -> Self {
        Self {
            number,
            outer: Cell::new(std::ptr::null()),
            any,
            // SAFETY: F2.
            local: unsafe { any.local_side() },
            table: RefCell::default(),
            loans: Arc::default(),
            enclosing_loans: Vec::new(),
            homes: RefCell::default(),
            shared_loans: RefCell::default(),
            has_ended_a_loan: Cell::new(false),
            names: Names::default(),
            recorded: RefCell::default(),
            is_recording: Cell::new(false),
            recorded_writes: RefCell::default(),
            needs_general_path: Cell::new(neardag::internal::is_sanitized()),
            open_sections: Cell::new(0),
            open_stages: RefCell::default(),
            acquired: RefCell::default(),
        }
    }

    pub(crate) fn handle(&self) -> *mut neardag_scope {
        std::ptr::without_provenance_mut(self.number)
    }

    /// Enters something in the scope's table, and returns its handle.
    pub(crate) fn add(&self, entry: Entry) -> u64 {
        self.table.borrow_mut().add(entry)
    }

    /// Enters a datum in the scope's table, and returns its handle.
    #[inline]
    pub(crate) fn add_datum(&self, datum: Datum) -> neardag_data {
        self.table.borrow_mut().add_datum(datum)
    }

    /// The local or shared datum that a handle stands for. Any other handle is an error.
    pub(crate) fn datum(&self, handle: neardag_data) -> Result<Datum> {
        self.table.borrow().datum(handle)
    }

    /// The shared datum, or part of one, that a handle stands for. Any other handle is an error.
    pub(crate) fn shared_datum(&self, handle: neardag_data) -> Result<Datum> {
        let datum = self.datum(handle)?;
        if datum.data.is_shared() {
            Ok(datum)
        } else {
            Err(misuse("this needs a whole shared datum, or a part of one"))
        }
    }

    /// The number of a rank that the scope has.
    pub(crate) fn checked_rank(&self, rank: std::ffi::c_int) -> Result<usize> {
        let ranks = self.any.size();
        let checked = usize::try_from(rank).ok().filter(|&rank| rank < ranks);
        checked.ok_or_else(|| misuse(format!("there is no rank {rank} among the scope's {ranks}")))
    }

    /// Takes a step now or, while a recording is being made, has that take it.
    pub(crate) fn now_or_recorded(&self, step: impl FnOnce(AnyScope<'_, 'static>) + 'static) {
        if self.is_recording.get() {
            self.recorded.borrow_mut().push(Box::new(step));
        } else {
            step(self.any);
        }
    }

    /// Refuses a call that a recording could not repeat.
    pub(crate) fn check_not_recording(&self) -> Result {
        if self.is_recording.get() {
            Err(misuse("this cannot be recorded; end the recording first"))
        } else {
            Ok(())
        }
    }

    /// Notes that a task which is being recorded changes these data.
    pub(crate) fn note_recorded_writes(&self, written: impl Iterator<Item = neardag_data>) {
        let table = self.table.borrow();
        self.recorded_writes.borrow_mut().extend(written.filter_map(|handle| table.place(handle)));
    }

    /// Refuses the program a look at a datum whose writer has only been recorded so far.
    pub(crate) fn check_not_recorded(&self, handle: neardag_data) -> Result {
        let writes = self.recorded_writes.borrow();
        if !writes.is_empty()
            && let Some(read) = self.table.borrow().place(handle)
            && writes.iter().any(|written| written.overlaps(&read))
        {
            return Err(misuse(
                "a task of the open recording writes this datum, and has not run; read it after a replay",
            ));
        }
        Ok(())
    }

    /// Lets go of all that borrows the scope. The error says what the program has begun and not ended.
    pub(crate) fn end(&self) -> Result {
        self.acquired.take();
        let had_stage = !self.open_stages.take().is_empty();
        let open_sections = self.open_sections.take();
        for _ in 0..open_sections {
            self.any.end_section();
        }
        self.recorded.take();
        self.table.take();
        let unended = [
            ("record", self.is_recording.get()),
            ("section", open_sections > 0),
            ("stage", had_stage),
        ];
        match unended.into_iter().find(|&(_, is_open)| is_open) {
            Some((what, _)) => {
                Err(misuse(format!("neardag_{what}_begin was not followed by neardag_{what}_end")))
            }
            None => Ok(()),
        }
    }
}
