//! Our own traces. Events of other kinds, and keys that we do not know, are passed over.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use neardag::topology::Level;
use neardag::trace::{
    Activity, ClockOffset, Crossing, CrossingKind, FORMAT, FORMAT_VERSION, Fork, Home, NestedWait,
    Span, StolenHalf, Submission, TaskRun, Touch, Trace, Usage, WorkerSite,
};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::trace_check::fault;
use crate::Error;
use crate::limits::MOST_TASKS;

/// The latest time in a trace is 146 years, so that no sum of three times overflows.
const LONGEST_NS: f64 = (1_u64 << 62) as f64;

/// The format and the version that a JSON file claims to have.
#[derive(Deserialize)]
pub(super) struct FormatTag {
    format: Option<serde_json::Value>,
    version: Option<serde_json::Value>,
}

impl FormatTag {
    /// Whether the file is a neardag trace. A trace of another version is an error.
    pub(super) fn is_ours(&self) -> Result<bool, Error> {
        let ours = self.format == Some(FORMAT.into());
        let version = self.version.clone().unwrap_or_default();
        if ours && version != FORMAT_VERSION {
            return Err(Error::Input(format!(
                "the trace has format version {version}, and this neardag reads version {FORMAT_VERSION}"
            )));
        }
        Ok(ours)
    }
}

#[derive(Deserialize)]
pub(super) struct Header {
    rank: usize,
    ranks: usize,
    /// When the trace began, in nanoseconds. It is a string, as JavaScript would round the number.
    began: String,
    simulated: bool,
    locality_assumed: bool,
    scheduler: String,
    placement: String,
    window: u64,
    dropped: u64,
    zones: usize,
    workers: Vec<WorkerEntry>,
    /// In hexadecimal.
    run: Option<String>,
    clock: Option<ClockEntry>,
}

#[derive(Deserialize)]
struct ClockEntry {
    peer: usize,
    ahead_ns: i64,
    error_ns: u64,
}

#[derive(Deserialize)]
struct WorkerEntry {
    socket: usize,
    zone: usize,
    #[serde(default)]
    rank: usize,
    #[serde(default)]
    device: bool,
    #[serde(default)]
    borrowed: bool,
}

#[derive(Deserialize)]
struct TraceEvent<'t> {
    #[serde(borrow, default)]
    name: Cow<'t, str>,
    #[serde(borrow, default)]
    cat: Cow<'t, str>,
    ts: Option<f64>,
    dur: Option<f64>,
    #[serde(default)]
    pid: u32,
    #[serde(default)]
    tid: u32,
    #[serde(default)]
    args: Args,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    id: Option<u32>,
    after: Vec<u32>,
    /// For each access: the datum, `r`, `w` or `c`, the bytes, and the zone.
    data: Vec<(u32, char, u64, i16)>,
    priority: i64,
    nested: bool,
    internal: bool,
    within: String,
    first: u32,
    count: u32,
    last: bool,
    awaits: Option<u32>,
    /// The worker whose slot the submitting caller had.
    #[serde(rename = "seat")]
    caller_slot: Option<u32>,
    missing: u64,
    bytes: u64,
    rank: usize,
    parent: Option<u32>,
    held_by: Option<u32>,
    launch: Option<u32>,
    whole: bool,
    deferred: Option<f64>,
    /// The first crossing, and how many.
    crossings: (u32, u32),
    awaits_crossing: Option<u32>,
    since: Option<f64>,
    scope_first: u32,
    first_end: Option<f64>,
    /// The thief, and when it started and ended.
    stolen: Option<(u32, f64, f64)>,
    kind: Option<String>,
    shared_id: u64,
    peer: usize,
    crossing: u32,
    after_tasks: u32,
    datum: String,
    tag: u32,
    uses: Vec<u32>,
    consumer: Option<u32>,
}

/// A time of the file, which is in microseconds.
fn ns(us: Option<f64>) -> Result<u64, &'static str> {
    let ns = us.map(|us| (us * 1e3).round()).filter(|ns| (0.0..LONGEST_NS).contains(ns));
    ns.map(|ns| ns as u64).ok_or("an event's time is missing or out of range")
}

