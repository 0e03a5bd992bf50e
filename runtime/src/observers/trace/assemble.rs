//! Turns the workers' pages and the submitters' marks into a trace.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::panic::Location;

use neardag_schedulers::internal::PlacementState;

use super::model::{Activity, Home, Span, Submission, TaskRun, Touch, Trace, Usage};
use super::order::Precedence;
use super::record::{self, AccessRecord, Record, RunRecord};
use super::tracer::{Logs, Mark, MarkKind, is_nested};

/// A task's place in submission order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SubmissionOrder {
    scope: u64,
    /// The task's serial number or, in a replay, that of the replay's first task.
    first_serial: u64,
    iteration: u64,
    serial: u64,
}

/// The serial numbers of one replay's tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Replay {
    scope: u64,
    first_serial: u64,
    end_serial: u64,
}

struct Assembly {
    trace: Trace,
    tasks: Vec<(SubmissionOrder, TaskRun)>,
    /// In order.
    replays: Vec<Replay>,
    /// Each name's index in the trace. Tasks that have no name are told apart by their locations.
    names: HashMap<(String, Option<&'static Location<'static>>), u32>,
    /// Each datum's number in the trace, by its scope and by what its accesses' records call it.
    data: HashMap<(u64, (u64, u32)), u32>,
}

/// Takes out the last rows, as far as they are spare workers that have run nothing.
fn drop_unused_spares(trace: &mut Trace) {
    let joins = trace.spans.iter().filter(|span| matches!(span.activity, Activity::Join));
    let used =
        trace.tasks.iter().map(|task| task.worker).chain(joins.filter_map(|span| span.worker));
    let rows_used = used.max().map_or(0, |last| last as usize + 1);
    let rows = rows_used.max(trace.workers.iter().filter(|site| !site.borrowed).count());
    trace.workers.truncate(rows);
    trace.spans.retain(|span| span.worker.is_none_or(|row| (row as usize) < rows));
}

impl Logs {
    /// Fills a trace in which nothing has happened yet.
    pub(crate) fn assemble(mut self, trace: Trace) -> Trace {
        let mut replays = Vec::new();
        for Mark { scope, serials, kind, .. } in &self.marks {
            if matches!(kind, MarkKind::Replay) {
                replays.push(Replay {
                    scope: *scope,
                    first_serial: serials.start,
                    end_serial: serials.end,
                });
            }
        }
        replays.sort_unstable();
        let mut assembly = Assembly {
            trace,
            tasks: Vec::new(),
            replays,
            names: HashMap::new(),
            data: HashMap::new(),
        };
        for (pages, worker) in std::mem::take(&mut self.pages).into_iter().zip(0..) {
            // Each page is freed as soon as it has been read.
            let words = pages.into_iter().flat_map(|page| page.read().collect::<Vec<_>>());
            self.read_worker(words, worker, &mut assembly);
        }
        let Assembly { mut trace, mut tasks, .. } = assembly;
        tasks.sort_unstable_by_key(|&(key, _)| key);
        let keys: Vec<_> = tasks.iter().map(|&(key, _)| key).collect();
        trace.tasks = tasks.into_iter().map(|(_, task)| task).collect();
        let mut precedence = Precedence::default();
        for task in &mut trace.tasks {
            task.after = precedence.add(task.data.iter().map(|touch| (touch.datum, touch.usage)));
        }
        trace.spans.extend(self.marks.iter().filter_map(|mark| self.span(mark, &keys)));
        drop_unused_spares(&mut trace);
        trace.spans.sort_by_cached_key(|span| span.start_ns);
        Trace { dropped: self.dropped, began_ns: self.began, ..trace }
    }

    /// A tick as a time within the trace.
    fn ns(&self, tick: u64) -> u64 {
        (tick.min(self.ticks.end).saturating_sub(self.ticks.start) as f64 * self.tick_ns) as u64
    }

