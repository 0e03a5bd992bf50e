//! Turns a trace into a workload, with what submitting and starting its tasks really cost.

use neardag::trace::{Activity, Trace, Usage};

use super::graph::{
    Awaited, DatumAccess, Recorded, SyncPoint, TaskGraph, TaskSpec, Workload, check_size,
};
use crate::Error;

/// The times, in nanoseconds, of the two things that a task of a trace needed before it could run.
#[derive(Clone, Copy)]
pub(crate) struct ReadyTimes {
    /// When the task lacked nothing but its submission.
    pub(crate) unblocked: u64,
    pub(crate) submitted: u64,
}

impl ReadyTimes {
    pub(crate) fn ready(self) -> u64 {
        self.unblocked.max(self.submitted)
    }
}

/// Each task's arrival, by id. Tasks are taken to be submitted at an even pace within each of the
/// submitter's spans.
pub(crate) fn arrivals(trace: &Trace) -> Vec<ReadyTimes> {
    let unknown = |task: &neardag::trace::TaskRun| ReadyTimes {
        unblocked: task.start_ns,
        submitted: task.start_ns,
    };
    let mut arrivals: Vec<_> = trace.tasks.iter().map(unknown).collect();
    // Since when the submitter has not had to wait for a task or for a scope's end.
    let mut free_since = None;
    for (span, submission) in trace.submissions() {
        let since = *free_since.get_or_insert(span.start_ns);
        let pace = (span.end_ns - span.start_ns) as f64
            / (submission.tasks.len() as f64 + submission.missing as f64);
        for (id, nth) in submission.tasks.clone().zip(1..) {
            let task = &trace.tasks[id as usize];
            let ends = task.after.iter().map(|&earlier| trace.tasks[earlier as usize].end_ns);
            arrivals[id as usize] = ReadyTimes {
                unblocked: ends.fold(since, u64::max).min(task.start_ns),
                submitted: (span.start_ns + (pace * f64::from(nth)) as u64).min(task.start_ns),
            };
        }
        if submission.last || submission.awaits.is_some() {
            free_since = None;
        }
    }
    arrivals
}