impl Args {
    fn submission(&self) -> Submission {
        let mut submission = Submission::default();
        submission.tasks = self.first..self.first.saturating_add(self.count);
        submission.awaits = self.awaits;
        submission.crossings = self.crossings.0..self.crossings.0.saturating_add(self.crossings.1);
        submission.awaits_crossing = self.awaits_crossing;
        submission.last = self.last;
        submission.missing = self.missing;
        submission
    }

    fn nested_wait(&self) -> Result<NestedWait, &'static str> {
        let mut wait = NestedWait::default();
        wait.submission = self.submission();
        wait.since_ns = ns(self.since)?;
        wait.scope_start = self.scope_first;
        Ok(wait)
    }

    fn fork(&self) -> Result<Fork, &'static str> {
        let mut fork = Fork::default();
        fork.first_end_ns = ns(self.first_end)?;
        if let Some((worker, start, end)) = self.stolen {
            let half = fork.stolen.insert(StolenHalf::default());
            half.worker = worker;
            half.start_ns = ns(Some(start))?;
            half.end_ns = ns(Some(end))?.max(half.start_ns);
        }
        Ok(fork)
    }

    fn into_crossing(self) -> Result<Option<Box<Crossing>>, &'static str> {
        let Some(kind) = self.kind else { return Ok(None) };
        let mut crossing = Crossing::default();
        let known = CrossingKind::ALL.iter().find(|known| known.name() == kind);
        crossing.kind = *known.ok_or("an event's kind is not send, receive, agree or end")?;
        crossing.id = self.shared_id;
        crossing.peer = self.peer;
        crossing.number = self.crossing;
        crossing.after_tasks = self.after_tasks;
        crossing.name = self.datum;
        crossing.tag = self.tag;
        crossing.data = self.uses;
        crossing.consumer = self.consumer;
        Ok(Some(Box::new(crossing)))
    }
}

/// The events so far, which are turned into tasks and spans as they are read.
#[derive(Default)]
pub(super) struct Events {
    tasks: Vec<(u32, TaskRun)>,
    spans: Vec<Span>,
    names: HashMap<String, u32>,
}

impl<'t> Deserialize<'t> for Events {
    fn deserialize<D: Deserializer<'t>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self::default())
    }
}

impl<'t> Visitor<'t> for Events {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'t>>(mut self, mut events: A) -> Result<Self, A::Error> {
        while let Some(event) = events.next_element()? {
            self.add(event).map_err(A::Error::custom)?;
        }
        Ok(self)
    }
}

impl Events {
    fn add(
        &mut self,
        TraceEvent { name, cat, ts, dur, pid, tid, args }: TraceEvent<'_>,
    ) -> Result<(), String> {
        // Process 0 has the rows that are no worker's. In the others, thread ids count from 1.
        let worker = tid.checked_sub(1).filter(|_| pid > 0).or(args.caller_slot);
        let activity = match &*cat {
            "task" => None,
            "sleep" => Some(Activity::Sleep),
            "join" => Some(Activity::Join),
            "transfer" => Some(Activity::Transfer(args.bytes)),
            "device_wait" => Some(Activity::DeviceWait),
            "device_hold" => Some(Activity::DeviceHold),
            "upload" => Some(Activity::Upload(args.bytes)),
            "download" => Some(Activity::Download(args.bytes)),
            "spill" => Some(Activity::Spill(args.bytes)),
            "steal" => {
                let level = Level::ALL.iter().find(|level| level.name() == args.within);
                Some(Activity::Steal(*level.ok_or("a steal is within no level that we know")?))
            }
            "submit" => Some(Activity::Submit(args.submission())),
            "nested_wait" => Some(Activity::NestedWait(Box::new(args.nested_wait()?))),
            "fork" => Some(Activity::Fork(args.fork()?)),
            "poll" => Some(Activity::Poll),
            "agreement" => Some(Activity::Agreement),
            _ => return Ok(()),
        };
        let start = ns(ts)?;
        let end = start + if cat == "steal" { 0 } else { ns(dur)? };
        if let Some(activity) = activity {
            let mut span = Span::new(activity, worker, start, end);
            span.rank = args.rank;
            span.crossing = args.into_crossing()?;
            self.spans.push(span);
            return Ok(());
        }
        let mut task = TaskRun::default();
        task.worker = worker.ok_or("a task is on no worker")?;
        task.start_ns = start;
        task.end_ns = end;
        self.add_task(task, &name, args)
    }

