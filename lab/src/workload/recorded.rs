//! Turns a trace into a workload, with what submitting and starting its tasks really cost.

use neardag::trace::{Activity, Trace, Usage};

use super::{Access, Job, Parts, Workload, check_size};
use crate::Error;

/// What a trace says of its program, beyond the graph. Times are in seconds.
#[derive(Debug)]
pub(crate) struct Recorded {
    pub(crate) workers: usize,
    pub(crate) seconds: f64,
    pub(crate) simulated: bool,
    pub(crate) dropped: u64,
    pub(crate) ranks: usize,
    /// The window, unless it was the default for that many workers.
    pub(crate) window: Option<u64>,
    /// Whether the submitter had a worker's place.
    pub(crate) seated: bool,
    /// By task, the submitter's time, and its id in the trace.
    pub(crate) submit: Vec<f64>,
    pub(crate) ids: Vec<u32>,
    /// A worker's mean time from one task to the next, when that was there to be had.
    pub(crate) dispatch: f64,
    pub(crate) holds: Vec<Hold>,
}

/// A point at which the submitter waits, and then pauses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    /// The task that it submits next.
    pub(crate) before: u32,
    pub(crate) awaits: Awaited,
    pub(crate) pause: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaited {
    Nothing,
    Task(u32),
    All,
}

/// When a task of a trace could have been submitted and run, and when it was submitted.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) unblocked: u64,
    pub(crate) submitted: u64,
}

impl Arrival {
    pub(crate) fn ready(self) -> u64 {
        self.unblocked.max(self.submitted)
    }
}

