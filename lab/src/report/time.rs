//! Accounts for every nanosecond of every worker, rank by rank.

use std::ops::Range;

use neardag::trace::{Activity, CrossingKind, Span, Trace};
use rustc_hash::FxHashSet;

use super::limit::{LimitedBy, Times};
use crate::run::{Piece, RunGraph, rank_of};

/// Where one worker's time went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spent {
    pub(super) in_tasks: f64,
    pub(super) submitting: f64,
    /// Time in the runtime between tasks, or in searching for a task.
    pub(super) between: f64,
    pub(super) asleep: f64,
}

/// Where all the workers' time went.
pub(super) struct Account {
    /// By worker. A device's threads spend nothing.
    pub(super) spent: Vec<Spent>,
    /// By rank, for the workers that have cores of their own.
    pub(super) times: Vec<Times>,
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

/// Something of a rank's that is counted as time passes.
#[derive(Clone, Copy)]
enum Count {
    /// The open spans that put a worker in a state.
    Worker(u32, State),
    Others(Other),
}

#[derive(Clone, Copy)]
enum Other {
    /// Tasks that are ready, and have not started.
    Ready,
    /// Tasks that lack nothing but their submission.
    Unsubmitted,
    /// Tasks that lack nothing but a transfer.
    Remote,
    /// Tasks that are under way on none of the rank's own workers: deferred, at a device, or on a borrowed core.
    Away,
    /// Sends and agreements that are under way, and submitters that wait for a receive.
    Crossings,
    Scopes,
}

const OTHERS: usize = 6;

/// From `time` on, a count is higher by `step`, which is 1 or −1.
struct Change {
    time: u64,
    step: i8,
    count: Count,
}

/// By rank, every change of a count.
struct Changes(Vec<Vec<Change>>);

impl Changes {
    fn add(&mut self, rank: usize, start: u64, end: u64, count: Count) {
        if start < end {
            self.0[rank].extend([
                Change { time: start, step: 1, count },
                Change { time: end, step: -1, count },
            ]);
        }
    }

    fn of(graph: &RunGraph<'_>) -> Self {
        let mut changes = Self((0..graph.trace.merged_ranks()).map(|_| Vec::new()).collect());
        changes.add_tasks(graph);
        changes.add_spans(graph);
        changes
    }

    fn add_tasks(&mut self, graph: &RunGraph<'_>) {
        let trace = graph.trace;
        for (id, task) in trace.tasks.iter().enumerate() {
            let rank = rank_of(trace, task);
            let times = graph.ready_times(id);
            let began = task.deferred_ns.unwrap_or(task.start_ns);
            self.add(rank, times.unblocked, times.submitted, Count::Others(Other::Unsubmitted));
            self.add(
                rank,
                times.unblocked_here.max(times.submitted),
                times.unblocked,
                Count::Others(Other::Remote),
            );
            self.add(rank, began, task.start_ns, Count::Others(Other::Away));
            let is_for_device = trace.workers[task.worker as usize].device;
            self.add(
                rank,
                times.ready(),
                began,
                Count::Others(if is_for_device { Other::Away } else { Other::Ready }),
            );
        }
        for node in &graph.nodes {
            let Piece::Part { worker, .. } = node.piece else { continue };
            let site = trace.workers[worker as usize];
            if site.device || site.borrowed {
                self.add(site.rank, node.start, node.end, Count::Others(Other::Away));
            }
            if !site.device {
                self.add(site.rank, node.start, node.end, Count::Worker(worker, State::InTask));
            }
        }
    }

