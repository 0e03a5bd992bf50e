//! The plain values that a trace is made of. Times count from its start. Zones and workers are
//! numbers of the trace's own, since a trace that is merged from several ranks has no single topology.
#![forbid(unsafe_code)]

use neardag_topology::{Crew, Level, ZoneId};

use super::crossing::{ClockOffset, Crossing};
use super::waits::{Fork, NestedWait, Submission};

/// A record of a real or simulated run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Trace {
    /// Whether the trace comes from the simulator.
    pub simulated: bool,
    /// The rank that the trace is of.
    pub rank: usize,
    /// The number of ranks in the traced rank's job.
    pub ranks: usize,
    /// A number that is the same in the traces of all ranks of one run, and in no others; or zero.
    pub run: u64,
    /// How the rank's clock differs from another's, if that was measured.
    pub clock: Option<ClockOffset>,
    /// When the trace began, from 1970 by its host's clock.
    pub began_ns: u64,
    /// Whether the zones of the tasks' data are assumed, as on an imposed topology.
    pub locality_assumed: bool,
    /// The policy's name.
    pub scheduler: String,
    /// The placement's name.
    pub placement: String,
    /// How many unfinished tasks a scope could hold.
    pub window: u64,
    /// How many zones the machine has, with workers or not.
    pub zones: usize,
    /// Where each worker is, and each thread of a device.
    pub workers: Vec<WorkerSite>,
    /// The tasks' names, each once.
    pub names: Vec<String>,
    /// The tasks that ran, scope by scope in submission order. A task's id is its index.
    pub tasks: Vec<TaskRun>,
    /// Everything else that happened.
    pub spans: Vec<Span>,
    /// How many tasks ran after the trace's budget was spent, and so are missing.
    pub dropped: u64,
}

/// A worker's place in the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerSite {
    /// The worker's rank, in a trace that is merged from several.
    pub rank: usize,
    /// The worker's socket, counted from zero.
    pub socket: usize,
    /// The worker's zone, below [`Trace::zones`].
    pub zone: usize,
    /// Whether this is no worker, but one of the threads that run a device's tasks and transfers.
    pub device: bool,
    /// Whether this is a spare worker, which ran on cores that other ranks lent. Its socket and zone are those
    /// of the worker that it helped.
    pub borrowed: bool,
}

/// One run of a task's body.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TaskRun {
    /// An index into [`Trace::names`]. A task without a name is named after its file and line.
    pub name: u32,
    /// Who ran the task, as an index into [`Trace::workers`].
    pub worker: u32,
    /// When the task started.
    pub start_ns: u64,
    /// When the task ended, after any nested work that it waited for.
    pub end_ns: u64,
    /// The task's priority.
    pub priority: i64,
    /// Whether the task belongs to a scope that was opened inside another task.
    pub nested: bool,
    /// Whether the task is the runtime's own, such as the merge of a reduction.
    pub internal: bool,
    /// The earlier tasks that this task depends on, whether or not it had to wait for them.
    pub after: Vec<u32>,
    /// The task's accesses.
    pub data: Vec<Touch>,
    /// The expanding task that submitted this one.
    pub parent: Option<u32>,
    /// For a task by which data enter or leave an expansion, the task on the other side that it follows. For an
    /// expansion's last task, the expanding task.
    pub held_by: Option<u32>,
    /// The number of the launch that the task is a point of.
    pub launch: Option<u32>,
    /// Whether that launch is one submission when no trace is recorded.
    pub launched_whole: bool,
    /// For a deferred task, when it began. It then held no worker until `start_ns`, except to be polled.
    pub deferred_ns: Option<u64>,
}

/// One access of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Touch {
    /// Equal for two accesses to one datum within a scope.
    pub datum: u32,
    /// The datum's size as the task started.
    pub bytes: u64,
    /// What the task did with the datum.
    pub usage: Usage,
    /// Where the datum lay.
    pub home: Home,
}

impl Touch {
    /// Describes an access.
    pub fn new(datum: u32, bytes: u64, usage: Usage, home: Home) -> Self {
        Self { datum, bytes, usage, home }
    }
}

/// How an access is ordered against others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Usage {
    /// After the last writer, beside other readers.
    Read,
    /// After every earlier access.
    Write,
    /// As a write, but in any order among others of its kind: a commuting or reducing access.
    Commute,
}

/// Where a datum lay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Home {
    /// Too small to be placed, or not known to be anywhere.
    Unknown,
    /// Evenly on all the zones that have workers.
    Interleaved,
    /// On this zone, below [`Trace::zones`].
    Zone(u16),
}