    fn read_worker(&self, mut words: impl Iterator<Item = u64>, worker: u32, into: &mut Assembly) {
        let mut close = |record, end: u64| match record {
            Record::Task(run) if self.ticks.contains(&run.start) && end <= self.ticks.end => {
                let start = self.ns(run.start);
                let end = self.ns(end.max(run.start));
                into.add_task(
                    run,
                    TaskRun { worker, start_ns: start, end_ns: end, ..TaskRun::default() },
                );
            }
            Record::Other(activity, start) if end >= self.ticks.start => {
                let end_ns = self.ns(end.max(start));
                into.trace.spans.push(Span::new(activity, Some(worker), self.ns(start), end_ns));
            }
            _ => {}
        };
        // Records nest, so an end belongs to the innermost one that is open.
        let mut open = Vec::new();
        while let Some(record) = record::read(&mut words) {
            match record {
                Record::End(end) => {
                    if let Some(begun) = open.pop() {
                        close(begun, end);
                    }
                }
                Record::Other(Activity::Steal(_), at) => close(record, at),
                _ => open.push(record),
            }
        }
        // A task that has not ended is left out, and a sleep lasts until the trace's end.
        for record in open {
            close(record, u64::MAX);
        }
    }

    /// The span that a mark stands for, if any. `keys` are those of the trace's tasks, in order.
    fn span(&self, mark: &Mark, keys: &[SubmissionOrder]) -> Option<Span> {
        if let MarkKind::Span { end, activity, row } = &mark.kind {
            let start = self.ns(mark.start);
            return Some(Span::new(activity.clone(), *row, start, self.ns(*end).max(start)));
        }
        let MarkKind::Submit { end, awaited, is_last: last, in_place_of } = mark.kind else {
            return None;
        };
        // The id of the scope's first task that has this serial number or a later one.
        let first_from = |serial: u64| {
            keys.partition_point(|key| (key.scope, key.first_serial) < (mark.scope, serial)) as u32
        };
        // A replayed task ends with its last iteration.
        let last_run = |serial: u64| {
            let mut earlier = (0..first_from(serial + 1)).rev().map(|id| (id, keys[id as usize]));
            let (_, SubmissionOrder { first_serial, .. }) = earlier.clone().next()?;
            let (id, key) = earlier
                .find(|(_, key)| key.serial == serial || key.first_serial != first_serial)?;
            ((key.scope, key.serial) == (mark.scope, serial)).then_some(id)
        };
        let tasks = first_from(mark.serials.start)..first_from(mark.serials.end);
        let all = if self.dropped > 0 { mark.serials.end - mark.serials.start } else { 0 };
        let missing = all.saturating_sub(tasks.len() as u64);
        let awaits = awaited.and_then(last_run);
        let submit = Activity::Submit(Submission { tasks, missing, awaits, last });
        let row = in_place_of.map(|worker| worker.0 as u32);
        let start = self.ns(mark.start);
        Some(Span::new(submit, row, start, self.ns(end).max(start)))
    }
}

impl Assembly {
    /// `timed` has the task's worker and times.
    fn add_task(&mut self, run: RunRecord, timed: TaskRun) {
        let RunRecord { scope, serial, iteration, priority, internal, location, name, .. } = run;
        let later = self
            .replays
            .partition_point(|replay| (replay.scope, replay.first_serial) <= (scope, serial));
        let first_serial = match self.replays[..later].last() {
            Some(replay) if replay.scope == scope && serial < replay.end_serial => {
                replay.first_serial
            }
            _ => serial,
        };
        let key = SubmissionOrder { scope, first_serial, iteration, serial };
        let unnamed = name.is_empty().then_some(location);
        let name = *self.names.entry((name, unnamed)).or_insert_with_key(|(name, _)| {
            let file = location.file().rsplit('/').next().unwrap_or_default();
            let place = unnamed.map(|location| format!("{file}:{}", location.line()));
            self.trace.names.push(place.unwrap_or_else(|| name.clone()));
            self.trace.names.len() as u32 - 1
        });
        let own_zone = self.trace.workers[timed.worker as usize].zone as u16;
        let touch = |access: &AccessRecord| {
            let count = self.data.len() as u32;
            let datum = *self.data.entry((scope, access.datum)).or_insert(count);
            let home = if self.trace.zones == 1 { Home::Zone(0) } else { home(access, own_zone) };
            Touch::new(datum, access.bytes, access.usage, home)
        };
        let data = run.accesses.iter().map(touch).collect();
        let nested = is_nested(scope);
        self.tasks.push((key, TaskRun { name, priority, nested, internal, data, ..timed }));
    }
}

fn home(access: &AccessRecord, own_zone: u16) -> Home {
    match (access.place.zone(), access.place.state()) {
        (Some(zone), _) => Home::Zone(zone.0 as u16),
        (_, PlacementState::Spread) => Home::Interleaved,
        (_, PlacementState::Untouched) if access.usage != Usage::Read => Home::Zone(own_zone),
        _ => Home::Unknown,
    }
}
