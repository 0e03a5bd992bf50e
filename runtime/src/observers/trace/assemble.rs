//! Turns the workers' pages and the submitters' marks into a trace.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, HashMap};

use neardag_schedulers::internal::PlacementState;

use super::ids::{SubmissionOrder, TaskIds};
use super::mark::{Mark, MarkKind};
use super::model::{Activity, Home, Span, TaskRun, Touch, Trace, Usage};
use super::order::Precedence;
use super::read_marks::{self, DataNumbers};
use super::record::{self, AccessRecord, ForkRecord, Record, RunRecord};
use super::tracer::{Logs, is_nested};
use super::waits::{Fork, StolenHalf};
use crate::support::source_line::SourceLine;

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
    names: HashMap<(String, Option<SourceLine>), u32>,
    data: DataNumbers,
    /// Each join with its caller's row.
    forks: Vec<(u32, ForkRecord)>,
    /// The stolen halves, by their join's id and the tick at which they started.
    halves: BTreeMap<(u64, u64), StolenHalf>,
    /// When each deferred task began, with its scope and its serial number.
    deferrals: Vec<(u64, u64, u64)>,
}

/// Takes out the last rows, as far as they are spare workers that have run nothing.
fn drop_unused_spares(trace: &mut Trace) {
    let joins =
        trace.spans.iter().filter(|span| matches!(span.activity, Activity::Join | Activity::Poll));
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
            data: DataNumbers::default(),
            forks: Vec::new(),
            halves: BTreeMap::new(),
            deferrals: Vec::new(),
        };
        for (pages, worker) in std::mem::take(&mut self.pages).into_iter().zip(0..) {
            // Each page is freed as soon as it has been read.
            let words = pages.into_iter().flat_map(|page| page.read().collect::<Vec<_>>());
            self.read_worker(words, worker, &mut assembly);
        }
        let Assembly { mut trace, mut tasks, mut data, forks, halves, deferrals, .. } = assembly;
        tasks.sort_unstable_by_key(|&(key, _)| key);
        let ids = TaskIds(tasks.iter().map(|&(key, _)| key).collect());
        trace.tasks = tasks.into_iter().map(|(_, task)| task).collect();
        let mut precedence = Precedence::default();
        for task in &mut trace.tasks {
            task.after = precedence.add(task.data.iter().map(|touch| (touch.datum, touch.usage)));
        }
        for (start, scope, serial) in deferrals {
            if let Some(id) = ids.last_run(scope, serial) {
                let task = &mut trace.tasks[id as usize];
                task.deferred_ns = Some(self.ns(start).min(task.start_ns));
            }
        }
        let forks = forks.into_iter().filter(|(_, fork)| self.ticks.contains(&fork.start));
        trace.spans.extend(forks.map(|(row, fork)| self.fork_span(row, fork, &halves)));
        read_marks::add_to(&mut trace, &self, &ids, &mut data);
        drop_unused_spares(&mut trace);
        trace.spans.sort_by_cached_key(|span| span.start_ns);
        Trace { dropped: self.dropped, began_ns: self.began, clock: self.clock_offset, ..trace }
    }

    /// A tick as a time within the trace.
    pub(super) fn ns(&self, tick: u64) -> u64 {
        (tick.min(self.ticks.end).saturating_sub(self.ticks.start) as f64 * self.tick_ns) as u64
    }

    fn read_worker(&self, mut words: impl Iterator<Item = u64>, worker: u32, into: &mut Assembly) {
        // Records nest, so an end belongs to the innermost one that is open. A stolen half has its join's id too.
        let mut open = Vec::new();
        while let Some(record) = record::read(&mut words) {
            match record {
                Record::End(end) => {
                    if let Some(begun) = open.pop() {
                        self.close(begun, end, worker, into);
                    }
                }
                Record::Other(Activity::Steal(_), at) => {
                    self.close((record, None), at, worker, into)
                }
                Record::Fork(fork) => into.forks.push((worker, fork)),
                Record::Theft { id } => {
                    if let Some((Record::Other(Activity::Join, _), join)) = open.last_mut() {
                        *join = Some(id);
                    }
                }
                Record::Deferral { start, scope, serial } => {
                    into.deferrals.push((start, scope, serial))
                }
                Record::Task(_) | Record::Other(..) => open.push((record, None)),
            }
        }
        // A task that has not ended is left out, and a sleep lasts until the trace's end.
        for begun in open {
            self.close(begun, u64::MAX, worker, into);
        }
    }

    fn close(
        &self,
        (record, join): (Record, Option<u64>),
        end: u64,
        worker: u32,
        into: &mut Assembly,
    ) {
        match record {
            Record::Task(run) if self.ticks.contains(&run.start) && end <= self.ticks.end => {
                let start_ns = self.ns(run.start);
                let end_ns = self.ns(end.max(run.start));
                into.add_task(run, TaskRun { worker, start_ns, end_ns, ..TaskRun::default() });
            }
            Record::Other(activity, start) if end >= self.ticks.start => {
                let start_ns = self.ns(start);
                let end_ns = self.ns(end.max(start));
                into.trace.spans.push(Span::new(activity, Some(worker), start_ns, end_ns));
                if let Some(id) = join {
                    into.halves.insert((id, start), StolenHalf { worker, start_ns, end_ns });
                }
            }
            _ => {}
        }
    }

    fn fork_span(
        &self,
        row: u32,
        fork: ForkRecord,
        halves: &BTreeMap<(u64, u64), StolenHalf>,
    ) -> Span {
        let start = self.ns(fork.start);
        let end = self.ns(fork.end).max(start);
        let during = (fork.stolen_id, fork.start)..=(fork.stolen_id, fork.end.max(fork.start));
        let stolen = halves.range(during).next().map(|(_, &half)| half);
        let first_end_ns = self.ns(fork.first_end).clamp(start, end);
        Span::new(Activity::Fork(Fork { first_end_ns, stolen }), Some(row), start, end)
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
            let (path, line, _) = location.coordinates();
            let file = path.rsplit('/').next().unwrap_or_default();
            let place = unnamed.map(|_| format!("{file}:{line}"));
            self.trace.names.push(place.unwrap_or_else(|| name.clone()));
            self.trace.names.len() as u32 - 1
        });
        let own_zone = self.trace.workers[timed.worker as usize].zone as u16;
        let touch = |access: &AccessRecord| {
            let datum = self.data.of(scope, access.datum);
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