/// Something other than a task.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// What happened.
    pub activity: Activity,
    /// The worker whose time the activity took, if any.
    pub worker: Option<u32>,
    /// When the activity started.
    pub start_ns: u64,
    /// When the activity ended.
    pub end_ns: u64,
    /// The rank, in a trace that is merged from several.
    pub rank: usize,
    /// For a transfer or an agreement, what it was part of. The transfers of release 0.1 have none.
    pub crossing: Option<Box<Crossing>>,
}

impl Span {
    /// Describes an activity.
    pub fn new(activity: Activity, worker: Option<u32>, start_ns: u64, end_ns: u64) -> Self {
        Self { activity, worker, start_ns, end_ns, rank: 0, crossing: None }
    }
}

/// What a [`Span`] stands for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activity {
    /// A worker slept.
    Sleep,
    /// A worker took a task from a queue that shares no more than this level with it.
    Steal(Level),
    /// A worker ran the second half of another's join.
    Join,
    /// A scope's opener went on without waiting.
    Submit(Submission),
    /// This many bytes travelled between ranks.
    Transfer(u64),
    /// A task waited to be admitted to a device.
    DeviceWait,
    /// A task or a stage held one of a device's permits.
    DeviceHold,
    /// This many bytes went to a device.
    Upload(u64),
    /// This many bytes came from a device.
    Download(u64),
    /// A copy of this many bytes was freed on a device, to make room.
    Spill(u64),
    /// A rank waited for all the others.
    Agreement,
    /// A worker was in a join. One of a few microseconds is left out, unless its second half was stolen.
    Fork(Fork),
    /// A task waited for a scope that it had opened.
    NestedWait(Box<NestedWait>),
    /// A worker polled a deferred task's future.
    Poll,
}

impl Trace {
    /// How many of [`workers`](Self::workers) have a core of their own: those that are neither a device's nor spare.
    pub fn cpu_workers(&self) -> usize {
        self.workers.iter().filter(|site| !site.device && !site.borrowed).count()
    }

    /// How many ranks' workers the trace has. It is one unless the trace is merged from several.
    pub fn merged_ranks(&self) -> usize {
        self.workers.iter().map(|site| site.rank + 1).max().unwrap_or(1)
    }

    /// A task's name.
    pub fn name(&self, task: &TaskRun) -> &str {
        &self.names[task.name as usize]
    }

    /// The time from the first submission or task to the end of the last task.
    pub fn extent_ns(&self) -> std::ops::Range<u64> {
        let submissions = self.submissions().map(|(span, _)| span.start_ns);
        let start =
            self.tasks.iter().map(|task| task.start_ns).chain(submissions).min().unwrap_or(0);
        start..self.tasks.iter().map(|task| task.end_ns).max().unwrap_or(start)
    }

    /// The spans that are submissions.
    pub fn submissions(&self) -> impl Iterator<Item = (&Span, &Submission)> {
        self.spans.iter().filter_map(|span| match &span.activity {
            Activity::Submit(submission) => Some((span, submission)),
            _ => None,
        })
    }

    /// The spans that are sides of transfers or agreements.
    pub fn crossings(&self) -> impl Iterator<Item = (&Span, &Crossing)> + Clone {
        self.spans.iter().filter_map(|span| Some((span, span.crossing.as_deref()?)))
    }

    /// The zones that have workers, in increasing order.
    pub fn zones_in_use(&self) -> Vec<ZoneId> {
        let mut zones: Vec<_> = self.workers.iter().map(|site| ZoneId(site.zone)).collect();
        zones.sort_unstable();
        zones.dedup();
        zones
    }
}

/// A trace of `crew` in which nothing has happened.
pub fn empty_trace(crew: &Crew) -> Trace {
    let topology = crew.topology();
    let site = |worker| {
        let mut parts = topology.ancestors(crew.vp(worker)).map(|vp| topology.vp(vp));
        let socket = parts.find(|vp| vp.level == Level::Socket).map_or(0, |vp| vp.index);
        WorkerSite { rank: 0, socket, zone: crew.zone(worker).0, ..WorkerSite::default() }
    };
    let workers = crew.workers().map(site).collect();
    Trace { ranks: 1, zones: topology.zones().len(), workers, ..Trace::default() }
}

/// Visits the bytes of each of a task's accesses on each zone, given [`Trace::zones_in_use`].
pub fn each_share(task: &TaskRun, in_use: &[ZoneId], mut visit: impl FnMut(ZoneId, u64)) {
    for touch in &task.data {
        match touch.home {
            Home::Unknown => {}
            Home::Zone(zone) => visit(ZoneId(zone.into()), touch.bytes),
            Home::Interleaved => {
                for &zone in in_use {
                    visit(zone, touch.bytes / in_use.len() as u64);
                }
            }
        }
    }
}
