//! Turns the workers' pages and the submitters' marks into a trace.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::panic::Location;

use neardag_schedulers::placement::Tenure;

use super::record::{self, Access, Record, Run};
use super::tracer::{Deed, Logs, Mark, is_nested};
use super::{Activity, Home, Precedence, Span, Submission, TaskRun, Touch, Trace, Usage};

/// A task's place in submission order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    scope: u64,
    /// Its serial number or, in a replay, the first that was launched with it.
    launch: u64,
    iteration: u64,
    serial: u64,
}

struct Assembly {
    trace: Trace,
    tasks: Vec<(Key, TaskRun)>,
    /// A scope, and the first and the end of a launch's serial numbers; in order.
    launches: Vec<(u64, u64, u64)>,
    names: HashMap<(String, Option<&'static Location<'static>>), u32>,
    data: HashMap<(u64, (u64, u32)), u32>,
}

impl Logs {
    /// Fills a trace in which nothing has happened yet.
    pub(crate) fn assemble(mut self, trace: Trace) -> Trace {
        let launches = self.marks.iter().filter(|mark| matches!(mark.deed, Deed::Launch));
        let mut launches: Vec<_> =
            launches.map(|m| (m.scope, m.serials.start, m.serials.end)).collect();
        launches.sort_unstable();
        let (tasks, names, data) = Default::default();
        let mut assembly = Assembly { trace, tasks, launches, names, data };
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
        trace.spans.sort_by_cached_key(|span| span.start_ns);
        Trace { dropped: self.dropped, began_ns: self.began, ..trace }
    }

    fn ns(&self, tick: u64) -> u64 {
        (tick.min(self.ticks.end).saturating_sub(self.ticks.start) as f64 * self.tick_ns) as u64
    }

    fn read_worker(&self, mut words: impl Iterator<Item = u64>, worker: u32, into: &mut Assembly) {
        let mut close = |record, end: u64| match record {
            Record::Task(run) if self.ticks.contains(&run.start) && end <= self.ticks.end => {
                let (start, end) = (self.ns(run.start), self.ns(end.max(run.start)));
                into.add_task(
                    run,
                    TaskRun { worker, start_ns: start, end_ns: end, ..TaskRun::default() },
                );
            }
            Record::Other(activity, start) if end >= self.ticks.start => {
                let (start, end) = (self.ns(start), self.ns(end.max(start)));
                into.trace.spans.push(Span::new(activity, Some(worker), start, end));
            }
            _ => {}
        };
        let mut open = Vec::new();
        while let Some(record) = record::read(&mut words) {
            match record {
                Record::End(end) => open.pop().into_iter().for_each(|record| close(record, end)),
                Record::Other(Activity::Steal(_), at) => close(record, at),
                _ => open.push(record),
            }
        }
        open.into_iter().for_each(|record| close(record, u64::MAX));
    }

    fn span(&self, mark: &Mark, keys: &[Key]) -> Option<Span> {
        if let Deed::Span { end, activity, row } = &mark.deed {
            let start = self.ns(mark.start);
            return Some(Span::new(activity.clone(), *row, start, self.ns(*end).max(start)));
        }
        let Deed::Submit { end, awaits, last, seat } = mark.deed else { return None };
        let first_from = |serial: u64| {
            keys.partition_point(|key| (key.scope, key.launch) < (mark.scope, serial)) as u32
        };
        // A replayed task ends with its last iteration.
        let last_run = |serial: u64| {
            let mut earlier = (0..first_from(serial + 1)).rev().map(|id| (id, keys[id as usize]));
            let launch = earlier.clone().next()?.1.launch;
            let (id, key) =
                earlier.find(|(_, key)| key.serial == serial || key.launch != launch)?;
            ((key.scope, key.serial) == (mark.scope, serial)).then_some(id)
        };
        let tasks = first_from(mark.serials.start)..first_from(mark.serials.end);
        let all = if self.dropped > 0 { mark.serials.end - mark.serials.start } else { 0 };
        let (missing, awaits) = (all.saturating_sub(tasks.len() as u64), awaits.and_then(last_run));
        let submit = Activity::Submit(Submission { tasks, missing, awaits, last });
        let (seat, start) = (seat.map(|worker| worker.0 as u32), self.ns(mark.start));
        Some(Span::new(submit, seat, start, self.ns(end).max(start)))
    }
}

impl Assembly {
    /// `timed` has the task's worker and times.
    fn add_task(&mut self, run: Run, timed: TaskRun) {
        let Run { scope, serial, iteration, priority, internal, location, name, .. } = run;
        let later = self.launches.partition_point(|&(s, first, _)| (s, first) <= (scope, serial));
        let launch =
            self.launches[..later].last().filter(|&&(s, _, end)| s == scope && serial < end);
        let key =
            Key { scope, launch: launch.map_or(serial, |launch| launch.1), iteration, serial };
        let unnamed = name.is_empty().then_some(location);
        let name = *self.names.entry((name, unnamed)).or_insert_with_key(|(name, _)| {
            let file = location.file().rsplit('/').next().unwrap_or_default();
            let place = unnamed.map(|location| format!("{file}:{}", location.line()));
            self.trace.names.push(place.unwrap_or_else(|| name.clone()));
            self.trace.names.len() as u32 - 1
        });
        let own_zone = self.trace.workers[timed.worker as usize].zone as u16;
        let touch = |access: &Access| {
            let count = self.data.len() as u32;
            let datum = *self.data.entry((scope, access.datum)).or_insert(count);
            let home = if self.trace.zones == 1 { Home::Zone(0) } else { home(access, own_zone) };
            Touch::new(datum, access.bytes, access.usage, home)
        };
        let (data, nested) = (run.accesses.iter().map(touch).collect(), is_nested(scope));
        self.tasks.push((key, TaskRun { name, priority, nested, internal, data, ..timed }));
    }
}

fn home(access: &Access, own_zone: u16) -> Home {
    match (access.place.zone(), access.place.tenure()) {
        (Some(zone), _) => Home::Zone(zone.0 as u16),
        (_, Tenure::Spread) => Home::Interleaved,
        (_, Tenure::Untouched) if access.usage != Usage::Read => Home::Zone(own_zone),
        _ => Home::Unknown,
    }
}
