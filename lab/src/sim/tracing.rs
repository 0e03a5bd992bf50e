//! Makes a simulated rank's trace. While it runs, the trace has an entry for each task of the workload, whether or not
//! that needs a worker.

use neardag::internal::protocol::mix;
use neardag::trace::{self, Activity, CrossingKind, Span, TaskRun, Trace};

use super::model::Model;
use crate::workload::{Crossing, Passage, TaskGraph};

/// A trace with every task, but none of their times or data.
pub(super) fn blank(model: &Model) -> Trace {
    let dag = model.dag();
    let mut trace = neardag::internal::empty_trace(&model.crew);
    trace.simulated = true;
    trace.locality_assumed = true;
    trace.window = model.window;
    trace.names = dag.names.clone();
    trace.tasks.extend(dag.tasks.iter().map(|spec| {
        let mut run = TaskRun::default();
        run.name = spec.name;
        run.priority = spec.priority;
        run
    }));
    trace
}

/// By task of the workload, and for its end, how many tasks and crossings of the trace come before.
struct Numbering {
    ids: Vec<u32>,
    crossing_numbers: Vec<u32>,
}

fn is_traced(crossing: Option<Crossing>) -> bool {
    !matches!(crossing, None | Some(Crossing::Expiry { .. }))
}

/// Leaves only the workers' tasks as tasks. A crossing becomes a span, and a deferral part of its task.
pub(super) fn finish(trace: &mut Trace, model: &Model, rank: usize) {
    let dag = model.dag();
    let is_task = |task: usize| model.spec(task).needs_worker();
    let count = |counts: &dyn Fn(usize) -> bool| -> Vec<u32> {
        let sums = (0..dag.tasks.len()).scan(0, |sum, task| {
            *sum += u32::from(counts(task));
            Some(*sum)
        });
        [0].into_iter().chain(sums).collect()
    };
    let numbering = Numbering {
        ids: count(&is_task),
        crossing_numbers: count(&|task| is_traced(dag.crossing_of(task))),
    };
    for span in &mut trace.spans {
        if let Activity::Submit(submission) = &mut span.activity {
            let [first, end] =
                [submission.tasks.start, submission.tasks.end].map(|task| task as usize);
            submission.tasks = numbering.ids[first]..numbering.ids[end];
            submission.crossings =
                numbering.crossing_numbers[first]..numbering.crossing_numbers[end];
            let awaited = submission.awaits.map(|task| task as usize);
            submission.awaits =
                awaited.filter(|&task| is_task(task)).map(|task| numbering.ids[task]);
            let crossing = awaited.filter(|&task| is_traced(dag.crossing_of(task)));
            submission.awaits_crossing = crossing.map(|task| numbering.crossing_numbers[task]);
        }
    }
    let mut agreements = 0;
    let mut runs = std::mem::take(&mut trace.tasks);
    for task in 0..runs.len() {
        if let Some(crossing) = dag.crossing_of(task) {
            let TaskRun { start_ns, end_ns, .. } = runs[task];
            let traced = numbering.crossing(dag, task, crossing, (rank, &mut agreements));
            trace.spans.extend(traced.map(|(activity, crossing)| {
                let mut span = Span::new(activity, None, start_ns, end_ns);
                span.crossing = Some(Box::new(crossing));
                span
            }));
        } else if is_task(task) {
            let mut run = std::mem::take(&mut runs[task]);
            for earlier in dag.after[task].iter().map(|&earlier| earlier as usize) {
                if is_task(earlier) {
                    run.after.push(numbering.ids[earlier]);
                } else if dag.crossing_of(earlier).is_none() {
                    run.deferred_ns = Some(runs[earlier].start_ns);
                    let before = dag.after[earlier].iter().map(|&before| before as usize);
                    run.after.extend(
                        before
                            .filter(|&before| is_task(before))
                            .map(|before| numbering.ids[before]),
                    );
                }
            }
            run.after.sort_unstable();
            trace.tasks.push(run);
        }
    }
    trace.spans.sort_by_cached_key(|span| span.start_ns);
}

impl Numbering {
    /// What the trace has for a crossing of `rank`, which has had so many `agreements`.
    fn crossing(
        &self,
        dag: &TaskGraph,
        task: usize,
        crossing: Crossing,
        (rank, agreements): (usize, &mut u64),
    ) -> Option<(Activity, trace::Crossing)> {
        let mut traced = trace::Crossing::default();
        traced.number = self.crossing_numbers[task];
        traced.after_tasks = self.ids[task];
        let (kind, Passage { peer, count, datum, tag, bytes }) = match crossing {
            Crossing::Send(passage) => (CrossingKind::Send, passage),
            Crossing::Receive(passage) => (CrossingKind::Receive, passage),
            Crossing::Expiry { .. } => return None,
            Crossing::Agreement => {
                *agreements += 1;
                traced.kind = CrossingKind::Agree;
                traced.id = *agreements;
                return Some((Activity::Agreement, traced));
            }
        };
        let ends = [rank as u64, peer.into()];
        let [from, to] = if kind == CrossingKind::Send { ends } else { [ends[1], ends[0]] };
        traced.kind = kind;
        traced.id = mix(mix(mix(0, from), to), count.into()) >> 11;
        traced.peer = peer as usize;
        // A built-in graph tags a transfer with its datum's number, and a trace's tags are hashes.
        traced.name = format!("datum {}", if dag.recorded.is_some() { datum } else { tag });
        traced.tag = tag;
        traced.data = vec![datum];
        if kind == CrossingKind::Receive {
            let reader =
                dag.before[task].iter().find(|&&later| dag.tasks[later as usize].needs_worker());
            traced.consumer = reader.map(|&reader| self.ids[reader as usize]);
        }
        Some((Activity::Transfer(bytes), traced))
    }
}