    fn add_spans(&mut self, graph: &RunGraph<'_>) {
        let trace = graph.trace;
        // The stolen halves that a fork names have been cut into parts.
        let stolen = |span: &Span| {
            if let Activity::Fork(fork) = &span.activity { fork.stolen } else { None }
        };
        let cut: FxHashSet<_> = trace
            .spans
            .iter()
            .filter_map(stolen)
            .map(|half| (half.worker, half.start_ns))
            .collect();
        for span in &trace.spans {
            let Some(worker) = span.worker.filter(|&worker| !trace.workers[worker as usize].device)
            else {
                continue;
            };
            let state = match span.activity {
                Activity::Join if !cut.contains(&(worker, span.start_ns)) => State::InTask,
                Activity::Poll => State::InTask,
                Activity::Submit(_) => State::Submitting,
                Activity::Sleep => State::Asleep,
                _ => continue,
            };
            self.add(
                trace.workers[worker as usize].rank,
                span.start_ns,
                span.end_ns,
                Count::Worker(worker, state),
            );
        }
        for (span, _) in
            graph.crossings.iter().filter(|(_, crossing)| crossing.kind != CrossingKind::Receive)
        {
            self.add(span.rank, span.start_ns, span.end_ns, Count::Others(Other::Crossings));
        }
        let end_of_crossing = |number: u32| graph.crossings[number as usize].0.end_ns;
        for (span, submission) in trace.submissions() {
            let ends = submission.tasks.clone().map(|id| trace.tasks[id as usize].end_ns);
            let end = ends
                .chain(submission.crossings.clone().map(end_of_crossing))
                .fold(span.end_ns, u64::max);
            self.add(span.rank, span.start_ns, end, Count::Others(Other::Scopes));
            if let Some(awaited) = submission.awaits_crossing {
                self.add(
                    span.rank,
                    span.end_ns,
                    end_of_crossing(awaited),
                    Count::Others(Other::Crossings),
                );
            }
        }
    }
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

/// What one rank is doing at some moment.
#[derive(Default)]
struct Moment {
    /// By state, how many of the rank's own workers are in it.
    in_state: [i64; STATES],
    /// By [`Other`].
    others: [i64; OTHERS],
}

impl Moment {
    /// Shares out the workers' time, over a stretch for which the moment has `lasted`.
    fn blame(&self, lasted: f64, times: &mut Times) {
        let [in_tasks, submitting, asleep, between] = self.in_state;
        let [ready, unsubmitted, remote, away, crossings, scopes] = self.others;
        times[LimitedBy::Tasks] += lasted * in_tasks as f64;
        times[LimitedBy::Submission] += lasted * submitting as f64;
        // Each task that could have run is blamed for one idle worker.
        let mut idle = asleep + between;
        for (limit, tasks) in [
            (LimitedBy::Scheduling, ready),
            (LimitedBy::Submission, unsubmitted),
            (LimitedBy::Ranks, remote),
        ] {
            let blamed = idle.min(tasks);
            times[limit] += lasted * blamed as f64;
            idle -= blamed;
        }
        let is_at_work = in_tasks + submitting + ready + away > 0;
        let limit = if !is_at_work && remote + crossings > 0 {
            LimitedBy::Ranks
        } else if is_at_work || scopes > 0 {
            LimitedBy::Dependencies
        } else {
            LimitedBy::Program
        };
        times[limit] += lasted * idle as f64;
    }
}

/// The part of the run that every rank has recorded. Each runs out of its trace's budget at a time of its own.
fn recorded_by_all(trace: &Trace) -> Range<u64> {
    let whole = trace.extent_ns();
    if trace.dropped == 0 {
        return whole;
    }
    let mut ends = vec![None; trace.merged_ranks()];
    for task in &trace.tasks {
        let end = &mut ends[rank_of(trace, task)];
        *end = (*end).max(Some(task.end_ns));
    }
    whole.start
        ..ends.into_iter().flatten().filter(|&end| end > whole.start).min().unwrap_or(whole.end)
}

/// The times are those of [`recorded_by_all`], stretched to the length of the whole trace.
pub(super) fn account(graph: &RunGraph<'_>) -> Account {
    let trace = graph.trace;
    let [whole, extent] = [trace.extent_ns(), recorded_by_all(trace)];
    let stretch = (whole.end - whole.start) as f64 / (extent.end - extent.start).max(1) as f64;
    let mut clocks =
        vec![WorkerClock { since: extent.start, ..WorkerClock::default() }; trace.workers.len()];
    let Changes(changes) = Changes::of(graph);
    let mut moments: Vec<_> = changes.iter().map(|_| Moment::default()).collect();
    for site in trace.workers.iter().filter(|site| !site.device && !site.borrowed) {
        moments[site.rank].in_state[State::Between as usize] += 1;
    }
    let account_rank = |(mut changes, mut moment): (Vec<Change>, Moment)| {
        changes.sort_unstable_by_key(|change| change.time);
        let mut times = Times::default();
        let mut last = extent.start;
        for Change { time, step, count } in changes {
            let now = time.clamp(extent.start, extent.end);
            moment.blame((now - last) as f64 * stretch, &mut times);
            last = now;
            match count {
                Count::Others(other) => moment.others[other as usize] += i64::from(step),
                Count::Worker(worker, state) => {
                    let clock = &mut clocks[worker as usize];
                    let is_own = i64::from(!trace.workers[worker as usize].borrowed);
                    clock.advance(now);
                    moment.in_state[clock.state()] -= is_own;
                    clock.open_spans[state as usize] += i64::from(step);
                    moment.in_state[clock.state()] += is_own;
                }
            }
        }
        moment.blame((extent.end - last) as f64 * stretch, &mut times);
        times
    };
    let times = changes.into_iter().zip(moments).map(account_rank).collect();
    let spent = clocks.into_iter().map(|mut clock| {
        clock.advance(extent.end);
        let [in_tasks, submitting, asleep, between] = clock.spent.map(|spent| spent * stretch);
        Spent { in_tasks, submitting, between, asleep }
    });
    Account { spent: spent.collect(), times }
}