/// Whether a real run had expanding tasks. Its trace shows the tasks inside as nested, with no edge to any outside.
pub(crate) fn has_expansions(trace: &Trace) -> bool {
    !trace.simulated && trace.tasks.iter().any(|task| task.internal && trace.name(task) == "expand")
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Workload {
    /// The graph of a run, with its measured durations and costs. Tasks of nested scopes count as
    /// part of the tasks that opened the scopes.
    ///
    /// # Errors
    /// If the trace has no tasks, or too many.
    pub fn from_trace(trace: &Trace) -> Result<Self, Error> {
        let links = trace.tasks.iter().map(|task| (task.after.len() + task.data.len()) as u128);
        check_size(trace.tasks.len() as u128, links.sum())?;
        let mut dag = TaskGraph { names: trace.names.clone(), ..TaskGraph::default() };
        // By id in the trace, the task's index in the workload: how many earlier tasks are not
        // nested.
        let mut index = vec![0];
        let mut ids = Vec::new();
        let mut accesses = Vec::new();
        for (task, id) in trace.tasks.iter().zip(0..) {
            if !task.nested {
                let name = task.name;
                let work = seconds(task.end_ns - task.start_ns);
                let after =
                    task.after.iter().filter(|&&earlier| !trace.tasks[earlier as usize].nested);
                accesses.clear();
                accesses.extend(task.data.iter().map(|touch| DatumAccess {
                    datum: touch.datum,
                    writes: touch.usage != Usage::Read,
                    bytes: touch.bytes,
                }));
                let spec = TaskSpec::new(name, work, task.priority);
                dag.push(spec, after.map(|&earlier| index[earlier as usize]), &accesses);
                ids.push(id);
            }
            index.push(ids.len() as u32);
        }
        if ids.is_empty() {
            return Err(Error::Input("the trace has no tasks".into()));
        }
        let workers = trace.cpu_workers();
        let extent = trace.extent_ns();
        let default_window = (neardag::internal::WINDOW_PER_WORKER * workers) as u64;
        let mut recorded = Recorded {
            workers,
            simulated: trace.simulated,
            dropped: trace.dropped,
            lacks_inner_tasks: has_expansions(trace),
            ranks: trace.ranks,
            seconds: seconds(extent.end - extent.start),
            window: Some(trace.window).filter(|&window| window != default_window && window > 0),
            uses_caller_slot: trace.submissions().any(|(span, _)| span.worker.is_some()),
            submit: vec![0.0; ids.len()],
            ids,
            dispatch: dispatch(trace),
            sync_points: Vec::new(),
        };
        recorded.follow_submitter(trace, &index);
        Ok(TaskGraph { recorded: Some(recorded), ..dag }.finish())
    }
}

impl Recorded {
    /// Fills in the time to submit each task, and the points at which the submitter waited.
    ///
    /// Scopes that were open at the same time are submitted one after the other, with no wait.
    fn follow_submitter(&mut self, trace: &Trace, index: &[u32]) {
        let mut spans: Vec<_> = trace.submissions().collect();
        spans.sort_by_key(|(span, submission)| {
            (submission.tasks.start, submission.tasks.end, span.start_ns)
        });
        // When the last scope's submitter began its last wait.
        let mut closing = None;
        // When all the tasks so far had ended.
        let mut all_ended = 0;
        for (span, submission) in spans {
            let first = index[submission.tasks.start as usize];
            let end = index[submission.tasks.end as usize];
            let mut sync_point = |before, awaits, ns| {
                self.sync_points.push(SyncPoint { before, awaits, pause: seconds(ns) })
            };
            if let Some(closed) =
                closing.take().map(|at: u64| at.max(all_ended)).filter(|&at| at <= span.start_ns)
            {
                sync_point(first, Awaited::All, span.start_ns - closed);
            }
            if first == end && submission.missing == 0 {
                sync_point(first, Awaited::Nothing, span.end_ns - span.start_ns);
            }
            if let Some(awaited) =
                submission.awaits.map(|id| index[id as usize]).filter(|&task| task < end)
            {
                sync_point(end, Awaited::Task(awaited), 0);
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
        self.sync_points.sort_by_cached_key(|sync_point| u64::from(sync_point.before));
        self.sync_points.retain(|sync_point| (sync_point.before as usize) < self.ids.len());
    }
}

/// A stretch of one worker's time. The order of the fields is the order of sorting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Interval {
    worker: u32,
    start: u64,
    end: u64,
    /// For a task, when it became ready. `None` for any other activity.
    ready: Option<u64>,
}

/// The mean seconds between a worker's tasks, where the second was ready when the first ended.
fn dispatch(trace: &Trace) -> f64 {
    let mut intervals = Vec::new();
    for (task, arrival) in trace.tasks.iter().zip(arrivals(trace)) {
        if !task.nested {
            let ready = Some(arrival.ready());
            intervals.push(Interval {
                worker: task.worker,
                start: task.start_ns,
                end: task.end_ns,
                ready,
            });
        }
    }
    for span in &trace.spans {
        if let Some(worker) = span.worker
            && !matches!(span.activity, Activity::Steal(_))
        {
            intervals.push(Interval {
                worker,
                start: span.start_ns,
                end: span.end_ns,
                ready: None,
            });
        }
    }
    intervals.sort_unstable();
    let mut sum = 0.0;
    let mut count = 0.0;
    for (first, second) in intervals.iter().zip(intervals.iter().skip(1)) {
        if first.worker == second.worker
            && first.ready.is_some()
            && second.ready.is_some_and(|ready| ready <= first.end)
            && let Some(gap) = second.start.checked_sub(first.end)
        {
            sum += seconds(gap);
            count += 1.0;
        }
    }
    if count > 0.0 { sum / count } else { 0.0 }
}
