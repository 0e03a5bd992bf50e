//! What has gone wrong in a scope.
//!
//! A failure outside any section fails the scope: no further task starts. A failure inside one
//! *spoils* the data that its task writes. A task that uses spoiled data is skipped, and spoils
//! what it writes in turn.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::protocol::sleep::Sleep;
use crate::support::error::{Error, ErrorKind, catch};
use crate::support::sync::lock;

/// Names a section's failure.
pub(crate) type FailureId = NonZeroU32;

/// Handled failures are remembered, for the data that they spoiled, until this many follow them.
const REMEMBERED: usize = 1024;

type Alarm = Box<dyn FnOnce(&Error) + Send>;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct Status: u32 {
        /// The scope has failed.
        const FAILED = 1;
        /// A section has failed, so some data may be spoiled.
        const SPOILED = 2;
    }
}

pub(crate) struct Failures {
    /// For waking the watchdog, which ends the suspended tasks of a scope that has failed.
    sleep: Arc<Sleep>,
    /// Relaxed: a task sets the status before it finishes, so its edges carry that to all who must know.
    status: AtomicU32,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// Counts the scopes that this state has served.
    scope: u64,
    first: Option<Error>,
    /// Told of the first failure under the lock, and so before anything that the failure causes.
    alarm: Option<Alarm>,
    /// The first failure of each section that has one, oldest first.
    of_sections: VecDeque<SectionFailure>,
    /// The failures of `of_sections` by their section's number; and the forgotten ones whose section the program
    /// may still wait for.
    by_section: BTreeMap<u64, FailureId>,
    /// How many older failures there were, all handled.
    forgotten: usize,
}

struct SectionFailure {
    section: u64,
    error: Error,
    /// The serial number of the newest task when the program was given this error.
    handled_at: Option<u64>,
    /// Whether the program has waited for this very section, and so cannot ask about it again.
    was_waited_for: bool,
}

impl Log {
    fn get(&mut self, id: FailureId) -> Option<&mut SectionFailure> {
        self.of_sections.get_mut((id.get() as usize - 1).checked_sub(self.forgotten)?)
    }

    fn error(&mut self, id: FailureId) -> Error {
        let forgotten = || Error::new(ErrorKind::Failed, "a much earlier section failed");
        self.get(id).map_or_else(forgotten, |failure| failure.error.clone())
    }

    /// The failures of the sections with these numbers. Forgotten ones inside the first may be left out.
    fn within(&self, sections: RangeInclusive<u64>) -> Vec<(u64, FailureId)> {
        let first = self.by_section.get_key_value(sections.start()).map(|(&own, &id)| (own, id));
        let ids = (self.forgotten as u32 + 1..).filter_map(FailureId::new);
        if self.by_section.len() <= 2 * self.of_sections.len() {
            return self.by_section.range(sections).map(|(&own, &id)| (own, id)).collect();
        }
        let remembered = self.of_sections.iter().map(|failure| failure.section).zip(ids);
        let inside = remembered.filter(|(own, _)| own > sections.start() && own <= sections.end());
        first.into_iter().chain(inside).collect()
    }

    /// Takes out the oldest handled failures, as far as there are more than are remembered.
    fn forget_old(&mut self) -> Vec<SectionFailure> {
        let excess = self.of_sections.len().saturating_sub(REMEMBERED);
        let old = self.of_sections.iter().take(excess);
        let count = old.take_while(|failure| failure.handled_at.is_some()).count();
        self.forgotten += count;
        let old: Vec<_> = self.of_sections.drain(..count).collect();
        for failure in old.iter().filter(|failure| failure.was_waited_for) {
            self.by_section.remove(&failure.section);
        }
        old
    }
}

impl Failures {
    pub(super) fn new(sleep: Arc<Sleep>) -> Self {
        Self { sleep, status: AtomicU32::new(0), log: Mutex::default() }
    }