    fn add_task(&mut self, mut task: TaskRun, name: &str, args: Args) -> Result<(), String> {
        let id = args.id.ok_or("a task has no id")?;
        if self.tasks.len() == MOST_TASKS {
            return Err(format!("the trace has over {MOST_TASKS} tasks"));
        }
        if let Some(later) = args.after.iter().find(|&&earlier| earlier >= id) {
            return Err(format!(
                "task {id} depends on task {later}, which does not come before it"
            ));
        }
        for (datum, usage, bytes, zone) in args.data {
            let usages = [('r', Usage::Read), ('w', Usage::Write), ('c', Usage::Commute)];
            let usage =
                usages.iter().find(|known| known.0 == usage).ok_or("an access is not r, w or c")?.1;
            let home = match zone {
                -2 => Home::Interleaved,
                _ => u16::try_from(zone).map_or(Home::Unknown, Home::Zone),
            };
            task.data.push(Touch::new(datum, bytes, usage, home));
        }
        task.data.shrink_to_fit();
        let count = self.names.len() as u32;
        task.name = self
            .names
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.names.entry(name.into()).or_insert(count));
        task.priority = args.priority;
        task.nested = args.nested;
        task.internal = args.internal;
        task.after = args.after;
        task.parent = args.parent;
        task.held_by = args.held_by;
        task.launch = args.launch;
        task.launched_whole = args.whole;
        if args.deferred.is_some() {
            task.deferred_ns = Some(ns(args.deferred)?.min(task.start_ns));
        }
        self.tasks.push((id, task));
        Ok(())
    }

    pub(super) fn into_trace(mut self, header: Header) -> Result<Trace, Error> {
        self.tasks.sort_by_cached_key(|&(id, _)| u64::from(id));
        if let Some((&(id, _), due)) = self.tasks.iter().zip(0..).find(|((id, _), due)| id != due) {
            let cause =
                if id < due { format!("task {id} twice") } else { format!("no task {due}") };
            return Err(Error::Input(format!("the trace has {cause}")));
        }
        self.spans.sort_by_cached_key(|span| span.start_ns);
        let mut trace = Trace::default();
        trace.names = vec![String::new(); self.names.len()];
        for (name, index) in self.names {
            trace.names[index as usize] = name;
        }
        trace.tasks = self.tasks.into_iter().map(|(_, task)| task).collect();
        trace.spans = self.spans;
        trace.simulated = header.simulated;
        trace.locality_assumed = header.locality_assumed;
        trace.rank = header.rank;
        trace.ranks = header.ranks;
        trace.began_ns = header.began.parse().unwrap_or(0);
        trace.run = header.run.and_then(|run| u64::from_str_radix(&run, 16).ok()).unwrap_or(0);
        trace.clock = header.clock.map(|given| {
            let mut clock = ClockOffset::default();
            clock.peer = given.peer;
            clock.ahead_ns = given.ahead_ns;
            clock.error_ns = given.error_ns;
            clock
        });
        trace.scheduler = header.scheduler;
        trace.placement = header.placement;
        trace.window = header.window;
        trace.dropped = header.dropped;
        trace.zones = header.zones;
        trace.workers.extend(header.workers.iter().map(|given| {
            let mut worker = WorkerSite::default();
            worker.rank = given.rank;
            worker.socket = given.socket;
            worker.zone = given.zone;
            worker.device = given.device;
            worker.borrowed = given.borrowed;
            worker
        }));
        match fault(&trace) {
            Some(cause) => Err(Error::Input(cause)),
            None => Ok(trace),
        }
    }
}
