//! Adds what submitters and engines have noted to a trace that has its tasks.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use super::crossing::{Crossing, CrossingKind};
use super::ids::TaskIds;
use super::mark::{CrossingMark, DatumKey, Mark, MarkKind, Wait};
use super::model::{Activity, Span, Trace};
use super::tracer::Logs;
use super::waits::{NestedWait, Submission};
use crate::kernel::observer::ExpansionSerials;

/// Each datum's number in the trace, by its scope and its slot.
#[derive(Default)]
pub(super) struct DataNumbers(HashMap<(u64, DatumKey), u32>);

impl DataNumbers {
    pub(super) fn of(&mut self, scope: u64, datum: DatumKey) -> u32 {
        let count = self.0.len() as u32;
        *self.0.entry((scope, datum)).or_insert(count)
    }
}

struct MarkReader<'a> {
    logs: &'a Logs,
    ids: &'a TaskIds,
    /// By crossing number, the scope and the serial number of the crossing's task.
    crossing_numbers: Vec<(u64, u64)>,
}

pub(super) fn add_to(trace: &mut Trace, logs: &Logs, ids: &TaskIds, data: &mut DataNumbers) {
    let mut reader = MarkReader { logs, ids, crossing_numbers: Vec::new() };
    let mut crossings = reader.crossings(data);
    find_consumers(trace, &mut crossings, data.0.len());
    trace.spans.append(&mut crossings);
    let mut launches = 0;
    for mark in &logs.marks {
        trace.spans.extend(reader.span(mark));
        let tasks = || ids.range(mark.scope, &mark.serials);
        match &mark.kind {
            &MarkKind::Launch { is_whole } => {
                for id in tasks() {
                    let task = &mut trace.tasks[id as usize];
                    if !task.internal {
                        task.launch = Some(launches);
                        task.launched_whole = is_whole;
                    }
                }
                launches += 1;
            }
            MarkKind::Expansion { outer, serials } => {
                let parent = ids.last_run(*outer, serials.expander);
                for id in tasks() {
                    trace.tasks[id as usize].parent = parent;
                }
                reader.hold_doors(trace, *outer, mark.scope, serials);
            }
            _ => {}
        }
    }
}

/// Gives each receive the first task after it that uses its datum. The `crossings` must be in order.
fn find_consumers(trace: &Trace, crossings: &mut [Span], data: usize) {
    if crossings.is_empty() {
        return;
    }
    let mut next_user = vec![None; data];
    let mut tasks = trace.tasks.iter().enumerate().rev().peekable();
    for crossing in crossings.iter_mut().rev().filter_map(|span| span.crossing.as_mut()) {
        while let Some((id, task)) = tasks.next_if(|&(id, _)| id >= crossing.after_tasks as usize) {
            for touch in &task.data {
                next_user[touch.datum as usize] = Some(id as u32);
            }
        }
        if crossing.kind == CrossingKind::Receive {
            crossing.consumer = crossing.data.first().and_then(|&datum| next_user[datum as usize]);
        }
    }
}

