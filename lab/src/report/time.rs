//! Accounts for every nanosecond of every worker.

use neardag::trace::{Activity, Trace};

use crate::workload::arrivals;

/// Where one worker's time went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spent {
    pub(super) in_tasks: f64,
    pub(super) submitting: f64,
    /// Time in the runtime between tasks, or in searching for a task.
    pub(super) between: f64,
    pub(super) asleep: f64,
}

/// Why workers were not in tasks, summed over them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Losses {
    /// No scope was open.
    pub(super) outside: f64,
    /// Workers were submitting, or a task lacked nothing but its submission.
    pub(super) submission: f64,
    /// A task was ready, and had not started.
    pub(super) scheduling: f64,
    /// Every unfinished task was running or at a device, or waiting for one that was.
    pub(super) dependencies: f64,
}

/// Where all the workers' time went.
pub(super) struct Account {
    /// By worker, where its time went.
    pub(super) spent: Vec<Spent>,
    pub(super) losses: Losses,
}

/// What a worker is doing. Where its spans overlap, the first of these states counts.
#[derive(Clone, Copy)]
enum State {
    InTask,
    Submitting,
    Asleep,
    /// No span covers the time.
    Between,
}

const STATES: usize = 4;

/// Something that is counted as time passes.
#[derive(Clone, Copy)]
enum Count {
    /// The open spans that put a worker in a state.
    Worker(u32, State),
    /// Tasks that are ready, and have not started.
    Ready,
    /// Tasks that lack nothing but their submission.
    Unsubmitted,
    /// Open scopes.
    Scopes,
}

/// From `time` on, a count is higher by `step`, which is 1 or −1.
struct Change {
    time: u64,
    step: i8,
    count: Count,
}

/// Every change of a count, in order of time.
fn changes(trace: &Trace) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut add = |start: u64, end: u64, count| {
        if start < end {
            changes.push(Change { time: start, step: 1, count });
            changes.push(Change { time: end, step: -1, count });
        }
    };
    for (task, arrival) in trace.tasks.iter().zip(arrivals(trace)) {
        add(arrival.unblocked, arrival.submitted, Count::Unsubmitted);
        if !trace.workers[task.worker as usize].device {
            add(task.start_ns, task.end_ns, Count::Worker(task.worker, State::InTask));
            add(arrival.ready(), task.start_ns, Count::Ready);
        }
    }
    for span in &trace.spans {
        let state = match span.activity {
            Activity::Join => State::InTask,
            Activity::Submit(_) => State::Submitting,
            Activity::Sleep => State::Asleep,
            _ => continue,
        };
        if let Some(worker) = span.worker
            && !trace.workers[worker as usize].device
        {
            add(span.start_ns, span.end_ns, Count::Worker(worker, state));
        }
    }
    for (span, submission) in trace.submissions() {
        let ends = submission.tasks.clone().map(|id| trace.tasks[id as usize].end_ns);
        add(span.start_ns, ends.fold(span.end_ns, u64::max), Count::Scopes);
    }
    changes.sort_unstable_by_key(|change| change.time);
    changes
}

/// One worker's time so far. The arrays are indexed by [`State`].
#[derive(Clone, Default)]
struct WorkerClock {
    open_spans: [i64; STATES],
    /// The time up to which `spent` is complete.
    since: u64,
    spent: [f64; STATES],
}

impl WorkerClock {
    /// The index of the worker's present state.
    fn state(&self) -> usize {
        self.open_spans.iter().position(|&open| open > 0).unwrap_or(State::Between as usize)
    }

    fn advance(&mut self, now: u64) {
        self.spent[self.state()] += (now - self.since) as f64;
        self.since = now;
    }
}

pub(super) fn account(trace: &Trace) -> Account {
    let extent = trace.extent_ns();
    let mut clocks =
        vec![WorkerClock { since: extent.start, ..WorkerClock::default() }; trace.workers.len()];
    let mut losses = Losses::default();
    let mut last = extent.start;
    // By state, how many workers are in it.
    let mut in_state = [0; STATES];
    in_state[State::Between as usize] = trace.cpu_workers() as i64;
    let mut ready = 0_i64;
    let mut unsubmitted = 0_i64;
    let mut scopes = 0_i64;
    for Change { time, step, count } in changes(trace) {
        let now = time.clamp(extent.start, extent.end);
        let lasted = (now - last) as f64;
        last = now;

        // Each ready task, and then each unsubmitted one, is blamed for one idle worker.
        let [in_tasks, submitting, asleep, between] = in_state;
        // A task on a borrowed core takes the place of its lender, who may be in another trace.
        let idle = (asleep + between).max(0);
        let slow = idle.min(ready);
        let starved = (idle - slow).min(unsubmitted);
        losses.scheduling += lasted * slow as f64;
        losses.submission += lasted * (submitting + starved) as f64;
        let rest = lasted * (idle - slow - starved) as f64;
        if scopes + in_tasks > 0 {
            losses.dependencies += rest;
        } else {
            losses.outside += rest;
        }

        let step = i64::from(step);
        match count {
            Count::Ready => ready += step,
            Count::Unsubmitted => unsubmitted += step,
            Count::Scopes => scopes += step,
            Count::Worker(worker, state) => {
                let clock = &mut clocks[worker as usize];
                clock.advance(now);
                in_state[clock.state()] -= 1;
                clock.open_spans[state as usize] += step;
                in_state[clock.state()] += 1;
            }
        }
    }
    let spent = clocks.into_iter().map(|mut clock| {
        clock.advance(extent.end);
        let [in_tasks, submitting, asleep, between] = clock.spent;
        Spent { in_tasks, submitting, between, asleep }
    });
    Account { spent: spent.collect(), losses }
}
