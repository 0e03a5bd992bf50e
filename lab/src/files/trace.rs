//! Our own traces. Events of other kinds, and keys that we do not know, are passed over.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use neardag::policy::internal::MOST_ZONES;
use neardag::topology::Level;
use neardag::trace::{
    Activity, FORMAT, FORMAT_VERSION, Home, Span, Submission, TaskRun, Touch, Trace, Usage,
    WorkerSite,
};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::Error;
use crate::workload::MOST_TASKS;

/// The latest time in a trace is 146 years, so that no sum of two times overflows.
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
}

#[derive(Deserialize)]
struct WorkerEntry {
    socket: usize,
    zone: usize,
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
        let ns = |us: Option<f64>| {
            let ns = us.map(|us| (us * 1e3).round()).filter(|ns| (0.0..LONGEST_NS).contains(ns));
            ns.map(|ns| ns as u64).ok_or("an event's time is missing or out of range")
        };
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
            "submit" => {
                let mut submission = Submission::default();
                submission.tasks = args.first..args.first.saturating_add(args.count);
                submission.awaits = args.awaits;
                submission.last = args.last;
                submission.missing = args.missing;
                Some(Activity::Submit(submission))
            }
            _ => return Ok(()),
        };
        let start = ns(ts)?;
        let end = start + if cat == "steal" { 0 } else { ns(dur)? };
        if let Some(activity) = activity {
            self.spans.push(Span::new(activity, worker, start, end));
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
        trace.scheduler = header.scheduler;
        trace.placement = header.placement;
        trace.window = header.window;
        trace.dropped = header.dropped;
        trace.zones = header.zones;
        trace.workers.extend(header.workers.iter().map(|given| {
            let mut worker = WorkerSite::default();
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

/// The first thing that the trace names but does not have.
fn fault(trace: &Trace) -> Option<String> {
    let workers = trace.workers.len();
    let zones = trace.zones;
    let tasks = trace.tasks.len();
    if trace.cpu_workers() == 0
        || zones > MOST_ZONES
        || trace.workers.iter().any(|worker| worker.zone >= zones)
    {
        return Some(format!(
            "the trace must have workers, on up to {MOST_ZONES} zones that it has"
        ));
    }
    // Data are numbered without large gaps, and arrays are sized by their numbers.
    let data = trace.tasks.iter().map(|task| task.data.len()).sum::<usize>().max(1 << 23);
    let is_lost = |touch: &Touch| {
        touch.datum as usize >= data
            || matches!(touch.home, Home::Zone(zone) if usize::from(zone) >= zones)
    };
    let is_wrong =
        |task: &TaskRun| task.worker as usize >= workers || task.data.iter().any(is_lost);
    if let Some(id) = trace.tasks.iter().position(is_wrong) {
        return Some(format!(
            "task {id} names a worker, zone or datum that the trace does not have"
        ));
    }
    let submitted: usize = trace.submissions().map(|(_, submission)| submission.tasks.len()).sum();
    let is_beyond = |s: &Submission| {
        s.tasks.end as usize > tasks || s.awaits.is_some_and(|id| id as usize >= tasks)
    };
    let wrong = submitted > tasks
        || trace.submissions().any(|(_, submission)| is_beyond(submission))
        || trace
            .spans
            .iter()
            .any(|span| span.worker.is_some_and(|worker| worker as usize >= workers));
    wrong.then(|| "an event names a task or a worker that the trace does not have".into())
}
