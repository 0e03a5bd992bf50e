//! The copy jobs that wait for a thread, and which thread may take which.
//!
//! A job is for a thread on its own zone. Any other takes it once it has waited for a while, so none depends
//! on its zone's having an idle worker.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use neardag_topology::ZoneId;

use super::copy_job::CopyJob;
use crate::support::sync::lock;
use crate::workers::team::Team;

/// For how long a job is left to its own zone. It is twice what waking a worker takes. Not measured on
/// real zones.
const PATIENCE: Duration = Duration::from_micros(100);

/// For how long the communication thread waits for a worker that it has woken for a job.
const THREAD_PATIENCE: Duration = Duration::from_secs(1);

/// For how long a job waits behind a busy worker's tasks.
const LONGEST_BEHIND_TASKS: Duration = Duration::from_micros(200);

/// Why a worker looks for a job. A result leaves at once, but data come in only behind the tasks that are ready:
/// otherwise they would pile up in new buffers faster than their readers free the old.
#[derive(Clone, Copy)]
pub(super) enum Occasion {
    /// The worker has just finished a datum that is to be sent.
    Sending,
    BetweenTasks,
    Idle,
}

#[derive(Default)]
pub(super) struct CopyQueue {
    /// The length of `jobs`. Relaxed: whoever must not miss a job reads it under the engine's lock, under
    /// which jobs are made.
    len: AtomicUsize,
    jobs: Mutex<VecDeque<WaitingJob>>,
}

struct WaitingJob {
    job: CopyJob,
    queued_at: Instant,
}

impl WaitingJob {
    fn suits(&self, zone: Option<ZoneId>) -> bool {
        self.job.zone.is_none() || self.job.zone == zone || self.queued_at.elapsed() >= PATIENCE
    }
}

impl CopyQueue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Adds a new job. [`wake_helpers`](Self::wake_helpers) should follow.
    pub(super) fn push(&self, mut job: CopyJob, team: &Team) {
        job.zone = job
            .zone
            .filter(|_| team.zones.are_several())
            .map(|zone| team.machine.costs.nearest(zone));
        self.add(job);
    }

    /// Puts back a job that has been begun, behind the others.
    pub(super) fn put_back(&self, mut job: CopyJob) {
        job.zone = None;
        self.add(job);
    }

    fn add(&self, job: CopyJob) {
        let waiting = WaitingJob { job, queued_at: Instant::now() };
        let mut jobs = lock(&self.jobs);
        jobs.push_back(waiting);
        self.len.store(jobs.len(), Relaxed);
    }

    /// Whether a thread on `zone` could have taken a job a moment ago.
    #[inline]
    pub(super) fn has_job_for(&self, zone: ZoneId) -> bool {
        self.len() > 0 && lock(&self.jobs).iter().any(|waiting| waiting.suits(Some(zone)))
    }

    /// The oldest job that a worker on `zone` may take.
    pub(super) fn take(&self, zone: ZoneId, occasion: Occasion) -> Option<CopyJob> {
        self.take_first(|waiting| match occasion {
            Occasion::Sending => waiting.job.is_packing() && waiting.suits(Some(zone)),
            Occasion::BetweenTasks => waiting.queued_at.elapsed() >= LONGEST_BEHIND_TASKS,
            Occasion::Idle => waiting.suits(Some(zone)),
        })
    }

    /// The oldest job that the communication thread may take. While a worker is idle, the thread leaves it the
    /// jobs that cannot be done in parts, since nobody else would then watch the network.
    pub(super) fn take_for_thread(&self, zone: Option<ZoneId>, team: &Team) -> Option<CopyJob> {
        let is_anyone_idle = self.len() > 0 && team.machine.sleep.is_anyone_idle();
        self.take_first(|waiting| {
            let is_for_worker = is_anyone_idle
                && !waiting.job.has_parts()
                && waiting.queued_at.elapsed() < THREAD_PATIENCE;
            waiting.suits(zone) && !is_for_worker
        })
    }

    fn take_first(&self, suits: impl Fn(&WaitingJob) -> bool) -> Option<CopyJob> {
        if self.len() == 0 {
            return None;
        }
        let mut jobs = lock(&self.jobs);
        let place = jobs.iter().position(suits)?;
        let taken = jobs.remove(place);
        self.len.store(jobs.len(), Relaxed);
        Some(taken?.job)
    }

    /// Wakes a worker for the oldest job, if there is one. Each worker that takes a job calls this in turn.
    pub(super) fn wake_helpers(&self, team: &Team) {
        if self.len() == 0 {
            return;
        }
        let Some(zone) = lock(&self.jobs).front().map(|waiting| waiting.job.zone) else { return };
        let near = zone.and_then(|zone| team.machine.crew.workers_of(zone).next());
        team.machine.sleep.notify(near.map_or(0, |worker| worker.0));
    }
}