/// Tasks are taken to be submitted at an even pace within each of the submitter's spans.
pub(crate) fn arrivals(trace: &Trace) -> Vec<Arrival> {
    let unknown = |task: &neardag::trace::TaskRun| Arrival {
        unblocked: task.start_ns,
        submitted: task.start_ns,
    };
    let mut arrivals: Vec<_> = trace.tasks.iter().map(unknown).collect();
    let mut free_since = None;
    for (span, submission) in trace.submissions() {
        let since = *free_since.get_or_insert(span.start_ns);
        let pace = (span.end_ns - span.start_ns) as f64
            / (submission.tasks.len() as f64 + submission.missing as f64);
        for (id, nth) in submission.tasks.clone().zip(1..) {
            let task = &trace.tasks[id as usize];
            let ends = task.after.iter().map(|&earlier| trace.tasks[earlier as usize].end_ns);
            arrivals[id as usize] = Arrival {
                unblocked: ends.fold(since, u64::max).min(task.start_ns),
                submitted: (span.start_ns + (pace * f64::from(nth)) as u64).min(task.start_ns),
            };
        }
        free_since.take_if(|_| submission.last || submission.awaits.is_some());
    }
    arrivals
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Workload {
    /// The graph of a run, with its measured durations and costs. Tasks of nested scopes count as
    /// part of the tasks that opened those.
    ///
    /// # Errors
    /// If the trace has no tasks, or too many.
    pub fn from_trace(trace: &Trace) -> Result<Self, Error> {
        let links = trace.tasks.iter().map(|task| (task.after.len() + task.data.len()) as u128);
        check_size(trace.tasks.len() as u128, links.sum())?;
        let mut parts = Parts { names: trace.names.clone(), ..Parts::default() };
        // By id, how many of the tasks before it are not nested.
        let (mut index, mut ids, mut accesses) = (vec![0], Vec::new(), Vec::new());
        for (task, id) in trace.tasks.iter().zip(0..) {
            if !task.nested {
                let (name, work) = (task.name, seconds(task.end_ns - task.start_ns));
                let after =
                    task.after.iter().filter(|&&earlier| !trace.tasks[earlier as usize].nested);
                accesses.clear();
                accesses.extend(task.data.iter().map(|touch| Access {
                    datum: touch.datum,
                    writes: touch.usage != Usage::Read,
                    bytes: touch.bytes,
                }));
                let job = Job { name, kind: name, work, priority: task.priority };
                parts.push(job, after.map(|&earlier| index[earlier as usize]), &accesses);
                ids.push(id);
            }
            index.push(ids.len() as u32);
        }
        if ids.is_empty() {
            return Err(Error::Input("the trace has no tasks".into()));
        }
        let (workers, extent) = (trace.cpu_workers(), trace.extent_ns());
        let default_window = (neardag::WINDOW_PER_WORKER * workers) as u64;
        let mut recorded = Recorded {
            workers,
            simulated: trace.simulated,
            dropped: trace.dropped,
            ranks: trace.ranks,
            seconds: seconds(extent.end - extent.start),
            window: Some(trace.window).filter(|&window| window != default_window && window > 0),
            seated: trace.submissions().any(|(span, _)| span.worker.is_some()),
            submit: vec![0.0; ids.len()],
            ids,
            dispatch: dispatch(trace),
            holds: Vec::new(),
        };
        recorded.follow_submitter(trace, &index);
        Ok(Parts { recorded: Some(recorded), ..parts }.finish())
    }
}

impl Recorded {
    /// Scopes that were open at the same time are submitted one after the other, with no wait.
    fn follow_submitter(&mut self, trace: &Trace, index: &[u32]) {
        let mut spans: Vec<_> = trace.submissions().collect();
        spans.sort_by_key(|(span, submission)| {
            (submission.tasks.start, submission.tasks.end, span.start_ns)
        });
        // When the last scope's submitter began its last wait, and when its tasks had all ended.
        let (mut closing, mut all_ended) = (None, 0);
        for (span, submission) in spans {
            let [first, end] =
                [submission.tasks.start, submission.tasks.end].map(|id| index[id as usize]);
            let mut hold =
                |before, awaits, ns| self.holds.push(Hold { before, awaits, pause: seconds(ns) });
            if let Some(closed) =
                closing.take().map(|at: u64| at.max(all_ended)).filter(|&at| at <= span.start_ns)
            {
                hold(first, Awaited::All, span.start_ns - closed);
            }
            if first == end && submission.missing == 0 {
                hold(first, Awaited::Nothing, span.end_ns - span.start_ns);
            }
            if let Some(awaited) =
                submission.awaits.map(|id| index[id as usize]).filter(|&task| task < end)
            {
                hold(end, Awaited::Task(awaited), 0);
            }
            let each = seconds(span.end_ns - span.start_ns)
                / (f64::from(end - first) + submission.missing as f64);
            self.submit[first as usize..end as usize].fill(each);
            all_ended = submission
                .tasks
                .clone()
                .map(|id| trace.tasks[id as usize].end_ns)
                .fold(all_ended, u64::max);
            closing = submission.last.then_some(span.end_ns);
        }
        self.holds.sort_by_cached_key(|hold| u64::from(hold.before));
        self.holds.retain(|hold| (hold.before as usize) < self.ids.len());
    }
}

fn dispatch(trace: &Trace) -> f64 {
    let tasks = trace.tasks.iter().zip(arrivals(trace)).filter(|(task, _)| !task.nested);
    let tasks = tasks
        .map(|(task, arrival)| (task.worker, task.start_ns, task.end_ns, Some(arrival.ready())));
    let others = trace.spans.iter().filter(|span| !matches!(span.activity, Activity::Steal(_)));
    let others = others.filter_map(|span| Some((span.worker?, span.start_ns, span.end_ns, None)));
    let mut all: Vec<_> = tasks.chain(others).collect();
    all.sort_unstable();
    let gaps = all.windows(2).filter_map(|pair| match *pair {
        [(worker, _, end, Some(_)), (same, start, _, Some(ready))]
            if worker == same && ready <= end =>
        {
            start.checked_sub(end)
        }
        _ => None,
    });
    let (sum, count) = gaps.fold((0.0, 0.0), |(sum, count), gap| (sum + seconds(gap), count + 1.0));
    if count > 0.0 { sum / count } else { 0.0 }
}
