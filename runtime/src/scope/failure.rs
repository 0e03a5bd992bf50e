//! What has gone wrong in a scope.
//!
//! A failure outside any section fails the scope: no further task starts. A failure inside one
//! *spoils* the data that its task writes. A task that uses spoiled data is skipped, and spoils
//! what it writes in turn.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::data::slot::SlotPtr;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// Names a section's failure.
pub(crate) type FailureId = NonZeroU32;

/// Handled failures are remembered, for the data that they spoiled, until this many follow them.
const REMEMBERED: usize = 1024;

type Alarm = Box<dyn FnOnce(&Error) + Send>;

const FAILED: u32 = 1;
const SPOILED: u32 = 2;

#[derive(Default)]
pub(crate) struct Failures {
    /// Relaxed: a task sets it before it finishes, so its edges carry it to all who must know.
    status: AtomicU32,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// Counts the scopes that this state has served.
    scope: u64,
    first: Option<Error>,
    /// Told of the first failure, under the lock, so that it comes before anything that it causes.
    alarm: Option<Alarm>,
    of_sections: VecDeque<SectionFailure>,
    /// How many older ones there were, all handled.
    forgotten: usize,
}

struct SectionFailure {
    error: Error,
    /// The serial number of the newest task when the program was given this error.
    handled_at: Option<u64>,
}

impl Log {
    fn get(&mut self, id: FailureId) -> Option<&mut SectionFailure> {
        self.of_sections.get_mut((id.get() as usize - 1).checked_sub(self.forgotten)?)
    }

    fn error(&mut self, id: FailureId) -> Error {
        let forgotten = || Error::new(ErrorKind::Failed, "a much earlier section failed");
        self.get(id).map_or_else(forgotten, |failure| failure.error.clone())
    }
}

/// The failures of one section.
pub(crate) struct SectionState {
    outer: Option<Arc<SectionState>>,
    failures: Mutex<SectionFailures>,
}

#[derive(Default)]
struct SectionFailures {
    own: Option<FailureId>,
    of_inner_sections: Vec<FailureId>,
}

impl SectionState {
    pub(crate) fn inside(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { outer, failures: Mutex::default() })
    }
}

impl Failures {
    /// Zero for as long as nothing has gone wrong.
    #[inline]
    pub(crate) fn status(&self) -> u32 {
        self.status.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.status() & FAILED != 0
    }

    pub(crate) fn any_spoiled(&self) -> bool {
        self.status() & SPOILED != 0
    }

    /// Fails the scope. The first cause is the one reported.
    #[cold]
    pub(crate) fn fail(&self, error: Error) {
        self.fail_if(|_| true, error);
    }

    /// Fails the scope that [`scope_number`](Self::scope_number) named, unless it has ended.
    pub(crate) fn fail_scope(&self, scope: u64, error: Error) {
        self.fail_if(|log| log.scope == scope, error);
    }

    pub(crate) fn set_alarm(&self, alarm: Alarm) {
        lock(&self.log).alarm = Some(alarm);
    }

    fn fail_if(&self, applies: impl FnOnce(&Log) -> bool, error: Error) {
        let mut log = lock(&self.log);
        if applies(&log) {
            self.status.fetch_or(FAILED, Relaxed);
            if log.first.is_none() {
                if let Some(alarm) = log.alarm.take() {
                    alarm(&error);
                }
                log.first = Some(error);
                return;
            }
        }
        drop(log);
        // It may hold a user's error, whose destructor can panic.
        _ = crate::error::catch(|| drop(error));
    }

    pub(crate) fn scope_number(&self) -> u64 {
        lock(&self.log).scope
    }

    /// The scope's failure, if it has failed.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.has_failed() { self.first() } else { Ok(()) }
    }

    #[cold]
    fn first(&self) -> Result<(), Error> {
        lock(&self.log).first.clone().map_or(Ok(()), Err)
    }

    /// Why `leaves` cannot be read, if they cannot.
    pub(crate) fn check_data(&self, leaves: &[SlotPtr]) -> Result<(), Error> {
        self.check()?;
        leaves.iter().find_map(|leaf| leaf.spoiled_by()).map_or(Ok(()), |id| Err(self.error(id)))
    }

    pub(crate) fn error(&self, id: FailureId) -> Error {
        lock(&self.log).error(id)
    }

    /// Whether the program knew of the failure when it submitted the task numbered `serial`.
    pub(crate) fn was_known(&self, id: FailureId, serial: u64) -> bool {
        lock(&self.log)
            .get(id)
            .map_or(Some(0), |f| f.handled_at)
            .is_some_and(|newest| serial > newest)
    }

    /// Fails a section. It keeps its first failure, whose id this returns.
    pub(crate) fn fail_section(&self, section: &SectionState, error: &Error) -> FailureId {
        self.status.fetch_or(SPOILED, Relaxed);
        let mut log = lock(&self.log);
        *lock(&section.failures).own.get_or_insert_with(|| {
            log.of_sections.push_back(SectionFailure { error: error.clone(), handled_at: None });
            let id = FailureId::new((log.forgotten + log.of_sections.len()) as u32)
                .expect("one was just added");
            for outer in std::iter::successors(section.outer.as_deref(), |s| s.outer.as_deref()) {
                lock(&outer.failures).of_inner_sections.push(id);
            }
            id
        })
    }

    /// The result of a section whose tasks have all finished: its own failure, or else one from
    /// inside it that the program has not seen. All count as handled from task `serial` on.
    pub(crate) fn handle(&self, section: &SectionState, serial: u64) -> Result<(), Error> {
        let mut log = lock(&self.log);
        let failures = lock(&section.failures);
        let mut inner = failures.of_inner_sections.iter().copied();
        let result = failures
            .own
            .or_else(|| inner.find(|&id| log.get(id).is_some_and(|f| f.handled_at.is_none())));
        for &id in failures.own.iter().chain(&failures.of_inner_sections) {
            log.get(id).map(|failure| failure.handled_at.get_or_insert(serial));
        }
        let result = result.map_or(Ok(()), |id| Err(log.error(id)));
        let old = log.of_sections.iter().take(log.of_sections.len().saturating_sub(REMEMBERED));
        let old = old.take_while(|failure| failure.handled_at.is_some()).count();
        log.forgotten += old;
        // They may hold users' errors, which are not to be dropped under our locks.
        let _old: Vec<_> = log.of_sections.drain(..old).collect();
        drop((log, failures));
        result
    }

    /// Ends the scope, and gives its failure or else the first that the program never saw.
    pub(crate) fn conclude(&self) -> Result<(), Error> {
        let mut log = lock(&self.log);
        let next = Log { scope: log.scope + 1, ..Log::default() };
        let Log { first, of_sections, .. } = std::mem::replace(&mut *log, next);
        self.status.store(0, Relaxed);
        drop(log);
        let unseen = of_sections.iter().find(|failure| failure.handled_at.is_none());
        first.or(unseen.map(|failure| failure.error.clone())).map_or(Ok(()), Err)
    }
}
