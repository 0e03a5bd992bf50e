//! Accounts for every nanosecond of every worker.

use neardag::trace::{Activity, Trace};

use crate::workload::arrivals;

/// Where one worker's time went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spent {
    pub(super) in_tasks: f64,
    pub(super) submitting: f64,
    /// In the runtime, or searching.
    pub(super) between: f64,
    pub(super) asleep: f64,
}

/// Why workers were not in tasks, summed over them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Losses {
    /// No scope was open.
    pub(super) outside: f64,
    /// They were submitting, or a task lacked nothing but its submission.
    pub(super) submission: f64,
    /// A task was ready, and had not started.
    pub(super) scheduling: f64,
    /// Every unfinished task was running or at a device, or waiting for one that was.
    pub(super) dependencies: f64,
}

/// Something of which there is one more, or one less, from some time on.
#[derive(Clone, Copy)]
enum Count {
    /// By worker, in order of precedence: tasks, submissions and sleeps.
    Worker(u32, u8),
    Ready,
    Unsubmitted,
    Scopes,
}

fn changes(trace: &Trace) -> Vec<(u64, i8, Count)> {
    let mut changes = Vec::new();
    let mut add = |start: u64, end: u64, count| {
        changes.extend([(start, 1, count), (end, -1, count)].into_iter().filter(|_| start < end));
    };
    for (task, arrival) in trace.tasks.iter().zip(arrivals(trace)) {
        add(arrival.unblocked, arrival.submitted, Count::Unsubmitted);
        if !trace.workers[task.worker as usize].device {
            add(task.start_ns, task.end_ns, Count::Worker(task.worker, 0));
            add(arrival.ready(), task.start_ns, Count::Ready);
        }
    }
    for span in &trace.spans {
        let state = match span.activity {
            Activity::Join => 0,
            Activity::Submit(_) => 1,
            Activity::Sleep => 2,
            _ => continue,
        };
        span.worker
            .filter(|&worker| !trace.workers[worker as usize].device)
            .inspect(|&worker| add(span.start_ns, span.end_ns, Count::Worker(worker, state)));
    }
    for (span, submission) in trace.submissions() {
        let ends = submission.tasks.clone().map(|id| trace.tasks[id as usize].end_ns);
        add(span.start_ns, ends.fold(span.end_ns, u64::max), Count::Scopes);
    }
    changes.sort_unstable_by_key(|change| change.0);
    changes
}

/// What one worker is doing, and since when.
#[derive(Clone, Default)]
struct Doing {
    open: [i64; 3],
    since: u64,
    spent: [f64; 4],
}

impl Doing {
    fn state(&self) -> usize {
        self.open.iter().position(|&open| open > 0).unwrap_or(3)
    }

    fn settle(&mut self, now: u64) {
        self.spent[self.state()] += (now - self.since) as f64;
        self.since = now;
    }
}

pub(super) fn account(trace: &Trace) -> (Vec<Spent>, Losses) {
    let (extent, workers) = (trace.extent_ns(), trace.cpu_workers() as i64);
    let mut doing = vec![Doing { since: extent.start, ..Doing::default() }; trace.workers.len()];
    let (mut losses, mut last, mut in_state) =
        (Losses::default(), extent.start, [0, 0, 0, workers]);
    let (mut ready, mut unsubmitted, mut scopes) = (0_i64, 0_i64, 0_i64);
    for (time, step, count) in changes(trace) {
        let (now, step) = (time.clamp(extent.start, extent.end), i64::from(step));
        let (lasted, idle) = ((now - last) as f64, in_state[2] + in_state[3]);
        let (slow, starved) = (idle.min(ready), (idle - idle.min(ready)).min(unsubmitted));
        losses.scheduling += lasted * slow as f64;
        losses.submission += lasted * (in_state[1] + starved) as f64;
        let rest =
            if scopes + in_state[0] > 0 { &mut losses.dependencies } else { &mut losses.outside };
        *rest += lasted * (idle - slow - starved) as f64;
        last = now;
        match count {
            Count::Ready => ready += step,
            Count::Unsubmitted => unsubmitted += step,
            Count::Scopes => scopes += step,
            Count::Worker(worker, state) => {
                let doing = &mut doing[worker as usize];
                doing.settle(now);
                in_state[doing.state()] -= 1;
                doing.open[usize::from(state)] += step;
                in_state[doing.state()] += 1;
            }
        }
    }
    let spent = doing.into_iter().map(|mut doing| {
        doing.settle(extent.end);
        let [in_tasks, submitting, asleep, between] = doing.spent;
        Spent { in_tasks, submitting, between, asleep }
    });
    (spent.collect(), losses)
}
