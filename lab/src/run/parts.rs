//! Cuts each task into *parts*: the stretches in which it has its worker, between the nested scopes and joins that it
//! waits for. Every nanosecond of a worker is then in one part at most.

use std::cmp::Reverse;
use std::ops::Range;

use neardag::trace::{Activity, Fork, NestedWait, Span};

use super::graph::{Draft, Piece};

/// A task that submits to a nested scope for long is cut about this often, so that the first tasks need not wait for
/// the submission of the last.
const SUBMISSION_CUT_NS: u64 = 50_000;
const MOST_SUBMISSION_CUTS: u64 = 64;

/// A stretch of one worker's time. A worker's intervals nest.
struct Interval {
    kind: Kind,
    worker: u32,
    time: Range<u64>,
    /// What the interval interrupts, unless that is a pause or nothing.
    interrupts: Option<Interruption>,
    /// The interval's first and last part, unless it is a pause.
    parts: Option<(u32, u32)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Task(u32),
    /// A half of a join, with the index of the interval of that join's first half.
    Half(usize),
    /// A wait, or a moment of submission.
    Pause,
}

#[derive(Clone, Copy)]
struct Interruption {
    interval: usize,
    /// The interrupted interval's parts on either side.
    before: u32,
    after: u32,
}

/// The intervals of a join.
struct JoinIntervals {
    first: usize,
    second: usize,
    /// What follows the first half on the caller's worker: the second, or the wait for its thief.
    rest: usize,
}

/// The intervals of a burst of submission to a nested scope, and of the wait that ends it.
struct NestedIntervals<'t> {
    wait: &'t NestedWait,
    span: &'t Span,
    cuts: Range<usize>,
    pause: usize,
}

#[derive(Default)]
struct Intervals<'t> {
    all: Vec<Interval>,
    joins: Vec<JoinIntervals>,
    nested: Vec<NestedIntervals<'t>>,
}

pub(super) fn cut(draft: &mut Draft<'_>) {
    let trace = draft.graph.trace;
    let mut intervals = Intervals::default();
    for span in &trace.spans {
        match (&span.activity, span.worker) {
            (Activity::Fork(fork), Some(worker)) => intervals.add_join(span, fork, worker),
            (Activity::NestedWait(wait), Some(worker)) => intervals.add_nested(span, wait, worker),
            _ => {}
        }
    }
    if intervals.all.is_empty() && trace.tasks.iter().all(|task| !task.nested) {
        return;
    }
    let first_task = intervals.all.len();
    for (task, id) in trace.tasks.iter().zip(0..) {
        intervals.add(Kind::Task(id), task.worker, task.start_ns..task.end_ns);
    }
    let made = intervals.sweep(draft);
    let owners = intervals.owners();
    for (part, interval) in made {
        let worker = intervals.all[interval].worker;
        draft.graph.nodes[part as usize].piece = Piece::Part { task: owners[interval], worker };
    }
    for (nodes, interval) in draft.graph.tasks.iter_mut().zip(&intervals.all[first_task..]) {
        nodes.last = interval.parts.map_or(nodes.last, |(_, last)| last);
    }
    intervals.link_joins(draft);
    // By task, the interval that opened its scope.
    let mut openers = vec![None; trace.tasks.len()];
    for nested in &intervals.nested {
        intervals.link_nested(nested, &mut openers, draft);
    }
    for (id, interval) in intervals.all[first_task..].iter().enumerate() {
        if draft.graph.tasks[id].outermost.is_some() {
            continue;
        }
        // A trace may lack the waits. A nested task that ran on its opener's worker then still has its place.
        if let Some(Interruption { interval, before, after }) =
            interval.interrupts.filter(|_| openers[id].is_none())
        {
            openers[id] = Some(interval);
            draft.edges.push((draft.graph.tasks[id].entry, before));
            draft.wait_for_tasks(after, [id as u32]);
        }
        let opener = openers[id].and_then(|interval| owners[interval]);
        draft.graph.tasks[id].outermost =
            opener.and_then(|opener| draft.graph.tasks[opener as usize].outermost);
    }
}

impl<'t> Intervals<'t> {
    fn add(&mut self, kind: Kind, worker: u32, time: Range<u64>) -> usize {
        self.all.push(Interval { kind, worker, time, interrupts: None, parts: None });
        self.all.len() - 1
    }

    fn add_join(&mut self, span: &Span, fork: &Fork, worker: u32) {
        let half = Kind::Half(self.all.len());
        let middle = fork.first_end_ns.clamp(span.start_ns, span.end_ns);
        let first = self.add(half, worker, span.start_ns..middle);
        let rest = self.add(
            if fork.stolen.is_some() { Kind::Pause } else { half },
            worker,
            middle..span.end_ns,
        );
        let second = fork
            .stolen
            .map_or(rest, |stolen| self.add(half, stolen.worker, stolen.start_ns..stolen.end_ns));
        self.joins.push(JoinIntervals { first, second, rest });
    }