    /// Empty for as long as nothing has gone wrong.
    #[inline(always)]
    pub(crate) fn status(&self) -> Status {
        Status::from_bits_retain(self.status.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn has_failed(&self) -> bool {
        self.status().contains(Status::FAILED)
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
            self.status.fetch_or(Status::FAILED.bits(), Relaxed);
            if log.first.is_none() {
                if let Some(alarm) = log.alarm.take() {
                    alarm(&error);
                }
                log.first = Some(error);
                self.sleep.watchdog.unpark();
                return;
            }
        }
        drop(log);
        // The error may hold a user's, whose destructor can panic.
        _ = catch(|| drop(error));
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

    pub(crate) fn error(&self, id: FailureId) -> Error {
        lock(&self.log).error(id)
    }

    /// The number of the section that has a failure, unless that has been forgotten.
    pub(crate) fn section_of(&self, id: FailureId) -> Option<u64> {
        lock(&self.log).get(id).map(|failure| failure.section)
    }

    /// The failures of `sections` that the program has not seen, and that of the first of them in any
    /// case; each with its section's number.
    pub(crate) fn unseen_within(&self, sections: RangeInclusive<u64>) -> Vec<(u64, Error)> {
        let mut log = lock(&self.log);
        let first = *sections.start();
        let mut failed = log.within(sections);
        failed.retain(|&(section, id)| {
            section == first || log.get(id).is_some_and(|failure| failure.handled_at.is_none())
        });
        failed.into_iter().map(|(section, id)| (section, log.error(id))).collect()
    }

    /// Whether the program knew of the failure when it submitted the task numbered `serial`.
    pub(crate) fn was_known(&self, id: FailureId, serial: u64) -> bool {
        let handled_at = lock(&self.log).get(id).map_or(Some(0), |failure| failure.handled_at);
        handled_at.is_some_and(|newest| serial > newest)
    }

    /// Fails the section of this number. A section keeps its first failure, whose id this returns.
    pub(crate) fn fail_section(&self, section: u64, error: &Error) -> FailureId {
        self.status.fetch_or(Status::SPOILED.bits(), Relaxed);
        let log = &mut *lock(&self.log);
        *log.by_section.entry(section).or_insert_with(|| {
            let failure = SectionFailure {
                section,
                error: error.clone(),
                handled_at: None,
                was_waited_for: false,
            };
            log.of_sections.push_back(failure);
            FailureId::new((log.forgotten + log.of_sections.len()) as u32)
                .expect("one was just added")
        })
    }

    /// Makes a section's failure count as one that the program has always known of.
    pub(crate) fn mark_known(&self, id: FailureId) {
        if let Some(failure) = lock(&self.log).get(id) {
            failure.handled_at.get_or_insert(0);
        }
    }

    /// The result of a section whose tasks have all finished: its own failure, or else the first from
    /// inside it that the program has not seen. All count as handled from task `serial` on.
    ///
    /// `sections` are the numbers of the section and of those inside it, which follow its own.
    pub(crate) fn handle(&self, sections: RangeInclusive<u64>, serial: u64) -> Result<(), Error> {
        if !self.status().contains(Status::SPOILED) {
            return Ok(());
        }
        let mut log = lock(&self.log);
        let own_number = *sections.start();
        let own = log.by_section.get(&own_number).copied();
        let mut first_unseen = None;
        for (_, id) in log.within(sections) {
            let Some(failure) = log.get(id) else { continue };
            failure.was_waited_for |= Some(id) == own;
            if failure.handled_at.is_none() {
                failure.handled_at = Some(serial);
                first_unseen = Some(id.min(first_unseen.unwrap_or(id)));
            }
        }
        let result = own.or(first_unseen).map_or(Ok(()), |id| Err(log.error(id)));
        if own.is_some_and(|id| log.get(id).is_none()) {
            log.by_section.remove(&own_number);
        }
        // Old failures may hold users' errors, which are not to be dropped under our lock.
        let old = log.forget_old();
        drop(log);
        drop(old);
        result
    }

    /// Ends the scope, and gives its failure or else the first that the program never saw.
    pub(crate) fn conclude(&self) -> Result<(), Error> {
        let mut log = lock(&self.log);
        log.scope += 1;
        log.alarm = None;
        // The status changes only under the lock or in a task, and every task has finished.
        if self.status().is_empty() {
            return Ok(());
        }
        let next = Log { scope: log.scope, ..Log::default() };
        let Log { first, of_sections, .. } = std::mem::replace(&mut *log, next);
        self.status.store(0, Relaxed);
        drop(log);
        let unseen = of_sections.iter().find(|failure| failure.handled_at.is_none());
        first.or(unseen.map(|failure| failure.error.clone())).map_or(Ok(()), Err)
    }
}