impl MarkReader<'_> {
    fn timed(&self, activity: Activity, row: Option<u32>, start: u64, end: u64) -> Span {
        let start = self.logs.ns(start);
        Span::new(activity, row, start, self.logs.ns(end).max(start))
    }

    /// The spans of the crossings, in order.
    fn crossings(&mut self, numbers: &mut DataNumbers) -> Vec<Span> {
        let mut data = HashMap::new();
        let mut ended = Vec::new();
        for mark in &self.logs.marks {
            let place = (mark.scope, mark.serials.start);
            match &mark.kind {
                MarkKind::HandedOver(keys) => _ = data.insert(place, &keys[..]),
                MarkKind::Crossing(crossing) => ended.push((place, mark.start, &**crossing)),
                _ => {}
            }
        }
        ended.sort_by_key(|&(place, ..)| place);
        self.crossing_numbers = ended.iter().map(|&(place, ..)| place).collect();
        let mut spans = Vec::with_capacity(ended.len());
        for ((place @ (scope, serial), start, mark), number) in ended.into_iter().zip(0..) {
            let CrossingMark { end, kind, id, peer, tag, bytes, ref datum } = *mark;
            let keys = data.get(&place).copied().unwrap_or_default();
            let crossing = Crossing {
                kind,
                id,
                tag,
                peer,
                number,
                after_tasks: self.ids.first_from(scope, serial),
                name: datum
                    .as_ref()
                    .map(|(name, key)| format!("{name}[{key}]"))
                    .unwrap_or_default(),
                data: keys.iter().map(|&key| numbers.of(scope, key)).collect(),
                consumer: None,
            };
            let activity = match kind {
                CrossingKind::Send | CrossingKind::Receive => Activity::Transfer(bytes),
                CrossingKind::Agree | CrossingKind::End => Activity::Agreement,
            };
            spans.push(Span {
                crossing: Some(Box::new(crossing)),
                ..self.timed(activity, None, start, end)
            });
        }
        spans
    }

    /// The span that a mark other than a crossing's stands for, if any.
    fn span(&self, mark: &Mark) -> Option<Span> {
        Some(match mark.kind {
            MarkKind::Span { end, ref activity, row } => {
                self.timed(activity.clone(), row, mark.start, end)
            }
            MarkKind::Submit { wait, in_place_of } => {
                let activity = Activity::Submit(self.submission(mark, wait));
                let row = in_place_of.map(|worker| worker.0 as u32);
                self.timed(activity, row, mark.start, wait.start)
            }
            MarkKind::NestedSubmit { wait, wait_end, scope_start, row } => {
                let activity = Activity::NestedWait(Box::new(NestedWait {
                    submission: self.submission(mark, wait),
                    since_ns: self.logs.ns(mark.start.min(wait.start)),
                    scope_start: self.ids.first_from(mark.scope, scope_start),
                }));
                self.timed(activity, Some(row.0 as u32), wait.start, wait_end)
            }
            _ => return None,
        })
    }

    fn submission(&self, &Mark { scope, ref serials, .. }: &Mark, wait: Wait) -> Submission {
        let number_from =
            |serial| self.crossing_numbers.partition_point(|&own| own < (scope, serial)) as u32;
        let tasks = self.ids.range(scope, serials);
        let crossings = number_from(serials.start)..number_from(serials.end);
        let all = if self.logs.dropped > 0 { serials.end - serials.start } else { 0 };
        Submission {
            missing: all.saturating_sub((tasks.len() + crossings.len()) as u64),
            tasks,
            awaits: wait.awaited.and_then(|serial| self.ids.last_run(scope, serial)),
            crossings,
            awaits_crossing: wait
                .awaited
                .and_then(|serial| (number_from(serial)..number_from(serial + 1)).next_back()),
            last: wait.is_last,
        }
    }

    /// Notes which tasks of an expansion's two scopes hold which.
    fn hold_doors(&self, trace: &mut Trace, outer: u64, inner: u64, serials: &ExpansionSerials) {
        let outside = |serial| self.ids.last_run(outer, serial);
        let inside = |serial| self.ids.last_run(inner, serial);
        let doors = serials.doors.iter().flat_map(|door| {
            [
                (inside(door.arrival), outside(door.entry)),
                (outside(door.exit), inside(door.departure)),
            ]
        });
        for (held, holder) in doors.chain([(outside(serials.end), outside(serials.expander))]) {
            let Some((held, holder)) = held.zip(holder) else { continue };
            trace.tasks[held as usize].held_by = Some(holder);
            // A gate lets go from within its body, so another worker may start the held task before the gate returns.
            let released_ns = trace.tasks[held as usize].start_ns;
            let holder = &mut trace.tasks[holder as usize];
            if holder.internal {
                holder.end_ns = released_ns.clamp(holder.start_ns, holder.end_ns);
            }
        }
    }
}