    fn add_nested(&mut self, span: &'t Span, wait: &'t NestedWait, worker: u32) {
        let took = span.start_ns.saturating_sub(wait.since_ns);
        let tasks = wait.submission.tasks.len() as u64;
        let count = (took / SUBMISSION_CUT_NS).clamp(1, MOST_SUBMISSION_CUTS).min(tasks);
        let first = self.all.len();
        for cut in 0..count {
            let at = wait.since_ns + took / count * cut;
            self.add(Kind::Pause, worker, at..at);
        }
        let pause = self.add(Kind::Pause, worker, span.start_ns..span.end_ns);
        self.nested.push(NestedIntervals { wait, span, cuts: first..pause, pause });
    }

    /// Goes through each worker's intervals in order of time, and makes their parts. Returns each new part with its interval.
    fn sweep(&mut self, draft: &mut Draft<'_>) -> Vec<(u32, usize)> {
        let mut order: Vec<_> = (0..self.all.len()).collect();
        order.sort_unstable_by_key(|&interval| {
            let Interval { worker, time, .. } = &self.all[interval];
            (*worker, time.start, Reverse(time.end), interval)
        });
        let mut made = Vec::new();
        let mut open: Vec<usize> = Vec::new();
        for interval in order {
            let Interval { kind, worker, ref time, .. } = self.all[interval];
            let Range { start, end } = *time;
            let encloses = |outer: &Interval| {
                outer.worker == worker && start < outer.time.end && end <= outer.time.end
            };
            while open.pop_if(|&mut outer| !encloses(&self.all[outer])).is_some() {}
            let mut new_part = |interval, start, end| {
                let part = draft.add(Piece::Gate, start, end);
                made.push((part, interval));
                part
            };
            self.all[interval].parts = match kind {
                Kind::Task(id) => Some((id, id)),
                Kind::Half(_) => Some(new_part(interval, start, end)).map(|part| (part, part)),
                Kind::Pause => None,
            };
            if let Some(&outer) = open.last()
                && let Some((first, before)) = self.all[outer].parts
            {
                let after = new_part(outer, end, self.all[outer].time.end);
                let ended = &mut draft.graph.nodes[before as usize];
                ended.end = start.max(ended.start);
                draft.edges.push((after, before));
                self.all[outer].parts = Some((first, after));
                self.all[interval].interrupts =
                    Some(Interruption { interval: outer, before, after });
            }
            open.push(interval);
        }
        made
    }

    /// By interval, the task whose code runs in it.
    fn owners(&self) -> Vec<Option<u32>> {
        let task =
            |interval: &Interval| if let Kind::Task(id) = interval.kind { Some(id) } else { None };
        let mut owners: Vec<_> = self.all.iter().map(task).collect();
        // A join starts no earlier than the join that it is inside.
        let mut joins: Vec<_> = self.joins.iter().collect();
        joins.sort_by_key(|join| {
            (self.all[join.first].time.start, Reverse(self.all[join.rest].time.end))
        });
        for &JoinIntervals { first, second, rest } in joins {
            let caller = self.all[rest].interrupts.or(self.all[first].interrupts);
            owners[first] = caller.and_then(|caller| owners[caller.interval]);
            owners[second] = owners[first];
        }
        owners
    }

    /// Lets both halves of each join start together.
    fn link_joins(&self, draft: &mut Draft<'_>) {
        for &JoinIntervals { first, second, rest } in &self.joins {
            let Some((start, end)) = self.all[first].interrupts.zip(self.all[rest].interrupts)
            else {
                continue;
            };
            for (first_part, last_part) in
                [first, second].into_iter().filter_map(|half| self.all[half].parts)
            {
                draft.edges.extend([(first_part, start.before), (end.after, last_part)]);
            }
        }
    }

    /// Ties the tasks of one burst to the parts of their opener.
    fn link_nested(
        &self,
        nested: &NestedIntervals<'_>,
        openers: &mut [Option<usize>],
        draft: &mut Draft<'_>,
    ) {
        let &NestedIntervals { wait, span, pause, .. } = nested;
        let Some(waiting) = self.all[pause].interrupts else { return };
        let submission = &wait.submission;
        let awaited = if submission.last { wait.scope_start..submission.tasks.end } else { 0..0 };
        draft.wait_for_tasks(waiting.after, awaited.chain(submission.awaits));

        // The cuts that fall in the opener's own time, each with the part that ends there.
        let cuts = self.all[nested.cuts.clone()].iter().filter_map(|cut| {
            let own = cut.interrupts.filter(|own| own.interval == waiting.interval)?;
            Some((cut.time.start, own.before))
        });
        let cuts: Vec<_> = cuts.collect();
        let pace =
            span.start_ns.saturating_sub(wait.since_ns) as f64 / submission.tasks.len() as f64;
        for (id, nth) in submission.tasks.clone().zip(1..) {
            let task = &mut draft.graph.tasks[id as usize];
            let began = draft.graph.nodes[task.entry as usize].start;
            task.submitter_free = wait.since_ns;
            task.submitted = wait.since_ns + (pace * f64::from(nth)) as u64;
            let passed = cuts.partition_point(|&(at, _)| at <= task.submitted.min(began));
            let part = cuts.get(passed.saturating_sub(1)).map_or(waiting.before, |&(_, part)| part);
            draft.edges.push((task.entry, part));
            openers[id as usize] = Some(waiting.interval);
        }
    }
}
